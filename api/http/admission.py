"""Who gets a thread, so that no caller crowds out the rest. All on the event loop."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from anyio import CapacityLimiter, Semaphore, to_thread

from counterfoil.api.http import wire
from counterfoil.api.service.callers import Caller
from counterfoil.api.service.core import Service
from counterfoil.api.service.fair_queue import STRANGERS
from counterfoil.ledger.errors import CounterfoilError

# Of the 40 threads that routes share. An enforcer asks for many agents.
THREADS_PER_CALLER = 8
THREADS_PER_ENFORCER = 24
REVOCATION_THREADS = 8

T = TypeVar("T")


def claimed(headers: wire.Headers) -> Caller | None:
    with suppress(CounterfoilError):
        return wire.caller_of(headers)
    return None


def party_of(service: Service, caller: Caller | None) -> str:
    key = service.last_known(caller) if caller else None
    return key.actor if key else STRANGERS


def note_status(service: Service, status: int, caller: Callable[[], Caller | None]) -> None:
    if cause := {401: "unauthenticated", 429: "throttled"}.get(status):
        service.refuse(cause, caller())


class Threads:
    def __init__(self, service: Service) -> None:
        self.service = service
        self._turns: WeakValueDictionary[str, Semaphore] = WeakValueDictionary()
        self._reserved = CapacityLimiter(REVOCATION_THREADS)

    async def run(self, caller: Caller | None, work: Callable[..., T], *arguments: Any, urgent: bool = False) -> T:
        if urgent and caller and self.service.is_responder(caller):
            return await to_thread.run_sync(work, *arguments, limiter=self._reserved)
        party = party_of(self.service, caller)
        most = THREADS_PER_ENFORCER if party.startswith("enforcer:") else THREADS_PER_CALLER
        turn = self._turns.get(party) or self._turns.setdefault(party, Semaphore(most))
        with self.service.fair_queue.place(party):
            async with turn:
                return await to_thread.run_sync(work, *arguments)
