"""Deciding a commit: the checks, then the guard. Servers and deep verification both use this."""

from typing import NamedTuple

from counterfoil.ledger.format.canonical import canonical
from counterfoil.projections.events.deciding import Guarded
from counterfoil.projections.rules.shared.guard import Block, Proposal, grounds_for_approval, judge, sight
from counterfoil.projections.rules.v1.checks import Question, Ruling, decide
from counterfoil.projections.state.guards import Pending
from counterfoil.projections.state.live import State


class Verdict(NamedTuple):
    ruling: Ruling | Block
    guard: Guarded | None = None
    errors: dict[str, str] = {}


def checked(state: State, proposal: Proposal, actor: str, time: str) -> Ruling | Block | None:
    """Why it does not reach the guard, if it does not."""
    question = Question(proposal.agent_id, proposal.task_id, proposal.action, proposal.resource, actor)
    ruling = decide(state, question, time)
    return None if ruling is Ruling.COMMIT_REQUIRED else Block.NO_CONTRACT if ruling is Ruling.ALLOWED else ruling


def decide_commit(state: State, proposal: Proposal, actor: str, time: str, approval_seq: int | None) -> Verdict:
    if obstacle := checked(state, proposal, actor, time):
        return Verdict(obstacle)
    guards = state.guards
    contract, waiting = guards.contracts[proposal.action], guards.pending.get(approval_seq or 0)
    saw = sight(contract.terms, proposal.resource, guards.facts)
    shown = contract.version, canonical(grounds_for_approval(contract.terms, saw))
    approved = bool(
        waiting and approves(waiting, proposal, time) and (waiting.contract, canonical(waiting.grounds)) == shown
    )
    block, violated, errors, effect = judge(contract.terms, proposal, saw, guards.epoch, time, approved)
    guard = Guarded(contract.version, guards.epoch, saw, violated, sorted(errors), effect)
    return Verdict(block or Ruling.ALLOWED, guard, errors)


def approves(waiting: Pending, proposal: Proposal, time: str) -> bool:
    """An approval is for one use, by the very proposal that was shown."""
    usable = bool(waiting.approved) and waiting.outcome_seq is None and time <= waiting.until
    return usable and waiting.proposal == proposal
