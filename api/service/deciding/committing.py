"""Commits: the checks, the guard, the verdict and the effect, at one position in the log."""

from typing import Any, NamedTuple, cast

import msgspec
from msgspec.structs import asdict

from counterfoil.api.service.callers import Actor, Caller
from counterfoil.api.service.core import Service, handles, private_part, signed
from counterfoil.api.service.deciding import operations as ops
from counterfoil.api.service.deciding.contracting import facts_reported, require_room_for
from counterfoil.api.service.deciding.decisions import spooling
from counterfoil.api.service.idempotency import Retry
from counterfoil.api.service.operation import MAX_PAGE
from counterfoil.api.service.redaction import redact_text
from counterfoil.ledger.errors import Conflict, Forbidden, NotFound
from counterfoil.ledger.format.canonical import canonical
from counterfoil.ledger.write.batch import Batch, Recorded
from counterfoil.projections.events.base import data_of
from counterfoil.projections.events.deciding import ApprovalAnswered, CommitDecided, DecisionMade
from counterfoil.projections.roles import OWNERS
from counterfoil.projections.rules.shared.contracts import plain_values
from counterfoil.projections.rules.shared.evaluator import library
from counterfoil.projections.rules.shared.guard import Block, Facts, Proposal, sight
from counterfoil.projections.rules.v1.checks import Ruling
from counterfoil.projections.rules.v1.commits import approves, checked, decide_commit
from counterfoil.projections.rules.versions import CURRENT_RULES
from counterfoil.projections.state.guards import Pending, changed
from counterfoil.projections.state.idempotency import Answered
from counterfoil.projections.state.live import State

MAX_WAITING_APPROVALS = 50  # of one agent


class _Ruled(NamedTuple):
    recorded: Recorded
    clauses: dict[str, str]  # those that failed, with their expressions
    errors: dict[str, str]


@handles(ops.Commit)
def commit(service: Service, caller: Caller, request: ops.Commit) -> ops.Committed:
    service.home.require_signing()
    service.prepare_to_sign(caller)
    asked = request.agent_id, request.task_id, request.action, request.resource
    proposal, held = Proposal(*asked, plain_values(request.args, "args"), request.observed), request.facts is not None
    # What was read, and how sure the agent was, may differ in a retry of the same commit.
    retry = Retry.of(caller, "Commit", canonical([*asked, proposal.args]))
    signals = {name: value for name, value in request.signals.items() if value is not None}
    private = private_part(context=request.context)

    def command(batch: Batch[State]) -> _Ruled | Answered:
        state = batch.state
        actor = caller.identify(state, OWNERS) if held else caller.admit(state, request)
        if retry and (answered := retry.answered(batch)):
            return answered
        if request.facts and not checked(state, proposal, actor.name, batch.time):
            known = state.guards.facts_of(request.resource)
            if canonical(changed(known, request.facts).values) != canonical(known.values):
                actor.append(batch, facts_reported(state, request.resource, request.facts).draft())
        waiting = state.guards.pending.values() if held else ()
        approval = next((one.seq for one in waiting if one.held and approves(one, proposal, batch.time)), None)
        return _decide(
            batch, actor, proposal, approval, private, retry, held=held, signals=signals, nonce=request.nonce
        )

    with spooling(service, caller, [request]):
        library()  # or the whole batch would fail
        result = service.sequencer.call(command)
    if isinstance(result, Answered):
        return _reported(service, caller, result.seq)
    service.decisions[data_of(result.recorded.event, DecisionMade).code] += 1
    return _answer(result.recorded, result)


@handles(ops.Observe)
def observe(service: Service, caller: Caller, request: ops.Observe) -> ops.Observation:
    """Only for an agent whose task lets it make this commit. It is not recorded."""
    proposal = Proposal(request.agent_id, request.task_id, request.action, request.resource)

    def look(batch: Batch[State]) -> ops.Observation:
        actor, guards = caller.admit(batch.state, request), batch.state.guards
        if obstacle := checked(batch.state, proposal, actor.name, batch.time):
            raise (NotFound if obstacle is Block.NO_CONTRACT else Forbidden)(obstacle.reason)
        saw = sight(guards.contracts[request.action].terms, request.resource, guards.facts)
        values = {name: one.values for name, one in saw.items()}
        return {"time": batch.time, "values": values, "observed": _observed(guards.epoch, saw)}

    return service.sequencer.call(look)


@handles(ops.AnswerApproval)
def answer_approval(service: Service, caller: Caller, request: ops.AnswerApproval) -> ops.Approved:
    """On approval the checks and the guard run again: at once, or when the owner next holds the resource."""
    service.prepare_to_sign(caller)
    library()
    retry = Retry.of(caller, "AnswerApproval", canonical([request.seq, request.approved, request.reason]))

    def command(batch: Batch[State]) -> tuple[Recorded, _Ruled | None] | Answered:
        actor, waiting = caller.admit(batch.state, request), batch.state.guards.pending.get(request.seq)
        if retry and (answered := retry.answered(batch)):
            return answered
        if waiting is None or batch.time > waiting.until:
            raise NotFound(f"Event {request.seq} is not a request for approval, or is over a day old.")
        if waiting.approved is not None:
            raise Conflict(f"It has already been {'approved' if waiting.approved else 'refused'}.")
        again, proposal, reason = request.approved and not waiting.held, waiting.proposal, redact_text(request.reason)
        answer = ApprovalAnswered(request.seq, request.approved, reason, proposal.agent_id, proposal.task_id)
        draft = answer.draft(private_part(note=request.note))
        draft.data.update(retry.mark(1 + again) if retry else {})
        return actor.append(batch, draft), _decide(batch, actor, proposal, request.seq) if again else None

    result = service.sequencer.call(command)
    if isinstance(result, Answered):
        verdict = _reported(service, caller, result.seq + 1) if result.events > 1 else None
        return {**signed(service.recorded(result.seq)[0]), "commit": verdict}
    recorded, ruled = result
    return {**signed(recorded), "commit": _answer(ruled.recorded, ruled) if ruled else None}


