"""Second copies: the mirror, its witness, the relay, restore and ``follow``."""
