"""What other systems refused or allowed. All of it is the reporter's word."""

from hashlib import sha256
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from counterfoil.api.service.authority.issuing import exact_time
from counterfoil.api.service.callers import Caller
from counterfoil.api.service.core import Service
from counterfoil.api.service.redaction import holds_credential, redact
from counterfoil.api.service.requests import Name, Reason, Request, Resource, When, check_text
from counterfoil.ledger.format.entry import Draft
from counterfoil.ledger.write.batch import Batch
from counterfoil.projections.events.ingest import DenialRecorded, PermitRecorded
from counterfoil.projections.roles import REPORTERS
from counterfoil.projections.state.live import State
from counterfoil.projections.state.views import Json

MAX_DENIALS = 200

Axis = Literal["egress", "filesystem", "privilege", "api"]


class Denial(Request, frozen=True):
    """A refusal by another system, as that system tells it; or with ``decision``, a permit."""

    source: Name
    source_id: Name
    source_time: When
    axis: Axis
    operation: Name
    target: Resource
    decision: Literal["ALLOW", "DENY"] = "DENY"
    evidence: Literal["enforcement_log", "transcript"] = "enforcement_log"
    native_error: Reason | None = None
    subject: Name | None = None  # who asked, in the source's terms
    agent_id: Name | None = None
    task_id: Name | None = None
    run: Name | None = None
    level: Name | None = None
    fingerprint: Name | None = None  # of the rest of the source's record, so that two that differ are both kept

    def check(self) -> None:
        texts = [text for text in msgspec.structs.astuple(self) if text]
        if not "".join(texts).isprintable():
            for text in texts:
                check_text("denials", text)


class ReportDenials(Request, frozen=True):
    denials: Annotated[tuple[Denial, ...], Meta(min_length=1, max_length=MAX_DENIALS)]
    preview: bool = False

    def check(self) -> None:
        for denial in self.denials:
            denial.check()


def report_denials(service: Service, caller: Caller, request: ReportDenials) -> Json:
    """A record that the log already has is passed over, so sending one again is always safe."""
    service.home.require_signing()
    drafts = list(map(_draft, request.denials))
    if caller.local_name:
        service.signer()

    def command(batch: Batch[State]) -> Json:
        actor = caller.identify(batch.state, REPORTERS)
        new = service.unseen(batch, drafts)
        for draft in new if actor.via else ():
            draft.data["via"] = actor.via
        seqs = [] if request.preview else [batch.append(actor.name, draft).event.seq for draft in new]
        return {"seqs": seqs, "added": len(new), "repeated": len(request.denials) - len(new)}

    return service.sequencer.call(command)


def _draft(denial: Denial) -> Draft:
    data = {name: value for name, value in msgspec.structs.asdict(denial).items() if value is not None}
    data = redact(data) if holds_credential("\n".join(data.values())) else data
    data["source_time"] = exact_time("source_time", denial.source_time)
    data["digest"] = sha256(msgspec.json.encode(data)).hexdigest()[:32]
    data.pop("fingerprint", None)
    return Draft(DenialRecorded.TYPE if data.pop("decision") == "DENY" else PermitRecorded.TYPE, data)
