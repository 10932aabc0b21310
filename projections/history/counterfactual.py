"""The fold of a history that was changed in one way, for deciding recorded requests again."""

from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

import msgspec
from msgspec.structs import replace

from counterfoil.ledger.errors import Tampered
from counterfoil.ledger.format.entry import Event
from counterfoil.ledger.format.times import add_seconds
from counterfoil.projections.events.authority import AgentRevoked, Rate, TaskGrant, TaskRevoked, Units
from counterfoil.projections.events.base import Data, data_of
from counterfoil.projections.history.precedents import Precedents
from counterfoil.projections.rules.shared.scope import Scope, grants
from counterfoil.projections.rules.v1.checks import Question, Ruling
from counterfoil.projections.rules.v2.checks import AnyRuling, metered
from counterfoil.projections.rules.versions import decide
from counterfoil.projections.state.live import State

T = TypeVar("T")


class Change(msgspec.Struct, frozen=True, omit_defaults=True):
    """It is made to the task if one is named, else to the agent and its tasks, else to every task."""

    agent_id: str | None = None
    task_id: str | None = None
    revoked_at: str | None = None
    allowed_actions: tuple[str, ...] | None = None
    scope: Scope | None = None
    ttl_seconds: float | None = None
    only_actions: tuple[str, ...] | None = None  # unlike `allowed_actions`, it adds none
    revoked_after_seq: int = 0  # events of one batch share a time
    budget: Units | None = None
    rate: Rate | None = None
    afresh: bool = False  # the actions and scope are all that is granted: to sub-tasks too, and with no limits

    @property
    def alters_grants(self) -> bool:
        return bool(self.allowed_actions or self.only_actions or self.scope or self.ttl_seconds or self.sets_limits)

    @property
    def sets_limits(self) -> bool:
        return bool(self.budget or self.rate)

    def picks(self, grant: TaskGrant) -> bool:
        return self.task_id == grant.task_id if self.task_id else self.agent_id in (None, grant.agent_id)


class Counterfactual(Generic[T]):
    """Feed it events and questions in the log's order. ``precedents`` can keep a ``T`` for each answer."""

    def __init__(self, change: Change, find: Callable[[str], bytes | None], keep: Callable[[str, bytes], None]) -> None:
        self._change = change
        self.state = State(find, keep)
        self.precedents = Precedents[T](self.state)
        self._revoke_at, self._renewed = change.revoked_at, set[str]()
        if change.sets_limits:  # version 1 has none, and version 2 differs from it in nothing else that is replayed
            self.state.activate(2)

    def apply(self, event: Event) -> None:
        self._revoke_if_due(event.seq, event.time)
        if event.type == TaskGrant.TYPE and self._change.alters_grants:
            event = replace(event, data=_raw(self._altered(data_of(event, TaskGrant), event.time)))
        with suppress(Tampered):  # what could no longer have happened, such as a task for a revoked agent
            self.state.apply(event)
        self.precedents.note(event.type)

    def recall(self, seq: int, time: str, task_id: str, call: str) -> T | None:
        """What was kept of a call like this one, if ``decide`` would answer the same and spend nothing."""
        if self._revoke_at:
            self._revoke_if_due(seq, time)
        return self.precedents.find(task_id, time, call)

    def decide(
        self,
        seq: int,
        time: str,
        question: Question,
        cost: Units | None,
        committed: bool | None,
        observing: bool = False,
    ) -> AnyRuling:
        """An ALLOW spends. ``committed`` is None unless it is a commit, whose guard is taken to answer as it did."""
        self._revoke_if_due(seq, time)
        found = decide(self.state, question, time, cost, observing)
        if committed is not None and found.ruling is Ruling.COMMIT_REQUIRED:
            found = metered(self.state, question.task_id, time, cost, found)
        if committed is not False:
            self.state.tasks.charge(found.charged, cost, time)
        return found.ruling

    def _altered(self, grant: TaskGrant, issued_at: str) -> TaskGrant:
        change, ends = self._change, [grant.expires_at]
        if parent := self.state.tasks.get(grant.parent_task_id or ""):
            ends.append(parent.grant.expires_at)
        if change.afresh and (change.picks(grant) or grant.parent_task_id in self._renewed):
            self._renewed.add(grant.task_id)
            grant = replace(grant, budget=None, rate=None)
        if change.picks(grant) or grant.task_id in self._renewed:
            ends += [add_seconds(issued_at, change.ttl_seconds)] if change.ttl_seconds else []
            actions = change.allowed_actions or grant.allowed_actions
            if only := change.only_actions:
                both = [one for one in actions if grants(only, one)] + [one for one in only if grants(actions, one)]
                actions = tuple(dict.fromkeys(both))
            grant = replace(grant, allowed_actions=actions, scope=change.scope or grant.scope)
            grant = replace(grant, budget=change.budget or grant.budget, rate=change.rate or grant.rate)
        return replace(grant, expires_at=min(ends))

    def _revoke_if_due(self, seq: int, time: str) -> None:
        """A time before the agent or task exists revokes it as soon as it does."""
        if self._revoke_at is None or time < self._revoke_at or seq <= self._change.revoked_after_seq:
            return
        change, state = self._change, self.state
        revocation: Data
        if change.task_id and (task := state.tasks.get(change.task_id)):
            revocation = TaskRevoked(change.task_id, task.grant.agent_id)
        elif not change.task_id and change.agent_id and change.agent_id in state.agents:
            revocation = AgentRevoked(change.agent_id)
        else:
            return
        when, self._revoke_at = self._revoke_at, None
        kind, data = revocation.TYPE, _raw(revocation)
        with suppress(Tampered):  # it had been revoked already
            state.apply(Event(seq=seq, time=when, type=kind, data=data, actor="", v=1, log="", prev="", key=""))
        self.precedents.note(kind)


def _raw(value: object) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(value))
