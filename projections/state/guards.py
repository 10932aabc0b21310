"""The part of state that commits rest on: contracts, facts, and proposals that wait for a person."""

from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from counterfoil.ledger.errors import Tampered
from counterfoil.ledger.format.entry import Event
from counterfoil.ledger.format.times import add_seconds
from counterfoil.projections import events
from counterfoil.projections.events import data_of, require
from counterfoil.projections.rules.shared.contracts import Contract, Values
from counterfoil.projections.rules.shared.guard import Block, Facts, Proposal, grounds_for_approval

APPROVAL_SECONDS = 24 * 3600


class FactsReported(msgspec.Struct, frozen=True):
    resource: str
    version: int
    facts: Values  # the changes; null removes a fact


class Withdrawn(msgspec.Struct, frozen=True):
    action: str


class ApprovalAnswered(msgspec.Struct, frozen=True):
    seq: int
    approved: bool


class Guarded(msgspec.Struct, frozen=True):
    """What the guard saw and found."""

    contract: int  # its version
    epoch: int
    saw: dict[str, Facts]
    violated: list[str]
    errors: list[str]
    effect: dict[str, Values]


class CommitDecided(Proposal, frozen=True, kw_only=True):
    code: str
    guard: Guarded | None = None  # None if it did not get as far
    held: bool = False  # whether the owner held the resource still, and so makes the change itself
    approval_seq: int | None = None
    signals: dict[str, Any] = {}


class Pending(msgspec.Struct, frozen=True):
    seq: int
    until: str
    proposal: Proposal
    contract: int
    held: bool
    grounds: Values
    approved: bool | None = None
    outcome_seq: int | None = None


class Saved(msgspec.Struct):
    contracts: dict[str, Contract] = {}
    versions: dict[str, int] = {}  # of each action's latest contract, withdrawn or not
    facts: dict[str, Facts] = {}
    pending: dict[int, Pending] = {}
    epoch: int = 0  # the seq of the latest change of any fact


class World:
    def __init__(self, on_rollback: Callable[[Callable[[], object]], None]) -> None:
        self._on_rollback = on_rollback
        self.now = Saved()

    def apply(self, event: Event) -> None:
        _FOLDS[event.type](self, event)

    def _publish(self, event: Event) -> None:
        contract = data_of(event, Contract)
        action = contract.terms.action
        require(contract.version == self.now.versions.get(action, 0) + 1, event, "skips or repeats a version")
        self._set(self.now.versions, action, contract.version)
        self._set(self.now.contracts, action, contract)

    def _withdraw(self, event: Event) -> None:
        action = data_of(event, Withdrawn).action
        require(action in self.now.contracts, event, "withdraws no contract")
        self._set(self.now.contracts, action, None)

    def _report(self, event: Event) -> None:
        reported = data_of(event, FactsReported)
        version = self.now.facts.get(reported.resource, Facts("")).version
        require(reported.version == version + 1, event, "skips or repeats a version")
        self._change(reported.resource, reported.facts, event.seq)

    def _answer(self, event: Event) -> None:
        answer = data_of(event, ApprovalAnswered)
        waiting = self.now.pending.get(answer.seq)
        if waiting is None or waiting.approved is not None or event.time > waiting.until:
            raise Tampered(f"Entry {event.seq} answers no request that was waiting.", event.seq)
        self._set(self.now.pending, answer.seq, replace(waiting, approved=answer.approved))

    def _commit(self, event: Event) -> None:
        made, pending = data_of(event, CommitDecided), self.now.pending
        if made.approval_seq in pending:
            self._set(pending, made.approval_seq, replace(pending[made.approval_seq], outcome_seq=event.seq))
        for resource, changes in made.guard.effect.items() if made.guard else ():
            self._change(resource, changes, event.seq)
        if made.guard and made.code == Block.APPROVAL_PENDING.code:
            for seq in [seq for seq, one in pending.items() if one.until < event.time]:
                self._set(pending, seq, None)
            until = add_seconds(event.time, APPROVAL_SECONDS)
            contract = self.now.contracts.get(made.action)
            grounds = grounds_for_approval(contract.terms, made.guard.saw) if contract else {}
            waiting = Pending(event.seq, until, proposal_in(made), made.guard.contract, made.held, grounds)
            self._set(pending, event.seq, waiting)

    def _change(self, resource: str, changes: Values, seq: int) -> None:
        self._set(self.now.facts, resource, changed(self.now.facts.get(resource) or Facts(resource), changes))
        self._on_rollback(partial(setattr, self.now, "epoch", self.now.epoch))
        self.now.epoch = seq

    def _set(self, table: dict[Any, Any], key: object, value: object) -> None:
        self._on_rollback(partial(_put, table, key, table.get(key)))
        _put(table, key, value)


_FOLDS = {
    events.CONTRACT_PUBLISHED: World._publish,
    events.CONTRACT_WITHDRAWN: World._withdraw,
    events.FACTS_REPORTED: World._report,
    events.APPROVAL_ANSWERED: World._answer,
    events.COMMIT_DECIDED: World._commit,
}
FOLDED = frozenset(_FOLDS)


def changed(facts: Facts, changes: Values) -> Facts:
    values = {name: value for name, value in (facts.values | changes).items() if value is not None}
    return Facts(facts.resource, facts.version + 1, values)


def proposal_in(made: Proposal) -> Proposal:
    return Proposal(*(getattr(made, name) for name in Proposal.__struct_fields__))


def _put(table: dict[Any, Any], key: object, value: object) -> None:
    if value is None:
        table.pop(key, None)
    else:
        table[key] = value
