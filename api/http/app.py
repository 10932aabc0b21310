"""The ASGI application: every route but the one that decides."""

import json
import re
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import msgspec
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from counterfoil.api.http import authzen, opa, wire
from counterfoil.api.http.admission import Threads, note_status
from counterfoil.api.http.authorize import PATH, authorize_over_asgi
from counterfoil.api.http.metrics import Metrics
from counterfoil.api.http.openapi import openapi_document
from counterfoil.api.http.wire import Reply
from counterfoil.api.service import requests
from counterfoil.api.service.bodies import parse_json
from counterfoil.api.service.catalog import OPERATIONS, REVOCATIONS, Operation, Result
from counterfoil.api.service.core import Service
from counterfoil.api.service.fair_queue import STRANGERS
from counterfoil.api.service.forensics import reading
from counterfoil.api.service.forensics.asking import MEDIA_TYPES, Download
from counterfoil.api.service.oversight import status
from counterfoil.ledger.errors import Forbidden, InvalidInput, NotFound, StoreFailure, TooLarge, Unavailable
from counterfoil.ledger.format.tiles import parse_tile_path
from counterfoil.ledger.replicate.mirror_folder import MirrorFolder
from counterfoil.ledger.replicate.witness import Answer
from counterfoil.ledger.store.tree import TreeReader
from counterfoil.projections.roles import EVERYONE

_TEXT = b"text/plain; charset=utf-8"
_FOREVER = b"max-age=31536000, immutable"

Endpoint = Callable[[Request], Awaitable[ASGIApp]]
AddCheckpoint = Callable[[bytes, TreeReader], Answer]


class Extras(NamedTuple):
    """What is served besides the API."""

    routes: Sequence[Route] = ()
    no_page: Callable[[Request], ASGIApp] | None = None  # for a browser that asks for no route
    witness: AddCheckpoint | None = None


def create_app(service: Service, extras: Extras) -> ASGIApp:
    metrics, threads = Metrics(service), Threads(service)
    endpoints: list[tuple[str, str, Endpoint]] = [
        *((one.method, one.path, partial(_operate, service, threads, one)) for one in OPERATIONS.values()),
        *authzen.endpoints(service, threads),
        ("POST", opa.PATH, partial(opa.receive, service, threads)),
        ("GET", "/log/checkpoint", partial(_checkpoint, service, threads)),
        ("GET", "/log/tile/{path:path}", partial(_tile, service, threads)),
        ("GET", "/log/witnessed", partial(_witnessed, service, threads)),
        ("POST", "/witness/add-checkpoint", partial(_add_checkpoint, service, threads, extras.witness)),
        ("GET", "/healthz", _healthy),
        ("GET", "/readyz", partial(_ready, service)),
        ("GET", "/metrics", metrics.answer),
        ("GET", "/openapi.json", partial(_openapi, service, threads)),
    ]
    routes = [Route(path, _guarded(endpoint), methods=[method]) for method, path, endpoint in endpoints]
    handlers: dict[Any, Any] = {HTTPException: partial(_no_route, extras)}
    framework = Starlette(routes=[*routes, *extras.routes], exception_handlers=handlers)
    framework.router.redirect_slashes = False

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] == PATH and scope["method"] == "POST":
            await authorize_over_asgi(service, scope, receive, send)
            return

        async def noting(message: Message) -> None:
            note_status(service, message.get("status", 0), scope["headers"])
            await send(message)

        await framework(scope, receive, noting)

    return app


def _guarded(endpoint: Endpoint) -> Endpoint:
    async def answer(request: Request) -> ASGIApp:
        try:
            return await endpoint(request)
        except Exception as error:
            return wire.problem_for(error, deny=request.scope["path"] == "/v1/commits")

    return answer


async def _operate(service: Service, threads: Threads, operation: Operation, request: Request) -> ASGIApp:
    caller = wire.caller_of(request.scope["headers"])
    try:
        parsed = await _parse(operation, request)
        result = await threads.run(caller, operation.run, service, caller, parsed, revokes=operation in REVOCATIONS)
    except InvalidInput as error:
        if not isinstance(error, TooLarge):
            await threads.run(caller, service.permit, caller, EVERYONE)  # a stranger is told only that the key is wrong
        raise
    return _reply(operation, result)


