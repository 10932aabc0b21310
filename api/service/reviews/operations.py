"""Operations on access reviews."""

from collections.abc import Sequence
from typing import Annotated, Literal

from annotated_types import Interval, Len
from typing_extensions import TypedDict

from counterfoil.analytics.answers import Rows
from counterfoil.api.service.authority.operations import Patterns
from counterfoil.api.service.forensics.operations import Analysis, Tabular
from counterfoil.api.service.operation import (
    MAX_PAGE,
    Change,
    Download,
    Lifetime,
    Name,
    Operation,
    Reason,
    Signed,
    When,
)
from counterfoil.ledger.errors import InvalidInput
from counterfoil.projections.events.reviews import Kind, Verdict
from counterfoil.projections.roles import READERS, STAFF

Item = Annotated[int, Interval(ge=1, le=1_000_000)]
Items = Annotated[Sequence[Item], Len(1, MAX_PAGE)]
ItemStatus = Literal["open", "keep", "narrow", "revoke", "ended"]


class Waiting(TypedDict):
    reviewer: str
    items: int


class ReviewView(TypedDict):
    """`totals` counts its items by status, and `open_for` the open ones by reviewer. It was frozen at event `at`."""

    review_id: str
    status: str
    since: str
    until: str
    at: int
    previous: str | None
    totals: dict[str, int]
    open_for: list[Waiting]
    started_seq: int
    started_by: str
    ended_seq: int | None
    ended_at: str | None
    ended_by: str | None


class Started(ReviewView):
    notes: list[str]


class StartReview(Change[Started], route="POST /v1/reviews", status=201):
    """Freeze a period's grants, keys, roles and locks with their use, and share them out among the reviewers."""

    SLOW = True
    since: When
    until: When | None = None
    reviewers: Annotated[Sequence[Name], Len(0, 64)] = ()
    review_id: Name | None = None
    kinds: Annotated[Sequence[Kind], Len(0, 4)] = ()
    agent_id: Name | None = None


class Reviews(TypedDict):
    reviews: list[ReviewView]


class ListReviews(Operation[Reviews], route="GET /v1/reviews"):
    """List the latest reviews, newest first."""

    ROLES = STAFF
    review_id: Name | None = None


class ShowReview(Tabular, Analysis[Rows | Download], route="POST /v1/reviews/{review_id}/items"):
    """List a review's items, with their use, what has changed since the review before, and each verdict."""

    ROLES = STAFF
    review_id: Name
    reviewer: Name | None = None
    status: ItemStatus | None = None
    kind: Kind | None = None
    changed: bool = False
    after: Item | None = None


class Step(Change[Signed]):
    review_id: Name


class AssignItems(Step, route="POST /v1/reviews/{review_id}/assign"):
    """Give items to another reviewer."""

    items: Items
    reviewer: Name


class ItemsDecided(TypedDict):
    """`seqs` are the verdicts' events. `changes` says what was done, and `open` how many items are left."""

    seqs: list[int]
    changes: list[str]
    open: int


class DecideItems(Change[ItemsDecided], route="POST /v1/reviews/{review_id}/decide"):
    """Keep, narrow or revoke items, all or none. With nothing to narrow to, a grant is narrowed to what it used."""

    ROLES = STAFF
    review_id: Name
    items: Items
    verdict: Verdict
    reason: Annotated[str, Len(1, 400)]
    allowed_actions: Annotated[Sequence[Name], Len(0, 64)] = ()
    resources: Patterns = ()
    ttl_seconds: Lifetime | None = None

    def check(self) -> None:
        super().check()
        if not self.reason.strip():
            raise InvalidInput("Give a reason.")
        if self.verdict != "narrow" and (self.allowed_actions or self.resources or self.ttl_seconds):
            raise InvalidInput("Actions, resources and a ttl go with the verdict narrow.")


class SignOffReview(Step, route="POST /v1/reviews/{review_id}/sign-off"):
    """Sign off a review, which is refused while an item is open."""

    ROLES = READERS
    statement: Reason


class CancelReview(Step, route="POST /v1/reviews/{review_id}/cancel"):
    """End a review with no sign-off. What has been narrowed or revoked stays so."""

    reason: Reason


class RestoreAccess(Step, route="POST /v1/reviews/{review_id}/restore"):
    """Let a grant or a role that a review withdrew be given again."""

    item: Item
    reason: Reason
