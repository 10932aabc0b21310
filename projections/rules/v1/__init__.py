"""Version 1 of the rules. It is released, so its answers never change."""
