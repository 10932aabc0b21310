"""Each question that the worker answers: its request, and the analytics that it calls."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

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
from counterfoil.api.service.forensics import operations
from counterfoil.ledger.format.times import add_seconds
from counterfoil.ledger.store import Store
from counterfoil.ledger.store.tree import TreeReader
from counterfoil.projections.history.counterfactual import Change
from counterfoil.projections.state.views import Json


class Context(NamedTuple):
    engine: Engine
    store: Store
    output: Path


class Written(NamedTuple):
    """The question has put its answer in the output file itself."""

    format: str
    about: Json


def _filter(engine: Engine, request: operations.Period, *names: str) -> Filter:
    since, until = operations.period(request.since, request.until, engine.moment)
    return Filter(since=since, until=until, **{name: getattr(request, name) for name in names})


def _page_rows(request: operations.History | operations.WhatIf) -> int | None:
    return request.limit if request.format == "page" else None


def _query(context: Context, request: operations.Query) -> Select:
    user_sql.confine(context.engine, context.output)
    return Select(user_sql.checked_select(context.engine, request.sql))


def _history(context: Context, request: operations.History) -> Select:
    where = _filter(context.engine, request, *operations.DECISION_FILTERS)
    return history(context.engine, where, request.after, request.newest_first, _page_rows(request))


def _diff(context: Context, request: operations.Diff) -> Select:
    engine = context.engine
    first, second = engine.resolve(str(request.first)), engine.resolve(str(request.second))
    engine.pin(max(first, second))
    return states.diff(engine, first, second, request.agent_id)


def _revocation_time(engine: Engine, when: str) -> str:
    """A position means just after that event's time."""
    return add_seconds(engine.resolve(when).time, 1e-6) if when.strip().isdigit() else engine.moment(when).first


def _what_if(context: Context, request: operations.WhatIf) -> Select:
    if request.controllers:
        experiment = Experiment(request.controllers, request.costs or Costs(), request.threshold, request.lag_seconds)
        return what_if_controlled(context.engine, _filter(context.engine, request, "agent_id", "task_id"), experiment)
    revoked_at = None if request.revoked_at is None else _revocation_time(context.engine, str(request.revoked_at))
    change = Change(
        request.agent_id, request.task_id, revoked_at, request.allowed_actions, request.scope, request.ttl_seconds
    )
    return what_if(context.engine, change, _filter(context.engine, request), _page_rows(request))


def _report(context: Context, request: operations.Report) -> Select:
    options = standing.Options(_filter(context.engine, request, "agent_id"), request.gap_seconds, request.min_denials)
    return standing.report(context.engine, request.name, options)


def _evidence(context: Context, request: operations.Evidence) -> Written:
    from counterfoil.analytics.evidence.write import write_bundle

    engine, store, output = context
    where = _filter(engine, request, *operations.DECISION_FILTERS)
    sample = Sample(request.sample, request.seed) if request.sample and request.seed else None
    tree = TreeReader(store, engine.contents.checkpoint)
    return Written("zip", write_bundle(engine, tree, where, request.complete, sample, output))


def _erasable(context: Context, request: operations.Erasable) -> Select:
    until = add_seconds(context.engine.moment(request.before).first, -1e-6) if request.before else None
    return erasable.erasable(
        context.engine, Filter(agent_id=request.agent_id, until=until), request.seqs, request.holds
    )


def _overview(context: Context, request: operations.Period) -> Json:
    engine, where = context.engine, _filter(context.engine, request)
    return {
        "histogram": activity.histogram(engine, where),
        "reasons": activity.denial_reasons(engine, where),
        "agents": activity.agents_to_watch(engine, where),
    }


def _browse(context: Context, request: operations.History) -> Json:
    engine, select = context.engine, _history(context, request)
    page = tables.page_of(engine.table(select.sql, select.parameters), request.limit)
    where = _filter(engine, request, *operations.DECISION_FILTERS)
    return {**page, **select.about, "histogram": activity.histogram(engine, where)}


def _agent_story(context: Context, request: operations.Incident) -> Json:
    engine = context.engine
    story = incident.incident(engine, request.agent_id, _filter(engine, request), request.limit)
    registered = engine.records("FROM agents WHERE agent_id = ?", [request.agent_id])
    where = Filter(agent_id=request.agent_id, **story["filter"])
    return {**story, "agent": next(iter(registered), None), "histogram": activity.histogram(engine, where)}


def _moment(context: Context, request: operations.StateAt) -> Json:
    engine = context.engine
    point = engine.point if request.point is None else engine.resolve(request.point)
    around = activity.landmarks(engine, point.seq)
    engine.pin(point)
    last = engine.records("SELECT seq, type, agent_id, task_id, decision FROM stored WHERE seq = ?", [point.seq])[0]
    return {**states.replay(engine, request.agent_id, expired_tasks=0), **around, "event": last}


def _schema(context: Context, request: operations.Analysis) -> Json:
    return {"views": {view: context.engine.records(f"DESCRIBE {view}") for view in user_sql.VIEWS}}


QUESTIONS: dict[str, tuple[type[Any], Callable[[Context, Any], Json | Select | Written]]] = {
    "query": (operations.Query, _query),
    "history": (operations.History, _history),
    "explain": (operations.Explain, lambda context, request: states.explain(context.engine, request.seq)),
    "replay": (operations.Replay, lambda context, request: states.replay(context.engine, request.agent_id)),
    "diff": (operations.Diff, _diff),
    "who_can": (
        operations.WhoCan,
        lambda context, request: states.who_can(context.engine, request.action, request.resource),
    ),
    "incident": (
        operations.Incident,
        lambda context, request: incident.incident(
            context.engine, request.agent_id, _filter(context.engine, request), request.limit
        ),
    ),
    "what_if": (operations.WhatIf, _what_if),
    "report": (operations.Report, _report),
    "evidence": (operations.Evidence, _evidence),
    "erasable": (operations.Erasable, _erasable),
    # A page of the console is one question, so that all on it stands at one event.
    "overview": (operations.Period, _overview),
    "browse": (operations.History, _browse),
    "agent_story": (operations.Incident, _agent_story),
    "task_story": (
        operations.TaskStory,
        lambda context, request: incident.task_story(context.engine, request.task_id, request.limit),
    ),
    "moment": (operations.StateAt, _moment),
    "schema": (operations.Analysis, _schema),
}
