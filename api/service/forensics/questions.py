"""Each question that the worker answers: its request, and the analytics that it calls."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from counterfoil.analytics.answers import Able, Explained, IncidentReview, Replayed, Suggestion, WouldDeny
from counterfoil.analytics.engines import user_sql
from counterfoil.analytics.engines.duck import POSITION, Engine, Select
from counterfoil.analytics.evidence.manifest import Sample
from counterfoil.analytics.output import tables
from counterfoil.analytics.people.names import show_in_views
from counterfoil.analytics.people.parts import keep_calls_with
from counterfoil.analytics.questions import activity, erasable, incident, locked, resource, search, states
from counterfoil.analytics.questions.controllers import Costs
from counterfoil.analytics.questions.doubts import doubt
from counterfoil.analytics.questions.filters import Filter
from counterfoil.analytics.questions.history import history
from counterfoil.analytics.questions.suggestion import suggest
from counterfoil.analytics.questions.what_if import what_if
from counterfoil.analytics.questions.what_if_controlled import Experiment, what_if_controlled
from counterfoil.analytics.reports import standing
from counterfoil.api.service.forensics import internal
from counterfoil.api.service.forensics import operations as ops
from counterfoil.ledger.errors import InvalidInput
from counterfoil.ledger.format.canonical import Json
from counterfoil.ledger.format.times import add_seconds
from counterfoil.ledger.store import Store
from counterfoil.ledger.verify.verifier import Progress
from counterfoil.projections.history.counterfactual import Change
from counterfoil.projections.rules.shared.scope import with_branches


class Context(NamedTuple):
    engine: Engine
    store: Store
    output: Path
    names: Mapping[str, str] = {}
    progress: Progress = lambda stage, done, total: None


class Written(NamedTuple):
    """The question has put its answer in the output file itself."""

    format: str
    about: Mapping[str, Any]


Answering = Callable[[Context, Any], Mapping[str, Any] | Select | Written]
QUESTIONS: dict[str, tuple[type[Any], Answering]] = {}


def answers(kind: type[ops.Analysis[Any]]) -> Callable[[Answering], Answering]:
    return lambda function: QUESTIONS.setdefault(kind.NAME, (kind, function))[1]


def _filter(engine: Engine, request: ops.Whose[Any], **changes: Any) -> Filter:
    """Every question takes its filter from here, so that each answer has the same caveats."""
    given: Json = {name: getattr(request, name, None) for name in ops.DECISION_FILTERS} | changes
    given["with_delegates"] = bool(given["with_delegates"] and (given["agent_id"] or given["task_id"]))
    if isinstance(request, ops.Period):
        given["since"], given["until"] = ops.period(request.since, request.until, engine.moment)
    if (where := Filter(**given)).who().given():
        engine.index_delegation()
    if where.on_behalf_of and not isinstance(request, ops.Evidence):
        engine.merge_alike(where.on_behalf_of)
    doubt(engine, where)
    return where


def _page_rows(request: ops.Tabular) -> int | None:
    return request.limit if request.format == "page" else None


@answers(ops.Query)
def _query(context: Context, request: ops.Query) -> Select:
    if context.names:
        show_in_views(context.engine, context.names)
    user_sql.confine(context.engine, context.output)
    return Select(user_sql.checked_select(context.engine, request.sql))


@answers(ops.History)
def _history(context: Context, request: ops.History) -> Select:
    where = _filter(context.engine, request)
    if request.context:
        keep_calls_with(context.engine, context.store, where, request.context)
    if request.format != "page":  # or each stretch would work it out again
        context.engine.index_delegation()
    page = request.after, request.newest_first, _page_rows(request)
    return history(where, *page, request.trace_id, request.context, context.engine)


@answers(ops.Explain)
def _explain(context: Context, request: ops.Explain) -> Explained:
    return states.explain(context.engine, request.seq, is_last=True)


@answers(ops.Replay)
def _replay(context: Context, request: ops.Replay) -> Replayed:
    return states.replay(context.engine, _filter(context.engine, request))


@answers(ops.Diff)
def _diff(context: Context, request: ops.Diff) -> Select:
    engine = context.engine
    first, second = engine.resolve_start(str(request.first)), engine.resolve(str(request.second))
    if first > second:
        raise InvalidInput(f"The comparison would run backwards, from {first.time} to {second.time}. Swap the two.")
    engine.pin(second)
    return states.diff(engine, first, second, _filter(engine, request))


@answers(ops.WhoCan)
def _who_can(context: Context, request: ops.WhoCan) -> Able:
    return states.who_can(context.engine, request.action, request.resource)


@answers(ops.Incident)
def _incident(context: Context, request: ops.Incident) -> IncidentReview:
    return incident.incident(context.engine, _filter(context.engine, request, with_delegates=True), request.limit)


@answers(ops.WhatIf)
def _what_if(context: Context, request: ops.WhatIf) -> Select:
    engine = context.engine
    if request.controllers:
        experiment = Experiment(request.controllers, request.costs or Costs(), request.threshold, request.lag_seconds)
        return what_if_controlled(engine, _filter(engine, request), experiment)
    seq, time = 0, None
    if request.revoked_at is not None:
        when = str(request.revoked_at).strip()
        seq, time = engine.resolve(when) if POSITION.fullmatch(when) else (0, engine.moment(when).first)
    if time and time > engine.point.time:
        engine.caveat(
            "not_covered", f"That revocation comes after {engine.point.time}, so it could change nothing yet."
        )
    if scope := request.scope:  # a repository is printed without its branches, and stands for them too
        scope = replace(scope, resources=tuple(one for pattern in scope.resources for one in with_branches(pattern)))
    actions, only = (tuple(given) if given else None for given in (request.allowed_actions, request.only_actions))
    change = Change(request.agent_id, request.task_id, time, actions, scope, request.ttl_seconds, only, seq)
    change = replace(change, budget=request.budget or None, rate=request.rate)
    # A change always reaches what was delegated.
    return what_if(engine, change, _filter(engine, request, agent_id=None, task_id=None), _page_rows(request))


@answers(ops.SuggestTask)
def _suggest_task(context: Context, request: ops.SuggestTask) -> Suggestion:
    since, until = ops.period(request.since, request.until, context.engine.moment)
    doubt(context.engine, period := Filter(since=since, until=until))
    return suggest(context.engine, request.agent_id, request.task_id, period, request.patterns)


@answers(ops.Report)
def _report(context: Context, request: ops.Report) -> Select:
    options = standing.Options(_filter(context.engine, request), request.gap_seconds, request.min_denials)
    return standing.report(context.engine, request.name, options)


@answers(ops.Evidence)
def _evidence(context: Context, request: ops.Evidence) -> Written:
    from counterfoil.analytics.evidence.write import Order, write_bundle

    engine, store, output, *_ = context
    sample = Sample(request.sample, request.seed) if request.sample and request.seed else None
    order = Order(_filter(engine, request), request.of, request.complete, sample, request.private, request.with_private)
    return Written("zip", write_bundle(engine, store, order._replace(with_names=request.with_names), output))


@answers(internal.Erasable)
def _erasable(context: Context, request: internal.Erasable) -> Select:
    until = add_seconds(context.engine.moment(request.before).first, -1e-6) if request.before else None
    where = Filter(agent_id=request.agent_id, until=until)
    return erasable.erasable(
        context.engine, context.store, where, request.seqs, request.keys, request.holds, request.first
    )


@answers(internal.LockedCalls)
def _locked_calls(context: Context, request: internal.LockedCalls) -> WouldDeny:
    return locked.would_deny(context.engine, [request.match, *request.alike])


@answers(internal.Overview)
def _overview(context: Context, request: internal.Overview) -> Json:
    engine, where = context.engine, _filter(context.engine, request)
    return {
        "since": where.since or engine.value("SELECT time FROM stored WHERE seq = 0"),
        "histogram": activity.histogram(engine, where),
        "reasons": activity.denial_reasons(engine, where),
        "agents": activity.agents_to_watch(engine, where),
    }


@answers(internal.Browse)
def _browse(context: Context, request: internal.Browse) -> Json:
    engine, where = context.engine, _filter(context.engine, request)
    if request.context:
        keep_calls_with(engine, context.store, where, request.context)
    select = history(where, request.after, True, request.limit, context=request.context, engine=engine)
    page = tables.page_of(engine.table_of(select), request.limit)
    return {**page, **select.about, "histogram": activity.histogram(engine, where, bool(request.context))}


@answers(internal.Story)
def _story(context: Context, request: internal.Story) -> Json:
    engine, where = context.engine, _filter(context.engine, request, with_delegates=True)
    story = incident.incident(engine, where, request.limit)
    agent = next(iter(engine.records("FROM agents WHERE agent_id = ?", [request.agent_id])), None)
    grant = incident.task_story(engine, request.task_id, request.limit) if request.task_id else {}
    return {**story, **grant, "agent": agent, "histogram": activity.histogram(engine, where.but(**story["filter"]))}


@answers(internal.StateAt)
def _moment(context: Context, request: internal.StateAt) -> Json:
    engine = context.engine
    point = engine.point if request.point is None else engine.resolve(request.point)
    around = activity.landmarks(engine, point.seq)
    engine.pin(point)
    last = engine.records("SELECT seq, type, agent_id, task_id, decision FROM stored WHERE seq = ?", [point.seq])[0]
    return {**states.replay(engine, _filter(engine, request), expired_tasks=0), **around, "event": last}


@answers(internal.Schema)
def _schema(context: Context, request: internal.Schema) -> Json:
    return {"views": {view: context.engine.records(f"DESCRIBE {view}") for view in user_sql.VIEWS}}


@answers(internal.Search)
def _search(context: Context, request: internal.Search) -> Json:
    return search.search(context.engine, request.text)


@answers(internal.ResourceStory)
def _resource(context: Context, request: internal.ResourceStory) -> Json:
    return resource.resource_story(context.engine, _filter(context.engine, request, resource=None), request.resource)


@answers(internal.AnswerTo)
def _answer_to(context: Context, request: internal.AnswerTo) -> Json:
    return activity.answer_to(context.engine, request.seq)
