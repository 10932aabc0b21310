"""Lookups that the sequencer has read lately, so that calls under an ended task do not each wait for the database."""

import time

from counterfoil.ledger.fibre import require_leave_to_wait
from counterfoil.projections.state.journal import Find

MAX_REMEMBERED = 50_000
# Every event that changes a lookup is folded here, and says so. This is for a table that someone has repaired.
FORGET_SECONDS = 10


class RecentLookups:
    def __init__(self, find: Find) -> None:
        self._find = find
        self._found: dict[str, bytes | None] = {}
        self._until = 0.0

    def find(self, name: str) -> bytes | None:
        if (now := time.monotonic()) >= self._until or len(self._found) >= MAX_REMEMBERED:
            self._found, self._until = {}, now + FORGET_SECONDS
        if name not in self._found:
            require_leave_to_wait()
            self._found[name] = self._find(name)
        return self._found[name]

    def forget(self, name: str, new_value: bytes = b"") -> None:
        """The new value is not kept, since its batch may yet fail."""
        self._found.pop(name, None)
