"""The state that decisions are made against, put together from its parts. No I/O.

Its memory follows what is in force, and not the length of the log.
"""

import heapq
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy
from time import sleep

import msgspec

from counterfoil.ledger.errors import Unsupported
from counterfoil.ledger.format.entry import Event
from counterfoil.ledger.format.lookups import Lookup
from counterfoil.ledger.format.times import add_seconds
from counterfoil.projections.events import authority
from counterfoil.projections.events.base import Provenance, data_of
from counterfoil.projections.events.catalog import TYPES
from counterfoil.projections.events.deciding import DecisionMade
from counterfoil.projections.events.oversight import Hold, HoldReleased
from counterfoil.projections.state.agents import Agent, Agents, ApiKey, ApiKeys
from counterfoil.projections.state.guards import GUARD_FOLDS, GuardState
from counterfoil.projections.state.holds import Holds
from counterfoil.projections.state.idempotency import IDEMPOTENCY_SECONDS, Answered, Answers
from counterfoil.projections.state.journal import Find, Journal, Keep
from counterfoil.projections.state.tasks import Task, Tasks

# Raise it whenever the fold or the dump changes: older snapshots are then ignored.
DUMP_VERSION = 3
# Expired tasks leave memory a few at each event, so that many expiring at once stall no batch.
EVICTIONS_PER_EVENT = 8
ITEMS_BETWEEN_PAUSES = 256


class _Dump(msgspec.Struct):
    version: int
    agents: list[Agent]
    keys: list[ApiKey]
    tasks: list[Task]
    answered: dict[str, Answered]
    last_ended: str | None
    holds: dict[str, Hold]
    guards: GuardState = msgspec.field(name="world")


class State:
    def __init__(self, find: Find = lambda name: None, keep: Keep | None = None) -> None:
        self._journal = journal = Journal(find, keep)
        self.agents = Agents(journal)
        self.keys = ApiKeys(journal, self.agents)
        self.tasks = Tasks(journal, self.agents)
        self.answered = Answers(journal)
        self.holds = Holds(journal)
        self.guards = GuardState()

    def apply(self, event: Event) -> None:
        journal = self._journal
        if journal.expiries and journal.expiries[0][0] < event.time:
            self._evict(event.time)
        if event.type == DecisionMade.TYPE:
            return
        if event.type in _FOLDS:
            _FOLDS[event.type](self, event)
        elif event.type in GUARD_FOLDS:
            GUARD_FOLDS[event.type](self.guards, journal, event)
        elif event.type not in TYPES and not data_of(event, Provenance).inert:
            raise Unsupported(
                f"Entry {event.seq} is of type {event.type!r}, which this version does not know and which "
                "might be a revocation. Upgrade Counterfoil."
            )
        provenance = data_of(event, Provenance)
        if provenance.digest:
            journal.look_up_later(Lookup.SEEN_RECORD + provenance.digest, b"%d" % event.seq)
        if idempotency := provenance.idempotency:
            until = add_seconds(event.time, IDEMPOTENCY_SECONDS)
            self.answered.put(idempotency.key, Answered(idempotency.request, event.seq, idempotency.events, until))

    def _revoke_agent(self, event: Event) -> None:
        agent_id = data_of(event, authority.AgentRevoked).agent_id
        self.agents.revoke(agent_id, event)
        self.tasks.end_all(self.tasks.of_agent(agent_id), "revoked", event)

    def _evict(self, time: str) -> None:
        """What leaves, and when, depends on the log alone, so the server that writes an event stores it."""
        evicted, expiries = 0, self._journal.expiries
        while evicted < EVICTIONS_PER_EVENT and expiries and expiries[0][0] < time:
            until, kind, name = heapq.heappop(expiries)
            evicted += (self.tasks if kind == "task" else self.answered).evict(name, until)

    # What a follower needs

    def begin(self) -> None:
        self._journal.undo = []

    def lookups(self) -> Mapping[str, bytes]:
        return self._journal.lookups

    def commit(self) -> None:
        self._journal.undo, self._journal.lookups = None, {}

    def rollback(self) -> None:
        steps = self._journal.undo or []
        self.commit()
        for undo in reversed(steps):
            undo()

    def dump(self) -> bytes:
        return self.freeze()()

    def freeze(self) -> Callable[[], bytes]:
        """Quick copies, and a function that dumps them. Another thread may call it while this state moves on."""
        lists: dict[str, list[object]] = {
            "agents": [*self.agents.values()],
            "keys": [*self.keys.values()],
            "tasks": [*self.tasks.values()],
        }
        guards = {name: copy(value) for name, value in msgspec.structs.asdict(self.guards).items()}
        del guards["emptied"]  # which is counted again
        answered, rest = dict(self.answered), {"last_ended": self.tasks.last_ended, "holds": dict(self.holds)}

        def dump() -> bytes:
            parts = {name: list(_encoded(items)) for name, items in lists.items()}
            answers, facts = (
                dict(zip(one, _encoded(one.values()), strict=True)) for one in (answered, guards["facts"])
            )
            whole = {"version": DUMP_VERSION, **parts, "answered": answers, **rest, "world": guards | {"facts": facts}}
            return msgspec.msgpack.encode(whole)

        return dump

    def restore(self, dumped: bytes) -> bool:
        """Into a state that is new."""
        try:
            dump = msgspec.msgpack.decode(dumped, type=_Dump)
        except msgspec.DecodeError:
            return False
        if dump.version != DUMP_VERSION:
            return False
        self.agents.update((agent.agent_id, agent) for agent in dump.agents)
        self.keys.update((key.key_id, key) for key in dump.keys)
        self.holds.update(dump.holds)
        self.tasks.last_ended, self.guards = dump.last_ended, dump.guards
        self.guards.emptied = sum(not facts.values for facts in self.guards.facts.values())
        for task in dump.tasks:
            self.tasks.put(task)
        for key, answered in dump.answered.items():
            self.answered.put(key, answered)
        return True


def _encoded(items: Iterable[object]) -> Iterator[msgspec.Raw]:
    """One call for all would hold the interpreter lock throughout, and no decision would be made meanwhile."""
    for number, item in enumerate(items, 1):
        yield msgspec.Raw(msgspec.msgpack.encode(item))
        if number % ITEMS_BETWEEN_PAUSES == 0:
            sleep(0.0002)


_FOLDS: dict[str, Callable[[State, Event], None]] = {
    authority.AgentRegistered.TYPE: lambda state, event: state.agents.register(event),
    authority.AgentRevoked.TYPE: State._revoke_agent,
    authority.ApiKeyIssued.TYPE: lambda state, event: state.keys.issue(event),
    authority.ApiKeyRevoked.TYPE: lambda state, event: state.keys.revoke(event),
    authority.TaskGrant.TYPE: lambda state, event: state.tasks.issue(event),
    authority.TaskRevoked.TYPE: lambda state, event: state.tasks.finish("revoked", event),
    authority.TaskCompleted.TYPE: lambda state, event: state.tasks.finish("completed", event),
    Hold.TYPE: lambda state, event: state.holds.place(event),
    HoldReleased.TYPE: lambda state, event: state.holds.release(event),
}
# Types that are known to change nothing that a decision depends on.
STATELESS = TYPES.keys() - _FOLDS.keys() - GUARD_FOLDS.keys()
