"""Commits: the checks, the guard, the verdict and the effect, at one position in the log."""

from typing import Any

import msgspec

from counterfoil.api.service import requests
from counterfoil.api.service.authority.issuing import recorded_as
from counterfoil.api.service.callers import Actor, Caller
from counterfoil.api.service.core import Service, attributed, private_part
from counterfoil.api.service.deciding import operations
from counterfoil.api.service.deciding.contracting import facts_draft, require_room_for
from counterfoil.api.service.deciding.decisions import spooling
from counterfoil.api.service.idempotency import Retry
from counterfoil.api.service.redaction import redact_text
from counterfoil.ledger.errors import Conflict, Forbidden, NotFound
from counterfoil.ledger.format.canonical import canonical
from counterfoil.ledger.format.entry import Draft
from counterfoil.ledger.write.batch import Batch, Recorded
from counterfoil.projections.events.base import data_of
from counterfoil.projections.events.deciding import ApprovalAnswered, CommitDecided, DecisionMade
from counterfoil.projections.roles import ADMINS, COMMITTERS, OWNERS, READERS
from counterfoil.projections.rules.shared.contracts import plain_values
from counterfoil.projections.rules.shared.guard import Block, Proposal, sight
from counterfoil.projections.rules.v1.checks import Ruling
from counterfoil.projections.rules.v1.commits import approves, checked, decide_commit
from counterfoil.projections.rules.versions import CURRENT_RULES
from counterfoil.projections.state.guards import Pending, changed
from counterfoil.projections.state.idempotency import Answered
from counterfoil.projections.state.live import State
from counterfoil.projections.state.views import Json

MAX_WAITING_APPROVALS = 50  # of one agent


def commit(service: Service, caller: Caller, request: operations.Commit) -> Json:
    service.home.require_signing()
    if caller.local_name:
        service.signer()
    asked = request.agent_id, request.task_id, request.action, request.resource
    proposal, held = Proposal(*asked, plain_values(request.args, "args"), request.observed), request.facts is not None
    # What was read, and how sure the agent was, may differ in a retry of the same commit.
    retry = Retry.of(caller, "Commit", canonical([*asked, proposal.args]))
    members = {"held": held, "signals": msgspec.to_builtins(request.signals), "nonce": request.nonce}
    members["idempotency"] = retry and retry.mark(1)
    private = private_part(context=request.context)

    def command(batch: Batch[State]) -> tuple[Recorded, Json] | Answered:
        state = batch.state
        actor = caller.identify(state, OWNERS if held else COMMITTERS, revoked_agent_too=not held)
        if retry and (answered := retry.answered(batch)):
            return answered
        if request.facts and not checked(state, proposal, actor.name, batch.time):
            known = state.guards.facts_of(request.resource)
            if canonical(changed(known, request.facts).values) != canonical(known.values):
                batch.append(actor.name, attributed(actor, facts_draft(state, request.resource, request.facts)))
        waiting = state.guards.pending.values() if held else ()
        approval = next((one.seq for one in waiting if one.held and approves(one, proposal, batch.time)), None)
        return _decide(batch, actor, proposal, members | {"approval_seq": approval}, private)

    with spooling(service, caller, [request]):
        result = service.sequencer.call(command)
    if isinstance(result, Answered):
        return _reported(service, caller, result.seq)
    service.decisions[data_of(result[0].event, DecisionMade).code] += 1
    return _answer(*result)


def observe(service: Service, caller: Caller, request: operations.Observe) -> Json:
    """What the guard would see, for an agent whose task lets it make this commit. It is not recorded."""
    proposal = Proposal(request.agent_id, request.task_id, request.action, request.resource)

    def look(batch: Batch[State]) -> Json:
        actor, guards = caller.identify(batch.state, COMMITTERS), batch.state.guards
        if obstacle := checked(batch.state, proposal, actor.name, batch.time):
            raise (NotFound if obstacle is Block.NO_CONTRACT else Forbidden)(obstacle.reason)
        saw = sight(guards.contracts[request.action].terms, request.resource, guards.facts)
        observed = {"epoch": guards.epoch, "versions": {one.resource: one.version for one in saw.values()}}
        return {"time": batch.time, "values": {name: one.values for name, one in saw.items()}, "observed": observed}

    return service.sequencer.call(look)


