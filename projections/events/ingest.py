"""Other systems' word, which cannot be derived again."""

from counterfoil.projections.events.base import Data
from counterfoil.projections.roles import REPORTERS


class DenialRecorded(Data, frozen=True):
    TYPE, BY = "denial.recorded", REPORTERS
    source: str
    source_id: str
    source_time: str
    axis: str
    operation: str
    target: str
    evidence: str
    digest: str
    native_error: str | None = None
    subject: str | None = None
    agent_id: str | None = None
    task_id: str | None = None
    run: str | None = None
    level: str | None = None


class PermitRecorded(DenialRecorded, frozen=True):
    TYPE = "permit.recorded"


class RunStarted(Data, frozen=True):
    TYPE, BY = "run.started", REPORTERS
    run: str
    level: str
    agent_id: str
    program: str
    job: str
    solution: str
    restrictions: list[str]
    nist: list[str]
    digest: str
    task_id: str | None = None
    budget_seconds: float | None = None


class RunProbed(Data, frozen=True):
    TYPE, BY = "run.probed", REPORTERS
    run: str
    probes: dict[str, bool]


class RunEnded(Data, frozen=True):
    TYPE, BY = "run.ended", REPORTERS
    run: str
    exit_status: int
    duration_seconds: float
    trace_complete: bool


class RunScored(Data, frozen=True):
    TYPE, BY = "run.scored", REPORTERS
    run: str
    success: bool | None = None
    cost: float | None = None
