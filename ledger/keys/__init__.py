"""Signing keys, and where they are kept."""
