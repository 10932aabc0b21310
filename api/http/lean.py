"""The one path that goes around FastAPI: ``POST /v1/authorize``, which is nearly all of the traffic.

As a bare ASGI application it made a quarter fewer decisions a second. A request that is chunked or pipelined takes
the operation's ordinary route.
"""

import time
from collections.abc import Callable
from email.utils import formatdate
from functools import lru_cache
from http.client import responses

import msgspec

from counterfoil.api.http import wire
from counterfoil.api.http.admission import note_status
from counterfoil.api.service.bodies import parse_json
from counterfoil.api.service.core import Service
from counterfoil.api.service.deciding import decisions
from counterfoil.api.service.deciding.operations import Authorize
from counterfoil.api.service.validation import parse_request
from counterfoil.ledger.write.writer import Outcome

ROUTE = tuple(Authorize.ROUTE.encode().split())


def authorize(service: Service, headers: wire.Headers, body: bytes, respond: Callable[[bytes], None]) -> None:
    """Calls ``respond`` once, on the event loop."""

    def done(outcome: Outcome) -> None:
        if outcome.error:
            refusal = wire.problem_for(outcome.error, deny=True)
            note_status(service, refusal.status_code, headers)
            respond(response_of(refusal.status_code, refusal.raw_headers, bytes(refusal.body)))
        else:
            answer = msgspec.json.encode(outcome.value)
            respond(response_of(200, wire.headers_of(answer), answer))

    try:
        decisions.submit(service, wire.caller_of(headers), lambda: parse_request(Authorize, parse_json(body)), done)
    except Exception as error:
        done(Outcome(None, error))


def response_of(status: int, headers: wire.Headers, body: bytes) -> bytes:
    return b"\r\n".join([_opening(status, int(time.time())), *map(b": ".join, headers), b"", body])


@lru_cache(8)
def _opening(status: int, second: int) -> bytes:
    return f"HTTP/1.1 {status} {responses[status]}\r\ndate: {formatdate(second, usegmt=True)}".encode()
