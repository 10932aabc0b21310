"""Checking a whole log, in a store or an export."""
