"""What came of a decision: the call's outcome, and credentials minted for it. These are the reporter's word."""

from typing import Any

import msgspec

from counterfoil.api.service import requests
from counterfoil.api.service.authority.issuing import exact_time, recorded_as
from counterfoil.api.service.callers import Actor, Caller
from counterfoil.api.service.core import Service
from counterfoil.api.service.redaction import redact_text
from counterfoil.ledger.errors import Conflict, Forbidden, NotFound
from counterfoil.ledger.format.entry import Draft, Event
from counterfoil.ledger.write.batch import Batch
from counterfoil.projections.events.authority import TaskCompleted
from counterfoil.projections.events.base import data_of
from counterfoil.projections.events.deciding import (
    DECISIONS,
    CallReported,
    CredentialMinted,
    CredentialRevoked,
    DecisionMade,
)
from counterfoil.projections.roles import COMMITTERS, ENFORCERS
from counterfoil.projections.state.live import State
from counterfoil.projections.state.views import Json


def report_outcome(service: Service, caller: Caller, request: requests.ReportOutcome) -> Json:
    """A revoked agent may still report: the call that it was making is the one that matters most."""
    event = _earlier(service, caller, request.seq, *DECISIONS)
    made = data_of(event, DecisionMade)

    def plan(batch: Batch[State], actor: Actor) -> list[Draft]:
        if actor.name.startswith("agent:") and actor.name != event.actor:
            raise Forbidden("An agent may report only its own calls, that its own key asked about.")
        if made.decision != "ALLOW":
            raise Conflict(f"Event {request.seq} is a denial, so there was no call to report.")
        return [Draft(CallReported.TYPE, {**_given(request), "agent_id": made.agent_id, "task_id": made.task_id})]

    return recorded_as(service.write(caller, COMMITTERS, request, plan, revoked_agent_too=True)[0])


def report_minting(service: Service, caller: Caller, request: requests.ReportMinting) -> Json:
    data = {**_given(request), "expires_at": exact_time("expires_at", request.expires_at)}
    return _record(service, caller, request, Draft(CredentialMinted.TYPE, data))


def report_unminting(service: Service, caller: Caller, request: requests.ReportUnminting) -> Json:
    service.permit(caller, ENFORCERS)
    holder = data_of(_earlier(service, caller, request.seq, CredentialMinted.TYPE), TaskCompleted)
    data = {"seq": request.seq, "reason": redact_text(request.reason), **msgspec.structs.asdict(holder)}
    return _record(service, caller, request, Draft(CredentialRevoked.TYPE, data))


def _record(service: Service, caller: Caller, request: requests.Change, draft: Draft) -> Json:
    return recorded_as(service.write(caller, ENFORCERS, request, lambda batch, actor: [draft])[0])


def _earlier(service: Service, caller: Caller, seq: int, *kinds: str) -> Event:
    def size(batch: Batch[State]) -> int:
        caller.identify(batch.state, COMMITTERS, revoked_agent_too=True)
        return batch.chain.size

    if seq >= service.sequencer.call(size) or (event := service.recorded(seq)[0].event).type not in kinds:
        raise NotFound(f"Event {seq} is not a {kinds[0]} event.")
    return event


def _given(request: requests.Change) -> dict[str, Any]:
    return {name: value for name, value in msgspec.to_builtins(request).items() if name != "note"}
