"""The last day's requests that had an idempotency key."""

import heapq
from functools import partial

import msgspec

from counterfoil.projections.state.journal import Journal

IDEMPOTENCY_SECONDS = 24 * 3600


class Answered(msgspec.Struct, frozen=True, gc=False):
    """Where a request's events are."""

    request: str
    seq: int
    events: int
    until: str


class Answers(dict[str, Answered]):
    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    def put(self, key: str, answered: Answered) -> None:
        earlier = self.get(key)
        self._journal.on_rollback(partial(self.put, key, earlier) if earlier else partial(self.pop, key))
        self[key] = answered
        heapq.heappush(self._journal.expiries, (answered.until, "answer", key))

    def evict(self, key: str, until: str) -> bool:
        if due := key in self and self[key].until == until:
            self._journal.on_rollback(partial(self.put, key, self.pop(key)))
        return due
