"""The paths that go around FastAPI: ``POST /v1/authorize`` and its batches, which are nearly all of the traffic.

As a bare ASGI application it made a quarter fewer decisions a second. A request that is chunked or pipelined takes
the operation's ordinary route.
"""

import time
from collections.abc import Callable
from email.utils import formatdate
from functools import lru_cache
from http.client import responses
from typing import Any, Protocol

import msgspec

from counterfoil.api.http import wire
from counterfoil.api.service.bodies import parse_json
from counterfoil.api.service.deciding.asked import Asked, answer_to, asked_in
from counterfoil.api.service.deciding.operations import Authorize, AuthorizeBatch
from counterfoil.api.service.validation import parse_request

Kind = type[Authorize | AuthorizeBatch]
Respond = Callable[[bytes], None]

KINDS: tuple[Kind, ...] = (Authorize, AuthorizeBatch)
ROUTES = {tuple(kind.ROUTE.encode().split()): kind for kind in KINDS}

_encode = msgspec.json.Encoder().encode


class Desk(Protocol):
    """Where a connection takes its decisions: to this process's sequencer, or to another's."""

    def party(self, headers: wire.Headers) -> str:
        """Who the caller seems to be. It is a hint, for sharing out connections."""

    def decide(self, kind: Kind, headers: wire.Headers, body: bytes, respond: Respond) -> None:
        """Calls ``respond`` once, on the event loop."""


def read_calls(kind: Kind, body: bytes) -> list[Asked]:
    return asked_in(parse_request(kind, parse_json(body)))


def decided(kind: Kind, decisions: list[Any]) -> bytes:
    body = _encode(answer_to(kind, decisions))
    return _success(int(time.time())) % (len(body), body)


def response_of(status: int, headers: wire.Headers, body: bytes) -> bytes:
    date = formatdate(time.time(), usegmt=True)
    opening = f"HTTP/1.1 {status} {responses[status]}\r\ndate: {date}".encode()
    return b"\r\n".join([opening, *map(b": ".join, headers), b"", body])


@lru_cache(1)
def _success(second: int) -> bytes:
    """A template that takes the body's length, and the body."""
    headers = dict(wire.headers_of(b"")) | {b"content-length": b"%d"}
    return response_of(200, list(headers.items()), b"%s")
