"""Operations that decide calls and commits, on what commits rest on, and on what came of a call."""

from collections.abc import Sequence
from dataclasses import field
from typing import Annotated, Any, NotRequired

import msgspec
from annotated_types import Interval, Len
from typing_extensions import TypedDict

from counterfoil.api.service.authority.operations import NewTask
from counterfoil.api.service.bodies import MAX_BODY_BYTES
from counterfoil.api.service.operation import (
    A,
    Amounts,
    Change,
    Fields,
    Identifier,
    Matching,
    Name,
    Operation,
    Reason,
    Resource,
    SentAs,
    Seq,
    Share,
    Signed,
    When,
    check_public,
    check_text,
)
from counterfoil.ledger.errors import InvalidInput, TooLarge
from counterfoil.ledger.format.canonical import Json
from counterfoil.projections.events.deciding import Answer, Outcome
from counterfoil.projections.events.duties import Act
from counterfoil.projections.roles import APPROVERS, ASKERS, COMMITTERS, ENFORCERS, EVERYONE, OWNERS, READERS, STAFF
from counterfoil.projections.rules.branches import Branches
from counterfoil.projections.rules.shared.contracts import MAX_AGE_SECONDS, Family, Granularity, Terms
from counterfoil.projections.rules.shared.guard import Observed
from counterfoil.projections.state.views import TaskView

MAX_BATCHED = 256
MAX_BATCH_BYTES = 2**20
MAX_OUTLOOK = 100
MAX_OBSERVED = 16

Nonce = Annotated[str, Matching("^[0-9a-f]{16,64}$", "16 to 64 lower-case hex digits")]
Expression = Annotated[str, Len(1, 1_000)]
Values = dict[Identifier, Any]


def check_cost(cost: dict[str, int]) -> None:
    if "calls" in cost:
        raise InvalidInput("`cost` does not state `calls`: each ALLOW is counted as one.")
    check_public({"cost": cost})


class AboutCall(Operation[A]):
    agent_id: Name
    task_id: Name
    action: Name
    resource: Resource


class Decided(Signed):
    decision: Answer
    code: str
    reason: str


class Authorize(AboutCall[Decided], route="POST /v1/authorize"):
    """Decide a call and record it. A `nonce` is signed into the event, so that the answer fits no other request.

    With `observe`, a call that its task does not cover is WOULD_DENY, which says that the caller lets it through.
    """

    ROLES, BY_REVOKED = ASKERS, True
    context: Json | None = None
    nonce: Nonce | None = None
    cost: Amounts | None = None
    observe: bool = False

    def check(self) -> None:
        if self.cost:
            check_cost(self.cost)
        if not f"{self.agent_id}{self.task_id}{self.action}{self.resource}".isprintable():
            for name in ("agent_id", "task_id", "action", "resource"):
                check_text(name, getattr(self, name))


class BatchedCall(Authorize):
    """What `POST /v1/authorize` takes."""


class BatchDecided(TypedDict):
    decisions: list[Decided]


class AuthorizeBatch(Operation[BatchDecided], route="POST /v1/authorize/batch"):
    """Decide up to 256 calls, in order. Each is an event of its own, and sees what those before it spent.

    If one of them is not valid, or is not this key's to ask, none is decided.
    """

    ROLES, BY_REVOKED, MAX_BYTES = ASKERS, True, MAX_BATCH_BYTES
    requests: Annotated[list[BatchedCall], Len(1, MAX_BATCHED)]

    def check(self) -> None:
        for index, request in enumerate(self.requests):
            try:
                request.check()
                if request.context and len(msgspec.json.encode(request.context)) > MAX_BODY_BYTES:
                    raise TooLarge(f"`context` is too large: the limit is {MAX_BODY_BYTES:,} bytes.")
            except InvalidInput as error:
                raise type(error)(f"In `requests[{index}]`: {error}") from None


class Possible(Fields):
    action: Name
    resource: Resource | None = None  # without it, any will do


