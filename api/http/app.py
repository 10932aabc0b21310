"""The application: every route of the API and of the console, on FastAPI."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import msgspec
from fastapi import APIRouter, FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.routing import Match
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from counterfoil import __version__
from counterfoil.api.http import authzen, opa, openapi, tlog, wire
from counterfoil.api.http.admission import Threads, claimed, note_status
from counterfoil.api.http.metrics import Metrics
from counterfoil.api.http.prefix import with_prefix, without_prefix
from counterfoil.api.http.routing import Route, add_operation
from counterfoil.api.service.catalog import OPERATIONS
from counterfoil.api.service.core import Service
from counterfoil.api.service.fair_queue import STRANGERS
from counterfoil.api.tls import Renewed
from counterfoil.ledger.errors import Forbidden, InvalidInput, StoreFailure, Unavailable
from counterfoil.ledger.replicate.mirror_folder import MirrorFolder
from counterfoil.projections.roles import EVERYONE


class Extras(NamedTuple):
    """What is served besides the API, and how."""

    pages: APIRouter | None = None
    no_page: Callable[[], Response] | None = None  # for a browser that asks for no route
    witness: tlog.AddCheckpoint | None = None
    prefix: str = ""  # the path under which a proxy serves it
    tls: Renewed | None = None


def create_api(service: Service, extras: Extras) -> FastAPI:
    app = FastAPI(
        title="Counterfoil",
        version=__version__,
        description=openapi.DESCRIPTION,
        openapi_url=None,  # ours needs a key
        redirect_slashes=False,
        separate_input_output_schemas=False,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},  # it sees requests
        exception_handlers={HTTPException: partial(_no_route, extras)},
    )
    threads = app.state.threads = Threads(service)
    app.state.prefix = extras.prefix
    for kind in OPERATIONS.values():
        add_operation(app.router, threads, kind)
    others = APIRouter(route_class=Route, include_in_schema=False)
    authzen.add_routes(others, threads)
    tlog.add_routes(others, threads, extras.witness)
    others.post(opa.PATH)(partial(opa.receive, service, threads))
    others.get("/metrics")(Metrics(service).answer)

    @others.get("/healthz")
    async def healthy() -> Response:
        return wire.reply(200, b'{"status":"alive"}')

    @others.get("/readyz")
    async def ready() -> Response:
        await _require_ready(service)
        return wire.reply(200, b'{"status":"ready"}')

    @others.get("/openapi.json")
    async def described(request: Request) -> Response:
        caller = wire.caller_of(request.scope["headers"])
        await threads.run(caller, service.permit, caller, EVERYONE)
        return wire.reply(200, msgspec.json.encode(await threads.run(caller, openapi.document, app)))

    app.router.routes += [*others.routes, *(extras.pages.routes if extras.pages else ())]
    return app


def create_app(service: Service, extras: Extras) -> ASGIApp:
    api = create_api(service, extras)
    # A prefix such as /log could not be told from a route of ours, so the proxy has to remove that.
    own = {getattr(route, "path", "/").split("/")[1] for route in api.routes}
    prefix = "" if f"{extras.prefix}/".split("/")[1] in own else extras.prefix

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        scope = without_prefix(scope, prefix)

        async def noting(message: Message) -> None:
            note_status(service, message.get("status", 0), partial(claimed, scope["headers"]))
            await send(message)

        try:  # FastAPI has no HEAD. The server leaves the body out.
            await api({**scope, "method": "GET", "head": True} if scope["method"] == "HEAD" else scope, receive, noting)
        finally:
            scope["state"]["answered"]()  # tells the connection

    return app


async def _require_ready(service: Service) -> None:
    home = service.home
    if home.is_mirror and MirrorFolder(home.mirror_path).alarm():
        raise Unavailable("This mirror has raised an alarm and stopped following. See `counterfoil status`.")
    try:
        with service.fair_queue.place(STRANGERS):
            await service.sequencer.call_async(lambda batch: None)
        service.sequencer.writer.require_signer()
    except InvalidInput as error:
        raise StoreFailure(str(error)) from None
    except Forbidden as error:
        raise Unavailable(str(error)) from None


async def _no_route(extras: Extras, request: Request, error: HTTPException) -> Response:
    if error.status_code == 405:
        fitting = (route for route in request.app.routes if route.matches(request.scope)[0] != Match.NONE)
        methods = {method for route in fitting for method in route.methods}
        response = wire.problem(405, "method_not_allowed", f"This route does not take {request.method}.")
        response.headers["allow"] = ", ".join(sorted(methods)).replace("GET", "GET, HEAD")
        return response
    if extras.no_page and "text/html" in request.headers.get("accept", ""):
        return with_prefix(extras.no_page(), extras.prefix)
    return wire.problem(404, "not_found", "There is no such route. GET /openapi.json lists the operations.")
