"""Deciding a call and recording it, as one command."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from counterfoil.api.service.callers import Actor, Caller
from counterfoil.api.service.core import Service, handles
from counterfoil.api.service.deciding.asked import Asked, answer_to, asked_in
from counterfoil.api.service.deciding.operations import (
    AboutCall,
    Authorize,
    AuthorizeBatch,
    Decided,
)
from counterfoil.api.service.fair_queue import STRANGERS
from counterfoil.api.service.redaction import redact_text
from counterfoil.ledger.errors import CounterfoilError, Overloaded, Tampered, Unavailable
from counterfoil.ledger.format.canonical import canonical
from counterfoil.ledger.format.times import now
from counterfoil.ledger.write.batch import Batch, Recorded
from counterfoil.ledger.write.sequencer import Deliver
from counterfoil.ledger.write.writer import Outcome
from counterfoil.projections.events.deciding import DecisionMade
from counterfoil.projections.events.system import DenialSpooled
from counterfoil.projections.roles import COMMITTERS, LOCAL_PREFIX
from counterfoil.projections.rules.choosing import NO_TASK, task_for
from counterfoil.projections.rules.v1.checks import Question
from counterfoil.projections.rules.v2.checks import AnyRuling
from counterfoil.projections.rules.v2.entitlement import require_rules, require_within
from counterfoil.projections.rules.versions import decide
from counterfoil.projections.state.agents import ApiKey
from counterfoil.projections.state.live import State

Call = AboutCall[Any] | Asked
Ruled = tuple[AnyRuling, Recorded]

_encode_sorted = msgspec.json.Encoder(order="sorted").encode


@handles(Authorize)  # type: ignore[arg-type]
@handles(AuthorizeBatch)
def authorize(service: Service, caller: Caller, request: Authorize | AuthorizeBatch) -> Any:
    service.prepare_to_sign(caller)
    calls = asked_in(request)
    with spooling(service, caller, calls):
        ruled = service.sequencer.call(partial(_decide_all, caller, calls))
    return answer_to(type(request), [_answer(*one) for one in ruled])


def authorize_in_turn(
    service: Service, caller: Caller, calls: Sequence[Authorize | None], stop_at: str | None
) -> list[Decided | None]:
    """Each is an event, all in one commit. None stands for one that could not be read, and counts as a denial.

    A call under ``NO_TASK`` is decided under one of its agent's.
    """
    asked = [Asked.of(call) if call else None for call in calls]

    def command(batch: Batch[State]) -> list[Ruled | None]:
        actor, made = _admit(caller, filter(None, asked), batch), []
        for one in asked:
            made.append(
                ruled := _decide(batch, actor, one, caller.traceparent, one.task_id == NO_TASK) if one else None
            )
            if stop_at == (ruled[0].decision if ruled else "DENY"):
                break
        return made

    with spooling(service, caller, [call for call in calls if call]):
        answers = [_answer(*ruled) if ruled else None for ruled in service.sequencer.call(command)]
    service.decisions.update((answer["decision"], answer["code"]) for answer in answers if answer)
    return answers


def submit(service: Service, caller: Caller, read_calls: Callable[[], list[Asked]], deliver: Deliver) -> None:
    """On the sequencer's loop: ``deliver`` is called with the answers, or with why there are none, unless this raises.

    A request is read only once its key is known, so that a stranger's costs next to nothing.
    """
    if (key := service.last_known(caller)) is None:
        _submit_once_known(service, caller, read_calls, deliver)
        return
    service.spend_quota(key)
    calls = read_calls()
    if (count := len(calls)) > 1:
        service.spend_quota(key, count, paid=1)
    asker = key.name if key.role == "agent" else _asker_for(key, calls)

    def done(outcome: Outcome) -> None:
        service.fair_queue.give_back(asker, count)
        if outcome.error:
            for call in calls:
                _spool(service, caller, call, outcome.error)
            deliver(outcome)
            return
        answers = []
        for ruling, recorded in outcome.value:
            service.decisions[ruling.decision, ruling.code] += 1
            answers.append(_answer(ruling, recorded))
        deliver(Outcome(answers))

    service.fair_queue.take(asker, count)
    service.sequencer.submit(partial(_decide_all, caller, calls), done, decisions=count)


async def submitted(service: Service, caller: Caller, request: Authorize | AuthorizeBatch) -> Any:
    outcome = asyncio.Future[Outcome]()
    submit(service, caller, lambda: asked_in(request), outcome.set_result)
    return answer_to(type(request), (await outcome).unwrap())


def _asker_for(key: ApiKey, calls: list[Asked]) -> str:
    """Whose share of the queue it takes. One noisy agent must not use up that of the gateway that asks for it."""
    if key.role not in Authorize.ROLES:
        return STRANGERS
    return calls[0].agent_id if len({call.agent_id for call in calls}) == 1 else key.actor


def _submit_once_known(
    service: Service, caller: Caller, read_calls: Callable[[], list[Asked]], deliver: Deliver
) -> None:
    """Another server may have just issued the key."""

    def looked(outcome: Outcome) -> None:
        service.fair_queue.give_back(STRANGERS)
        try:
            if isinstance(outcome.error, Unavailable | Tampered):
                service.refuse("unchecked", caller)
            outcome.unwrap()
            submit(service, caller, read_calls, deliver)
        except Exception as error:
            deliver(Outcome(None, error))

    service.fair_queue.take(STRANGERS)
    service.sequencer.submit(lambda batch: caller.identify(batch, Authorize.ROLES, revoked_agent_too=True), looked)


@contextmanager
def spooling(service: Service, caller: Caller, calls: Sequence[Call]) -> Iterator[None]:
    """If the log cannot be written, these calls are denied, and that is recorded later."""
    try:
        yield
    except CounterfoilError as error:
        for call in calls:
            _spool(service, caller, call, error)
        raise


def _spool(service: Service, caller: Caller, call: Call, error: Exception) -> None:
    if not isinstance(error, Unavailable | Tampered) or isinstance(error, Overloaded):
        return
    key = service.last_known(caller)
    local = caller.local_name
    if local and service.people.is_on:
        local = service.directory.forms(local)[0] if service.directory.knows(local) else f"{LOCAL_PREFIX}unnamed"
    if asker := local or (key and key.role in COMMITTERS and key.actor):
        agent_id, task_id, action, resource = map(
            redact_text, (call.agent_id, call.task_id, call.action, call.resource)
        )
        service.spool.add(DenialSpooled(agent_id, task_id, action, resource, asker, now(), error.code))
    else:
        service.refuse("unchecked", caller)


def _decide_all(caller: Caller, calls: list[Asked], batch: Batch[State]) -> list[Ruled]:
    actor = _admit(caller, calls, batch)
    return [_decide(batch, actor, call, caller.traceparent) for call in calls]


def _admit(caller: Caller, calls: Iterable[Asked], batch: Batch[State]) -> Actor:
    """Before any is recorded."""
    actor = caller.identify(batch, Authorize.ROLES, revoked_agent_too=True)
    key = batch.state.keys[actor.via] if actor.via else None
    for call in calls:
        if key and key.within:
            require_within(key, call.agent_id, call.action, call.resource)
        if call.observe:
            require_rules(batch.state, 2)
    return actor


def _decide(batch: Batch[State], actor: Actor, call: Asked, trace: str | None, chosen: bool = False) -> Ruled:
    state, time, cost, redacted = batch.state, batch.time, call.cost, call.holds_credential
    agent_id, task_id, action, resource = call.agent_id, call.task_id, call.action, call.resource
    if redacted:  # a credential cannot go into an event, and a decision cannot rest on what its event lacks
        agent_id, task_id, action, resource = map(redact_text, (agent_id, task_id, action, resource))
    question = Question(agent_id, task_id, action, resource, actor.name, redacted)
    if chosen:
        question = replace(question, task_id=task_for(state, question, time, cost))
    found = decide(state, question, time, cost, call.observe)
    ruling = found.ruling
    made = DecisionMade(
        agent_id,
        question.task_id,
        action,
        resource,
        ruling.decision,
        ruling.code,
        ruling.reason,
        state.rules,
        redacted,
        actor.via,
        call.nonce,
        cost,
        found.locked_by,
        found.observed_by,
        found.charged,
        trace,
        call.observe,
        chosen,
    )
    # But for a cost, it has only text, flags and one small number, which msgspec writes as RFC 8785 does.
    data = canonical(made.draft().data) if cost else _encode_sorted(made)
    is_let_go = ruling.decision != "DENY"
    return ruling, batch.append_encoded(actor.name, made.TYPE, data, call.context, is_let_go, batch.chain.key)


def _answer(ruling: AnyRuling, recorded: Recorded) -> Decided:
    seq, entry = recorded.event.seq, recorded.entry.decode()
    return {"decision": ruling.decision, "code": ruling.code, "reason": ruling.reason, "seq": seq, "entry": entry}