class Prospects(TypedDict):
    """A task is not `active` while it is `locked`, which is when a lock denies every call under it."""

    active: bool
    locked: bool
    possible: list[bool]
    branches: NotRequired[Branches]


class Outlook(Operation[Prospects], route="POST /v1/outlook"):
    """Show what a task would allow just now, for a menu. It is no permission, and is not recorded."""

    ROLES, BY_REVOKED = ASKERS, True
    agent_id: Name
    task_id: Name
    calls: Annotated[Sequence[Possible], Len(0, MAX_OUTLOOK)] = ()
    observe: bool = False  # whether a call that would be let through is possible too
    repository: Annotated[Resource, Matching("^repo:[^@*]+$", "such as repo:acme/api")] | None = None  # for `branches`


class ObservedFields(TypedDict, total=False):
    """What the agent read, for a guard that requires that nothing has moved since."""

    epoch: int | None
    versions: dict[str, int]


class Signals(TypedDict, total=False):
    """The agent's own word. No guard reads it; it is recorded for what-if."""

    confidence: Share | None
    agreement: Share | None
    age_seconds: Annotated[float, Interval(ge=0, le=1e9)] | None
    last_status: Identifier | None


class Committed(Decided):
    """The optional members are there if it reached its guard."""

    committed: bool
    replayed: bool
    violated: NotRequired[list[str]]
    clauses: NotRequired[dict[str, str]]
    errors: NotRequired[dict[str, str]]
    values: NotRequired[dict[str, Json]]
    observed: NotRequired[ObservedFields]
    effect: NotRequired[dict[str, Json]]
    stale: NotRequired[list[str]]  # the resources whose facts were too old, if any were


class Commit(AboutCall[Committed], route="POST /v1/commits"):
    """Decide a call that has a contract, and apply its effect. Only the resource's owner may send `facts`."""

    ROLES, BY_REVOKED = COMMITTERS, True
    args: Values = field(default_factory=dict)
    observed: Annotated[Observed, SentAs(ObservedFields)] = field(default_factory=Observed)
    signals: Signals = field(default_factory=Signals)
    facts: Values | None = None
    context: Json | None = None
    nonce: Nonce | None = None
    cost: Amounts | None = None

    def check(self) -> None:
        check_public(self.given())
        check_cost(self.cost or {})
        versions = self.observed.versions
        if len(versions) > MAX_OBSERVED or sum(map(len, versions)) > 8_192:
            raise InvalidInput(f"`observed` names at most {MAX_OBSERVED} resources.")


class ShowCommit(Operation[Committed], route="GET /v1/commits/{seq}"):
    """Show what came of a commit, after any approval. It is a report, and no permission."""

    ROLES, BY_REVOKED = COMMITTERS | READERS | APPROVERS, True
    seq: Seq


class Observation(TypedDict):
    time: str
    values: dict[str, Json]
    observed: ObservedFields


class Observe(AboutCall[Observation], route="POST /v1/observations"):
    """Show the `values` that a commit's guard would see now, and `observed`, to send with the commit."""

    ROLES = COMMITTERS


class Approval(TypedDict):
    seq: int
    until: str
    agent_id: str
    task_id: str
    action: str
    resource: str
    args: Json
    facts: Json
    observed: ObservedFields
    cost: NotRequired[dict[str, int]]


class RequestView(TypedDict):
    """`summary` says in words what `terms` or `task` holds."""

    seq: int
    until: str
    act: Act
    requested_by: str
    reason: str
    summary: str
    terms: Json
    task: TaskView | None


class Approvals(TypedDict):
    """`approvals` are commits, and `requests` are all else."""

    approvals: list[Approval]
    requests: list[RequestView]
    left_out: int  # the newest, past the first 1,000 of each


class ListApprovals(Operation[Approvals], route="GET /v1/approvals"):
    """List the commits and the requests that wait for a person."""

    ROLES = STAFF


class Approved(Signed):
    commit: Committed | None
    task: NotRequired[NewTask]


