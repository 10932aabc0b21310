"""Reading the past: entries, proofs, questions and evidence."""
