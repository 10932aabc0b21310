"""State at a point in the past. SQL picks the events that can matter, and the servers' own fold reads them."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import TypeVar, cast

import msgspec

from counterfoil.analytics.answers import Able, AbleTask, Explained, Replayed, StoppedTask
from counterfoil.analytics.archive.segments import literal
from counterfoil.analytics.engines.duck import TIME_TEXT, Engine, Point, Select
from counterfoil.analytics.questions.doubts import doubt_let_through, doubt_names
from counterfoil.analytics.questions.filters import LET_THROUGH, PERMISSION_ONLY, Filter, Parameters
from counterfoil.analytics.questions.lineages import IS_LIMITED, narrow_to
from counterfoil.ledger.errors import InvalidInput
from counterfoil.ledger.format.entry import Event, parse_entry
from counterfoil.projections.events.base import data_of
from counterfoil.projections.events.deciding import (
    DECISIONS,
    ApprovalAnswered,
    CommitDecided,
    DecisionMade,
    FactsReported,
)
from counterfoil.projections.events.duties import ApprovalRequested
from counterfoil.projections.events.oversight import PrivateErased
from counterfoil.projections.history.explain import explain_decision
from counterfoil.projections.history.replay import Replay
from counterfoil.projections.rules.shared.scope import grants, in_scope
from counterfoil.projections.rules.v1.checks import WITHIN_TASK, Question
from counterfoil.projections.rules.v2.checks import Stop, metered, permitted
from counterfoil.projections.state.live import STATELESS, State

EXPIRED_TASKS = 1_000
EVERYONE = Filter()

T = TypeVar("T")

# No check of a call reads these.
_ASIDE = {kind.TYPE for kind in (FactsReported, CommitDecided, ApprovalRequested, ApprovalAnswered, PrivateErased)}

# The events that a fold needs, given the table `needed` of task ids. Only the first test is made as a file is read.
_CHANGES = f"type <> '{DecisionMade.TYPE}' AND type NOT IN ({', '.join(map(literal, sorted(STATELESS | _ASIDE)))})"
NEEDED_CHANGES = f"{_CHANGES} AND (NOT starts_with(type, 'task.') OR task_id IN (FROM needed))"

_CHARGES = f"""
SELECT seq, {TIME_TEXT}, '{DecisionMade.TYPE}', actor, json_extract(entry, '$.event.data') FROM stored
WHERE seq >= $low AND seq < $high AND seq BETWEEN $first AND $last
  AND decision = 'ALLOW' AND task_id IN (FROM spenders) ORDER BY seq
"""


def index_tasks(engine: Engine) -> None:
    engine.connection.execute(
        "CREATE TABLE IF NOT EXISTS issued AS SELECT seq, task_id, agent_id, detail ->> 'parent_task_id' AS parent_id, "
        f"detail ->> 'expires_at' AS expires_at, {IS_LIMITED} AS limited FROM grant_events"
    )


def need_tasks(engine: Engine, select_ids: str, parameters: Parameters) -> None:
    """Fill ``needed`` with these task ids and their ancestors'."""
    index_tasks(engine)
    engine.connection.execute(
        f"CREATE OR REPLACE TABLE needed AS WITH RECURSIVE line(task_id) AS (({select_ids}) UNION "
        "SELECT parent_id FROM issued JOIN line USING (task_id) WHERE parent_id IS NOT NULL) FROM line",
        parameters,
    )


def keep_below(engine: Engine, table: str, select_ids: str, parameters: Parameters | None = None) -> int:
    """Makes a table of these task ids and their descendants', and counts them."""
    engine.connection.execute(
        f"CREATE OR REPLACE TABLE {table} AS WITH RECURSIVE line(task_id) AS (({select_ids}) UNION "
        "SELECT issued.task_id FROM issued JOIN line ON parent_id = line.task_id) FROM line",
        parameters or {},
    )
    return int(engine.value(f"SELECT count(*) FROM {table}"))


