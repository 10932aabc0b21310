"""Live state: the fold of the log, in one part for each subject."""
