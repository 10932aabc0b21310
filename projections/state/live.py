"""Live state: the fold of the log that decisions are made against. No I/O.

It holds agents, API keys, legal holds and unfinished tasks, so memory follows those and not history. A task that
ends leaves memory for a lookup, which is consulted only to word a denial or refuse an id's reuse.
"""

import heapq
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from counterfoil.ledger.errors import Unsupported
from counterfoil.ledger.format.entry import Event
from counterfoil.ledger.format.times import add_seconds
from counterfoil.projections import events
from counterfoil.projections.events import Hold, Receipt, Role, data_of, require
from counterfoil.projections.state.guards import FOLDED, Saved, World

# Raise it whenever the fold or the dump changes: older snapshots are then ignored.
DUMP_VERSION = 3
IDEMPOTENCY_SECONDS = 24 * 3600
# Expired tasks leave memory a few at each event, so that many expiring at once stall no batch.
EVICTIONS_PER_EVENT = 8

EndStatus = Literal["revoked", "completed", "expired"]


class Agent(msgspec.Struct, frozen=True, gc=False):
    agent_id: str
    registered_seq: int
    revoked_seq: int | None = None


class ApiKey(msgspec.Struct, frozen=True, gc=False):
    key_id: str
    role: Role
    name: str  # the agent's id, for an agent's key
    sha256: str
    issued_seq: int
    revoked_seq: int | None = None

    @property
    def actor(self) -> str:
        return f"{self.role}:{self.name}"


class Task(msgspec.Struct, frozen=True, gc=False):
    receipt: Receipt
    issued_seq: int
    issued_at: str


class Ending(msgspec.Struct, frozen=True, array_like=True, gc=False):
    agent_id: str
    status: EndStatus
    seq: int | None  # the event that ended it; None for expiry


class Answered(msgspec.Struct, frozen=True, gc=False):
    """Where the events of a request with an idempotency key are."""

    request: str
    seq: int
    events: int
    until: str


class _Dump(msgspec.Struct):
    version: int
    agents: list[Agent]
    keys: list[ApiKey]
    tasks: list[Task]
    answered: dict[str, Answered]
    last_ended: str | None
    holds: dict[str, Hold]
    world: Saved