def change(seq: int, time: str, kind: str, actor: str, detail: str | bytes) -> Event:
    """An event with only the members that a fold reads."""
    return Event(seq=seq, time=time, type=kind, actor=actor, data=msgspec.Raw(detail), v=1, log="", prev="", key="")


def spent_earlier(engine: Engine, events: Iterable[T], seq_of: Callable[[T], int], state: State) -> Iterator[T]:
    """Passes on events that are being folded into ``state``, and gives it the snapshot's meters on reaching that."""
    events, first = iter(events), engine.cold.whole_from if engine.cold else 0
    for event in events:
        if seq_of(event) >= first:
            events = chain([event], events)
            break
        yield event
    if engine.cold and first and state.tasks.meters:
        engine.cold.restore(then := State())
        for task_id, meter in state.tasks.meters.items():
            if earlier := then.tasks.meters.get(task_id):
                meter.spent |= {unit: earlier.spent[unit] for unit in meter.spent.keys() & earlier.spent.keys()}
                meter.recent = earlier.recent if meter.rate == earlier.rate else meter.recent
    yield from events


def _changes(engine: Engine, last_seq: int) -> Iterator[Event]:
    changes = f"SELECT seq, {TIME_TEXT}, type, actor, detail FROM stored WHERE seq <= {last_seq:d} AND {_CHANGES}"
    rows = engine.rows(  # as two scans, each of which passes over most of a file
        f"{changes} AND NOT starts_with(type, 'task.') "
        f"UNION ALL {changes} AND starts_with(type, 'task.') AND task_id IN (FROM needed) ORDER BY seq"
    )
    if keep_below(engine, "spenders", "SELECT task_id FROM issued WHERE limited AND task_id IN (FROM needed)"):
        span = {"first": engine.cold.whole_from if engine.cold else 0, "last": last_seq}
        rows = heapq.merge(rows, engine.in_stretches(_CHARGES, span), key=lambda row: row[0])
    return (change(*row) for row in rows)


def replay(engine: Engine, whose: Filter = EVERYONE, expired_tasks: int = EXPIRED_TASKS) -> Replayed:
    """Every task that had not expired, and the latest to expire. So the work does not grow with the log."""
    _keep_own_tasks(engine, whose)
    own = "task_id IN (SELECT task_id FROM own_tasks)"
    need_tasks(
        engine,
        f"(SELECT task_id FROM issued WHERE {own} AND expires_at >= $time) UNION "
        f"(SELECT task_id FROM issued WHERE {own} AND expires_at < $time "
        f"ORDER BY expires_at DESC, seq DESC LIMIT {expired_tasks:d})",
        {"time": engine.point.time},
    )
    past = _replayed(engine, engine.point.seq)
    left_out = engine.value(f"SELECT count(*) FROM issued WHERE {own} AND task_id NOT IN (FROM needed)")
    if engine.cold and (first := engine.cold.whole_from) and not whose.given():  # the grants that were not opened
        earlier = engine.cold.shelf.manifest(engine.cold.shelf.ending_at(first)).grants
        left_out += earlier - engine.value("SELECT count(*) FROM issued WHERE seq < ?", [first])
    tasks = {task_id for (task_id,) in engine.rows(f"FROM needed WHERE {own}")}
    agents = {name for (name,) in engine.rows("FROM own_agents")} if whose.given() else None
    view = past.view(engine.point.time, agents, tasks)
    return cast(Replayed, {**view, "older_tasks_left_out": left_out, **engine.stated()})


def _keep_own_tasks(engine: Engine, whose: Filter) -> None:
    engine.require("agent_id", whose.agent_id)
    index_tasks(engine)
    condition, parameters = whose.sql()
    engine.connection.execute(
        f"CREATE TABLE own_tasks AS FROM (SELECT *, '' AS actor FROM issued) WHERE {condition}", parameters
    )
    engine.connection.execute(
        "CREATE TABLE own_agents AS SELECT agent_id FROM own_tasks UNION SELECT ?", [whose.agent_id or ""]
    )


