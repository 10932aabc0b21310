"""The console's routes, and what stands before every page: the sign-in, and the checks against forged requests."""

import secrets
import shutil
import tempfile
from functools import partial
from hashlib import sha256
from importlib.resources import files
from pathlib import Path, PurePath

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from counterfoil.api.console import forms
from counterfoil.api.console.pages import PAGES, UPLOADS
from counterfoil.api.console.rendering import link, render
from counterfoil.api.console.sessions import Cookies, Session
from counterfoil.api.console.settings import ConsoleSettings
from counterfoil.api.console.sign_in import SignIn
from counterfoil.api.console.visit import Page, Visit, problem_of, redirect
from counterfoil.api.http.app import AddCheckpoint, Endpoint, Extras, send_file
from counterfoil.api.service.core import Service
from counterfoil.api.service.forensics.asking import Download
from counterfoil.ledger.errors import Forbidden, NotFound, Unauthenticated

_MEDIA = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class Console:
    def __init__(self, service: Service, settings: ConsoleSettings) -> None:
        self._service = service
        self.cookies = Cookies(service, settings.url)
        self._sign_in = SignIn(service, self.cookies, settings)
        self._static = {one.name: one.read_bytes() for one in (files("counterfoil.api.console") / "static").iterdir()}

    def extras(self, witness: AddCheckpoint | None = None) -> Extras:
        endpoints: list[tuple[str, str, Endpoint]] = [
            *((method, path, partial(self._page, page)) for method, path, page in PAGES),
            *self._sign_in.endpoints(),
            ("POST", "/sign-out", partial(self._page, None)),
            ("GET", "/static/{name}", self._file),
        ]
        routes = [Route(path, _guarded(endpoint), methods=[method]) for method, path, endpoint in endpoints]
        return Extras(routes, lambda request: _failure(NotFound("There is no such page.")), witness)

    async def _page(self, page: Page | None, request: Request) -> ASGIApp:
        try:
            session = await run_in_threadpool(self.cookies.session, request)
            if session is None:
                raise Unauthenticated
            self._service.workers.keep_spare()
            if request.method != "POST":
                return await run_in_threadpool(self._answer, page, request, session, dict(request.query_params), None)
            await run_in_threadpool(Visit, self._service, session, "", {})  # before a large body is taken
            async with forms.read(request, with_file=request.url.path in UPLOADS) as (fields, upload):
                if not secrets.compare_digest(fields.pop("csrf", "").encode(), session.token.encode()):
                    raise Forbidden("This form is from an earlier sign-in. Reload its page and send it again.")
                return await run_in_threadpool(self._answer, page, request, session, fields, upload)
        except Unauthenticated:
            wanted = request.scope["raw_path"].decode("latin-1") + f"?{request.url.query}" * bool(request.url.query)
            wanted += "&wait=1" * (wanted.startswith("/sql?") and _is_from_elsewhere(request))
            return redirect(link("/sign-in", next=wanted if request.method == "GET" and wanted != "/" else None))

    def _answer(
        self, page: Page | None, request: Request, session: Session, fields: dict[str, str], upload: forms.Upload
    ) -> ASGIApp:
        if page is None:
            self.cookies.end(request, response := redirect("/sign-in"), session)
            return response
        visit = Visit(self._service, session, request.url.path, fields)
        visit.from_elsewhere = _is_from_elsewhere(request) or "wait" in fields
        with visit.trying(), tempfile.TemporaryDirectory(prefix="counterfoil-") as folder:
            if upload:
                visit.upload = Path(folder, "upload")
                with visit.upload.open("wb") as file:
                    shutil.copyfileobj(upload, file)
            answer = page(visit, **request.path_params)
            return partial(send_file, answer) if isinstance(answer, Download) else answer
        return visit.render("failure")

    async def _file(self, request: Request) -> ASGIApp:
        name = request.path_params["name"]
        if (content := self._static.get(name)) is None:
            raise NotFound("There is no such file.")
        tag = f'"{sha256(content).hexdigest()[:16]}"'
        headers = {"etag": tag, "cache-control": "no-cache", "x-content-type-options": "nosniff"}
        if request.headers.get("if-none-match") == tag:
            return Response(None, 304, headers)
        return Response(content, 200, headers, _MEDIA[PurePath(name).suffix])


def _is_from_elsewhere(request: Request) -> bool:
    return request.headers.get("sec-fetch-site") in ("cross-site", "same-site")


def _guarded(endpoint: Endpoint) -> Endpoint:
    async def answer(request: Request) -> ASGIApp:
        try:
            return await endpoint(request)
        except Exception as error:
            return _failure(error)

    return answer


def _failure(error: Exception) -> Response:
    problem = problem_of(error)
    return render("failure", problem["status"], problem=problem)
