"""Looking after the log: its status, legal holds and erasure."""
