"""Grants against their use: which were unused or wider than needed, and the narrowest that would have served."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any

import msgspec

from counterfoil.analytics.engines.duck import Engine, Select
from counterfoil.analytics.questions.filters import Filter
from counterfoil.analytics.questions.states import index_tasks
from counterfoil.ledger.format.canonical import Json
from counterfoil.projections.rules.shared.patterns import covers
from counterfoil.projections.rules.shared.scope import Scope, grants

LISTED_RESOURCES = 16

NOTE = (
    "One row for each grant that an agent held in the period; a sub-task's calls count for its ancestors too. "
    f"The narrowest scope lists what was used or, past {LISTED_RESOURCES} resources, the path that they share."
)

_COLUMNS = {
    "agent_id": "VARCHAR",
    "finding": "VARCHAR",
    "tasks": "BIGINT",
    "active": "BIGINT",
    "calls": "BIGINT",
    "granted_actions": "VARCHAR[]",
    "needed_actions": "VARCHAR[]",
    "granted_scope": "VARCHAR",
    "narrowest_scope": "VARCHAR[]",
    "delegators": "VARCHAR[]",
    "first_seq": "BIGINT",
}

_HELD = """
CREATE TABLE held AS
SELECT *, min(issued_seq) OVER (PARTITION BY agent_id, allowed_actions, repo, branch, resources, exclusions) AS grant_id
FROM (SELECT *, issued_seq AS seq, '' AS actor FROM tasks)
WHERE {whose} AND issued_at <= coalesce($until::TIMESTAMPTZ, issued_at)
  AND least(ended_at, expires_at) >= coalesce($since::TIMESTAMPTZ, issued_at)
"""

_SERVED = """
CREATE TABLE served AS WITH RECURSIVE line(grant_id, task_id) AS (
    SELECT grant_id, task_id FROM held
    UNION SELECT grant_id, issued.task_id FROM line JOIN issued ON parent_id = line.task_id
) FROM line
"""

_USE = f"""
WITH used AS (
    SELECT grant_id, sum(calls)::BIGINT AS calls, list_sort(list(DISTINCT action)) AS actions,
           count(DISTINCT resource) AS count, min(resource) AS lowest, max(resource) AS highest,
           max(len(string_split(resource, '/'))) AS segments,
           list_sort(list_distinct(min(DISTINCT resource, {LISTED_RESOURCES}))) AS listed
    FROM (
        SELECT grant_id, action, resource, count(*) AS calls FROM decided JOIN served USING (task_id)
        WHERE decision = 'ALLOW'
          AND time BETWEEN coalesce($since::TIMESTAMPTZ, time) AND coalesce($until::TIMESTAMPTZ, time)
        GROUP BY ALL
    ) GROUP BY grant_id
)
SELECT * FROM (
    SELECT grant_id, agent_id, allowed_actions, repo, branch, resources, exclusions, count(*) AS tasks,
           count(*) FILTER (status = 'active') AS active, list_sort(list(DISTINCT delegator)) AS delegators
    FROM held GROUP BY ALL
) LEFT JOIN used USING (grant_id)
"""


def access_review(engine: Engine, where: Filter) -> Select:
    parameters = {"since": where.since, "until": where.until}
    index_tasks(engine)
    whose, names = where.who().sql()
    engine.connection.execute(_HELD.format(whose=whose), parameters | names)
    engine.connection.execute(_SERVED)
    engine.load("review", _COLUMNS, _rows(engine.rows(_USE, parameters)))
    return Select("FROM review ORDER BY finding = 'fits', agent_id, first_seq", about={"notes": [NOTE]})


def _rows(rows: Iterator[Sequence[Any]]) -> Iterator[Json]:
    for first_seq, agent_id, granted, repo, branch, resources, exclude, tasks, active, delegators, *use in rows:
        calls, actions, count, lowest, highest, segments, listed = use
        scope = msgspec.convert({"repo": repo, "branch": branch, "resources": resources, "exclude": exclude}, Scope)
        narrowest = _narrowest(scope, count, lowest, highest, segments, listed) if calls else []
        fits = bool(calls) and all(grants(actions, grant) for grant in granted)
        fits = fits and all(covers(tuple(narrowest), pattern) for pattern in scope.patterns())
        yield {
            "agent_id": agent_id,
            "finding": "fits" if fits else "over-broad" if calls else "unused",
            "tasks": tasks,
            "active": active,
            "calls": calls or 0,
            "granted_actions": granted,
            "needed_actions": actions or [],
            "granted_scope": str(scope),
            "narrowest_scope": narrowest,
            "delegators": delegators,
            "first_seq": first_seq,
        }


def _narrowest(scope: Scope, count: int, lowest: str, highest: str, segments: int, listed: list[str]) -> list[str]:
    """Patterns that hold all that was used and are within the grant, whose exclusions still apply."""
    if count <= LISTED_RESOURCES:
        candidate = listed
    else:
        shared = "".join(a for a, _ in takewhile(lambda pair: pair[0] == pair[1], zip(lowest, highest, strict=False)))
        prefix = shared[: max(map(shared.rfind, "/:@")) + 1]
        candidate = [prefix + ("*" if segments == prefix.count("/") + 1 else "**")]
    within = all(covers(scope.patterns(), pattern) for pattern in candidate)
    return candidate if within else list(scope.patterns())
