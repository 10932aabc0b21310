"""Who keeps a connection, so that no caller crowds out the rest. All on the event loop."""

from collections.abc import Iterator
from typing import Generic, Protocol, TypeVar

T = TypeVar("T")


class Seated(Protocol):
    deciding: bool

    def abort(self) -> None: ...


class Seats(Generic[T]):
    """Open connections. When there are too many, whoever has most loses their oldest, so a new one always gets in."""

    def __init__(self, most: int) -> None:
        self._most, self.closing = most, False
        self._parties: dict[T, str] = {}
        self._held: dict[str, dict[T, None]] = {}

    def __iter__(self) -> Iterator[T]:
        return iter(self._parties)

    def give(self, connection: T, party: str) -> T | None:
        """Returns the connection that must close."""
        self.free(connection)
        self._parties[connection] = party
        self._held.setdefault(party, {})[connection] = None
        if len(self._parties) <= self._most:
            return None
        self.free(oldest := next(iter(max(self._held.values(), key=len))))
        return oldest

    def free(self, connection: T) -> None:
        if (party := self._parties.pop(connection, None)) is not None:
            del self._held[party][connection]
            if not self._held[party]:
                del self._held[party]