def answer_approval(service: Service, caller: Caller, request: operations.AnswerApproval) -> Json:
    """On approval the checks and the guard run again: at once, or when the owner next holds the resource."""
    if caller.local_name:
        service.signer()
    retry = Retry.of(caller, "AnswerApproval", canonical([request.seq, request.approved, request.reason]))

    def command(batch: Batch[State]) -> tuple[Recorded, tuple[Recorded, Json] | None] | Answered:
        actor, waiting = caller.identify(batch.state, ADMINS), batch.state.guards.pending.get(request.seq)
        if retry and (answered := retry.answered(batch)):
            return answered
        if waiting is None or batch.time > waiting.until:
            raise NotFound(f"Event {request.seq} is not a request for approval, or is over a day old.")
        if waiting.approved is not None:
            raise Conflict(f"It has already been {'approved' if waiting.approved else 'refused'}.")
        data = {"seq": request.seq, "approved": request.approved, "reason": redact_text(request.reason)}
        data |= {"agent_id": waiting.proposal.agent_id, "task_id": waiting.proposal.task_id}
        again = request.approved and not waiting.held
        data |= {"idempotency": retry.mark(1 + again)} if retry else {}
        answer = Draft(ApprovalAnswered.TYPE, data, private_part(note=request.note))
        recorded = batch.append(actor.name, attributed(actor, answer))
        return recorded, _decide(batch, actor, waiting.proposal, {"approval_seq": request.seq}, None) if again else None

    result = service.sequencer.call(command)
    if isinstance(result, Answered):
        verdict = _reported(service, caller, result.seq + 1) if result.events > 1 else None
        return {**recorded_as(service.recorded(result.seq)[0]), "commit": verdict}
    recorded, decided = result
    return {**recorded_as(recorded), "commit": decided and _answer(*decided)}


def list_approvals(service: Service, caller: Caller, request: requests.Nothing) -> Json:
    def look(batch: Batch[State]) -> list[Pending]:
        return [one for one in batch.state.guards.pending.values() if one.approved is None and batch.time <= one.until]

    waiting = sorted(service.read(caller, READERS, look), key=lambda one: one.seq)[: requests.MAX_PAGE]
    shown = ({"seq": one.seq, "until": one.until, "facts": one.grounds} for one in waiting)
    return {"approvals": [about | msgspec.to_builtins(one.proposal) for about, one in zip(shown, waiting, strict=True)]}


def show_commit(service: Service, caller: Caller, request: requests.OneEvent) -> Json:
    return _reported(service, caller, request.seq)


def _decide(
    batch: Batch[State], actor: Actor, proposal: Proposal, members: Json, private: bytes | None
) -> tuple[Recorded, Json]:
    guards = batch.state.guards
    ruling, guard, errors = decide_commit(batch.state, proposal, actor.name, batch.time, members["approval_seq"])
    if ruling is Block.APPROVAL_PENDING:
        own = (one for one in guards.pending.values() if one.proposal.agent_id == proposal.agent_id)
        if sum(one.approved is None and batch.time <= one.until for one in own) >= MAX_WAITING_APPROVALS:
            raise Conflict(f"{MAX_WAITING_APPROVALS} of this agent's commits are already waiting for approval.")
    for resource in guard.effect if guard else ():
        require_room_for(batch.state, resource)
    data: dict[str, Any] = {
        "rules": CURRENT_RULES,
        "decision": ruling.decision,
        "code": ruling.code,
        "reason": ruling.reason,
    }
    data |= {name: value for name, value in (members | {"guard": msgspec.to_builtins(guard)}).items() if value}
    draft = Draft(CommitDecided.TYPE, msgspec.to_builtins(proposal) | data, private, ruling is Ruling.ALLOWED)
    clauses = guards.contracts[proposal.action].terms.clauses if guard else ()
    failed = {one.name: one.when for one in clauses if guard and one.name in guard.violated + guard.errors}
    return batch.append(actor.name, attributed(actor, draft)), {"clauses": failed, "errors": errors}


def _answer(recorded: Recorded, words: Json) -> Json:
    """A block gives the values that were judged, since an agent that only reads again may read the same stale ones."""
    made, guard = data_of(recorded.event, DecisionMade), data_of(recorded.event, CommitDecided).guard
    answer: Json = {"decision": made.decision, "code": made.code, "reason": made.reason}
    answer |= {"committed": made.decision == "ALLOW", "replayed": False, **recorded_as(recorded)}
    if guard:
        observed = {"epoch": guard.epoch, "versions": {one.resource: one.version for one in guard.saw.values()}}
        values = {name: one.values for name, one in guard.saw.items()}
        answer |= {"violated": guard.violated, **words, "values": values, "observed": observed, "effect": guard.effect}
    return answer


def _reported(service: Service, caller: Caller, seq: int) -> Json:
    """What came of a commit, after any approval. It is never ALLOW: that was given once."""

    def look(batch: Batch[State]) -> tuple[str, int, Pending | None]:
        actor = caller.identify(batch.state, COMMITTERS | READERS, revoked_agent_too=True)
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
    answer = _answer(recorded, {}) | {"decision": "DENY", "replayed": True}
    if answer["committed"]:
        return answer | {"code": "already_committed", "reason": f"It was committed in event {answer['seq']}"}
    if waiting and waiting.approved is not None and waiting.outcome_seq is None:
        code, reason = (
            ("approved", "It may be sent again") if waiting.approved else ("approval_refused", "A person refused")
        )
        return answer | {"code": code, "reason": reason}
    return answer