async def _parse(operation: Operation, request: Request) -> requests.Request:
    fields: Any = dict(request.query_params)
    if len(fields) < len(request.query_params.multi_items()):
        raise InvalidInput("A query parameter is given more than once.")
    if operation.method == "POST":
        if fields:
            raise InvalidInput("This route takes its fields as a JSON body, not in the URL.")
        fields = parse_json(await wire.read_body(request.receive) or b"{}")
    if isinstance(fields, dict):
        for name, value in request.path_params.items():
            value = int(value) if name == "seq" and re.fullmatch("[0-9]{1,16}", value) else value
            if fields.setdefault(name, value) != value:
                raise InvalidInput(f"`{name}` differs from the one in the path.")
    return requests.parse_request(operation.request, fields, from_url=operation.method == "GET")


def _reply(operation: Operation, result: Result) -> ASGIApp:
    if isinstance(result, str):
        return Reply(operation.status, result.encode(), _TEXT)
    if isinstance(result, Download):
        return partial(send_file, result)
    return Reply(operation.status, msgspec.json.encode(result))


async def send_file(download: Download, scope: Scope, receive: Receive, send: Send) -> None:
    headers = {
        wire.FORMAT_HEADER: download.format,
        wire.ABOUT_HEADER: json.dumps(download.about),
        "content-disposition": f'attachment; filename="{download.name}.{download.format}"',
        "cache-control": "no-store",
        "x-content-type-options": "nosniff",
    }
    try:
        await FileResponse(download.path, headers=headers, media_type=MEDIA_TYPES[download.format])(
            scope, receive, send
        )
    finally:
        download.path.unlink()


async def _checkpoint(service: Service, threads: Threads, request: Request) -> Reply:
    return Reply(200, (await threads.run(None, reading.checkpoint, service)).encode(), _TEXT, b"no-cache")


async def _witnessed(service: Service, threads: Threads, request: Request) -> Reply:
    return Reply(200, (await threads.run(None, status.witnessed, service)).encode(), _TEXT, b"no-cache")


async def _add_checkpoint(service: Service, threads: Threads, witness: AddCheckpoint | None, request: Request) -> Reply:
    if witness is None:
        raise NotFound("This is not a witness. `counterfoil mirror --witness-name NAME` is one.")
    body = await wire.read_body(request.receive)
    answer = await threads.run(None, lambda: witness(body, service.tree()))
    return Reply(answer.status, answer.text.encode(), answer.content_type.encode())


async def _tile(service: Service, threads: Threads, request: Request) -> Reply:
    tile = parse_tile_path(request.path_params["path"])
    if tile.level is None:
        caller = wire.caller_of(request.scope["headers"])
        body, whole = await threads.run(caller, reading.entry_bundle, service, caller, tile)
        return Reply(200, body, b"application/octet-stream", b"private, " + _FOREVER if whole else b"no-store")
    return Reply(200, await threads.run(None, reading.hash_tile, service, tile), b"application/octet-stream", _FOREVER)


async def _healthy(request: Request) -> Reply:
    return Reply(200, b'{"status":"alive"}')


async def _ready(service: Service, request: Request) -> Reply:
    home = service.home
    if home.is_mirror and MirrorFolder(home.mirror_path).alarm():
        raise Unavailable("This mirror has raised an alarm and stopped following. See `counterfoil status`.")
    try:
        with service.fair_queue.place(STRANGERS):
            await service.sequencer.call_async(lambda batch: home.is_mirror or batch.signer())
    except InvalidInput as error:
        raise StoreFailure(str(error)) from None
    except Forbidden as error:
        raise Unavailable(str(error)) from None
    return Reply(200, b'{"status":"ready"}')


async def _openapi(service: Service, threads: Threads, request: Request) -> Reply:
    caller = wire.caller_of(request.scope["headers"])
    await threads.run(caller, service.permit, caller, EVERYONE)
    return Reply(200, msgspec.json.encode(openapi_document()))


def _no_route(extras: Extras, request: Request, error: HTTPException) -> ASGIApp:
    if error.status_code == 405:
        reply = wire.problem(405, "method_not_allowed", f"This route does not take {request.method}.")
        methods = {
            method
            for route in request.app.routes
            if route.path_regex.match(request.scope["path"])
            for method in route.methods
        }
        reply.headers = [(b"allow", ", ".join(sorted(methods)).encode())]
        return reply
    if extras.no_page and "text/html" in request.headers.get("accept", ""):
        return extras.no_page(request)
    return wire.problem(404, "not_found", "There is no such route. GET /openapi.json lists the operations.")
