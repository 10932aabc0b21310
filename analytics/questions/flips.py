"""The loop of a what-if: the log's changes and calls in order, through a counterfactual fold."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from operator import itemgetter
from typing import NamedTuple

import msgspec

from counterfoil.analytics.engines.duck import TIME_TEXT, Engine
from counterfoil.analytics.questions import states
from counterfoil.analytics.questions.filters import Parameters
from counterfoil.ledger.format.canonical import Json
from counterfoil.projections.events.authority import Units
from counterfoil.projections.events.deciding import DECISIONS, CommitDecided
from counterfoil.projections.history.counterfactual import Change, Counterfactual
from counterfoil.projections.rules.shared.guard import Block
from counterfoil.projections.rules.v1.checks import Question, Ruling
from counterfoil.projections.rules.v2.checks import AnyRuling
from counterfoil.projections.state.scratch import ScratchLookups

_TEXTS = ("agent_id", "task_id", "action", "resource", "was", "would_be", "because")
COLUMNS = {"seq": "BIGINT", "time": "TIMESTAMPTZ", **dict.fromkeys(_TEXTS, "VARCHAR")}

_PAST_THE_CHECKS = frozenset({Ruling.ALLOWED.code, *(block.code for block in Block)})


class _Call(msgspec.Struct, array_like=True, gc=False):
    """All of a decision but its task and its place. It comes as one text, which is cheap to fetch and to look up."""

    agent_id: str
    action: str
    resource: str
    actor: str
    was: str
    code: str
    is_commit: bool
    listed: bool | None  # or else it is replayed only for what it spends
    observing: bool | None
    cost: Units | None


class _Outcome(NamedTuple):
    listed: bool
    counted_as: str | None = None  # besides `replayed`
    flip: Json | None = None


_decode_call = msgspec.json.Decoder(_Call).decode
_UNLISTED, _AS_IT_WAS = _Outcome(False), _Outcome(True)


def flips_among(
    engine: Engine, change: Change, condition: str, parameters: Parameters, counts: Counter[str]
) -> Iterator[Json]:
    """It needs the tables ``needed`` and ``sharing``. ``counts`` is right once it has ended."""
    rows, replayed = engine.in_stretches(_sql(engine, condition), parameters), 0
    with closing(ScratchLookups()) as lookups:
        world = Counterfactual[_Outcome](change, lookups.find, lookups.keep)
        if engine.cold:
            rows = states.spent_earlier(engine, rows, itemgetter(0), world.state)
        for seq, time, task_id, call, event in rows:
            if event:
                world.apply(states.change(seq, time, *msgspec.json.decode(event)))
                continue
            if not (outcome := world.recall(seq, time, task_id, call)):
                outcome = _decided(world, seq, time, task_id, _decode_call(call))
                world.precedents.keep(task_id, time, call, outcome)
            listed, counted_as, flip = outcome
            replayed += listed
            if counted_as:
                counts[counted_as] += 1
                if flip:
                    yield {**flip, "seq": seq, "time": time, "task_id": task_id}
    counts["replayed"] += replayed


def _sql(engine: Engine, condition: str) -> str:
    spends = "task_id IN (FROM sharing)" if engine.value("SELECT count(*) FROM sharing") else "false"
    observing = "decision = 'WOULD_DENY'"
    if engine.value("SELECT 1 FROM stored WHERE code = 'locked' LIMIT 1"):  # or else no entry's text need be read
        observing += """ OR seq IN (
            SELECT seq FROM stored WHERE seq >= $low AND seq < $high
            AND code = 'locked' AND type = 'decision.made' AND contains(entry, '"observing":true')
        )"""
    return f"""
    SELECT seq, {TIME_TEXT}, task_id, made, event FROM (
        SELECT seq, time, task_id, NULL AS event, json_array(
            agent_id, action, resource, actor, decision, code, type = '{CommitDecided.TYPE}', {condition}, {observing},
            if({spends}, json_extract(entry, '$.event.data.cost'), NULL)
        ) AS made
        FROM stored WHERE type IN {DECISIONS} AND ({condition} OR {spends})
        UNION ALL SELECT seq, time, NULL, json_array(type, actor, detail), NULL
        FROM stored WHERE {states.NEEDED_CHANGES}
    ) WHERE seq >= $low AND seq < $high ORDER BY seq
    """


def _decided(world: Counterfactual[_Outcome], seq: int, time: str, task_id: str, call: _Call) -> _Outcome:
    redacted = call.code == Ruling.CREDENTIAL_IN_REQUEST.code
    question = Question(call.agent_id, task_id, call.action, call.resource, call.actor, redacted)
    committed = call.code == Ruling.ALLOWED.code if call.is_commit else None
    ruling = world.decide(seq, time, question, call.cost, committed, bool(call.observing))
    return _outcome(call, ruling) if call.listed else _UNLISTED


def _outcome(call: _Call, ruling: AnyRuling) -> _Outcome:
    reaches_guard = call.is_commit and ruling is Ruling.COMMIT_REQUIRED
    if reaches_guard and call.code in _PAST_THE_CHECKS:
        return _AS_IT_WAS  # its guard sees the same facts
    if ruling.decision == "WOULD_DENY":
        return _Outcome(True, "still_let_through")
    if (ruling.decision, ruling.code) == (call.was, call.code) or (call.is_commit and ruling is Ruling.ALLOWED):
        return _AS_IT_WAS
    if ruling.decision == call.was:
        return _Outcome(True, "would_reach_its_guard" if reaches_guard else "denied_for_another_reason")
    gain = "newly_allowed" if call.was == "DENY" else "let_through_now_allowed"
    asked = {"agent_id": call.agent_id, "action": call.action, "resource": call.resource}
    flip = {**asked, "was": call.was, "would_be": ruling.decision, "because": ruling.reason}
    return _Outcome(True, gain if ruling is Ruling.ALLOWED else "newly_denied", flip)
