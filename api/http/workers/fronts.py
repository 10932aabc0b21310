"""The ordering process's side of a front process: it hands over connections, and decides what comes back."""

import logging
import socket
from contextlib import closing
from functools import partial

import msgspec
from starlette.types import ASGIApp

from counterfoil.api.http.admission import party_of
from counterfoil.api.http.desk import OwnDesk
from counterfoil.api.http.workers.child import Child
from counterfoil.api.http.workers.handing import Receiver
from counterfoil.api.http.workers.messages import Decided, Orders, Read, Unread, Written
from counterfoil.api.http.workers.tunnel import serve_tunnel
from counterfoil.api.service.callers import Caller
from counterfoil.api.service.deciding import decisions
from counterfoil.api.service.deciding.operations import Authorize, AuthorizeBatch
from counterfoil.ledger.write.writer import Outcome

log = logging.getLogger(__name__)


class FrontProcess(Child[Read | Unread]):
    """An answer for one that has ended raises ConnectionError, and so an ALLOW is recorded as undelivered."""

    def __init__(self, desk: OwnDesk, app: ASGIApp) -> None:
        super().__init__(Read | Unread, self._decide)
        self._desk, self._app = desk, app

    async def run(self, orders: Orders) -> None:
        self._handing, theirs = socket.socketpair()
        with theirs, closing(Receiver(self._handing, self._tunnel)):
            await self.live("front", msgspec.json.encode(orders).decode(), given=theirs)

    def take(self, descriptor: int) -> bool:
        try:
            return self.is_ready and bool(socket.send_fds(self._handing, [b"."], [descriptor]))
        except OSError:
            return False

    async def _tunnel(self, far: socket.socket) -> None:
        try:
            await serve_tunnel(far, self._app, self._desk.party)
        except Exception:
            log.exception("A request failed unexpectedly.")

    def _decide(self, message: Read | Unread) -> None:
        if isinstance(message, Unread):
            kind = AuthorizeBatch if message.is_batch else Authorize
            self._desk.decide(kind, message.headers, message.body, partial(self._respond, message))
            return
        caller = Caller(None, message.key_id, message.api_key, traceparent=message.traceparent)

        def done(outcome: Outcome) -> None:
            if outcome.error:
                refusal = self._desk.refusal(outcome.error, lambda: caller)
                self.channel.send(Written(message.number, refusal, party_of(self._desk.service, caller)))
            else:
                self.channel.send(Decided(message.number, outcome.value))

        try:
            decisions.submit(self._desk.service, caller, lambda: message.calls, done)
        except Exception as error:
            done(Outcome(None, error))

    def _respond(self, message: Unread, response: bytes) -> None:
        self.channel.send(Written(message.number, response, self._desk.party(message.headers)))
