"""Unfinished tasks. One that ends leaves memory for a lookup, read only to word a denial or refuse an id's reuse."""

import heapq
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Literal

import msgspec

from counterfoil.ledger.format.entry import Event
from counterfoil.ledger.format.lookups import Lookup
from counterfoil.projections.events.authority import TaskCompleted, TaskGrant, require_understood
from counterfoil.projections.events.base import data_of, require
from counterfoil.projections.state.agents import Agents
from counterfoil.projections.state.journal import Journal

EndStatus = Literal["revoked", "completed", "expired"]


class Task(msgspec.Struct, frozen=True, gc=False):
    grant: TaskGrant = msgspec.field(name="receipt")  # its name in snapshots
    issued_seq: int
    issued_at: str


class Ending(msgspec.Struct, frozen=True, array_like=True, gc=False):
    agent_id: str
    status: EndStatus
    seq: int | None  # the event that ended it; None for expiry


class Tasks(dict[str, Task]):
    def __init__(self, journal: Journal, agents: Agents) -> None:
        self.last_ended: str | None = None
        self._journal, self._agents = journal, agents
        self._by_agent: dict[str, set[str]] = {}
        self._by_parent: dict[str, set[str]] = {}

    def ending(self, task_id: str) -> Ending | None:
        """How a task that has left memory ended. The answer is unverified, so it must grant nothing."""
        stored = self._journal.look_up(Lookup.ENDED_TASK + task_id)
        try:
            return msgspec.json.decode(stored, type=Ending) if stored else None
        except ValueError:
            return None

    def lineage(self, task: Task) -> list[Task]:
        """The task, then its parent, and so on up."""
        line = [task]
        while (parent_id := task.grant.parent_task_id) is not None and parent_id in self:
            if self[parent_id].issued_seq >= task.issued_seq:  # its id has been given to a later task
                break
            line.append(task := self[parent_id])
        return line

    def of_agent(self, agent_id: str) -> list[str]:
        return sorted(self._by_agent.get(agent_id, ()))

    def with_descendants(self, task_ids: Iterable[str]) -> Iterator[Task]:
        """Those of the tasks that are in memory, and all their sub-tasks, each once."""
        waiting, seen = [task_id for task_id in task_ids if task_id in self], set()
        while waiting:
            if (task_id := waiting.pop()) not in seen:
                seen.add(task_id)
                yield self[task_id]
                waiting += sorted(self._by_parent.get(task_id, ()))

    def issue(self, event: Event) -> None:
        require_understood(event)
        grant = data_of(event, TaskGrant)
        earlier = self.get(grant.task_id)
        require(not earlier or earlier.grant.expires_at < event.time, event, "issues a task a second time")
        require(self._agents.is_active(grant.agent_id), event, "gives a task to no active agent")
        require(grant.expires_at > event.time, event, "issues a task that has already expired")
        if grant.parent_task_id is not None:
            parent = self.get(grant.parent_task_id)
            within = parent is not None and grant.expires_at <= parent.grant.expires_at
            require(within, event, "issues a sub-task that would outlive its parent")
        self.end_all([grant.task_id], "expired", event)
        self.put(Task(grant, event.seq, event.time))

    def finish(self, status: EndStatus, event: Event) -> None:
        data = data_of(event, TaskCompleted)
        self.end_all([data.task_id], status, event)
        # The task that the event names takes its status even if it had expired.
        self._record(data.task_id, Ending(data.agent_id, status, event.seq))

    def end_all(self, task_ids: list[str], status: EndStatus, event: Event) -> None:
        for task in list(self.with_descendants(task_ids)):
            if task.grant.expires_at < event.time:
                self._end(task, "expired", None)
            else:
                self._end(task, status, event.seq)

    def evict(self, task_id: str, until: str) -> bool:
        if due := task_id in self and self[task_id].grant.expires_at == until:
            self._end(self[task_id], "expired", None)
        return due

    def put(self, task: Task) -> None:
        self[task.grant.task_id] = task
        for index, key in self._indexes(task.grant):
            index.setdefault(key, set()).add(task.grant.task_id)
        heapq.heappush(self._journal.expiries, (task.grant.expires_at, "task", task.grant.task_id))
        self._journal.on_rollback(partial(self._drop, task))

    def _end(self, task: Task, status: EndStatus, seq: int | None) -> None:
        self._drop(task)
        self._record(task.grant.task_id, Ending(task.grant.agent_id, status, seq))

    def _record(self, task_id: str, ending: Ending) -> None:
        self._journal.on_rollback(partial(setattr, self, "last_ended", self.last_ended))
        self.last_ended = task_id
        self._journal.look_up_later(Lookup.ENDED_TASK + task_id, msgspec.json.encode(ending))

    def _drop(self, task: Task) -> None:
        del self[task.grant.task_id]
        for index, key in self._indexes(task.grant):
            index[key].remove(task.grant.task_id)
            if not index[key]:
                del index[key]
        self._journal.on_rollback(partial(self.put, task))

    def _indexes(self, grant: TaskGrant) -> Iterator[tuple[dict[str, set[str]], str]]:
        yield self._by_agent, grant.agent_id
        if grant.parent_task_id is not None:
            yield self._by_parent, grant.parent_task_id
