"""The SQL editor."""

from functools import cache
from importlib.resources import files

from starlette.responses import Response

from counterfoil.api.console.visit import Visit
from counterfoil.api.service.forensics import asking
from counterfoil.api.service.forensics.internal import Schema
from counterfoil.api.service.forensics.operations import Query
from counterfoil.api.service.operation import Download
from counterfoil.ledger.errors import CounterfoilError
from counterfoil.ledger.format.canonical import Json

PAGE_ROWS = 500

_schema: Json = {}  # the same for every log, so it is asked for once


def editor(visit: Visit) -> Response:
    """A query in a link from another site waits to be run, since it would be recorded under this person's name."""
    answer = None
    if "sql" in visit.fields and not visit.from_elsewhere:
        with visit.trying():
            answer = visit.call(Query, **visit.given("sql", "at"), limit=PAGE_ROWS)
    return visit.render("sql", answer=answer, views=_views(visit), examples=examples())


def download(visit: Visit) -> Download:
    return visit.download("query", Query, **visit.given("sql", "at"), format="csv")


@cache
def examples() -> dict[str, str]:
    text = (files("counterfoil.analytics") / "engines/examples.sql").read_text()
    blocks = (block.strip().removeprefix("-- ").split("\n", 1) for block in text.split(";")[:-1])
    return dict(blocks)


def _views(visit: Visit) -> Json:
    try:
        if not _schema:
            _schema.update(asking.run_job(visit.service, Schema())["views"])
    except CounterfoilError:
        return {}
    return _schema
