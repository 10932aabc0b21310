"""The processes of ``serve --workers``, which do all of a decision that needs no order."""
