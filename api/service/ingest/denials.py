"""What other systems refused or allowed. All of it is the reporter's word."""

import re

import msgspec

from counterfoil.api.service import seen
from counterfoil.api.service.addresses import warnings_of
from counterfoil.api.service.callers import Caller
from counterfoil.api.service.core import Service, handles, private_part
from counterfoil.api.service.directory import MAX_NAMES
from counterfoil.api.service.ingest.digests import Reports, keyed, reports_of
from counterfoil.api.service.ingest.operations import MAX_PREVIEWED, Added, ReportDenials
from counterfoil.api.service.operation import Operation
from counterfoil.ledger.errors import Conflict
from counterfoil.ledger.format.canonical import Json
from counterfoil.ledger.format.entry import Draft
from counterfoil.ledger.write.batch import Batch, Recorded
from counterfoil.projections.events.ingest import DenialRecorded, PermitRecorded
from counterfoil.projections.events.people import PSEUDONYM
from counterfoil.projections.rules.v2.entitlement import require_entitled
from counterfoil.projections.state.live import State
from counterfoil.projections.state.mappings import mapping_for

MAX_IMPORTED_NAMES = MAX_NAMES * 4 // 5  # so that imports leave room for people who sign in and delegate
SHORTEST_REPLACED = 4
UNNAMED = "(in the private part)"
TO_BE_NAMED = "(a pseudonym)"  # in a preview, which makes none

_KINDS = {kind.TYPE: kind for kind in (DenialRecorded, PermitRecorded)}


class RecordReports(Operation[Added]):
    """``ReportDenials`` for records already checked and redacted. It has no route, so none comes from outside."""

    ROLES = ReportDenials.ROLES
    reports: Reports
    preview: bool = False


@handles(ReportDenials)
def report_denials(service: Service, caller: Caller, request: ReportDenials) -> Added:
    service.home.require_signing()
    return record_reports(service, caller, RecordReports(reports=reports_of(request.denials), preview=request.preview))


@handles(RecordReports)
def record_reports(service: Service, caller: Caller, request: RecordReports) -> Added:
    service.home.require_signing()
    drafts = given = request.reports.drafts
    mistaken = {own: [wrong] for own, wrong in request.reports.mistaken.items()}  # in every form
    service.prepare_to_sign(caller)
    service.permit(caller, request.ROLES)
    people = service.sequencer.writer.follower.state.people
    if people.is_on:  # a record may have been imported before pseudonyms, or since
        key = service.home.keyring.secret("api-key") or service.signer().sign(b"counterfoil/record-digest/v1\n")
        drafts = given + [one._replace(data=one.data | {"digest": keyed(key, one.data["digest"])}) for one in given]
        mistaken = {keyed(key, own): [wrong, keyed(key, wrong)] for own, (wrong,) in mistaken.items()}
    suspects = [digest for forms in mistaken.values() for digest in forms]

    def command(batch: Batch[State], cold: seen.Cold | None) -> tuple[list[Draft], list[Recorded]]:
        actor = caller.admit(batch, request)
        for draft in given if actor.via and batch.state.keys[actor.via].within else ():
            require_entitled(batch.state, msgspec.convert(draft.data, _KINDS[draft.type]), actor, batch.time)
        new = seen.unseen(service, batch, drafts, cold)
        if batch.state.people.is_on:
            if len(drafts) == len(given):
                raise Conflict("Pseudonyms have just been switched on. Send these again.")
            new = _new_in_both_forms(drafts, new)
        if suspects and (places := seen.places(service, batch, suspects, cold)):
            new = [_correcting(draft, mistaken.get(draft.data["digest"], []), places) for draft in new]
        if request.preview:
            return [_signable(service, batch, draft, preview=True) for draft in new], []
        return new, [actor.append(batch, _signable(service, batch, draft)) for draft in new]

    new, recorded = seen.call(service, drafts + seen.named(suspects), command)
    caller.warnings += warnings_of((one.event for one in recorded), people.is_on)
    answer = Added(seqs=[one.event.seq for one in recorded], added=len(new), repeated=len(given) - len(new))
    if corrected := sum("corrects" in draft.data for draft in new):
        answer["corrected"] = corrected
    if request.preview:
        answer["previewed"] = [_shown(draft) for draft in new[:MAX_PREVIEWED]]
    return answer


def _correcting(draft: Draft, digests: list[str], places: dict[str, int]) -> Draft:
    seq = next((places[digest] for digest in digests if digest in places), None)
    return draft if seq is None else draft._replace(data=draft.data | {"corrects": seq})


def _shown(draft: Draft) -> Json:
    """Without the digest, which may be keyed."""
    data = {name: value for name, value in draft.data.items() if name != "digest"}
    return {"decision": "DENY" if draft.type == DenialRecorded.TYPE else "ALLOW", **data}


def _new_in_both_forms(drafts: list[Draft], unseen: list[Draft]) -> list[Draft]:
    half, digests = len(drafts) // 2, {draft.data["digest"] for draft in unseen}
    pairs = ((plain.data["digest"], other) for plain, other in zip(drafts[:half], drafts[half:], strict=True))
    return list({plain: other for plain, other in pairs if {plain, other.data["digest"]} <= digests}.values())


def _signable(service: Service, batch: Batch[State], draft: Draft, preview: bool = False) -> Draft:
    """A subject that is no agent may be a person, so it gets a pseudonym, in the error and the target too."""
    state = batch.state
    if not (state.people.is_on and (subject := draft.data.get("subject", "")).strip()) or subject in state.agents:
        return draft
    data = dict(draft.data)
    service.directory.sync(state)
    if mapped := mapping_for(state.mappings.values(), data["source"], subject):
        signed, private = mapped.subject, mapped.subject != subject  # what follows a role may be a person
    elif not PSEUDONYM.search(subject) and (len(state.people) < MAX_IMPORTED_NAMES or service.directory.knows(subject)):
        signed, private = TO_BE_NAMED if preview else service.directory.signed(batch, subject), False
    else:
        signed, private = UNNAMED, True
    whole = re.compile(rf"(?<!\w){re.escape(subject)}(?!\w)")
    for name in data.keys() & {"target", "native_error", "source_id"} if len(subject) >= SHORTEST_REPLACED else ():
        data[name] = whole.sub(lambda _: signed, data[name])
    return draft._replace(data=data | {"subject": signed}, private=private_part(subject=subject) if private else None)
