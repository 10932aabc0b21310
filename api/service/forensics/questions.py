"""Each question that the worker answers: its request, and the analytics that it calls."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from counterfoil.analytics.answers import Able, About, Explained, IncidentReview, Replayed
from counterfoil.analytics.engines import user_sql
from counterfoil.analytics.engines.duck import Engine, Select
from counterfoil.analytics.evidence.manifest import Sample
from counterfoil.analytics.output import tables
from counterfoil.analytics.questions import activity, erasable, incident, states
from counterfoil.analytics.questions.controllers import Costs
from counterfoil.analytics.questions.filters import Filter
from counterfoil.analytics.questions.history import history
from counterfoil.analytics.questions.what_if import what_if
from counterfoil.analytics.questions.what_if_controlled import Experiment, what_if_controlled
from counterfoil.analytics.reports import standing
from counterfoil.api.service.forensics import internal
from counterfoil.api.service.forensics import operations as ops
from counterfoil.ledger.format.canonical import Json
from counterfoil.ledger.format.times import add_seconds
from counterfoil.ledger.store import Store
from counterfoil.ledger.store.tree import TreeReader
from counterfoil.projections.history.counterfactual import Change


class Context(NamedTuple):
    engine: Engine
    store: Store
    output: Path


class Written(NamedTuple):
    """The question has put its answer in the output file itself."""

    format: str
    about: About


Answering = Callable[[Context, Any], Mapping[str, Any] | Select | Written]
QUESTIONS: dict[str, tuple[type[Any], Answering]] = {}


def _answers(kind: type[ops.Analysis[Any]]) -> Callable[[Answering], Answering]:
    return lambda function: QUESTIONS.setdefault(kind.NAME, (kind, function))[1]


def _filter(engine: Engine, request: ops.Period[Any], *names: str) -> Filter:
    since, until = ops.period(request.since, request.until, engine.moment)
    return Filter(since=since, until=until, **{name: getattr(request, name) for name in names})


def _page_rows(request: ops.Tabular) -> int | None:
    return request.limit if request.format == "page" else None


@_answers(ops.Query)
def _query(context: Context, request: ops.Query) -> Select:
    user_sql.confine(context.engine, context.output)
    return Select(user_sql.checked_select(context.engine, request.sql))


@_answers(ops.History)
def _history(context: Context, request: ops.History) -> Select:
    where = _filter(context.engine, request, *ops.DECISION_FILTERS)
    return history(context.engine, where, request.after, request.newest_first, _page_rows(request))


@_answers(ops.Explain)
def _explain(context: Context, request: ops.Explain) -> Explained:
    return states.explain(context.engine, request.seq)


@_answers(ops.Replay)
def _replay(context: Context, request: ops.Replay) -> Replayed:
    return states.replay(context.engine, request.agent_id)


@_answers(ops.Diff)
def _diff(context: Context, request: ops.Diff) -> Select:
    engine = context.engine
    first, second = engine.resolve(str(request.first)), engine.resolve(str(request.second))
    engine.pin(max(first, second))
    return states.diff(engine, first, second, request.agent_id)


@_answers(ops.WhoCan)
def _who_can(context: Context, request: ops.WhoCan) -> Able:
    return states.who_can(context.engine, request.action, request.resource)


@_answers(ops.Incident)
def _incident(context: Context, request: ops.Incident) -> IncidentReview:
    return incident.incident(context.engine, request.agent_id, _filter(context.engine, request), request.limit)


def _revocation_time(engine: Engine, when: str) -> str:
    """A position means just after that event's time."""
    return add_seconds(engine.resolve(when).time, 1e-6) if when.strip().isdigit() else engine.moment(when).first


@_answers(ops.WhatIf)
def _what_if(context: Context, request: ops.WhatIf) -> Select:
    if request.controllers:
        experiment = Experiment(request.controllers, request.costs or Costs(), request.threshold, request.lag_seconds)
        return what_if_controlled(context.engine, _filter(context.engine, request, "agent_id", "task_id"), experiment)
    revoked_at = None if request.revoked_at is None else _revocation_time(context.engine, str(request.revoked_at))
    actions = tuple(request.allowed_actions or ()) or None
    change = Change(request.agent_id, request.task_id, revoked_at, actions, request.scope, request.ttl_seconds)
    return what_if(context.engine, change, _filter(context.engine, request), _page_rows(request))


@_answers(ops.Report)
def _report(context: Context, request: ops.Report) -> Select:
    options = standing.Options(_filter(context.engine, request, "agent_id"), request.gap_seconds, request.min_denials)
    return standing.report(context.engine, request.name, options)


@_answers(ops.Evidence)
def _evidence(context: Context, request: ops.Evidence) -> Written:
    from counterfoil.analytics.evidence.write import write_bundle

    engine, store, output = context
    where = _filter(engine, request, *ops.DECISION_FILTERS)
    sample = Sample(request.sample, request.seed) if request.sample and request.seed else None
    tree = TreeReader(store, engine.contents.checkpoint)
    return Written("zip", write_bundle(engine, tree, where, request.complete, sample, output))


@_answers(internal.Erasable)
def _erasable(context: Context, request: internal.Erasable) -> Select:
    until = add_seconds(context.engine.moment(request.before).first, -1e-6) if request.before else None
    where = Filter(agent_id=request.agent_id, until=until)
    return erasable.erasable(context.engine, where, request.seqs, request.holds)


@_answers(internal.Overview)
def _overview(context: Context, request: internal.Overview) -> Json:
    engine, where = context.engine, _filter(context.engine, request)
    return {
        "histogram": activity.histogram(engine, where),
        "reasons": activity.denial_reasons(engine, where),
        "agents": activity.agents_to_watch(engine, where),
    }


@_answers(internal.Browse)
def _browse(context: Context, request: internal.Browse) -> Json:
    engine, where = context.engine, _filter(context.engine, request, *ops.DECISION_FILTERS)
    select = history(engine, where, request.after, True, request.limit)
    page = tables.page_of(engine.table(select.sql, select.parameters), request.limit)
    return {**page, **select.about, "histogram": activity.histogram(engine, where)}


@_answers(internal.AgentStory)
def _agent_story(context: Context, request: internal.AgentStory) -> Json:
    engine = context.engine
    story = incident.incident(engine, request.agent_id, _filter(engine, request), request.limit)
    registered = engine.records("FROM agents WHERE agent_id = ?", [request.agent_id])
    where = Filter(agent_id=request.agent_id, **story["filter"])
    return {**story, "agent": next(iter(registered), None), "histogram": activity.histogram(engine, where)}


@_answers(internal.TaskStory)
def _task_story(context: Context, request: internal.TaskStory) -> Json:
    return incident.task_story(context.engine, request.task_id, request.limit)


@_answers(internal.StateAt)
def _moment(context: Context, request: internal.StateAt) -> Json:
    engine = context.engine
    point = engine.point if request.point is None else engine.resolve(request.point)
    around = activity.landmarks(engine, point.seq)
    engine.pin(point)
    last = engine.records("SELECT seq, type, agent_id, task_id, decision FROM stored WHERE seq = ?", [point.seq])[0]
    return {**states.replay(engine, request.agent_id, expired_tasks=0), **around, "event": last}


@_answers(internal.Schema)
def _schema(context: Context, request: internal.Schema) -> Json:
    return {"views": {view: context.engine.records(f"DESCRIBE {view}") for view in user_sql.VIEWS}}
