"""``POST /v1/authorize``, which is nearly all of the traffic, without a framework or a coroutine."""

import asyncio
from collections.abc import Callable

import msgspec
from starlette.types import Receive, Scope, Send

from counterfoil.api.http import wire
from counterfoil.api.http.admission import note_status
from counterfoil.api.service import requests
from counterfoil.api.service.bodies import parse_json
from counterfoil.api.service.core import Service
from counterfoil.api.service.deciding import decisions
from counterfoil.ledger.write.writer import Outcome

PATH = "/v1/authorize"


def authorize(service: Service, headers: wire.Headers, body: bytes, respond: Callable[[wire.Reply], None]) -> None:
    """Calls ``respond`` once, on the event loop."""

    def done(outcome: Outcome) -> None:
        if outcome.error:
            reply = wire.problem_for(outcome.error, deny=True)
            note_status(service, reply.status, headers)
            respond(reply)
        else:
            respond(wire.Reply(200, msgspec.json.encode(outcome.value)))

    try:
        caller = wire.caller_of(headers)
        decisions.submit(service, caller, lambda: requests.parse_request(requests.Authorize, parse_json(body)), done)
    except Exception as error:
        done(Outcome(None, error))


async def authorize_over_asgi(service: Service, scope: Scope, receive: Receive, send: Send) -> None:
    """For a request that did not arrive in one piece."""
    reply: asyncio.Future[wire.Reply] = asyncio.get_running_loop().create_future()
    try:
        authorize(service, scope["headers"], await wire.read_body(receive), reply.set_result)
    except Exception as error:
        reply.set_result(wire.problem_for(error, deny=True))
    await (await asyncio.shield(reply))(scope, receive, send)
