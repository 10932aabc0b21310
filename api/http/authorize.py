"""The lean path: ``POST /v1/authorize``, which is nearly all of the traffic, on plain ASGI."""

import asyncio

import msgspec
from starlette.types import Receive, Scope, Send

from counterfoil.api.http import wire
from counterfoil.api.http.admission import note_status
from counterfoil.api.service.bodies import parse_json
from counterfoil.api.service.core import Service
from counterfoil.api.service.deciding import decisions
from counterfoil.api.service.deciding.operations import Authorize
from counterfoil.api.service.validation import parse_request
from counterfoil.ledger.write.writer import Outcome

PATH = Authorize.ROUTE.split()[1]


async def answer(service: Service, scope: Scope, receive: Receive, send: Send) -> None:
    outcome: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
    try:
        text, caller = await wire.read_body(receive), wire.caller_of(scope["headers"])
        decisions.submit(service, caller, lambda: parse_request(Authorize, parse_json(text)), outcome.set_result)
        body = msgspec.json.encode((await outcome).unwrap())
    except Exception as error:
        refusal = wire.problem_for(error, deny=True)
        note_status(service, refusal.status_code, scope["headers"])
        await refusal(scope, receive, send)
    else:
        await send({"type": "http.response.start", "status": 200, "headers": wire.headers_of(body)})
        await send({"type": "http.response.body", "body": body})
