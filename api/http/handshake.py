"""The TLS handshake of a new connection. A listener would give it no seat, so idle ones could use up descriptors."""

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from counterfoil.api.http.seats import Seated, Seats
from counterfoil.api.service.fair_queue import STRANGERS
from counterfoil.api.tls import Renewed

HANDSHAKE_SECONDS = 10


class Handshake(asyncio.Protocol):
    """It takes the socket from the plain transport before a byte is read, and gives ``then`` the secured one."""

    deciding = False

    def __init__(self, tls: Renewed, seats: Seats[Seated], then: Callable[[], asyncio.Protocol]) -> None:
        self._tls, self._seats, self._then = tls, seats, then

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        try:
            own = transport.get_extra_info("socket").dup()
        except OSError:
            return
        finally:
            transport.close()
        self._task = asyncio.create_task(self._secure(own, self._tls.current()))
        self._task.add_done_callback(partial(self._end, own))
        if evicted := self._seats.give(self, STRANGERS):
            evicted.abort()

    def abort(self) -> None:
        self._task.cancel()

    def _end(self, own: socket.socket, task: asyncio.Task[None]) -> None:
        self._seats.free(self)
        if task.cancelled():  # perhaps before it began
            own.close()

    async def _secure(self, own: socket.socket, context: ssl.SSLContext) -> None:
        with suppress(OSError):
            await asyncio.get_running_loop().connect_accepted_socket(
                self._then, own, ssl=context, ssl_handshake_timeout=HANDSHAKE_SECONDS
            )