@handles(ops.ListApprovals)
def list_approvals(service: Service, caller: Caller, request: ops.ListApprovals) -> ops.Approvals:
    def look(batch: Batch[State]) -> list[Pending]:
        return [one for one in batch.state.guards.pending.values() if one.approved is None and batch.time <= one.until]

    waiting = sorted(service.read(caller, request, look), key=lambda one: one.seq)
    waiting, left_out = waiting[:MAX_PAGE], len(waiting[MAX_PAGE:])
    shown = ({"seq": one.seq, "until": one.until, "facts": one.grounds} for one in waiting)
    return {
        "approvals": [about | msgspec.to_builtins(one.proposal) for about, one in zip(shown, waiting, strict=True)],
        "left_out": left_out,
    }


@handles(ops.ShowCommit)
def show_commit(service: Service, caller: Caller, request: ops.ShowCommit) -> ops.Committed:
    return _reported(service, caller, request.seq)


def _decide(
    batch: Batch[State],
    actor: Actor,
    proposal: Proposal,
    approval_seq: int | None,
    private: bytes | None = None,
    retry: Retry | None = None,
    **members: Any,
) -> _Ruled:
    guards = batch.state.guards
    ruling, guard, errors = decide_commit(batch.state, proposal, actor.name, batch.time, approval_seq)
    if ruling is Block.APPROVAL_PENDING:
        own = (one for one in guards.pending.values() if one.proposal.agent_id == proposal.agent_id)
        if sum(one.approved is None and batch.time <= one.until for one in own) >= MAX_WAITING_APPROVALS:
            raise Conflict(f"{MAX_WAITING_APPROVALS} of this agent's commits are already waiting for approval.")
    for resource, changes in guard.effect.items() if guard else ():
        require_room_for(batch.state, resource, changes)
    members |= {"decision": ruling.decision, "code": ruling.code, "reason": ruling.reason, **asdict(proposal)}
    made = CommitDecided(rules=CURRENT_RULES, guard=guard, approval_seq=approval_seq, **members)
    draft = made.draft(private, must_deliver=ruling is Ruling.ALLOWED)
    draft.data.update(retry.mark(1) if retry else {})
    clauses = guards.contracts[proposal.action].terms.clauses if guard else ()
    failed = {one.name: one.when for one in clauses if guard and one.name in guard.violated + guard.errors}
    return _Ruled(actor.append(batch, draft), failed, errors)


def _observed(epoch: int, saw: dict[str, Facts]) -> ops.ObservedFields:
    return {"epoch": epoch, "versions": {one.resource: one.version for one in saw.values()}}


def _answer(recorded: Recorded, fresh: _Ruled | None = None) -> ops.Committed:
    """A block gives the values that were judged, since an agent that only reads again may read the same stale ones."""
    made = data_of(recorded.event, CommitDecided)
    answer = cast(
        ops.Committed, {"decision": made.decision, "code": made.code, "reason": made.reason, **signed(recorded)}
    )
    answer |= {"committed": made.decision == "ALLOW", "replayed": not fresh}
    if guard := made.guard:
        answer["values"] = {name: one.values for name, one in guard.saw.items()}
        answer |= {"violated": guard.violated, "observed": _observed(guard.epoch, guard.saw), "effect": guard.effect}
    if guard and fresh:
        answer |= {"clauses": fresh.clauses, "errors": fresh.errors}
    return answer


def _reported(service: Service, caller: Caller, seq: int) -> ops.Committed:
    """What came of a commit, after any approval. It is never ALLOW: that was given once."""

    def look(batch: Batch[State]) -> tuple[str, int, Pending | None]:
        actor = caller.admit(batch.state, ops.ShowCommit(seq=seq))
        pending = batch.state.guards.pending
        waiting = pending.get(seq)
        while waiting and waiting.outcome_seq in pending:  # it was sent back for approval again
            waiting = pending[waiting.outcome_seq]
        return actor.name, batch.chain.size, waiting

    actor, size, waiting = service.sequencer.call(look)
    recorded = service.recorded(waiting.outcome_seq or waiting.seq if waiting else seq)[0] if seq < size else None
    made = data_of(recorded.event, CommitDecided) if recorded and recorded.event.type == CommitDecided.TYPE else None
    others = (
        made
        and recorded
        and actor.startswith("agent:")
        and actor not in (f"agent:{made.agent_id}", recorded.event.actor)
    )
    if recorded is None or made is None or others:
        raise NotFound(f"Event {seq} is not a commit that this key may see.")
    answer = _answer(recorded) | {"decision": "DENY"}
    if answer["committed"]:
        return answer | {"code": "already_committed", "reason": f"It was committed in event {answer['seq']}"}
    if waiting and waiting.approved is not None and waiting.outcome_seq is None:
        code, reason = (
            ("approved", "It may be sent again") if waiting.approved else ("approval_refused", "A person refused")
        )
        return answer | {"code": code, "reason": reason}
    return answer
