"""State as it stood at any point, by the same fold that servers use."""

from collections.abc import Iterable

from counterfoil.ledger.errors import Unsupported
from counterfoil.ledger.format.entry import Event
from counterfoil.projections.events.authority import TaskGrant
from counterfoil.projections.events.base import data_of
from counterfoil.projections.history.answers import StateView
from counterfoil.projections.state.live import State
from counterfoil.projections.state.tasks import Task
from counterfoil.projections.state.views import TaskView, agent_view, key_view, task_view


class Replay:
    """Folds verified events, in order. Stateless events may be left out, and so may a task with its descendants.

    Unlike a server it remembers every task that it is given, and reads past types that it does not know.
    """

    def __init__(self, history: Iterable[Event] = ()) -> None:
        lookups: dict[str, bytes] = {}
        self.state = State(lookups.get, lookups.__setitem__)
        self.issued: dict[str, Task] = {}
        self._unknown_types: set[str] = set()
        for event in history:
            self.apply(event)

    def apply(self, event: Event) -> None:
        try:
            self.state.apply(event)
        except Unsupported:
            self._unknown_types.add(event.type)
        if event.type == TaskGrant.TYPE:
            task_id = data_of(event, TaskGrant).task_id
            self.issued[task_id] = self.state.tasks[task_id]

    def task_view(self, task_id: str, time: str) -> TaskView:
        ending = None if task_id in self.state.tasks else self.state.tasks.ending(task_id)
        return task_view(self.issued[task_id], time, ending)

    def view(self, time: str, agent_id: str | None = None) -> StateView:
        """``time`` decides what has expired, and is no earlier than the last event folded."""
        state = self.state
        task_ids = [name for name, task in self.issued.items() if agent_id in (None, task.grant.agent_id)]
        return {
            "agents": [agent_view(agent) for agent in state.agents.values() if agent_id in (None, agent.agent_id)],
            "tasks": [self.task_view(task_id, time) for task_id in task_ids],
            "api_keys": [
                key_view(key) for key in state.keys.values() if not agent_id or key.actor == f"agent:{agent_id}"
            ],
        }

    def warnings(self) -> list[str]:
        kinds = ", ".join(sorted(self._unknown_types))
        return [f"Events of unknown types were passed over: {kinds}. Upgrade Counterfoil."] if kinds else []
