"""Showing names in the place of pseudonyms, to a user's SQL and in files."""

from collections.abc import Mapping
from typing import Any

import msgspec

from counterfoil.analytics.engines.duck import Engine
from counterfoil.analytics.output.tables import Table
from counterfoil.projections.events.people import PSEUDONYM

# One for each pseudonym that an event can hold in members that a view shows.
_PASSES = 4


def show_in_views(engine: Engine, names: Mapping[str, str]) -> None:
    """Every view then has names, so a query can compare with one. ``entry`` and ``data`` stay as signed."""
    rows = (
        {"id": one, "name": name, "quoted": msgspec.json.encode(name).decode()[1:-1]} for one, name in names.items()
    )
    engine.load("known", dict.fromkeys(("id", "name", "quoted"), "VARCHAR"), rows)
    engine.connection.execute("INSERT INTO names SELECT id, name FROM known")
    found = f"regexp_extract_all(detail, '{PSEUDONYM.pattern}')"
    sql = f"SELECT *, if(starts_with(type, 'person.'), NULL, list_sort(list_distinct({found}))) AS ids FROM ({{}})"
    for place in range(1, _PASSES + 1):
        sql = (
            "SELECT one.* REPLACE (coalesce(replace(detail, id, quoted), detail) AS detail) "
            f"FROM ({sql}) one LEFT JOIN known ON id = ids[{place}]"
        )
    engine.overlay(
        "SELECT one.* EXCLUDE (ids) REPLACE (coalesce(replace(actor, id, name), actor) AS actor) "
        f"FROM ({sql}) one LEFT JOIN known ON id = right(actor, {len('person-') + 16})"
    )


def with_names(table: Table, names: Mapping[str, str]) -> Table:
    shown = [shows_names(*column) for column in table.columns]
    rows = (
        [named(value, names) if is_shown else value for value, is_shown in zip(row, shown, strict=True)]
        for row in table.rows
    )
    return table._replace(rows=rows) if names else table


def shows_names(column: str, kind: str) -> bool:
    return column not in ("entry", "resource", "person_id") and kind != "JSON"


def named(value: Any, names: Mapping[str, str]) -> Any:
    if isinstance(value, str):
        return PSEUDONYM.sub(lambda found: names.get(found[0], found[0]), value) if "person-" in value else value
    return [named(item, names) for item in value] if isinstance(value, list) else value
