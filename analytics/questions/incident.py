"""One agent's incident: what happened, what it could reach against what it did, and what it tried afterwards."""

from typing import Any

from counterfoil.analytics.answers import FirstDenial, IncidentReview, Place
from counterfoil.analytics.engines.duck import Engine
from counterfoil.analytics.questions.filters import PERMISSION_ONLY, Filter, Parameters
from counterfoil.ledger.errors import NotFound
from counterfoil.ledger.format.canonical import Json
from counterfoil.ledger.format.times import add_seconds, seconds_between
from counterfoil.projections.rules.shared.scope import grants

LEAD_UP_SECONDS = 24 * 3600
EXAMPLES = 5

# Alike decisions that follow one another are one line, as are all allowed ones under a task.
_TIMELINE = """
WITH keyed AS (
    SELECT *, CASE WHEN decision = 'ALLOW' THEN task_id
                   WHEN decision = 'DENY' THEN concat_ws(chr(10), agent_id, task_id, action, resource, code)
                   ELSE chr(10) || seq END AS likeness
    FROM own
), runs AS (
    SELECT *, row_number() OVER (ORDER BY seq) - row_number() OVER (PARTITION BY likeness ORDER BY seq) AS run
    FROM keyed
)
SELECT min(seq) AS seq, min(time) AS time, max(seq) AS last_seq, count(*) AS count, count(*) FILTER (done) AS done,
       coalesce(min(decision), min(type)) AS what, min(agent_id) AS agent_id, min(task_id) AS task_id,
       array_to_string(list_sort(list(DISTINCT action)), ', ') AS action,
       CASE WHEN min(resource) = max(resource) THEN min(resource)
            WHEN min(resource) IS NOT NULL THEN count(DISTINCT resource) || ' resources' END AS resource,
       CASE WHEN min(decision) IS DISTINCT FROM 'ALLOW' THEN min(reason) END AS reason
FROM runs GROUP BY likeness, run
"""

_REACH = f"""
SELECT task_id, status, delegator, allowed_actions, repo, branch, resources, exclusions, issued_seq, expires_at,
       coalesce(allowed, 0) AS allowed, coalesce(denied, 0) AS denied, coalesce(actions, []) AS used_actions,
       coalesce(len(touched), 0) AS resources_used, coalesce(touched[:{EXAMPLES}], []) AS examples,
       coalesce(handed, []) AS delegated_to, coalesce(delegated_allowed, 0) AS delegated_allowed
FROM all_tasks
LEFT JOIN (
    SELECT task_id, count(*) FILTER (decision = 'ALLOW') AS allowed, count(*) FILTER (decision = 'DENY') AS denied,
           list_sort(list(DISTINCT action) FILTER (decision = 'ALLOW')) AS actions,
           list_sort(list(DISTINCT resource) FILTER (decision = 'ALLOW')) AS touched
    FROM own GROUP BY task_id
) USING (task_id)
LEFT JOIN (
    SELECT parent_task_id AS task_id, list_sort(list(DISTINCT agent_id)) AS handed FROM all_tasks GROUP BY 1
) USING (task_id)
LEFT JOIN (
    WITH RECURSIVE below(top, task_id) AS (
        SELECT parent_task_id, task_id FROM all_tasks
        WHERE parent_task_id IN (SELECT task_id FROM all_tasks WHERE agent_id = $agent_id)
        UNION SELECT top, all_tasks.task_id FROM below JOIN all_tasks ON parent_task_id = below.task_id
    )
    SELECT top AS task_id, count(*) AS delegated_allowed FROM decisions JOIN below USING (task_id)
    WHERE decision = 'ALLOW' AND time BETWEEN $since::TIMESTAMPTZ AND $until::TIMESTAMPTZ GROUP BY top
) USING (task_id)
WHERE agent_id = $agent_id AND issued_at <= $until::TIMESTAMPTZ AND least(ended_at, expires_at) >= $since::TIMESTAMPTZ
"""

_AFTERWARDS = """
SELECT min(seq) AS seq, min(time) AS time, count(*) AS count, coalesce(decision, 'DENY (reported)') AS decision,
       task_id, action, resource
FROM own WHERE type IN ('decision.made', 'commit.decided', 'denial.recorded') AND seq > $revoked_seq
GROUP BY own.decision, task_id, action, resource
"""


def incident(engine: Engine, agent_id: str, period: Filter, limit: int) -> IncidentReview:
    """Without ``since``, it begins a day before the revocation, or else before the last denial or event."""
    engine.require_agent(agent_id)
    until = period.until or engine.point.time
    revocation = _first(
        engine, "SELECT seq, time, actor, reason FROM revocations WHERE kind = 'agent' AND agent_id = ?", agent_id
    )
    turning_point = revocation if revocation and revocation["time"] <= until else _last_sign(engine, agent_id, until)
    since = period.since or add_seconds(turning_point["time"], -LEAD_UP_SECONDS)
    condition, parameters = Filter(agent_id=agent_id, since=since, until=until).sql()
    _keep_own(engine, condition, parameters)
    engine.connection.execute("CREATE TABLE all_tasks AS FROM tasks")
    revoked_seq = revocation["seq"] if revocation else engine.point.seq
    left_out: dict[str, int] = {}

    def nearest(name: str, sql: str, order: str, given: Parameters) -> list[Any]:
        """The rows closest to the turning point, in order."""
        rows = engine.records(
            f"FROM (SELECT *, count(*) OVER () AS total FROM ({sql}) "
            f"ORDER BY abs({order} - {turning_point['seq']:d}), {order} LIMIT {limit:d}) ORDER BY {order}",
            given,
        )
        left_out[name] = max((row.pop("total") for row in rows), default=0) - len(rows)
        return rows

    first, totals = _response(engine, revoked_seq)
    # The counts stop at the end of the period, so no span is given that runs past it.
    in_period = revocation and revocation["time"] <= until
    return {
        "agent_id": agent_id,
        "filter": {"since": since, "until": until},
        "revocation": revocation,
        "first_denial": first,
        "seconds_to_revocation": seconds_between(first["time"], revocation["time"]) if first and in_period else None,
        "summary": totals,
        "timeline": nearest("timeline", _TIMELINE, "seq", {}),
        "reach": [_with_unused(row) for row in nearest("reach", _REACH, "issued_seq", parameters)],
        "afterwards": nearest("afterwards", _AFTERWARDS, "seq", {"revoked_seq": revoked_seq}),
        "left_out": left_out,
        "notes": [PERMISSION_ONLY],
    }


