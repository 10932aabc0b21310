"""A server's front and signing processes, which do the parts of a decision that need no order."""
