"""Adding to a log: the sequencer, batches and snapshots."""
