"""Questions with no route: the service's own, and one for each page of the console, so that it stands at one event."""

from collections.abc import Sequence

from counterfoil.api.service.forensics.operations import Analysis, Decisions, Period, Tabular
from counterfoil.api.service.operation import Name, Seq, When
from counterfoil.ledger.format.canonical import Json
from counterfoil.projections.events.oversight import Hold


class Erasable(Tabular):
    seqs: Sequence[int]
    agent_id: str | None
    before: str | None
    holds: Sequence[Hold]


class CheckBundle(Analysis[Json]):
    path: str
    keys: Sequence[str]


class Overview(Period[Json]):
    """Decisions over time, by reason and by agent."""


class Browse(Decisions[Json]):
    after: Seq | None = None
    limit: int = 50


class AgentStory(Period[Json]):
    agent_id: Name
    limit: int = 60


class TaskStory(Analysis[Json]):
    task_id: Name
    limit: int = 100


class StateAt(Analysis[Json], name="moment"):
    """Unlike with ``at``, the answer also says what lies after ``point``."""

    point: When | None = None
    agent_id: Name | None = None


class Schema(Analysis[Json]):
    """The columns of each view."""
