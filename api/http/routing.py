"""A FastAPI route for each operation, made from its class."""

import dataclasses
from collections.abc import Callable, Coroutine
from copy import copy
from inspect import Parameter, Signature
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Body, Path, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute

from counterfoil.api.http import wire
from counterfoil.api.http.admission import Threads, claimed, party_of
from counterfoil.api.http.openapi import described
from counterfoil.api.service.bodies import MAX_BODY_BYTES, parse_json
from counterfoil.api.service.callers import Caller
from counterfoil.api.service.catalog import perform
from counterfoil.api.service.deciding import decisions, outlook
from counterfoil.api.service.deciding.operations import Authorize, AuthorizeBatch, Outlook
from counterfoil.api.service.operation import WARNING_HEADER, Download, Fields, Operation
from counterfoil.api.service.validation import invalid
from counterfoil.ledger.errors import InvalidInput, TooLarge
from counterfoil.projections.roles import EVERYONE

DECIDING = (Authorize, AuthorizeBatch)

Handle = Callable[[Request], Coroutine[Any, Any, Response]]


class Route(APIRoute):
    """Whatever goes wrong, the caller gets ``failure``, and no traceback."""

    kind: type[Operation[Any]] | None = None

    def get_route_handler(self) -> Handle:
        handle = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            try:
                # No quota holds up a revocation, and a decision spends its own.
                if not (self.kind and (self.kind.URGENT or self.kind in DECIDING)):
                    service, caller = request.app.state.threads.service, claimed(request.scope["headers"])
                    service.spend_quota(caller and service.last_known(caller))
                return await self.answer(request, handle)
            except Exception as error:
                return self.failure(error)

        return guarded

    async def answer(self, request: Request, handle: Handle) -> Response:
        return await handle(request)

    def failure(self, error: Exception) -> Response:
        return wire.problem_for(error, deny=self.path in ("/v1/authorize", "/v1/authorize/batch", "/v1/commits"))


class _Parsed(Request):
    """FastAPI would take duplicate keys, a body of any size, and only one Content-Type. So it is handed ours."""

    def __init__(self, request: Request, fields: Any) -> None:
        headers = [header for header in request.scope["headers"] if header[0] != b"content-type"]
        super().__init__({**request.scope, "headers": [*headers, (b"content-type", b"application/json")]})
        self._fields = fields

    async def body(self) -> bytes:
        return b"{}"

    async def json(self) -> Any:
        return self._fields


class _OperationRoute(Route):
    async def answer(self, request: Request, handle: Handle) -> Response:
        is_open, threads = bool(self.kind and not self.kind.ROLES), request.app.state.threads
        caller = Caller() if is_open else wire.caller_of(request.scope["headers"])
        if self.kind and self.kind.MAX_BYTES > MAX_BODY_BYTES and not threads.service.last_known(caller):
            await threads.run(caller, threads.service.permit, caller, EVERYONE)  # before holding so much for a stranger
        try:
            try:
                return await handle(_Parsed(request, await _fields_of(request, self.kind or Operation)))
            except RequestValidationError as error:
                first = error.errors()[0]
                raise invalid({**first, "loc": first["loc"][1:]}) from None
        except InvalidInput as error:
            if not (is_open or isinstance(error, TooLarge)):  # a stranger is told only that the key is wrong
                await threads.run(caller, threads.service.permit, caller, EVERYONE)
            raise


async def _fields_of(request: Request, kind: type[Operation[Any]]) -> Any:
    fields: Any = dict(request.query_params)
    if len(fields) < len(request.query_params.multi_items()):
        raise InvalidInput("A query parameter is given more than once.")
    if request.method == "POST":
        if fields:
            raise InvalidInput("This route takes its fields as a JSON body, not in the URL.")
        fields = parse_json(await wire.read_body(request.receive, kind.MAX_BYTES) or b"{}")
    for name, value in request.path_params.items() if isinstance(fields, dict) else ():
        if str(fields.pop(name, value)) != value:
            raise InvalidInput(f"`{name}` differs from the one in the path.")
    return fields


def add_operation(router: APIRouter, threads: Threads, kind: type[Operation[Any]]) -> None:
    method, path = kind.ROUTE.split()

    async def endpoint(http: Request, body: Fields | None = None, **in_url: Any) -> Response:
        if unknown := sorted(http.query_params.keys() - in_url.keys()):
            raise invalid({"type": "extra_forbidden", "loc": unknown[:1]})
        caller = wire.caller_of(http.scope["headers"]) if kind.ROLES else Caller()
        request = kind(**in_url, **(vars(body) if body else {}))
        request.check()
        if isinstance(request, DECIDING):  # it needs no thread, and waiting for one would outlast its deadline
            return wire.reply(200, msgspec.json.encode(await decisions.submitted(threads.service, caller, request)))
        if isinstance(request, Outlook):
            party = party_of(threads.service, caller)
            return wire.reply(200, msgspec.json.encode(await outlook.awaited(threads.service, caller, request, party)))
        answer = await threads.run(caller, perform, threads.service, caller, request, urgent=kind.URGENT)
        if isinstance(answer, Download):
            return wire.FileReply(answer)
        if isinstance(answer, str):
            return wire.reply(kind.STATUS, answer.encode(), wire.TEXT)
        reply = wire.reply(kind.STATUS, msgspec.json.encode(answer))
        reply.raw_headers += [(WARNING_HEADER.encode(), one.encode()) for one in caller.warnings]
        return reply

    endpoint.__signature__ = _signature(kind, method, path)  # type: ignore[attr-defined]
    route = type(kind.__name__, (_OperationRoute,), {"kind": kind})
    router.add_api_route(path, endpoint, methods=[method], route_class_override=route, **described(kind))


def _signature(kind: type[Operation[Any]], method: str, path: str) -> Signature:
    """What tells FastAPI where each field is: in the path, or else in the query or the body."""
    given: dict[str, tuple[Any, Any]] = {"http": (Request, Parameter.empty)}
    rest = {field.name: field for field in dataclasses.fields(kind)}
    for name, field in list(rest.items()):
        if (in_path := f"{{{name}}}" in path) or method == "GET":
            default = Parameter.empty if rest.pop(name).default is dataclasses.MISSING else field.default
            given[name] = Annotated[field.type, Path() if in_path else Query()], default
    if method == "POST":
        members = {name: copy(field) for name, field in rest.items()}
        body = type(kind.__name__, (Fields,), {**members, "__annotations__": {n: f.type for n, f in rest.items()}})
        given["body"] = Annotated[body, Body()], Parameter.empty
    return Signature(
        [Parameter(name, Parameter.KEYWORD_ONLY, annotation=it, default=usual) for name, (it, usual) in given.items()]
    )
