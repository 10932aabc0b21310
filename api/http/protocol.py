"""uvicorn's HTTP protocol, with limits on headers, time and connections, and a short cut for decisions.

This is the one module that leans on uvicorn's internals, and the reason that its version has a ceiling.
"""

import asyncio
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from counterfoil.api.http.admission import Seats, claimed, party_of
from counterfoil.api.http.authorize import PATH, authorize
from counterfoil.api.http.wire import Reply
from counterfoil.api.service.bodies import MAX_BODY_BYTES
from counterfoil.api.service.core import Service
from counterfoil.api.service.fair_queue import STRANGERS

MAX_HEADER_BYTES = 65_536  # with trailers and the framing of chunks
REQUEST_SECONDS = 30  # for a new connection, or a request that has begun, to finish one

_PATH = PATH.encode()


class _Call:
    """Stands in for uvicorn's request cycle, so that it queues pipelined requests and stops gracefully."""

    __slots__ = ("disconnected", "keep_alive", "response_complete", "response_started")

    def __init__(self) -> None:
        self.keep_alive, self.response_started, self.response_complete = True, False, False

    @property
    def message_event(self) -> "_Call":
        return self

    def set(self) -> None:
        """Nothing waits for this call's body."""


class Protocol(HttpToolsProtocol):
    """A decision that arrives in one read is answered from here. As an ASGI request it would cost twice as much.

    One that comes in pieces, or behind another, or on a closing connection, takes the ordinary way.
    """

    def __init__(self, service: Service, seats: Seats["Protocol"], **arguments: Any) -> None:
        super().__init__(**arguments)
        self._service, self._seats, self._party = service, seats, STRANGERS
        self._unfinished = False  # whether a request has begun and not ended
        self._overhead = 0  # its bytes so far that are not body
        self._deadline: asyncio.TimerHandle | None = None
        self._body: bytes | None = None  # not None while a request is held for the short cut
        self._call = _Call()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._deadline = self.loop.call_later(REQUEST_SECONDS, transport.close)
        if evicted := self._seats.give(self, STRANGERS):
            evicted.transport.abort()  # the log needs file descriptors too

    def connection_lost(self, exc: Exception | None) -> None:
        self._end_deadline()
        self._seats.free(self)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        if len(data) > (room := MAX_HEADER_BYTES - self._overhead) > 0:  # or long headers could end inside this read
            self.data_received(data[:room])
            if self.transport.is_closing():
                return
            data = data[room:]
        self._overhead += len(data)
        try:
            self._feed(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.send_400_response("The request is not valid HTTP/1.1.")
        if self.transport.is_closing():
            return
        if self._body is not None:
            self._release()
        if self._overhead >= MAX_HEADER_BYTES:
            self.send_400_response(f"The headers are over {MAX_HEADER_BYTES:,} bytes.")
        elif self._overhead or self._unfinished:
            self._deadline = self._deadline or self.loop.call_later(REQUEST_SECONDS, self.transport.close)

    def _feed(self, data: bytes) -> None:
        while True:  # each round consumes a request's headers
            try:
                self.parser.feed_data(data)
            except httptools.HttpParserUpgrade as upgrade:
                # Java's client and `curl --http2` offer HTTP/2, and the parser would then skip the body.
                # So decline by reading the request again without the offer.
                if (method := self.parser.get_method()) == b"CONNECT":
                    raise
                lines = [b"%s %s HTTP/1.1" % (method, self.url)]
                lines += [b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"]
                data = b"\r\n".join([*lines, b"", data[upgrade.args[0] :]])
                self.parser = httptools.HttpRequestParser(self)
            else:
                return

    def _end_deadline(self) -> None:
        if self._deadline:
            self._deadline.cancel()
            self._deadline = None

    def on_message_begin(self) -> None:
        self._unfinished = True
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        parser = self.parser
        if parser.should_upgrade():
            return
        if not self._party and (party := party_of(self._service, claimed(self.headers))):
            self._party = party
            self._seats.give(self, party)
        if (
            self.url == _PATH
            and parser.get_method() == b"POST"
            and parser.get_http_version() == "1.1"
            and parser.should_keep_alive()
            and not self.flow.write_paused
            and (self.cycle is None or self.cycle.response_complete)
        ):
            self._body = b""
        else:
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._overhead -= len(body)
        if self._body is None:
            super().on_body(body)
            return
        self._body += body
        if len(self._body) > MAX_BODY_BYTES:
            self._release()

    def on_message_complete(self) -> None:
        if self.parser.should_upgrade():
            return
        self._unfinished, self._overhead = False, 0
        self._end_deadline()
        if self._body is None:
            super().on_message_complete()
            return
        body, self._body = self._body, None
        self._call = call = _Call()
        self.cycle = call  # type: ignore[assignment]
        authorize(self._service, self.headers, body, self._respond)

    def _release(self) -> None:
        body, self._body = self._body or b"", None
        super().on_headers_complete()
        super().on_body(body)

    def _respond(self, reply: Reply) -> None:
        call = self._call
        call.response_started = call.response_complete = True
        if self.transport.is_closing():
            return
        headers = self.server_state.default_headers + reply.all_headers()
        if not call.keep_alive:
            headers.append((b"connection", b"close"))
        head = b"\r\n".join(map(b": ".join, headers))
        self.transport.write(b"".join((STATUS_LINE[reply.status], head, b"\r\n\r\n", reply.body)))
        if not call.keep_alive:
            self.transport.close()
        self.on_response_complete()
