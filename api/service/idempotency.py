"""Knowing a request again by its idempotency key."""

from typing import NamedTuple

from counterfoil.api.service.callers import Caller
from counterfoil.ledger.errors import Conflict
from counterfoil.ledger.write.batch import Batch
from counterfoil.projections.state.idempotency import Answered
from counterfoil.projections.state.live import State
from counterfoil.projections.state.views import Json


class Retry(NamedTuple):
    key: str  # both are keyed digests
    request: str

    @classmethod
    def of(cls, caller: Caller, kind: str, content: bytes) -> "Retry | None":
        if not caller.idempotency_key:
            return None
        return cls(caller.keyed_digest("idempotency key"), caller.keyed_digest(kind, content))

    def answered(self, batch: Batch[State]) -> Answered | None:
        answered = batch.state.answered.get(self.key)
        if answered is None or batch.time > answered.until:
            return None
        if answered.request != self.request:
            raise Conflict("This Idempotency-Key was used for a different request. Use a new one.")
        return answered

    def mark(self, events: int) -> Json:
        """For the ``idempotency`` member of the first of that many events."""
        return {**self._asdict(), "events": events}