class AnswerApproval(Change[Approved], route="POST /v1/approvals/{seq}"):
    """Approve or refuse. An approved commit is guarded again, giving `commit`, and a grant is issued, giving `task`."""

    ROLES = APPROVERS
    seq: Seq
    approved: bool
    reason: Reason


class ClauseFields(TypedDict):
    name: Identifier
    when: Expression
    family: NotRequired[Family | None]


class TermsFields(TypedDict):
    """A contract's TOML file, parsed."""

    action: Annotated[str, Len(0, 256)]
    clauses: Annotated[Sequence[ClauseFields], Len(1, 32)]
    guard: NotRequired[Granularity]
    reads: NotRequired[Annotated[dict[Identifier, Expression], Len(0, 4)]]
    effect: NotRequired[dict[Identifier, Annotated[dict[Identifier, Expression], Len(0, 16)]]]
    approval: NotRequired[Expression | None]
    max_age_seconds: NotRequired[Annotated[int, Interval(ge=1, le=MAX_AGE_SECONDS)]]


SentTerms = Annotated[Terms, SentAs(TermsFields)]


class Published(TypedDict):
    """A preview has only the first two, and only a change has an event."""

    action: str
    warnings: list[str]
    changed: NotRequired[bool]
    version: NotRequired[int]
    seq: NotRequired[int]
    entry: NotRequired[str]


class PublishContract(Change[Published], route="POST /v1/contracts"):
    """Put a contract in force."""

    terms: SentTerms
    preview: bool = False

    def check(self) -> None:
        fields = self.given()
        for clause in fields["terms"]["clauses"]:  # which may run over several lines
            clause["when"] = " ".join(clause["when"].split())
        check_public(fields)


class WithdrawContract(Change[Signed], route="POST /v1/contracts/withdraw"):
    """End a contract, so that its action is authorized like any other."""

    action: Name
    reason: Reason


class ContractView(TermsFields):
    version: int


class Contracts(TypedDict):
    contracts: list[ContractView]


class ListContracts(Operation[Contracts], route="GET /v1/contracts"):
    """List the contracts in force."""

    ROLES = EVERYONE


class NewFacts(Signed):
    version: int


class ReportFacts(Change[NewFacts], route="POST /v1/facts", status=201):
    """Change some of a resource's facts. Null removes one. `as_of` is when they were read.

    With `confirm`, nothing changes but their age, and any `facts` that are given must be those that the log holds.
    """

    ROLES = OWNERS
    resource: Resource
    facts: Values = field(default_factory=dict)
    if_version: Seq | None = None
    as_of: When | None = None
    confirm: bool = False

    def check(self) -> None:
        super().check()
        if not (self.facts or self.confirm):
            raise InvalidInput("`facts` needs at least one fact. To say that nothing has changed, set `confirm`.")


class FactsView(TypedDict):
    resource: str
    version: int
    facts: Json
    as_of: NotRequired[str]  # when they were read, if a report has said


class ShowFacts(Operation[FactsView], route="GET /v1/facts"):
    """Show a resource's facts."""

    ROLES = OWNERS | READERS
    resource: Resource


class ReportOutcome(Change[Signed], route="POST /v1/outcomes", status=201):
    """Record what came of an allowed call. A revoked agent still may: the call that it was making matters most."""

    ROLES, BY_REVOKED = COMMITTERS, True
    seq: Seq
    outcome: Outcome
    status: Annotated[int, Interval(ge=0, le=999)] | None = None


class ReportMinting(Change[Signed], route="POST /v1/credentials", status=201):
    """Record that a credential was minted."""

    ROLES = ENFORCERS
    agent_id: Name
    task_id: Name
    provider: Name
    grant: Resource
    expires_at: When
    decision_seq: Seq | None = None


class ReportUnminting(Change[Signed], route="POST /v1/credentials/revoked", status=201):
    """Record that a minted credential was revoked."""

    ROLES = ENFORCERS
    seq: Seq
    reason: Reason
