"""Erasing private parts, and the legal holds that prevent it."""

import csv
import secrets
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

import msgspec

from counterfoil.analytics.moments import parse_moment
from counterfoil.api.service import requests
from counterfoil.api.service.authority.issuing import recorded_as
from counterfoil.api.service.callers import Actor, Caller
from counterfoil.api.service.core import Service
from counterfoil.api.service.forensics import asking, operations
from counterfoil.api.service.redaction import redact_text
from counterfoil.ledger.errors import Conflict, InvalidInput, NotFound
from counterfoil.ledger.format.entry import Draft
from counterfoil.ledger.format.times import parse_time
from counterfoil.ledger.write.batch import Batch
from counterfoil.projections.events.base import data_of
from counterfoil.projections.events.oversight import Hold, HoldReleased, PrivateErased
from counterfoil.projections.roles import ADMINS, READERS
from counterfoil.projections.state.live import State
from counterfoil.projections.state.views import Json

MAX_HOLDS = 200
PARTS_PER_EVENT = 2_000
PREVIEWED_SEQS = 20


def place_hold(service: Service, caller: Caller, request: requests.PlaceHold) -> Json:
    hold_id = f"hold-{secrets.token_hex(6)}"

    def plan(batch: Batch[State], actor: Actor) -> list[Draft]:
        if request.agent_id is not None and request.agent_id not in batch.state.agents:
            raise NotFound(f"There is no agent {request.agent_id}, so the hold would keep nothing.")
        if len(batch.state.holds) >= MAX_HOLDS:
            raise Conflict(f"There are already {MAX_HOLDS} holds. Place one wider hold in the stead of several.")
        since, until = operations.period(
            request.since, request.until, partial(parse_moment, now=parse_time(batch.time))
        )
        hold = Hold(hold_id, redact_text(request.reason), request.agent_id, since, until)
        return [Draft(Hold.TYPE, msgspec.to_builtins(hold))]

    (placed,) = service.write(caller, ADMINS, request, plan)
    return {**msgspec.structs.asdict(data_of(placed.event, Hold)), **recorded_as(placed)}


def release_hold(service: Service, caller: Caller, request: requests.ReleaseHold) -> Json:
    def plan(batch: Batch[State], actor: Actor) -> list[Draft]:
        if request.hold_id not in batch.state.holds:
            raise NotFound(f"No hold {request.hold_id} is in force. `counterfoil hold list` shows those that are.")
        return [Draft(HoldReleased.TYPE, {"hold_id": request.hold_id, "reason": redact_text(request.reason)})]

    (released,) = service.write(caller, ADMINS, request, plan)
    return {"hold_id": request.hold_id, **recorded_as(released)}


def list_holds(service: Service, caller: Caller, request: requests.Nothing) -> Json:
    return {
        "holds": service.read(
            caller, READERS, lambda batch: [msgspec.structs.asdict(hold) for hold in batch.state.holds.values()]
        )
    }


def erase(service: Service, caller: Caller, request: requests.Erase) -> Json:
    """Each batch of parts is deleted in the commit of the event that names them. Asking again finishes the job."""
    if not (request.seqs or request.agent_id or request.before):
        raise InvalidInput("Say what to erase: `seqs`, `agent_id` or `before`.")
    holds = service.read(caller, ADMINS, lambda batch: dict(batch.state.holds))
    selection = operations.Erasable(
        seqs=request.seqs,
        agent_id=request.agent_id,
        before=request.before,
        at=request.at,
        holds=tuple(holds.values()),
        format="csv",
    )
    candidates = asking.download("erasable", service, selection)
    held: Counter[str] = Counter()
    parts, examples, recorded = 0, list[int](), []
    try:
        free = _unheld(service, candidates, held)
        while seqs := list(islice(free, PARTS_PER_EVENT)):
            parts, examples = parts + len(seqs), (examples + seqs)[:PREVIEWED_SEQS]
            if not request.preview:
                plan = partial(_erasure, seqs, request.reason, set(holds))
                recorded += service.write(replace(caller, idempotency_key=None), ADMINS, request, plan)
    finally:
        candidates.path.unlink()
    if held and not parts and not request.preview:
        raise Conflict(
            f"Nothing was erased: every private part that was selected is under legal hold ({', '.join(held)})."
        )
    scrubbed = request.preview or service.store.scrub()
    return {
        "preview": request.preview,
        "parts": parts,
        "examples": examples,
        "held": dict(held),
        "seqs": [one.event.seq for one in recorded],
        "notes": [] if scrubbed else [service.store.UNSCRUBBED],
        **{name: candidates.about[name] for name in ("filter", "as_of")},
    }


def _unheld(service: Service, candidates: asking.Download, held: Counter[str]) -> Iterator[int]:
    """The store says which parts still exist, so that any which a restored backup brought back go again."""
    with candidates.path.open(newline="") as file:
        rows = islice(csv.reader(file), 1, None)
        while page := {int(seq): hold_id for seq, hold_id in islice(rows, PARTS_PER_EVENT)}:
            for seq in service.store.having_private_parts(list(page)):
                if page[seq]:
                    held[page[seq]] += 1
                else:
                    yield seq


def _erasure(seqs: list[int], reason: str, heeded: set[str], batch: Batch[State], actor: Actor) -> list[Draft]:
    if placed := set(batch.state.holds) - heeded:
        raise Conflict(f"Erasure stopped, because {', '.join(sorted(placed))} was placed meanwhile. Ask again.")
    return [Draft(PrivateErased.TYPE, {"seqs": seqs, "reason": redact_text(reason)}, erases=seqs)]
