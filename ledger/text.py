"""Showing other people's text."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from itertools import islice

MAX_COMPARED = 2_000


def printable(text: str) -> str:
    """Spell out control, direction and invisible characters, so that what is seen is what is there."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def did_you_mean(names: Sequence[str]) -> str:
    """A sentence to follow another, or nothing."""
    return f" Did you mean {' or '.join(names)}?" if names else ""


def near(name: str, known: Iterable[str]) -> list[str]:
    """Up to three that ``name`` may be a slip for, among the first ``MAX_COMPARED``."""
    names = {one.lower(): one for one in islice(known, MAX_COMPARED) if one != name}
    holding = [one for one in names if name.lower() in one]
    return [names[one] for one in dict.fromkeys([*holding[:3], *get_close_matches(name.lower(), names, 3, 0.7)])][:3]