def _replayed(engine: Engine, last_seq: int) -> Replay:
    past = Replay()
    for event in spent_earlier(engine, _changes(engine, last_seq), lambda event: event.seq, past.state):
        past.apply(event)
    for warning in past.warnings():
        engine.caveat("not_understood", warning)
    return past


def who_can(engine: Engine, action: str, resource: str) -> Able:
    """Puts the call to the rules under every task that had not expired. With no lock or limit, the versions agree."""
    time = engine.point.time
    need_tasks(engine, "SELECT task_id FROM issued WHERE expires_at >= $time", {"time": time})
    past = _replayed(engine, engine.point.seq)
    able, stopped = list[AbleTask](), list[StoppedTask]()
    for task_id, task in past.state.tasks.items():
        found = permitted(past.state, Question(task.grant.agent_id, task_id, action, resource, ""), time)
        if found.ruling in WITHIN_TASK:  # at its cheapest
            free = {unit: 0 for meter in past.state.tasks.meters_over(task_id).values() for unit in meter.budget}
            found = metered(past.state, task_id, time, free, found)
        if found.ruling in WITHIN_TASK or isinstance(found.ruling, Stop):
            person = past.state.tasks.lineage(task)[-1].grant.delegator
            view: AbleTask = {**past.task_view(task_id, time), "on_behalf_of": person}
            if found.ruling in WITHIN_TASK:
                able.append(view)
            else:
                stopped.append({**view, "code": found.ruling.code, "locks": list(found.locked_by)})
    if stopped:
        text = f"Tasks that grant it, but that a lock, a budget or a rate stopped just then: {len(stopped):,}."
        engine.caveat("stopped", text, len(stopped))
    if not able and ":" not in resource:
        engine.caveat("no_match", f"A resource usually begins with its type, as in repo:{resource}.")
    elif not able:  # a name that a task grants is no slip, even if no call has used it
        held = [task.grant for task in past.issued.values()]
        odd_action = not any(grants(grant.allowed_actions, action) for grant in held)
        odd_resource = not any(in_scope(grant.scope, resource) for grant in held)
        doubt_names(engine, Filter(action=action if odd_action else None, resource=resource if odd_resource else None))
    notes = ["The action has a contract, whose guard must pass too."] * (action in past.state.guards.contracts)
    let = Filter(action=action, resource=resource, until=engine.point.time)
    doubt_let_through(engine, let, "Their tasks did not grant this, so they are not listed.")
    if names := sorted({name for task in able for name in task.get("may_delegate_to", ())}):
        notes.append(f"These tasks could also be delegated, with no one's consent, to {', '.join(names)}.")
    return cast(
        Able, {"action": action, "resource": resource, "tasks": able, "stopped": stopped, **engine.stated(notes)}
    )


def explain(engine: Engine, seq: int, is_last: bool = False) -> Explained:
    """It is quicker if it ``is_last`` of what the engine will be asked."""
    engine.require_event(seq)
    entry = engine.value("SELECT entry FROM stored WHERE seq = ?", [seq])
    event = parse_entry(entry.encode(), seq)
    if event.type not in DECISIONS:
        raise InvalidInput(f"Event {seq} is {event.type}, and no decision. `counterfoil event {seq}` prints it.")
    task_id = data_of(event, DecisionMade).task_id
    if is_last:
        narrow_to(engine, {task_id}, engine.point.seq, spending=True)
    need_tasks(engine, "SELECT $task_id", {"task_id": task_id})
    past = _replayed(engine, seq - 1)
    undelivered = engine.value(
        "SELECT reported_seq FROM undelivered WHERE seq = $seq AND reported_seq > $seq", {"seq": seq}
    )
    notes = [f"The caller was told DENY: see event {undelivered}."] if undelivered else []
    explanation = explain_decision(past, event)
    reports = engine.value("SELECT count(*) FROM outcomes WHERE seq = $seq AND reported_seq > $seq", {"seq": seq})
    outcomes = engine.records("FROM outcomes WHERE seq = ? ORDER BY reported_seq LIMIT 20", [seq]) if reports else []
    notes += [
        f"{one['reported_by']} reported the outcome as {one['outcome']}"
        + f", with status {one['status']}" * (one["status"] is not None)
        + f", in event {one['reported_seq']}."
        for one in outcomes
    ]
    notes += [PERMISSION_ONLY] if explanation["decision"] == "ALLOW" and not outcomes else []
    notes += [LET_THROUGH] if explanation["decision"] == "WOULD_DENY" and not undelivered else []
    if explanation["task_chosen"]:
        notes.append("The caller named no task, so the rules tried the agent's live ones.")
    if explanation["observing"] and explanation["decision"] == "DENY":
        notes.append("The caller was in observe mode, in which an ended task, a lock or a contract still denies.")
    if more := reports - len(outcomes):
        engine.caveat(
            "rows_left_out", f"Later reports of its outcome are left out: {more:,}. The view `outcomes` has all.", more
        )
    facts = {"delivered": not undelivered, "outcomes": outcomes, "entry": entry, "notes": notes}
    return cast(Explained, {**explanation, **facts})


