"""The gateway's TOML file."""
