"""What came of a decision: the call's outcome, and credentials minted for it. These are the reporter's word."""

from counterfoil.analytics.moments import exact_time
from counterfoil.api.service.callers import Actor, Caller
from counterfoil.api.service.core import Service, handles, signed
from counterfoil.api.service.deciding.operations import ReportMinting, ReportOutcome, ReportUnminting
from counterfoil.api.service.operation import Signed
from counterfoil.api.service.redaction import redact_text
from counterfoil.ledger.errors import Conflict, Forbidden, NotFound
from counterfoil.ledger.format.entry import Event
from counterfoil.ledger.write.batch import Batch
from counterfoil.projections.events.base import Data, data_of
from counterfoil.projections.events.deciding import (
    DECISIONS,
    CallReported,
    CredentialMinted,
    CredentialRevoked,
    DecisionMade,
)
from counterfoil.projections.rules.v2.entitlement import require_within
from counterfoil.projections.state.live import State


@handles(ReportOutcome)
def report_outcome(service: Service, caller: Caller, request: ReportOutcome) -> Signed:
    event = _earlier(service, caller, request, *DECISIONS)
    made = data_of(event, DecisionMade)

    def plan(batch: Batch[State], actor: Actor) -> list[Data]:
        if actor.name.startswith("agent:") and actor.name != event.actor:
            raise Forbidden("An agent may report only its own calls, that its own key asked about.")
        require_within(batch.state.keys.get(actor.via or ""), made.agent_id, made.action, made.resource)
        if made.decision == "DENY":
            raise Conflict(f"Event {request.seq} is a denial, so there was no call to report.")
        return [CallReported(request.seq, made.agent_id, made.task_id, request.outcome, request.status)]

    return signed(service.write(caller, request, plan)[0])


@handles(ReportMinting)
def report_minting(service: Service, caller: Caller, request: ReportMinting) -> Signed:
    holder, until = (request.agent_id, request.task_id), exact_time("expires_at", request.expires_at)
    minted = CredentialMinted(*holder, request.provider, request.grant, until, request.decision_seq)
    return signed(service.write(caller, request, lambda batch, actor: [minted])[0])


@handles(ReportUnminting)
def report_unminting(service: Service, caller: Caller, request: ReportUnminting) -> Signed:
    minted = data_of(_earlier(service, caller, request, CredentialMinted.TYPE), CredentialMinted)
    revoked = CredentialRevoked(request.seq, minted.agent_id, minted.task_id, redact_text(request.reason))
    return signed(service.write(caller, request, lambda batch, actor: [revoked])[0])


def _earlier(service: Service, caller: Caller, request: ReportOutcome | ReportUnminting, *kinds: str) -> Event:
    seq, size, key = request.seq, service.chain.size, service.last_known(caller)
    if seq >= size or not (key and key.role in request.ROLES):  # or else the write's own check of the key is enough
        size = service.read(caller, request, lambda batch: batch.chain.size)
    if seq >= size or (event := service.recorded(seq)[0].event).type not in kinds:
        raise NotFound(f"Event {seq} is not a {kinds[0]} event.")
    return event
