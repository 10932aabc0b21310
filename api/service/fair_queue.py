"""How many requests each caller may have waiting. No I/O, and for one thread.

A caller may hold a third as many places as are free. Alone, that is a quarter of all. With more callers each
share shrinks, so some room is left for one who has none.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from counterfoil.ledger.errors import Overloaded, Throttled
from counterfoil.ledger.write.sequencer import MAX_WAITING

STRANGERS = ""  # all who have no working key count as one caller


class FairQueue:
    def __init__(self, places: int = MAX_WAITING) -> None:
        self._free = places
        self._held: dict[str, int] = {}

    def take(self, caller: str, places: int = 1) -> None:
        held = self._held.get(caller, 0)
        if 3 * (held + places - 1) >= self._free:
            if held:
                raise Throttled(f"{held:,} of your requests are already waiting. Send fewer at once.")
            raise Overloaded("Too many requests are already waiting. Try again in a second.")
        self._held[caller] = held + places
        self._free -= places

    def give_back(self, caller: str, places: int = 1) -> None:
        self._free += places
        if held := self._held.pop(caller) - places:
            self._held[caller] = held

    @contextmanager
    def place(self, caller: str) -> Iterator[None]:
        self.take(caller)
        try:
            yield
        finally:
            self.give_back(caller)
