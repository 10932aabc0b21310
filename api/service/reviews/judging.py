"""Verdicts on a review's items, and the steps that end it."""

import secrets
from collections.abc import Callable

from counterfoil.api.service.callers import Actor, Caller
from counterfoil.api.service.core import Service, handles, private_part, signed
from counterfoil.api.service.operation import Signed
from counterfoil.api.service.redaction import redact_text
from counterfoil.api.service.reviews import operations as ops
from counterfoil.api.service.reviews.starting import reviewer_named
from counterfoil.api.service.seconding import seconded
from counterfoil.ledger.errors import Conflict, Forbidden, InvalidInput, TooLarge
from counterfoil.ledger.format.entry import SYSTEM_ACTOR
from counterfoil.ledger.format.times import add_seconds
from counterfoil.ledger.write.batch import Batch
from counterfoil.projections.events import reviews as events
from counterfoil.projections.events.authority import ApiKeyRevoked, ApiKeyShortened, TaskGrant, TaskRevoked
from counterfoil.projections.events.base import Data
from counterfoil.projections.events.locks import LockLifted, LockPlaced
from counterfoil.projections.roles import RESPONDERS
from counterfoil.projections.rules.v2 import reviewing
from counterfoil.projections.rules.v2.entitlement import require_may_lift
from counterfoil.projections.state import verdicts
from counterfoil.projections.state.live import State

MAX_EFFECTS = 5_000
LISTED = 10


@handles(ops.DecideItems)
def decide(service: Service, caller: Caller, request: ops.DecideItems) -> ops.ItemsDecided:
    """Giving an item the verdict that it has records nothing, so a request can be sent again."""
    answer: ops.ItemsDecided = {"seqs": [], "changes": [], "open": 0}

    def plan(batch: Batch[State], actor: Actor) -> list[Data]:
        state, private = batch.state, private_part(note=request.note)
        items = reviewing.open_items(state, request.review_id)
        new = [
            number
            for number in sorted({*request.items})
            if number not in items or items[number].status != request.verdict
        ]
        planned = [_planned(service, batch, actor, request, number) for number in new]  # before any is recorded
        if sum(len(effects) for _, effects in planned) > MAX_EFFECTS:
            raise TooLarge(f"That would change over {MAX_EFFECTS:,} tasks. Take fewer items, or revoke the agent.")
        answer["seqs"], answer["changes"] = [], []
        for decided, effects in planned:
            answer["seqs"].append(actor.record(batch, decided, private).event.seq)
            for data in effects:
                if data.TYPE in verdicts.BY_SERVER:
                    batch.append(SYSTEM_ACTOR, data.draft())
                else:
                    actor.record(batch, data)
            answer["changes"] += _in_words(state, decided, effects)
        answer["open"] = state.reviews.totals(request.review_id).get("open", 0)
        return []

    service.write(caller, request, plan)
    return answer


@handles(ops.AssignItems)
def assign(service: Service, caller: Caller, request: ops.AssignItems) -> Signed:
    def step(batch: Batch[State], actor: Actor) -> Data:
        reviewer = reviewer_named(service, batch, actor, request.reviewer)
        for number in request.items:
            if service.directory.alike([reviewer]).intersection(
                reviewing.undecided(batch.state, request.review_id, number).people
            ):
                raise reviewing.own_access(number, f"{request.reviewer}'s")
        return events.ReviewAssigned(request.review_id, tuple(sorted({*request.items})), reviewer)

    return _step(service, caller, request, step)


@handles(ops.SignOffReview)
def sign_off(service: Service, caller: Caller, request: ops.SignOffReview) -> Signed:
    def step(batch: Batch[State], actor: Actor) -> Data:
        items = reviewing.open_items(batch.state, request.review_id)
        if waiting := [str(number) for number, one in items.items() if one.status == "open"]:
            listed = ", ".join(waiting[:LISTED]) + ", …" * (len(waiting) > LISTED)
            raise Conflict(
                f"The review cannot be signed off while an item is open, and {len(waiting):,} are: {listed}. "
                f"`counterfoil review show {request.review_id} --status open` lists them."
            )
        return events.ReviewSignedOff(request.review_id, redact_text(request.statement))

    return _step(service, caller, request, step)


