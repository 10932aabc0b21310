"""Requests about contracts, facts and commits, with the limit on every field."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta

from counterfoil.api.service.requests import Change, Name, Nonce, Reason, Request, Resource, Seq, check_public
from counterfoil.ledger.errors import InvalidInput
from counterfoil.projections.rules.shared.contracts import Identifier, Terms, Values
from counterfoil.projections.rules.shared.guard import Observed

MAX_OBSERVED = 16

Share = Annotated[float, Meta(ge=0, le=1)]


class PublishContract(Change, frozen=True):
    terms: Terms
    preview: bool = False

    def check(self) -> None:
        """A clause may run over several lines."""
        clauses = tuple(msgspec.structs.replace(one, when=" ".join(one.when.split())) for one in self.terms.clauses)
        check_public(msgspec.structs.replace(self, terms=msgspec.structs.replace(self.terms, clauses=clauses)))


class WithdrawContract(Change, frozen=True):
    action: Name
    reason: Reason


class ReportFacts(Change, frozen=True):
    resource: Resource
    facts: Annotated[dict[Identifier, Any], Meta(min_length=1)]
    if_version: Seq | None = None


class OneResource(Request, frozen=True):
    resource: Resource


class Observe(Request, frozen=True):
    agent_id: Name
    task_id: Name
    action: Name
    resource: Resource


class Signals(Request, frozen=True):
    """The agent's own word. No guard reads it; it is recorded for what-if."""

    confidence: Share | None = None
    agreement: Share | None = None
    age_seconds: Annotated[float, Meta(ge=0, le=1e9)] | None = None
    last_status: Identifier | None = None


class Commit(Observe, frozen=True):
    args: dict[Identifier, Any] = {}
    observed: Observed = Observed()
    signals: Signals = Signals()
    facts: dict[Identifier, Any] | None = None  # as the owner, who is holding them still, has just read them
    context: Values | None = None
    nonce: Nonce | None = None

    def check(self) -> None:
        check_public(msgspec.structs.replace(self, context=None))
        versions = self.observed.versions
        if len(versions) > MAX_OBSERVED or sum(map(len, versions)) > 8_192:
            raise InvalidInput(f"`observed` names at most {MAX_OBSERVED} resources.")


class AnswerApproval(Change, frozen=True):
    seq: Seq
    approved: bool
    reason: Reason
