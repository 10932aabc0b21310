"""Decisions that match a filter."""

from counterfoil.analytics.answers import Particulars
from counterfoil.analytics.engines.duck import Engine, Select
from counterfoil.analytics.questions.filters import PERMISSION_ONLY, Filter
from counterfoil.projections.rules.shared.scope import with_branches


def history(engine: Engine, where: Filter, after: int | None, newest_first: bool, limit: int | None) -> Select:
    """``after`` is the last seq of the page before, in the order asked for."""
    condition, parameters = where.sql()
    if after is not None:
        condition += f" AND seq {'<' if newest_first else '>'} {after:d}"
    # DuckDB keeps a plain scan in order, so a long export needs no sort, and no memory for one.
    order = "ORDER BY seq DESC" * newest_first + (f" LIMIT {limit + 1:d}" if limit else "")
    about: Particulars = {"filter": where.given(), "notes": [*doubts(engine, where), PERMISSION_ONLY]}
    return Select(f"FROM decisions WHERE {condition} {order}", parameters, about, paged_by_seq=True)


def doubts(engine: Engine, where: Filter) -> list[str]:
    """Signs that a filter does not say what was meant. A typing error must not pass for proof of absence."""

    def seen(**one: str) -> bool:
        condition, parameters = Filter(**one).sql()
        return bool(engine.value(f"SELECT 1 FROM stored WHERE {condition} LIMIT 1", parameters))

    named = {
        name: value for name, value in where.given().items() if name.endswith("_id") or name in ("action", "resource")
    }
    notes = [
        f"No event at any time matches the {name.removesuffix('_id')} {value}. Check the spelling."
        for name, value in named.items()
        if not seen(**{name: value})
    ]
    if where.resource and not where.resource.endswith("*"):
        notes += [
            f"Calls on branches are left out. They match {branches}"
            for branches in with_branches(where.resource)[1:]
            if seen(resource=branches)
        ]
    if where.until and where.until > engine.point.time:
        notes.append(f"The period runs past {engine.point.time}, and the answer covers nothing after that.")
    return notes
