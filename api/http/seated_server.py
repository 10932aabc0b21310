"""Uvicorn, behind our own connections. A server and its front processes are each one of these."""

import asyncio
import resource
import socket
from functools import partial
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from counterfoil.api.http.connection import Connection
from counterfoil.api.http.handshake import Handshake
from counterfoil.api.http.lean import Desk
from counterfoil.api.http.listening import BACKLOG, settings
from counterfoil.api.http.seats import Seated, Seats
from counterfoil.api.tls import Renewed

MAX_CONNECTIONS = 8_192
SPARE_DESCRIPTORS = 256


def connection_limit() -> int:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = MAX_CONNECTIONS + SPARE_DESCRIPTORS
    if 0 <= soft < wanted:
        soft = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    return max(soft - SPARE_DESCRIPTORS, soft // 4) if 0 <= soft < wanted else MAX_CONNECTIONS


class SeatedServer(uvicorn.Server):
    def __init__(self, app: ASGIApp, desk: Desk, tls: Renewed | None, connections: int) -> None:
        self._desk, self._tls, self._seats = desk, tls, Seats[Seated](connections)
        # The connection has its own timer, for uvicorn does not see decisions.
        super().__init__(settings(app, http=self.protocol, backlog=BACKLOG, timeout_keep_alive=10**9))

    def protocol(self, **for_uvicorn: Any) -> asyncio.Protocol:
        plain = partial(Connection, self._desk, self._seats, **for_uvicorn)
        return Handshake(self._tls, self._seats, plain) if self._tls else plain()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._seats.closing = True
        while any(connection.deciding for connection in self._seats):  # each has its answer by the sequencer's deadline
            await asyncio.sleep(0.01)
        await super().shutdown(sockets)
