"""A server's scheduled work."""
