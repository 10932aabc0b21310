"""What came of a call, kept for as long as the rules would answer the same call in the same way.

Take a task that is in force, with no meter over it, at a time when there are no locks. All that the rules read of it is
the agent, actions and scope of each grant in its lineage. Only an event that is not about a task changes anything else
that they read. So tasks that were granted alike share their precedents, until the next such event.
"""

from collections.abc import Hashable
from typing import Generic, TypeVar

from counterfoil.projections.state.live import State
from counterfoil.projections.state.tasks import Task

MAX_KEPT = 16_384  # precedents and tasks together
RULES_THAT_READ_NO_MORE = (1, 2)

T = TypeVar("T")


class Precedents(Generic[T]):
    """A call is any text that stands for all of a request but its task and its time."""

    def __init__(self, state: State) -> None:
        self._state, self._tasks = state, state.tasks
        self._by_task: dict[str, tuple[Task, str, dict[str, T]]] = {}  # with when it expires
        self._by_terms: dict[Hashable, dict[str, T]] = {}
        self._kept = 0

    def find(self, task_id: str, time: str, call: str) -> T | None:
        task, known = self._tasks.get(task_id), self._by_task.get(task_id)
        if not (known and known[0] is task):
            known = self._take_up(task) if task else None
        return known[2].get(call) if known and time <= known[1] else None

    def keep(self, task_id: str, time: str, call: str, outcome: T) -> None:
        """After ``find`` has found nothing."""
        known = self._by_task.get(task_id)
        if known and known[0] is self._tasks.get(task_id) and time <= known[1]:
            known[2][call] = outcome
            self._count_one()

    def note(self, kind: str) -> None:
        """The state has been given an event of this type."""
        if not kind.startswith("task."):
            self._forget()

    def _take_up(self, task: Task) -> tuple[Task, str, dict[str, T]] | None:
        state, grant = self._state, task.grant
        if state.locks or state.rules not in RULES_THAT_READ_NO_MORE or state.tasks.meters_over(grant.task_id):
            return None
        self._count_one()
        terms = tuple((one.agent_id, one.allowed_actions, one.scope) for one in state.tasks.grants_from(grant.task_id))
        known = self._by_task[grant.task_id] = task, grant.expires_at, self._by_terms.setdefault(terms, {})
        return known

    def _count_one(self) -> None:
        self._kept += 1
        if self._kept > MAX_KEPT:
            self._forget()

    def _forget(self) -> None:
        self._by_task, self._by_terms, self._kept = {}, {}, 0
