"""Decides recorded requests again under a change, and lists those that flip."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing

import msgspec

from counterfoil.analytics.answers import Particulars
from counterfoil.analytics.engines.duck import TIME_TEXT, Engine, Select
from counterfoil.analytics.questions import states
from counterfoil.analytics.questions.filters import PERMISSION_ONLY, Filter, Parameters
from counterfoil.ledger.format.canonical import Json
from counterfoil.projections.events.deciding import DECISIONS, CommitDecided
from counterfoil.projections.history.counterfactual import Change, Counterfactual
from counterfoil.projections.rules.shared.guard import Block
from counterfoil.projections.rules.v1.checks import Question, Ruling
from counterfoil.projections.state.scratch import ScratchLookups

CAVEAT = (
    "These are the requests that were recorded. What an agent would have done after another answer cannot be known."
)
ONLY_SHORTER = "A lifetime is only ever shortened: a task that expired sooner than that is left as it was."

_TEXTS = ("agent_id", "task_id", "action", "resource", "was", "would_be", "because")
_COLUMNS = {"seq": "BIGINT", "time": "TIMESTAMPTZ", **dict.fromkeys(_TEXTS, "VARCHAR")}


def what_if(engine: Engine, change: Change, period: Filter, limit: int | None = None) -> Select:
    """With a ``limit`` every flip is counted, but only one row more than that is kept."""
    engine.require("agent_id", change.agent_id)
    states.index_tasks(engine)
    engine.require("task_id", change.task_id)
    condition, parameters = _requests_in_reach(engine, change, period)
    states.need_tasks(engine, f"SELECT DISTINCT task_id FROM decided WHERE {condition}", parameters)
    counts = Counter(replayed=0, newly_denied=0, newly_allowed=0, denied_for_another_reason=0)
    flips = _flips(engine, change, condition, parameters, counts)
    engine.load("flips", _COLUMNS, (flip for number, flip in enumerate(flips) if limit is None or number <= limit))
    if count := counts["newly_allowed"]:
        advice = "To take actions away and add none, use --only-action, or `only_actions`."
        engine.caveat(
            "widens", f"The change is wider than a grant was: it replaces actions or scope whole. {advice}", count
        )
    about: Particulars = {"change": msgspec.to_builtins(change), "filter": period.given(), "summary": {**counts}}
    return Select(
        "FROM flips", about={**about, "notes": [CAVEAT, *[ONLY_SHORTER] * bool(change.ttl_seconds), PERMISSION_ONLY]}
    )


def _requests_in_reach(engine: Engine, change: Change, period: Filter) -> tuple[str, Parameters]:
    """A change reaches the requests of its agent, its tasks and their descendants, and no others."""
    if change.revoked_at and not change.alters_grants:
        period = period.but(since=max(change.revoked_at, period.since or ""))
    condition, parameters = period.sql()
    if not (change.agent_id or change.task_id):
        return condition, parameters
    reached = states.DESCENDANTS.replace("agent_id", "task_id") if change.task_id else states.DESCENDANTS
    engine.connection.execute(
        f"CREATE TABLE reached AS {reached}",
        {"task_id": change.task_id} if change.task_id else {"agent_id": change.agent_id},
    )
    own, own_parameters = ("false", {}) if change.task_id else Filter(agent_id=change.agent_id).sql()
    return f"{condition} AND ({own} OR task_id IN (FROM reached))", parameters | own_parameters


def _flips(
    engine: Engine, change: Change, condition: str, parameters: Parameters, counts: Counter[str]
) -> Iterator[Json]:
    sql = (
        f"SELECT seq, {TIME_TEXT}, type, actor, detail, agent_id, task_id, action, resource, code FROM ("
        f"SELECT * REPLACE (NULL AS detail) FROM stored WHERE type IN {DECISIONS} AND {condition} "
        f"UNION ALL FROM stored WHERE {states.NEEDED_CHANGES}) WHERE seq >= $low AND seq < $high ORDER BY seq"
    )
    allowed, redacted = Ruling.ALLOWED.code, Ruling.CREDENTIAL_IN_REQUEST.code
    guarded = {block.code for block in Block}
    with closing(ScratchLookups()) as lookups:
        world = Counterfactual(change, lookups.find, lookups.keep)
        for row in engine.in_stretches(sql, parameters):
            seq, time, kind, actor, detail, agent_id, task_id, action, resource, code = row
            if detail is not None:
                world.apply(states.change(seq, time, kind, actor, detail))
                continue
            ruling = world.decide(seq, time, Question(agent_id, task_id, action, resource, actor, code == redacted))
            counts["replayed"] += 1
            if kind == CommitDecided.TYPE and ruling is Ruling.COMMIT_REQUIRED and (code == allowed or code in guarded):
                continue  # it still reaches its guard, which sees the same facts
            if ruling.code == code or (kind == CommitDecided.TYPE and ruling is Ruling.ALLOWED):
                continue
            if allowed in (code, ruling.code):
                counts["newly_denied" if code == allowed else "newly_allowed"] += 1
                was = "ALLOW" if code == allowed else "DENY"
                flip = seq, time, agent_id, task_id, action, resource, was, ruling.decision, ruling.reason
                yield dict(zip(_COLUMNS, flip, strict=True))
            else:
                counts["denied_for_another_reason"] += 1
