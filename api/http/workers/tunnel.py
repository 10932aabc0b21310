"""Carries a request that is not for a decision from a front process to the application, as ASGI messages.

Each request has a socket pair of its own, so a slow download holds up nothing else, and is not buffered.
"""

import asyncio
import socket
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

import msgspec
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from counterfoil.api.http import wire
from counterfoil.api.http.workers.channel import LENGTH_BYTES, framed
from counterfoil.ledger.errors import Overloaded

_GONE: Message = {"type": "http.disconnect"}


class _End:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer, self.close = reader, writer, writer.close
        self._length = 0  # kept here, since a wait may be cancelled between a length and its message

    async def receive(self) -> Any:
        try:
            self._length = self._length or int.from_bytes(await self._reader.readexactly(LENGTH_BYTES))
            body, self._length = await self._reader.readexactly(self._length), 0
        except (asyncio.IncompleteReadError, ConnectionError):
            return _GONE
        return msgspec.msgpack.decode(body)

    async def send(self, message: object) -> None:
        """As with uvicorn, what is sent to a caller who has gone is dropped."""
        with suppress(ConnectionError):
            if not self._writer.is_closing():
                self._writer.write(framed(message))
                await self._writer.drain()


def forwarding(handing: socket.socket, learn: Callable[[wire.Headers, str], None]) -> ASGIApp:
    """The front's application. Far ends go over ``handing``, and ``learn`` is told who each caller is."""

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            with closing(_End(*await asyncio.open_unix_connection(sock=await _near_end(handing)))) as end:
                await end.send({name: value for name, value in scope.items() if name != "state"})
                uploading = asyncio.create_task(_upload(receive, end))
                try:
                    while (message := await end.receive()) != _GONE:
                        if isinstance(message, str):
                            learn(scope["headers"], message)
                        else:
                            await send(message)
                finally:
                    uploading.cancel()
        except Overloaded as error:
            await wire.problem_for(error)(scope, receive, send)
        finally:
            scope["state"]["answered"]()

    return app


async def serve_tunnel(far: socket.socket, app: ASGIApp, party: Callable[[wire.Headers], str]) -> None:
    with closing(_End(*await asyncio.open_unix_connection(sock=far))) as end:
        if (scope := await end.receive()) != _GONE:
            scope["headers"] = list(map(tuple, scope["headers"]))
            await end.send(party(scope["headers"]))
            await app({**scope, "state": {"answered": lambda: None}}, end.receive, end.send)


async def _near_end(handing: socket.socket, tries: int = 150) -> socket.socket:
    for _ in range(tries):
        with suppress(OSError):  # the ordering process has yet to take those before it, or descriptors are short
            near, far = socket.socketpair()
            with near, far:
                socket.send_fds(handing, [b"."], [far.fileno()])
                return near.dup()
        await asyncio.sleep(0.01)
    raise Overloaded("Too many requests are already waiting. Try again in a second.")


async def _upload(receive: Receive, end: _End) -> None:
    while (message := await receive())["type"] == "http.request":
        await end.send(message)
    end.close()  # the caller has gone, or has its answer
