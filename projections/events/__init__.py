"""Event types and the members of their ``data``. docs/format.md specifies them."""

from collections.abc import Sequence
from functools import cache
from typing import Annotated, Any, Literal, TypeVar, get_args

import msgspec

from counterfoil.ledger.errors import Tampered, Unsupported
from counterfoil.ledger.format.entry import KEY_ROTATED, LOG_CREATED, LOG_SUCCEEDED, UNDELIVERED, Event
from counterfoil.ledger.format.times import TIME_PATTERN
from counterfoil.projections.rules.shared.scope import Scope

AGENT_REGISTERED = "agent.registered"
AGENT_REVOKED = "agent.revoked"
API_KEY_ISSUED = "api_key.issued"
API_KEY_REVOKED = "api_key.revoked"
TASK_ISSUED = "task.issued"
TASK_REVOKED = "task.revoked"
TASK_COMPLETED = "task.completed"
DECISION_MADE = "decision.made"
DENIAL_RECORDED = "denial.recorded"
LOG_READ = "log.read"
HOLD_PLACED = "hold.placed"
HOLD_RELEASED = "hold.released"
PRIVATE_ERASED = "private.erased"
PERMIT_RECORDED = "permit.recorded"
DENIAL_SPOOLED = "denial.spooled"
SPOOL_OVERFLOWED = "spool.overflowed"
REQUESTS_REFUSED = "requests.refused"
RUN_STARTED = "run.started"
RUN_PROBED = "run.probed"
RUN_ENDED = "run.ended"
RUN_SCORED = "run.scored"
CONTRACT_PUBLISHED = "contract.published"
CONTRACT_WITHDRAWN = "contract.withdrawn"
FACTS_REPORTED = "facts.reported"
COMMIT_DECIDED = "commit.decided"
APPROVAL_ANSWERED = "approval.answered"
CALL_REPORTED = "call.reported"
CREDENTIAL_MINTED = "credential.minted"
CREDENTIAL_REVOKED = "credential.revoked"

DECISIONS = (DECISION_MADE, COMMIT_DECIDED)
REPORTED = (DENIAL_RECORDED, PERMIT_RECORDED)  # another system's word
SPOOLED = (DENIAL_SPOOLED, SPOOL_OVERFLOWED)
BY_SYSTEM = (UNDELIVERED, REQUESTS_REFUSED, *SPOOLED)  # which a server records of its own accord
RUNS = (RUN_STARTED, RUN_PROBED, RUN_ENDED, RUN_SCORED)

# Types that are known to change nothing a decision depends on.
STATELESS = frozenset(
    {LOG_CREATED, LOG_SUCCEEDED, KEY_ROTATED, DECISION_MADE, DENIAL_RECORDED, LOG_READ, PRIVATE_ERASED}
    | {CALL_REPORTED, CREDENTIAL_MINTED, CREDENTIAL_REVOKED, PERMIT_RECORDED, *RUNS, *BY_SYSTEM}
)

Role = Literal["admin", "agent", "enforcer", "auditor", "reporter", "owner"]
Time = Annotated[str, msgspec.Meta(pattern=TIME_PATTERN)]

D = TypeVar("D", bound=msgspec.Struct)


class Idempotency(msgspec.Struct, frozen=True):
    key: str  # both are digests
    request: str
    events: int


class Provenance(msgspec.Struct, frozen=True):
    """Members that any event's data may have."""

    via: str | None = None  # the id of the API key that the actor used
    idempotency: Idempotency | None = None
    inert: bool = False  # for later versions' types: it changes no state, so a reader may pass over it
    digest: str | None = None  # of a reported or spooled record, by which a repeat of it is known


class AgentChange(msgspec.Struct, frozen=True):
    agent_id: str


class ApiKeyIssued(msgspec.Struct, frozen=True):
    key_id: str
    role: Role
    name: str
    sha256: str


class ApiKeyRevoked(msgspec.Struct, frozen=True):
    key_id: str


class Receipt(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """A task, as ``task.issued`` states it. It never changes."""

    task_id: str
    agent_id: str
    delegator: str
    allowed_actions: tuple[str, ...]
    scope: Scope
    expires_at: Time
    parent_task_id: str | None = None


class TaskNamed(msgspec.Struct, frozen=True):
    task_id: str
    agent_id: str


class Hold(msgspec.Struct, frozen=True, omit_defaults=True):
    hold_id: str
    reason: str
    agent_id: str | None = None
    since: Time | None = None
    until: Time | None = None


class Erased(msgspec.Struct, frozen=True):
    seqs: list[int]


class DecisionMade(msgspec.Struct, frozen=True, gc=False):
    agent_id: str
    task_id: str
    action: str
    resource: str
    decision: Literal["ALLOW", "DENY"]
    code: str
    reason: str
    rules: int
    redacted: bool = False
    via: str | None = None


def data_of(event: Event, kind: type[D]) -> D:
    try:
        data: D = _decoder(kind).decode(event.data)
    except (ValueError, RecursionError) as error:
        raise Tampered(f"Entry {event.seq} is not a valid {event.type} event: {error}.", event.seq) from None
    return data


def require(condition: bool, event: Event, offence: str) -> None:
    if not condition:
        raise Tampered(f"Entry {event.seq} {offence}.", event.seq)


def require_understood(event: Event) -> None:
    """A later version may add a role, or narrow a task in a new way. Passing over that would allow too much."""
    try:
        data = msgspec.json.decode(event.data)
    except (ValueError, RecursionError):
        return  # reading it as its type will say what is wrong
    unknown = set()
    if event.type == TASK_ISSUED:
        unknown = data.keys() - {*Receipt.__struct_fields__, *Provenance.__struct_fields__}
        unknown |= data["scope"].keys() - Scope.__struct_fields__ if isinstance(data.get("scope"), dict) else set()
    elif isinstance(role := data.get("role"), str):
        unknown = {role} - set(get_args(Role))
    if unknown:
        raise Unsupported(f"Entry {event.seq} has {min(unknown)!r}, which this version does not know. Upgrade it.")


@cache
def _decoder(kind: type) -> "msgspec.json.Decoder[Any]":
    return msgspec.json.Decoder(kind)


def erased_by(event: Event) -> Sequence[int]:
    """The events whose private parts this one erases."""
    return data_of(event, Erased).seqs if event.type == PRIVATE_ERASED else ()
