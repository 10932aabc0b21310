"""Deciding calls and commits, and recording what came of them."""