class State:
    """``find`` reads a lookup. ``keep``, if given, is handed each lookup as it is made."""

    def __init__(
        self,
        find: Callable[[str], bytes | None] = lambda name: None,
        keep: Callable[[str, bytes], None] | None = None,
    ) -> None:
        self.agents: dict[str, Agent] = {}
        self.keys: dict[str, ApiKey] = {}
        self.tasks: dict[str, Task] = {}
        self.answered: dict[str, Answered] = {}
        self.holds: dict[str, Hold] = {}
        self.last_ended: str | None = None
        self.world = World(self._on_rollback)
        self._find, self._keep = find, keep
        self._by_agent: dict[str, set[str]] = {}
        self._by_parent: dict[str, set[str]] = {}
        self._expiries: list[tuple[str, str, str]] = []  # a heap of (time, "task" or "answer", id)
        self._undo: list[Callable[[], object]] | None = None
        self._lookups: dict[str, bytes] = {}

    # Questions

    def ending(self, task_id: str) -> Ending | None:
        """How a task that has left memory ended. The answer is unverified, so it must grant nothing."""
        name = _lookup_name(task_id)
        stored = self._lookups.get(name) or self._find(name)
        try:
            return msgspec.json.decode(stored, type=Ending) if stored else None
        except ValueError:
            return None

    def lineage(self, task: Task) -> list[Task]:
        """The task, then its parent, and so on up."""
        line = [task]
        while (parent_id := task.receipt.parent_task_id) is not None and parent_id in self.tasks:
            parent = self.tasks[parent_id]
            if parent.issued_seq >= task.issued_seq:  # its id has been given to a later task
                break
            line.append(task := parent)
        return line

    def tasks_of(self, agent_id: str) -> list[str]:
        return sorted(self._by_agent.get(agent_id, ()))

    def with_descendants(self, task_ids: Iterable[str]) -> Iterator[Task]:
        """Those of the tasks that are in memory, and all their sub-tasks, each once."""
        waiting, seen = [task_id for task_id in task_ids if task_id in self.tasks], set()
        while waiting:
            if (task_id := waiting.pop()) not in seen:
                seen.add(task_id)
                yield self.tasks[task_id]
                waiting += sorted(self._by_parent.get(task_id, ()))

    # The fold

    def apply(self, event: Event) -> None:
        if self._expiries and self._expiries[0][0] < event.time:
            self._evict(event.time)
        if event.type == events.DECISION_MADE:
            return
        if fold := _FOLDS.get(event.type):
            fold(self, event)
        elif event.type in FOLDED:
            self.world.apply(event)
        elif event.type not in events.STATELESS and not data_of(event, events.Provenance).inert:
            raise Unsupported(
                f"Entry {event.seq} is of type {event.type!r}, which this version does not know and which "
                "might be a revocation. Upgrade Counterfoil."
            )
        provenance = data_of(event, events.Provenance)
        if provenance.digest:
            self._look_up_later(reported_name(provenance.digest), b"")
        if idempotency := provenance.idempotency:
            until = add_seconds(event.time, IDEMPOTENCY_SECONDS)
            self._set_answered(idempotency.key, Answered(idempotency.request, event.seq, idempotency.events, until))

    def _register_agent(self, event: Event) -> None:
        agent_id = data_of(event, events.AgentChange).agent_id
        require(agent_id not in self.agents, event, "registers an agent a second time")
        self._set(self.agents, agent_id, Agent(agent_id, event.seq))

    def _revoke_agent(self, event: Event) -> None:
        agent_id = data_of(event, events.AgentChange).agent_id
        require(self._is_active(agent_id), event, "revokes an agent that is not active")
        self._set(self.agents, agent_id, replace(self.agents[agent_id], revoked_seq=event.seq))
        self._end_all(self.tasks_of(agent_id), "revoked", event)

    def _issue_key(self, event: Event) -> None:
        events.require_understood(event)
        data = data_of(event, events.ApiKeyIssued)
        require(data.key_id not in self.keys, event, "issues an API key a second time")
        require(data.role != "agent" or self._is_active(data.name), event, "gives a key to no active agent")
        self._set(self.keys, data.key_id, ApiKey(data.key_id, data.role, data.name, data.sha256, event.seq))

    def _revoke_key(self, event: Event) -> None:
        key_id = data_of(event, events.ApiKeyRevoked).key_id
        require(key_id in self.keys, event, "revokes an API key that was never issued")
        self._set(self.keys, key_id, replace(self.keys[key_id], revoked_seq=event.seq))

    def _issue_task(self, event: Event) -> None:
        events.require_understood(event)
        receipt = data_of(event, Receipt)
        earlier = self.tasks.get(receipt.task_id)
        require(not earlier or earlier.receipt.expires_at < event.time, event, "issues a task a second time")
        require(self._is_active(receipt.agent_id), event, "gives a task to no active agent")
        require(receipt.expires_at > event.time, event, "issues a task that has already expired")
        if receipt.parent_task_id is not None:
            parent = self.tasks.get(receipt.parent_task_id)
            within = parent is not None and receipt.expires_at <= parent.receipt.expires_at
            require(within, event, "issues a sub-task that would outlive its parent")
        self._end_all([receipt.task_id], "expired", event)
        self._put_task(Task(receipt, event.seq, event.time))

    def _finish_task(self, event: Event) -> None:
        data = data_of(event, events.TaskNamed)
        status: EndStatus = "revoked" if event.type == events.TASK_REVOKED else "completed"
        self._end_all([data.task_id], status, event)
        # The task that the event names takes its status even if it had expired.
        self._record_ending(data.task_id, Ending(data.agent_id, status, event.seq))

    def _place_hold(self, event: Event) -> None:
        hold = data_of(event, Hold)
        require(hold.hold_id not in self.holds, event, "places a hold that is already in force")
        self._set(self.holds, hold.hold_id, hold)

    def _release_hold(self, event: Event) -> None:
        hold_id = data_of(event, Hold).hold_id
        require(hold_id in self.holds, event, "releases a hold that is not in force")
        self._on_rollback(partial(self.holds.__setitem__, hold_id, self.holds.pop(hold_id)))

    def _is_active(self, agent_id: str) -> bool:
        return agent_id in self.agents and self.agents[agent_id].revoked_seq is None

    def _end_all(self, task_ids: list[str], status: EndStatus, event: Event) -> None:
        for task in list(self.with_descendants(task_ids)):
            if task.receipt.expires_at < event.time:
                self._end(task, "expired", None)
            else:
                self._end(task, status, event.seq)

    def _evict(self, time: str) -> None:
        """What leaves, and when, depends on the log alone, so the server that writes an event stores it."""
        evicted = 0
        while evicted < EVICTIONS_PER_EVENT and self._expiries and self._expiries[0][0] < time:
            until, kind, name = heapq.heappop(self._expiries)
            if kind == "task" and name in self.tasks and self.tasks[name].receipt.expires_at == until:
                self._end(self.tasks[name], "expired", None)
                evicted += 1
            elif kind == "answer" and name in self.answered and self.answered[name].until == until:
                self._on_rollback(partial(self._set_answered, name, self.answered.pop(name)))
                evicted += 1

    def _end(self, task: Task, status: EndStatus, seq: int | None) -> None:
        self._drop_task(task)
        self._record_ending(task.receipt.task_id, Ending(task.receipt.agent_id, status, seq))

    # Changes that can be undone

    def _record_ending(self, task_id: str, ending: Ending) -> None:
        name, value = _lookup_name(task_id), msgspec.json.encode(ending)
        self._on_rollback(partial(setattr, self, "last_ended", self.last_ended))
        self.last_ended = task_id
        self._look_up_later(name, value)

    def _look_up_later(self, name: str, value: bytes) -> None:
        if self._undo is not None:
            self._lookups[name] = value
        if self._keep:
            self._keep(name, value)

    def _put_task(self, task: Task) -> None:
        receipt = task.receipt
        self.tasks[receipt.task_id] = task
        for index, key in self._indexes(receipt):
            index.setdefault(key, set()).add(receipt.task_id)
        heapq.heappush(self._expiries, (receipt.expires_at, "task", receipt.task_id))
        self._on_rollback(partial(self._drop_task, task))

    def _drop_task(self, task: Task) -> None:
        receipt = task.receipt
        del self.tasks[receipt.task_id]
        for index, key in self._indexes(receipt):
            index[key].remove(receipt.task_id)
            if not index[key]:
                del index[key]
        self._on_rollback(partial(self._put_task, task))

    def _indexes(self, receipt: Receipt) -> Iterator[tuple[dict[str, set[str]], str]]:
        yield self._by_agent, receipt.agent_id
        if receipt.parent_task_id is not None:
            yield self._by_parent, receipt.parent_task_id

    def _set_answered(self, key: str, answered: Answered) -> None:
        earlier = self.answered.get(key)
        self._on_rollback(partial(self._set_answered, key, earlier) if earlier else partial(self.answered.pop, key))
        self.answered[key] = answered
        heapq.heappush(self._expiries, (answered.until, "answer", key))

    def _set(self, table: dict[str, Any], key: str, value: object) -> None:
        self._on_rollback(partial(table.__setitem__, key, table[key]) if key in table else partial(table.pop, key))
        table[key] = value

    def _on_rollback(self, undo: Callable[[], object]) -> None:
        if self._undo is not None:
            self._undo.append(undo)

    # What a follower needs

    def begin(self) -> None:
        self._undo = []

    def lookups(self) -> Mapping[str, bytes]:
        return self._lookups

    def commit(self) -> None:
        self._undo, self._lookups = None, {}

    def rollback(self) -> None:
        steps = self._undo or []
        self.commit()
        for undo in reversed(steps):
            undo()

    def dump(self) -> bytes:
        agents, keys, tasks = list(self.agents.values()), list(self.keys.values()), list(self.tasks.values())
        return msgspec.msgpack.encode(
            _Dump(DUMP_VERSION, agents, keys, tasks, self.answered, self.last_ended, self.holds, self.world.now)
        )

    def restore(self, dumped: bytes) -> bool:
        try:
            dump = msgspec.msgpack.decode(dumped, type=_Dump)
        except msgspec.DecodeError:
            return False
        if dump.version != DUMP_VERSION:
            return False
        self.agents = {agent.agent_id: agent for agent in dump.agents}
        self.keys = {key.key_id: key for key in dump.keys}
        self.last_ended, self.holds, self.world.now = dump.last_ended, dump.holds, dump.world
        for task in dump.tasks:
            self._put_task(task)
        for key, answered in dump.answered.items():
            self._set_answered(key, answered)
        return True


_FOLDS: dict[str, Callable[[State, Event], None]] = {
    events.AGENT_REGISTERED: State._register_agent,
    events.AGENT_REVOKED: State._revoke_agent,
    events.API_KEY_ISSUED: State._issue_key,
    events.API_KEY_REVOKED: State._revoke_key,
    events.HOLD_PLACED: State._place_hold,
    events.HOLD_RELEASED: State._release_hold,
    events.TASK_ISSUED: State._issue_task,
    events.TASK_REVOKED: State._finish_task,
    events.TASK_COMPLETED: State._finish_task,
}
KNOWN_TYPES = events.STATELESS | FOLDED | _FOLDS.keys()


def reported_name(digest: str) -> str:
    return f"reported:{digest}"


def _lookup_name(task_id: str) -> str:
    return f"task:{task_id}"
