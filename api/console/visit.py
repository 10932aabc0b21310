"""One request for a page by someone who has signed in."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from starlette.responses import RedirectResponse, Response

from counterfoil.api.console.rendering import HEADERS, link, render
from counterfoil.api.console.sessions import Session
from counterfoil.api.http import wire
from counterfoil.api.service.catalog import OPERATIONS
from counterfoil.api.service.core import Service
from counterfoil.api.service.forensics import asking
from counterfoil.api.service.forensics.asking import Download
from counterfoil.api.service.oversight import status
from counterfoil.api.service.requests import Nothing, Request, parse_request
from counterfoil.ledger.errors import CounterfoilError, Unauthenticated
from counterfoil.projections.roles import READERS
from counterfoil.projections.state.views import Json


class Visit:
    """``fields`` are those of the URL or of the form, less any left empty."""

    def __init__(self, service: Service, session: Session, path: str, fields: Mapping[str, str]) -> None:
        self.service, self.session, self.path, self.caller = service, session, path, session.caller
        self.fields = {name: value.strip() for name, value in fields.items() if value.strip()}
        self.actor = service.read(self.caller, READERS, lambda batch: self.caller.identify(batch.state, READERS)).name
        self.from_elsewhere = False  # whether another site led here
        self.upload: Path | None = None
        self.problem: Json | None = None

    def given(self, *names: str) -> Json:
        return {name: self.fields[name] for name in names if name in self.fields}

    def here(self, **changes: Any) -> str:
        return link(self.path, **{**self.fields, **changes})

    def call(self, operation: str, **fields: Any) -> Any:
        kind, run = OPERATIONS[operation].request, OPERATIONS[operation].run
        return run(self.service, self.caller, parse_request(kind, fields, from_url=True))

    def download(self, name: str, operation: str, /, **fields: Any) -> Download:
        made: Download = self.call(operation, **fields)
        return made._replace(name=f"{name}-as-of-{made.about['as_of']['seq']}")

    def ask(self, question: str, kind: type[Any], **fields: Any) -> Any:
        """A question that only the console has."""
        return asking.ask(question, self.service, self.caller, self.parse(kind, **fields))

    def parse(self, kind: type[Request], **fields: Any) -> Any:
        return parse_request(kind, fields, from_url=True)

    @contextmanager
    def trying(self) -> Iterator[None]:
        """A failure inside is shown on the page itself, beside the form that caused it."""
        try:
            yield
        except Unauthenticated:
            raise
        except CounterfoilError as error:
            self.problem = problem_of(error)

    def render(self, template: str, **values: Any) -> Response:
        state = status.status(self.service, self.caller, Nothing())
        may_revoke = self.actor.startswith("admin:") and state["role"] == "log"
        common = {"visit": self, "given": self.fields, "state": state, "may_revoke": may_revoke}
        return render(
            template, self.problem["status"] if self.problem else 200, problem=self.problem, **common, **values
        )


Page = Callable[..., Response | Download]  # takes a visit, and the names in its path


def problem_of(error: Exception) -> Json:
    return dict(zip(("status", "code", "detail"), wire.judged(error), strict=True))


def redirect(to: str) -> Response:
    return RedirectResponse(to, 303, HEADERS)
