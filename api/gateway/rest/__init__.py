"""Guarding HTTP APIs, such as GitHub's."""