def diff(engine: Engine, first: Point, second: Point, whose: Filter) -> Select:
    """What has another status at ``second``, where the engine must stand, than at ``first``, and since when.

    A task that expired and was then completed or revoked has a row for each.
    """
    _keep_own_tasks(engine, whose)
    own = "if(kind = 'task', id IN (SELECT task_id FROM own_tasks), kind = 'lock' OR agent_id IN (FROM own_agents))"
    sql = f"""
    WITH things AS (
        SELECT 'agent' AS kind, agent_id AS id, agent_id, registered_seq AS began, registered_at AS began_at,
               revoked_seq AS ended, revoked_at AS ended_at, 'revoked' AS ending, NULL::TIMESTAMPTZ AS expires_at
        FROM agents
        UNION ALL SELECT 'task', task_id, agent_id, issued_seq, issued_at, ended_seq, ended_at, status, expires_at
        FROM tasks
        UNION ALL SELECT 'api_key', key_id, if(role = 'agent', name, NULL), issued_seq, issued_at, revoked_seq,
                         revoked_at, 'revoked', expires_at FROM api_keys
        UNION ALL SELECT 'lock', lock_id, NULL, placed_seq, placed_at, lifted_seq, lifted_at, 'lifted', expires_at
        FROM locks
    ), statuses AS (
        SELECT *, coalesce(expires_at < coalesce(ended_at, $b_time::TIMESTAMPTZ), false) AS expired,
            CASE WHEN began > $a THEN 'absent' WHEN ended <= $a THEN ending
                 WHEN expires_at < $a_time::TIMESTAMPTZ THEN 'expired' ELSE 'active' END AS was
        FROM things WHERE {own if whose.given() else "true"}
    ), settings AS (
        SELECT *, coalesce(lag(became) OVER (PARTITION BY id ORDER BY seq), if(id = 'rules', '1', 'off')) AS was FROM (
            SELECT seq, time, split_part(type, '.', 1) AS id, coalesce(detail ->> 'version', nullif(concat_ws(' ',
                detail ->> 'acts', detail ->> 'grants'), ''), 'off') AS became
            FROM stored WHERE type IN ('rules.activated', 'four_eyes.set')
        )
    ), changes AS (
        SELECT *, was AS before, 'active' AS became, began_at AS time FROM statuses WHERE ended IS NULL AND NOT expired
        UNION ALL SELECT *, was, 'expired', expires_at FROM statuses WHERE expired AND was IN ('absent', 'active')
        UNION ALL SELECT *, if(expired, 'expired', was), ending, ended_at FROM statuses WHERE ended > $a
    )
    SELECT kind, id, agent_id, before AS was, became, began AS began_seq, ended AS ended_seq, time
    FROM changes WHERE before <> became
    UNION ALL SELECT 'setting', id, NULL, was, became, seq, NULL, time FROM settings WHERE seq > $a
    ORDER BY kind, began_seq, time
    """
    parameters = {"a": first.seq, "a_time": first.time, "b_time": second.time}
    return Select(sql, parameters, {"from": first.place, "to": second.place})
