"""Requests about the past, with the limit on every field."""

import re
from collections.abc import Callable
from typing import Annotated, Literal, get_args

import msgspec
from msgspec import Meta

from counterfoil.analytics.evidence.manifest import MAX_SAMPLE
from counterfoil.analytics.moments import Moment
from counterfoil.analytics.questions.controllers import Costs
from counterfoil.api.service.requests import Name, Request, Resource, Seq, When, check_text, texts_in
from counterfoil.ledger.errors import InvalidInput
from counterfoil.projections.events.oversight import Hold
from counterfoil.projections.rules import grants
from counterfoil.projections.rules.shared.guard import Block
from counterfoil.projections.rules.shared.scope import Scope
from counterfoil.projections.rules.v1.checks import Ruling

MAX_SCREEN_ROWS = 10_000
ANALYSIS_SECONDS = 60.0
MAX_ANALYSIS_SECONDS = 3_600.0
DECISION_FILTERS = ("agent_id", "task_id", "action", "resource", "decision", "code")

Format = Literal["page", "csv", "json", "parquet", "ocsf"]
ReportName = Literal[
    "late-allows",
    "denial-bursts",
    "access-review",
    "quiet-periods",
    "readers",
    "clause-audit",
    "blocked-actions",
    "policy-cost",
    "solvability",
]
ScreenRows = Annotated[int, Meta(ge=1, le=MAX_SCREEN_ROWS)]
Seconds = Annotated[float, Meta(ge=0.001, le=4e9)]

RULINGS: list[Ruling | Block] = [*Ruling, *Block]
FILE_FORMATS = get_args(Format)[1:]


def period(since: str | None, until: str | None, read: Callable[[str], Moment]) -> tuple[str | None, str | None]:
    """From the start of ``since`` to the end of ``until``."""
    first, last = read(since).first if since else None, read(until).last if until else None
    if first and last and first > last:
        raise InvalidInput(f"The period is empty: it would run from {first} back to {last}.")
    return first, last


class Analysis(Request, frozen=True, kw_only=True):
    """``at`` pins the answer to a position or a time. The default is the last event."""

    at: Seq | When | None = None
    timeout_seconds: Annotated[float, Meta(ge=0.1, le=MAX_ANALYSIS_SECONDS)] = ANALYSIS_SECONDS

    def check(self) -> None:
        for field, value in msgspec.to_builtins(self).items():
            for text in texts_in(value):
                check_text(field, re.sub(r"[\t\n\r]", " ", text) if field == "sql" else text)


class Rows(Analysis, frozen=True, kw_only=True):
    """``page`` is the first ``limit`` rows and says if there are more. Every other format is complete."""

    format: Format = "page"
    limit: ScreenRows = 100


class Period(Analysis, frozen=True, kw_only=True):
    since: When | None = None
    until: When | None = None


class RowsInPeriod(Period, frozen=True, kw_only=True):
    format: Format = "page"
    limit: ScreenRows = 100


class Decisions(Period, frozen=True, kw_only=True):
    agent_id: Name | None = None
    task_id: Name | None = None
    action: Name | None = None
    resource: Resource | None = None
    decision: Literal["ALLOW", "DENY"] | None = None
    code: Name | None = None

    def check(self) -> None:
        super().check()
        if self.code not in (None, *(codes := [ruling.code for ruling in RULINGS])):
            raise InvalidInput(f"`code` is one of {', '.join(codes)}.")
        if any("*" in (name or "") for name in (self.agent_id, self.task_id, (self.action or "").removesuffix(".*"))):
            raise InvalidInput("Only `resource` is a pattern. An agent or task is an id, and an action may end in .*")


class Query(Rows, frozen=True):
    sql: Annotated[str, Meta(min_length=1, max_length=32_768)]


class History(Decisions, frozen=True):
    after: Seq | None = None
    newest_first: bool = False
    format: Format = "page"
    limit: ScreenRows = 100


class Evidence(Decisions, frozen=True):
    complete: bool = False
    sample: Annotated[int, Meta(ge=1, le=MAX_SAMPLE)] | None = None
    seed: Name | None = None

    def check(self) -> None:
        super().check()
        if (self.sample is None) != (self.seed is None):
            raise InvalidInput("`sample` and `seed` go together. Let the auditor choose the seed.")


class Explain(Analysis, frozen=True):
    seq: Seq


class Replay(Analysis, frozen=True):
    agent_id: Name | None = None


class Diff(Rows, frozen=True):
    first: Seq | When
    second: Seq | When
    agent_id: Name | None = None


class WhoCan(Analysis, frozen=True):
    action: Name
    resource: Resource

    def check(self) -> None:
        super().check()
        if "*" in self.action + self.resource:
            raise InvalidInput(
                "Name one action and one resource. A pattern would be taken as a name, and find too few."
            )


class Incident(Period, frozen=True):
    agent_id: Name
    limit: ScreenRows = 100


class WhatIf(RowsInPeriod, frozen=True):
    agent_id: Name | None = None
    task_id: Name | None = None
    revoked_at: Seq | When | None = None
    allowed_actions: Annotated[tuple[Name, ...], Meta(min_length=1, max_length=64)] | None = None
    scope: Scope | None = None
    ttl_seconds: Seconds | None = None
    controllers: Annotated[tuple[Name, ...], Meta(max_length=64)] = ()
    costs: Costs | None = None
    threshold: Annotated[float, Meta(ge=0, le=1)] = 0.8
    lag_seconds: Annotated[float, Meta(ge=0, le=86_400)] = 5.0

    def check(self) -> None:
        super().check()
        changes_grants = self.revoked_at is not None or self.allowed_actions or self.scope or self.ttl_seconds
        if (self.controllers and changes_grants) or (self.costs and not self.controllers):
            raise InvalidInput("Replay either under a changed grant, or under other controllers with their costs.")
        if self.agent_id and self.task_id:
            raise InvalidInput("Name an agent or a task to change, and not both.")
        if self.revoked_at is not None and not (self.agent_id or self.task_id):
            raise InvalidInput("Name the agent or the task that would have been revoked.")
        grants.check_actions(self.allowed_actions or ())
        if self.scope and not (self.scope.repo or self.scope.resources):
            raise InvalidInput("The scope is replaced whole, so give its repo or its resources too.")
        if self.scope:
            grants.check_scope(self.scope)


class Report(RowsInPeriod, frozen=True):
    name: ReportName
    agent_id: Name | None = None
    gap_seconds: Seconds | None = None
    min_denials: Annotated[int, Meta(ge=1, le=1_000_000)] | None = None

    def check(self) -> None:
        super().check()
        for field, given, applies in (
            ("agent_id", self.agent_id, self.name != "readers"),
            ("gap_seconds", self.gap_seconds, self.name in ("denial-bursts", "quiet-periods")),
            ("min_denials", self.min_denials, self.name == "denial-bursts"),
        ):
            if given and not applies:
                raise InvalidInput(f"`{field}` does not apply to the report {self.name}.")


class Erasable(Rows, frozen=True):
    """Put by the service itself, for an erasure."""

    seqs: tuple[int, ...]
    agent_id: str | None
    before: str | None
    holds: tuple[Hold, ...]


class TaskStory(Analysis, frozen=True):
    task_id: Name
    limit: ScreenRows = 100


class CheckBundle(Analysis, frozen=True):
    """Put by the service itself, for an upload."""

    path: str
    keys: tuple[str, ...]


class StateAt(Analysis, frozen=True):
    """Unlike with ``at``, the answer also says what lies after ``point``."""

    point: When | None = None
    agent_id: Name | None = None
