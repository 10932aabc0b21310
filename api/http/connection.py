"""Stands between a socket and uvicorn, which limits neither headers, nor time, nor who holds the connections.

It reads each request, and passes a copy to uvicorn or, if it asks for a decision, to the lean path.
Both of its sides are plain ``asyncio.Protocol``.
"""

import asyncio
from typing import Any, cast

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from counterfoil.api.http import lean, wire
from counterfoil.api.http.seats import Seated, Seats
from counterfoil.api.service.bodies import MAX_BODY_BYTES
from counterfoil.api.service.fair_queue import STRANGERS

MAX_HEADER_BYTES = 65_536  # with trailers and the framing of chunks
REQUEST_SECONDS = 30  # for a new connection, or a request that has begun, to finish one
IDLE_SECONDS = 75


class Connection(asyncio.Protocol):
    def __init__(self, desk: lean.Desk, seats: Seats[Seated], **for_uvicorn: Any) -> None:
        for_uvicorn["app_state"] = {"answered": self._answered}  # which the application calls
        self._server: asyncio.Protocol = HttpToolsProtocol(**for_uvicorn)
        self._parser = httptools.HttpRequestParser(self)
        self._parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn does: it is passed over
        self._desk, self._seats, self._party = desk, seats, STRANGERS
        self._loop = asyncio.get_running_loop()
        self._due = self._loop.time() + REQUEST_SECONDS
        self._unfinished = False  # whether a request has begun and not ended
        self._overhead = 0  # its bytes so far that are not body
        self._body: list[bytes] | None = None  # not None while it is kept for the lean path
        self._unanswered = 0
        self._backlog = b""  # what arrived behind a decision
        self._congested = self._last = self.deciding = False

    # From the socket

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._server.connection_made(transport)
        self._watch()
        if evicted := self._seats.give(self, STRANGERS):
            evicted.abort()  # the log needs file descriptors too

    def abort(self) -> None:
        self._transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self._seats.free(self)
        self._server.connection_lost(exc)

    def pause_writing(self) -> None:
        self._congested = True
        self._server.pause_writing()

    def resume_writing(self) -> None:
        self._congested = False
        self._server.resume_writing()

    def data_received(self, data: bytes) -> None:
        if not (self._overhead or self._unfinished):
            self._due = self._loop.time() + REQUEST_SECONDS
        while data and not self._transport.is_closing():
            piece = data[: MAX_HEADER_BYTES - self._overhead]  # or long headers could end inside this read
            self._overhead, data = self._overhead + len(piece), data[len(piece) :]
            try:
                self._parser.feed_data(piece)
            except httptools.HttpParserUpgrade as upgrade:
                # Java's client and `curl --http2` offer HTTP/2, and the parser would then skip the body.
                # So decline by reading the request again without the offer.
                data = self._head(without=b"upgrade") + piece[upgrade.args[0] :] + data
                self._parser, self._overhead = httptools.HttpRequestParser(self), 0
            except httptools.HttpParserError:
                self._refuse("The request is not valid HTTP/1.1.")
            if self._overhead >= MAX_HEADER_BYTES:
                self._refuse(f"The headers are over {MAX_HEADER_BYTES:,} bytes.")

    # From the parser

    def on_message_begin(self) -> None:
        self._unfinished, self._chunked, self._url = True, False, b""
        self._headers: wire.Headers = []

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers.append((name.lower(), value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        parser = self._parser
        if (method := parser.get_method()) == b"CONNECT":
            raise ValueError("This is no proxy.")
        if parser.should_upgrade():
            return
        if not self._party and (party := self._desk.party(self._headers)):
            self._party = party
            self._seats.give(self, party)
        free = not (self._unanswered or self._congested or self._seats.closing)
        if free and (kind := lean.ROUTES.get((method, self._url))) and b"expect" not in dict(self._headers):
            self._kind, self._room = kind, kind.MAX_BYTES if self._party else MAX_BODY_BYTES
            self._last = parser.get_http_version() != "1.1" or not parser.should_keep_alive()
            self._body = []
        else:
            self._pass_on(self._head())
        self._unanswered += 1

    def on_chunk_header(self) -> None:
        if self._body is not None:
            self._pass_on(self._head())
        self._chunked, self._body = True, None

    def on_body(self, body: bytes) -> None:
        self._overhead -= len(body)
        if self._body is None:
            self._pass_on(b"%x\r\n%s\r\n" % (len(body), body) if self._chunked else body)
        elif len(body) <= self._room:
            self._body.append(body)
            self._room -= len(body)
        else:
            kept, self._body = self._body, None
            self._pass_on(b"".join([self._head(), *kept, body]))

    def on_message_complete(self) -> None:
        if self._parser.should_upgrade():
            return
        body, self._body, self._unfinished, self._overhead = self._body, None, False, 0
        self._due = self._loop.time() + REQUEST_SECONDS  # for one that has begun behind it
        if body is not None:
            self.deciding = True
            self._desk.decide(self._kind, self._headers, b"".join(body), self._decided)
        elif self._chunked:
            self._pass_on(b"0\r\n\r\n")

    # Answers

    def _decided(self, response: bytes) -> None:
        self.deciding = False
        if self._transport.is_closing():
            return
        if self._last or self._seats.closing:
            self._transport.write(response.replace(b"\r\n", b"\r\nconnection: close\r\n", 1))
            self._transport.close()
            return
        self._transport.write(response)
        self._answered()
        if self._backlog:
            self._transport.resume_reading()
            backlog, self._backlog = self._backlog, b""
            self._pass_on(backlog)

    def _answered(self) -> None:
        self._unanswered -= 1
        if not (self._unfinished or self._overhead):
            self._due = self._loop.time() + IDLE_SECONDS

    def _pass_on(self, data: bytes) -> None:
        if self.deciding:
            self._backlog += data
            self._transport.pause_reading()
        else:
            self._server.data_received(data)

    def _head(self, without: bytes = b"") -> bytes:
        first = b"%s %s HTTP/%s" % (self._parser.get_method(), self._url, self._parser.get_http_version().encode())
        return b"\r\n".join([first, *(b"%s:%s" % header for header in self._headers if header[0] != without), b"\r\n"])

    def _refuse(self, why: str) -> None:
        if not self._transport.is_closing():
            headers = [*wire.headers_of(body := why.encode(), wire.TEXT), (b"connection", b"close")]
            self._transport.write(lean.response_of(400, headers, body))
            self._transport.close()

    def _watch(self) -> None:
        """One slow timer, since setting one for each request would cost a hundredth of a decision."""
        left, our_turn = self._due - self._loop.time(), self._unanswered and not (self._unfinished or self._overhead)
        self._timer = self._loop.call_later(left if 0 < left < REQUEST_SECONDS else REQUEST_SECONDS, self._watch)
        if left <= 0 and not our_turn:
            self._transport.close()
