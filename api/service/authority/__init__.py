"""Who may act: agents, tasks, API keys, signing keys and revocation."""
