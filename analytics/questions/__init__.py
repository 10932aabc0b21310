"""Each question about the past: history, incident, state, what-if."""
