"""Erasing private parts, and the legal holds that prevent it."""

import csv
import secrets
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import cast

import msgspec

from counterfoil.analytics.moments import parse_moment
from counterfoil.api.service.callers import Actor, Caller
from counterfoil.api.service.core import Service, handles, signed
from counterfoil.api.service.forensics.asking import run_job
from counterfoil.api.service.forensics.internal import Erasable
from counterfoil.api.service.forensics.operations import MAX_ANALYSIS_SECONDS, period
from counterfoil.api.service.operation import Download
from counterfoil.api.service.oversight import operations as ops
from counterfoil.api.service.redaction import redact_text
from counterfoil.ledger.errors import Conflict, InvalidInput, NotFound
from counterfoil.ledger.format.times import parse_time
from counterfoil.ledger.text import did_you_mean, near
from counterfoil.ledger.write.batch import Batch
from counterfoil.projections.events.base import Data, data_of
from counterfoil.projections.events.oversight import Hold, HoldReleased, PrivateErased
from counterfoil.projections.state.live import State

MAX_HOLDS = 200
PARTS_PER_EVENT = 2_000
PREVIEWED_SEQS = 20


@handles(ops.PlaceHold)
def place_hold(service: Service, caller: Caller, request: ops.PlaceHold) -> ops.NewHold:
    hold_id = f"hold-{secrets.token_hex(6)}"

    def plan(batch: Batch[State], actor: Actor) -> list[Data]:
        if request.agent_id is not None and request.agent_id not in batch.state.agents:
            hint = did_you_mean(near(request.agent_id, batch.state.agents))
            raise NotFound(f"There is no agent {request.agent_id}, so the hold would keep nothing.{hint}")
        if len(batch.state.holds) >= MAX_HOLDS:
            raise Conflict(f"There are already {MAX_HOLDS} holds. Place one wider hold in the stead of several.")
        since, until = period(request.since, request.until, partial(parse_moment, now=parse_time(batch.time)))
        return [Hold(hold_id, redact_text(request.reason), request.agent_id, since, until)]

    (placed,) = service.write(caller, request, plan)
    return {**_view(data_of(placed.event, Hold)), **signed(placed)}


@handles(ops.ReleaseHold)
def release_hold(service: Service, caller: Caller, request: ops.ReleaseHold) -> ops.Released:
    def plan(batch: Batch[State], actor: Actor) -> list[Data]:
        if request.hold_id not in batch.state.holds:
            raise NotFound(f"No hold {request.hold_id} is in force. `counterfoil hold list` shows those that are.")
        return [HoldReleased(request.hold_id, redact_text(request.reason))]

    return {"hold_id": request.hold_id, **signed(service.write(caller, request, plan)[0])}


@handles(ops.ListHolds)
def list_holds(service: Service, caller: Caller, request: ops.ListHolds) -> ops.Holds:
    return {"holds": service.read(caller, request, lambda batch: list(map(_view, batch.state.holds.values())))}


def _view(hold: Hold) -> ops.HoldView:
    return cast(ops.HoldView, msgspec.structs.asdict(hold))


@handles(ops.Erase)
def erase(service: Service, caller: Caller, request: ops.Erase) -> ops.Erased:
    """Each batch of parts is deleted in the commit of the event that names them. Asking again finishes the job."""
    if not (request.seqs or request.agent_id or request.before):
        raise InvalidInput("Say what to erase: `seqs`, `agent_id` or `before`.")

    def look(batch: Batch[State]) -> tuple[dict[str, Hold], list[str]]:
        keys = [key.key_id for key in batch.state.keys.values() if key.actor == f"agent:{request.agent_id}"]
        return dict(batch.state.holds), keys

    holds, keys = service.read(caller, request, look)
    selectors = {name: getattr(request, name) for name in ("seqs", "agent_id", "before", "at")}
    question = Erasable(
        **selectors, keys=keys, holds=[*holds.values()], format="csv", timeout_seconds=MAX_ANALYSIS_SECONDS
    )
    candidates = cast(Download, run_job(service, question))
    held: Counter[str] = Counter()
    parts, examples, recorded = 0, list[int](), []
    try:
        free = _unheld(service, candidates, held)
        while seqs := list(islice(free, PARTS_PER_EVENT)):
            parts, examples = parts + len(seqs), (examples + seqs)[:PREVIEWED_SEQS]
            if not request.preview:
                plan = partial(_erasure, seqs, request.reason, set(holds))
                recorded += service.write(replace(caller, idempotency_key=None), request, plan)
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
        "caveats": candidates.about["caveats"],
        "notes": candidates.about["notes"] + [service.store.UNSCRUBBED] * (not scrubbed),
        "filter": candidates.about["filter"],
        "as_of": candidates.about["as_of"],
    }


def _unheld(service: Service, candidates: Download, held: Counter[str]) -> Iterator[int]:
    """The store says which parts still exist, so that any which a restored backup brought back go again."""
    with candidates.path.open(newline="") as file:
        rows = islice(csv.reader(file), 1, None)
        while page := {int(seq): hold_id for seq, hold_id in islice(rows, PARTS_PER_EVENT)}:
            for seq in service.store.having_private_parts(list(page)):
                if page[seq]:
                    held[page[seq]] += 1
                else:
                    yield seq


def _erasure(seqs: list[int], reason: str, heeded: set[str], batch: Batch[State], actor: Actor) -> list[Data]:
    if placed := set(batch.state.holds) - heeded:
        raise Conflict(f"Erasure stopped, because {', '.join(sorted(placed))} was placed meanwhile. Ask again.")
    return [PrivateErased(seqs, redact_text(reason))]