def task_story(engine: Engine, task_id: str, limit: int) -> Json:
    """One task: its grant, those above and below it, and the latest of what happened under it."""
    engine.connection.execute("CREATE TABLE all_tasks AS FROM tasks")
    line = engine.records(
        "WITH RECURSIVE line AS (FROM all_tasks WHERE task_id = ? UNION ALL SELECT above.* FROM line "
        "JOIN all_tasks above ON above.task_id = line.parent_task_id AND above.issued_seq < line.issued_seq) "
        "FROM line ORDER BY issued_seq DESC",
        [task_id],
    )
    if not line:
        raise NotFound(f"There is no task {task_id} up to event {engine.point.seq}.")
    below = engine.records(f"FROM all_tasks WHERE parent_task_id = ? ORDER BY issued_seq LIMIT {limit:d}", [task_id])
    _keep_own(engine, "task_id = $task_id OR seq = $ended", {"task_id": task_id, "ended": line[0]["ended_seq"]})
    timeline = engine.records(
        f"FROM (SELECT *, count(*) OVER () AS total FROM ({_TIMELINE}) ORDER BY seq DESC LIMIT {limit:d}) ORDER BY seq"
    )
    left_out = max((row.pop("total") for row in timeline), default=0) - len(timeline)
    (totals,) = engine.records(
        "SELECT count(*) FILTER (decision = 'ALLOW') AS allowed, count(*) FILTER (decision = 'DENY') AS denied FROM own"
    )
    return {
        "delegation": [_with_scope(row) for row in line],
        "sub_tasks": [_with_scope(row) for row in below],
        "timeline": timeline,
        "left_out": left_out,
        "summary": totals,
        "notes": [PERMISSION_ONLY],
    }


def _keep_own(engine: Engine, condition: str, parameters: Parameters) -> None:
    engine.connection.execute(
        "CREATE TABLE own AS SELECT seq, time, type, agent_id, task_id, decision, code, "
        "coalesce(action, detail ->> 'operation') AS action, "
        "coalesce(resource, detail ->> 'target', detail ->> 'grant') AS resource, "
        "coalesce(reason, detail ->> 'native_error') AS reason, "
        "seq IN (SELECT seq FROM outcomes WHERE outcome = 'done') AS done "
        f"FROM stored WHERE type <> 'call.reported' AND ({condition})",
        parameters,
    )


def _last_sign(engine: Engine, agent_id: str, until: str) -> Place:
    condition, parameters = Filter(agent_id=agent_id, until=until).sql()
    order = "decision = 'DENY' DESC NULLS LAST, seq DESC"
    found = engine.records(f"SELECT seq, time FROM stored WHERE {condition} ORDER BY {order} LIMIT 1", parameters)
    return found[0] if found else {"seq": 0, "time": until}


def _response(engine: Engine, revoked_seq: int) -> tuple[FirstDenial | None, Any]:
    denials = (
        "SELECT seq, time, action, resource, reason FROM own WHERE decision = 'DENY' AND seq <= ? ORDER BY seq LIMIT 1"
    )
    first = _first(engine, denials, revoked_seq)
    (totals,) = engine.records(
        "SELECT count(*) FILTER (decision = 'ALLOW') AS allowed, count(*) FILTER (decision = 'DENY') AS denied, "
        "count(*) FILTER (decision = 'ALLOW' AND seq > $first AND seq <= $revoked) AS allowed_after_first_denial, "
        "count(*) FILTER (decision IS NOT NULL AND seq > $revoked) AS calls_after_revocation, "
        "count(*) FILTER (decision = 'ALLOW' AND seq > $revoked) AS allowed_after_revocation FROM own",
        {"first": first["seq"] if first else revoked_seq, "revoked": revoked_seq},
    )
    return first, totals


def _first(engine: Engine, sql: str, parameter: object) -> Any:
    return next(iter(engine.records(sql, [parameter])), None)


def _with_unused(row: Json) -> Any:
    unused = [
        grant for grant in row["allowed_actions"] if not any(grants([grant], used) for used in row["used_actions"])
    ]
    return {**_with_scope(row), "unused_actions": unused}


def _with_scope(row: Json) -> Json:
    scope = {name: row.pop(column) for name, column in _SCOPE_COLUMNS.items()}
    return {**row, "scope": {name: value for name, value in scope.items() if value}}


_SCOPE_COLUMNS = {"repo": "repo", "branch": "branch", "resources": "resources", "exclude": "exclusions"}
