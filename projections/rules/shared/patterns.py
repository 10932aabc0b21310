"""Resource patterns: ``*`` matches within a ``/`` segment, ``**`` across segments, and nothing else is special.

Patterns become one automaton whose states are the bits of an integer, so matching never backtracks and
reads the text once, however many patterns there are.
"""

import re
from collections.abc import Iterable
from functools import lru_cache

_tokens = re.compile(r"\*+|.", re.DOTALL).findall


class _Automaton:
    """A pattern's bit n is set when its first n literal characters have matched. A wildcard is a loop on a state."""

    __slots__ = ("_accept", "_advance", "_loop_any", "_loop_in_segment", "_start")

    def __init__(self, patterns: tuple[str, ...]) -> None:
        self._advance: dict[str, int] = {}
        self._start = self._accept = self._loop_any = self._loop_in_segment = 0
        state = 1
        for pattern in patterns:
            self._start |= state
            for token in _tokens(pattern):
                if token[0] == "*":
                    self._loop_in_segment |= state
                    self._loop_any |= state if len(token) > 1 else 0
                else:
                    self._advance[token] = self._advance.get(token, 0) | state
                    state <<= 1
            self._accept |= state
            state <<= 1

    def accepts(self, symbols: Iterable[str]) -> bool:
        """A symbol is a character, or ``**`` standing for any text, which only a ``**`` can absorb."""
        advance, loop_any, loop_in_segment = self._advance.get, self._loop_any, self._loop_in_segment
        states = self._start
        for symbol in symbols:
            loops = loop_any if symbol == "/" or len(symbol) > 1 else loop_in_segment
            states = (states & advance(symbol, 0)) << 1 | states & loops
            if not states:
                return False
        return bool(states & self._accept)

    def accepts_some_of(self, pattern: str) -> bool:
        literals, slashes, states = sum(self._advance.values()), self._advance.get("/", 0), self._start
        for token in _tokens(pattern):
            if token[0] == "*":  # it can stand for any of the literals ahead, up to a slash if it is single
                passable = literals if len(token) > 1 else literals - slashes
                states |= ((states & passable) + passable) ^ passable
            else:
                loops = self._loop_any if token == "/" else self._loop_in_segment
                states = (states & self._advance.get(token, 0)) << 1 | states & loops
        return bool(states & self._accept)


_compile = lru_cache(maxsize=2_048)(_Automaton)


def matches(pattern: str, text: str) -> bool:
    prefix, star, rest = pattern.partition("*")
    if not star:
        return pattern == text
    if not text.startswith(prefix):
        return False
    if rest in ("", "*"):  # the usual patterns, which end in their only wildcard
        return rest == "*" or "/" not in text[len(prefix) :]
    return _compile((star + rest,)).accepts(text[len(prefix) :])


def matches_any(patterns: tuple[str, ...], text: str) -> bool:
    return matches(patterns[0], text) if len(patterns) == 1 else _compile(patterns).accepts(text)


def covers(wide: tuple[str, ...], narrow: str) -> bool:
    """True only if one of ``wide`` matches all that ``narrow`` does: each wildcard must fall within one as wide."""
    return _compile(wide).accepts(_tokens(narrow))


def overlaps(patterns: tuple[str, ...], other: str) -> bool:
    """Whether some text matches both ``other`` and one of ``patterns``."""
    return _compile(patterns).accepts_some_of(other)
