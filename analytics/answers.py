"""The types of the answers to questions about the past. A client imports them, so this loads no engine."""

from typing import Any, NotRequired

from typing_extensions import TypedDict

from counterfoil.ledger.format.canonical import Json
from counterfoil.projections.history.answers import Explanation, StateView
from counterfoil.projections.state.views import ScopeFields, TaskView


class Place(TypedDict):
    seq: int
    time: str


class AsOf(Place):
    """The answer's last event, and the signed checkpoint that covers it."""

    origin: str
    checkpoint: str
    others: NotRequired[list["AsOf"]]


class Chart(TypedDict, total=False):
    labels: list[str]
    value: str
    against: str
    only: list[str]


class Caveats(TypedDict, total=False):
    """What every answer says of itself."""

    as_of: AsOf
    notes: list[str]
    filter: dict[str, str]
    summary: dict[str, int | float | str | None]


_Compared = TypedDict("_Compared", {"from": Place, "to": Place}, total=False)


class Particulars(Caveats, _Compared, total=False):
    """Each is from one kind of question: a report, or a what-if."""

    report: str
    chart: Chart
    change: Json
    costs: dict[str, float]
    threshold: float
    lag_seconds: float


class About(Particulars, total=False):
    """Of an answer in a file. The last three are an evidence bundle's."""

    rows: int
    kind: str
    matched: int
    verifier_key: str


class Column(TypedDict):
    name: str
    type: str


class Rows(Particulars):
    """The first rows. With `truncated` there are more, and for history `next` is where they begin."""

    columns: list[Column]
    rows: list[list[Any]]
    truncated: bool
    next: NotRequired[int | None]


class Replayed(StateView, Caveats):
    older_tasks_left_out: int


class AbleTask(TaskView):
    on_behalf_of: str


class Able(Caveats):
    action: str
    resource: str
    tasks: list[AbleTask]


class ReportedOutcome(TypedDict):
    seq: int
    outcome: str
    status: int | None
    agent_id: str
    task_id: str
    reported_seq: int
    reported_at: str
    reported_by: str


class Explained(Explanation, Caveats):
    delivered: bool
    outcomes: list[ReportedOutcome]
    entry: str


class Revocation(Place):
    actor: str
    reason: str


class FirstDenial(Place):
    action: str
    resource: str
    reason: str


class Alike(Place):
    """Events that are alike, from the first of them."""

    count: int
    task_id: str | None
    action: str | None
    resource: str | None


class TimelineRow(Alike):
    last_seq: int
    done: int
    what: str
    agent_id: str | None
    reason: str | None


class LateRow(Alike):
    decision: str


class Reach(TypedDict):
    """A task that the agent held, against its use."""

    task_id: str
    status: str
    delegator: str
    allowed_actions: list[str]
    scope: ScopeFields
    issued_seq: int
    expires_at: str
    allowed: int
    denied: int
    used_actions: list[str]
    unused_actions: list[str]
    resources_used: int
    examples: list[str]
    delegated_to: list[str]
    delegated_allowed: int


class IncidentReview(Caveats):
    agent_id: str
    revocation: Revocation | None
    first_denial: FirstDenial | None
    seconds_to_revocation: float | None
    timeline: list[TimelineRow]
    reach: list[Reach]
    afterwards: list[LateRow]
    left_out: dict[str, int]
