"""Decisions that match a filter."""

import re

from counterfoil.analytics.answers import Particulars
from counterfoil.analytics.engines.duck import Engine, Select
from counterfoil.analytics.questions.filters import PERMISSION_ONLY, Filter, Parameters
from counterfoil.analytics.questions.lineages import narrow_to


def trace_id_in(text: str) -> str | None:
    """The text is one, or a whole traceparent."""
    found = re.fullmatch(r"(?:[0-9a-f]{2}-)?([0-9a-f]{32})(?:-[0-9a-f]{16}-[0-9a-f]{2})?", text.lower())
    return found[1] if found else None


def history(
    where: Filter,
    after: int | None,
    newest_first: bool,
    limit: int | None,
    trace: str | None = None,
    context: str | None = None,
    engine: Engine | None = None,
) -> Select:
    """``after`` is the last seq of the page before, in the order asked for.

    A page comes sooner from an ``engine`` that will be asked about no other tasks.
    """
    condition, parameters = where.sql()
    if after is not None:
        condition += f" AND seq {'<' if newest_first else '>'} {after:d}"
    order = "ORDER BY seq DESC" if newest_first else "ORDER BY seq"
    about: Particulars = {"filter": where.given(), "notes": [PERMISSION_ONLY]}
    if trace:
        condition += " AND seq IN (SELECT seq FROM traces WHERE trace_id = $trace_id)"
        parameters["trace_id"] = trace_id_in(trace)
        about["filter"] |= {"trace_id": parameters["trace_id"]}
        about["notes"].append(
            "A decision is in a trace only if its caller sent a traceparent, which is the caller's word."
        )
    if context:
        condition += " AND seq IN (FROM with_context)"
        about["filter"] |= {"context": context}
    if limit:
        page = f"FROM decided WHERE {condition} {order} LIMIT {limit + 1:d}"
        picked = f"seq IN (SELECT seq {page})"
        if engine and engine.reads_grants_afresh:
            picked, parameters = _narrowed(engine, page, parameters), {}
        return Select(f"FROM decisions WHERE {picked} {order}", parameters, about, paged_by_seq=True)
    sql = f"FROM decisions WHERE seq >= $low AND seq < $high AND {condition} {order}"
    return Select(sql, parameters, about, stretches=-1 if newest_first else 1)


def _narrowed(engine: Engine, page: str, parameters: Parameters) -> str:
    """A condition that names the page's decisions. The views then know only their tasks."""
    tasks = {row[0]: row[1] for row in engine.rows(f"SELECT seq, task_id {page}", parameters)} or {-1: None}
    narrow_to(engine, set(filter(None, tasks.values())), max(tasks))
    return f"seq BETWEEN {min(tasks):d} AND {max(tasks):d} AND seq IN ({', '.join(f'{seq:d}' for seq in tasks)})"
