"""A front process: it holds connections, reads and redacts requests, and writes answers.

It is given no signing key, no state and no database. Its standard input brings it connections, and its standard output
is its channel to the ordering process. When that closes, it ends at once.
"""

import asyncio
import gc
import os
import socket
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path

import msgspec
import uvicorn
import uvloop

from counterfoil.api.http import lean, wire
from counterfoil.api.http.listening import stop_on_signals
from counterfoil.api.http.seated_server import SeatedServer
from counterfoil.api.http.workers.channel import Channel
from counterfoil.api.http.workers.handing import Receiver
from counterfoil.api.http.workers.messages import Decided, Orders, Read, Unread, Written
from counterfoil.api.http.workers.tunnel import forwarding
from counterfoil.api.logs import log_with_times
from counterfoil.api.service.deciding.operations import AuthorizeBatch
from counterfoil.api.service.fair_queue import STRANGERS
from counterfoil.api.service.validation import parse_request
from counterfoil.api.tls import server_tls
from counterfoil.ledger.errors import InvalidInput

MAX_KNOWN_KEYS = 100_000


class FarDesk:
    """It reads a request only if the key has worked lately, so that a stranger's costs next to nothing."""

    def __init__(self) -> None:
        self.channel = Channel[Decided | Written](Decided | Written, self._answer, lambda: os._exit(0))
        self._parties: dict[int, str] = {}  # by a hash of the header, so that no key is kept
        self._waiting: dict[int, tuple[lean.Kind, wire.Headers, lean.Respond]] = {}  # at most one for a connection
        self._numbers = count()

    def party(self, headers: wire.Headers) -> str:
        return self._parties.get(_mark(headers), STRANGERS)

    def learn(self, headers: wire.Headers, party: str) -> None:
        if len(self._parties) >= MAX_KNOWN_KEYS:
            self._parties.clear()
        if party == STRANGERS:
            self._parties.pop(_mark(headers), None)
        else:
            self._parties[_mark(headers)] = party

    def decide(self, kind: lean.Kind, headers: wire.Headers, body: bytes, respond: lean.Respond) -> None:
        number, message = next(self._numbers), None
        self._waiting[number] = kind, headers, respond
        try:
            if _mark(headers) in self._parties:
                caller = wire.caller_of(headers)
                message = Read(number, caller.key_id, caller.api_key, caller.traceparent, lean.read_calls(kind, body))
        except Exception:  # the ordering process will meet the same fault, and count and word it
            message = None
        self.channel.send(message or Unread(number, kind is AuthorizeBatch, headers, body))

    def _answer(self, message: Decided | Written) -> None:
        kind, headers, respond = self._waiting.pop(message.number)
        if isinstance(message, Decided):
            respond(lean.decided(kind, message.decisions))
        else:
            self.learn(headers, message.party)
            respond(message.response)


def _mark(headers: wire.Headers) -> int:
    for name, value in headers:
        if name == b"authorization":
            return hash(value)
    return 0


class _Front(SeatedServer):
    def __init__(self, orders: Orders, handing: socket.socket, desk: FarDesk) -> None:
        files = [Path(name) if name else None for name in orders.tls_files or [None] * 3]
        super().__init__(forwarding(handing, desk.learn), desk, server_tls(*files), orders.connections)
        self._handing, self._channel = handing, desk.channel

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])
        self._receiver = Receiver(self._handing, self._adopt)

    async def on_tick(self, counter: int) -> bool:
        if counter % 10 == 0:  # each second
            self._channel.flush()
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        with suppress(OSError):
            self._handing.shutdown(socket.SHUT_RD)  # so that new connections go elsewhere
        await super().shutdown(sockets)

    async def _adopt(self, connection: socket.socket) -> None:
        own = {"config": self.config, "server_state": self.server_state, "app_state": {}}
        with suppress(OSError):
            await asyncio.get_running_loop().connect_accepted_socket(lambda: self.protocol(**own), connection)


async def _run(orders: Orders) -> None:
    handing, talking, desk = socket.socket(fileno=os.dup(0)), socket.socket(fileno=os.dup(1)), FarDesk()
    os.dup2(2, 1)  # a stray print must not reach the channel
    await asyncio.get_running_loop().create_unix_connection(lambda: desk.channel, sock=talking)
    server: uvicorn.Server = _Front(orders, handing, desk)
    for kind in lean.KINDS:  # which builds its validator, so that no request waits for that
        with suppress(InvalidInput):
            parse_request(kind, None)
    gc.freeze()
    stop_on_signals(server)
    await server.serve()


if __name__ == "__main__":
    log_with_times()
    try:
        uvloop.run(_run(msgspec.json.decode(sys.argv[1], type=Orders)))
    except InvalidInput as problem:
        sys.exit(f"A front process could not start: {problem}")
