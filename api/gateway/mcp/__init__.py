"""Guarding MCP servers."""
