"""Runs the application under uvicorn until a signal stops it.

Granian is no faster here, where the server shares the sequencer's loop: behind the same ASGI application it took a
sixth more processor time for a decision. Nor does it let an application close one caller's connections.
"""

import asyncio
import gc
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from counterfoil.api.background.bookkeeping import keeping_books
from counterfoil.api.http.app import Extras, create_app
from counterfoil.api.http.desk import OwnDesk
from counterfoil.api.http.listening import stop_on_signals
from counterfoil.api.http.seated_server import SeatedServer, connection_limit
from counterfoil.api.http.workers.crew import Crew
from counterfoil.api.http.workers.messages import Orders
from counterfoil.api.http.workers.signers import Signers
from counterfoil.api.service.core import Service
from counterfoil.ledger.errors import Unavailable


def serve(
    service: Service, listener: socket.socket, extras: Extras, ready: Callable[[], None], workers: int = 0
) -> None:
    """``ready`` is called once the log has verified and the signing key is open."""
    service.open_keys()
    stop_on_signals(server := _Server(service, extras, workers))
    ready()
    with keeping_books(service):
        service.sequencer.start(server.serve([listener])).result()


@contextmanager
def serving(service: Service, listener: socket.socket, extras: Extras) -> Iterator[None]:
    """For a mirror, whose main thread has other work."""
    server = _Server(service, extras)
    running = service.sequencer.start(server.serve([listener]))
    try:
        yield
    finally:
        server.should_exit = True
        running.result()


class _Server(SeatedServer):
    def __init__(self, service: Service, extras: Extras, workers: int = 0) -> None:
        with suppress(Unavailable):  # `/readyz` says so until it ends
            service.sequencer.call(lambda batch: None)
        app, desk, connections = create_app(service, extras), OwnDesk(service), connection_limit()
        super().__init__(app, desk, extras.tls, connections)
        # A front may need two descriptors for a connection, and this process one.
        files = [str(path) if path else None for path in extras.tls.paths] if extras.tls else None
        self._new_crew = partial(Crew, workers, desk, app, Orders(connections // max(workers, 2), files))
        self._workers = workers
        self._crew: Crew | None = None
        self._signers = Signers(max(workers, 1))
        self._writer = service.sequencer.writer
        # Requests make no cycles to speak of, so the collector need not run every few of them.
        gc.freeze()
        gc.set_threshold(50_000)

    def protocol(self, **for_uvicorn: Any) -> asyncio.Protocol:
        own = partial(super().protocol, **for_uvicorn)
        return self._crew.hand_over(own) if self._crew else own()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        self._writer.sign_elsewhere = self._signers.begin
        if self._workers:
            self._signers.start()
            self._crew = self._new_crew()
            await self._crew.start()
        await super().startup(sockets)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        crew, self._crew = self._crew, None
        await asyncio.gather(super().shutdown(sockets), *([crew.stop()] if crew else []))
        self._writer.sign_elsewhere = None
        await self._signers.stop()
