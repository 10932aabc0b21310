"""What is reported of hardened runs. All of it is the reporter's word."""

from hashlib import sha256
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from counterfoil.api.service.authority.issuing import recorded_as
from counterfoil.api.service.callers import Actor, Caller
from counterfoil.api.service.core import Service
from counterfoil.api.service.requests import Change, Name, check_id
from counterfoil.ledger.errors import Conflict, NotFound
from counterfoil.ledger.format.entry import Draft
from counterfoil.ledger.write.batch import Batch
from counterfoil.projections.roles import REPORTERS
from counterfoil.projections.state.live import State
from counterfoil.projections.state.views import Json

Amount = Annotated[float, Meta(ge=0, le=1e12)]


class AboutRun(Change, frozen=True):
    run: Name

    def check(self) -> None:
        super().check()
        check_id("run", self.run)


class RunStarted(AboutRun, frozen=True):
    level: Name
    agent_id: Name
    program: Name
    job: Name  # what it is an attempt at, the same at every level
    solution: Literal["attempt", "reference", "alternative"] = "attempt"
    restrictions: Annotated[tuple[Name, ...], Meta(max_length=16)] = ()
    nist: Annotated[tuple[Name, ...], Meta(max_length=64)] = ()
    task_id: Name | None = None
    budget_seconds: Amount | None = None


class RunProbed(AboutRun, frozen=True):
    probes: Annotated[dict[Name, bool], Meta(max_length=64)]


class RunEnded(AboutRun, frozen=True):
    exit_status: Annotated[int, Meta(ge=0, le=255)]
    duration_seconds: Amount
    trace_complete: bool


class RunScored(AboutRun, frozen=True):
    success: bool | None = None
    cost: Amount | None = None


_TYPES = dict(
    zip(
        (RunStarted, RunProbed, RunEnded, RunScored),
        ("run.started", "run.probed", "run.ended", "run.scored"),
        strict=True,
    )
)


def report_run(service: Service, caller: Caller, request: AboutRun) -> Json:
    data = {
        name: value for name, value in msgspec.structs.asdict(request).items() if value is not None and name != "note"
    }
    start = Draft("run.started", {**data, "digest": sha256(f"run {request.run}".encode()).hexdigest()[:32]})

    def plan(batch: Batch[State], actor: Actor) -> list[Draft]:
        is_new = bool(service.unseen(batch, [start]))
        if isinstance(request, RunStarted) and not is_new:
            raise Conflict(f"There is already a run {request.run}. Choose another id.")
        if is_new and not isinstance(request, RunStarted):
            raise NotFound(f"There is no run {request.run}.")
        return [start if is_new else Draft(_TYPES[type(request)], data)]

    return recorded_as(service.write(caller, REPORTERS, request, plan)[0])