@handles(ops.CancelReview)
def cancel(service: Service, caller: Caller, request: ops.CancelReview) -> Signed:
    def step(batch: Batch[State], actor: Actor) -> Data:
        reviewing.open_items(batch.state, request.review_id)
        return events.ReviewCancelled(request.review_id, redact_text(request.reason))

    return _step(service, caller, request, step)


@handles(ops.RestoreAccess)
def restore(service: Service, caller: Caller, request: ops.RestoreAccess) -> Signed:
    restored = events.AccessRestored(request.review_id, request.item, redact_text(request.reason))
    return _step(service, caller, request, lambda *_: restored)


def _step(service: Service, caller: Caller, request: ops.Step, step: Callable[[Batch[State], Actor], Data]) -> Signed:
    return signed(service.write(caller, request, lambda batch, actor: [step(batch, actor)])[0])


def _planned(
    service: Service, batch: Batch[State], actor: Actor, request: ops.DecideItems, number: int
) -> tuple[events.ReviewDecided, list[Data]]:
    state = batch.state
    access, to = reviewing.undecided(state, request.review_id, number), None
    service.directory.sync(state)
    if service.directory.alike(state.keys.people(actor.name, actor.via)).intersection(access.people):
        raise reviewing.own_access(number)
    if request.verdict == "narrow":
        until = add_seconds(batch.time, request.ttl_seconds) if request.ttl_seconds else None
        to = events.Narrowing(tuple(request.allowed_actions), tuple(request.resources), until)
        if (to := access.narrowest if to == events.Narrowing() else to) is None:
            raise InvalidInput(f"Its use suggests nothing narrower for item {number}. Say what to narrow it to.")
    suffix = secrets.token_hex(3) if to else None
    decided = events.ReviewDecided(request.review_id, number, request.verdict, redact_text(request.reason), to, suffix)
    try:
        reviewing.check_step(state, decided, actor, batch.time)
    except Forbidden as error:
        raise Forbidden(service.directory.named(str(error))) from None
    effects = verdicts.effects_of(state, access, decided, batch.time)
    return decided, [_as_a_lifting(batch, actor, data) if isinstance(data, LockLifted) else data for data in effects]


def _as_a_lifting(batch: Batch[State], actor: Actor, lifted: LockLifted) -> Data:
    if actor.via and batch.state.keys[actor.via].role not in RESPONDERS:
        raise Forbidden(
            f"To lift or narrow the lock {lifted.lock_id} gives access, so it takes an admin or a responder."
        )
    require_may_lift(batch.state, lifted.lock_id, actor.name)
    return seconded(batch, actor, lifted, lifted.reason)


def _in_words(state: State, decided: events.ReviewDecided, effects: list[Data]) -> list[str]:
    said = []
    for data in effects:
        match data:
            case TaskGrant():
                said.append(f"The task {data.task_id} takes the place of {data.narrows}. Give its agent the new id.")
            case TaskRevoked():
                said.append(f"Revoked the task {data.task_id}, with its sub-tasks.")
            case ApiKeyRevoked():
                said.append(f"Revoked the key {data.key_id}.")
            case ApiKeyShortened():
                said.append(f"The key {data.key_id} now expires at {data.expires_at}.")
            case LockPlaced():
                said.append(f"Placed the lock {data.lock_id}, on {data.match}.")
            case LockLifted():
                said.append(f"Lifted the lock {data.lock_id}.")
    if state.reviews.withdrawn_by(decided.review_id, decided.item):
        said.append(f"What item {decided.item} gave is refused from now on, until an admin restores it.")
    return said
