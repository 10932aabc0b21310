"""Rows as CSV, JSON, OCSF and charts."""
