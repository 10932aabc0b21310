"""What callers can ask, with the limit on every field. Unknown fields are refused: one may be a typo."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta

from counterfoil.api.service.redaction import holds_credential, redact_text
from counterfoil.api.shapes import in_plain_words
from counterfoil.ledger.errors import InvalidInput
from counterfoil.projections.roles import Role
from counterfoil.projections.rules.shared.scope import Scope

MAX_PAGE = 1_000
MAX_REVOCATIONS = 5_000
MAX_OUTLOOK = 100

Name = Annotated[str, Meta(min_length=1, max_length=256)]
Resource = Annotated[str, Meta(min_length=1, max_length=2_048)]
Reason = Annotated[str, Meta(min_length=1, max_length=512)]
Note = Annotated[str, Meta(max_length=8_192)]
When = Annotated[str, Meta(min_length=1, max_length=100)]
Seq = Annotated[int, Meta(ge=0, le=2**53 - 1)]
Nonce = Annotated[str, Meta(pattern=r"^[0-9a-f]{16,64}$(?!\n)")]
PageSize = Annotated[int, Meta(ge=1, le=MAX_PAGE)]

_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:@-]{0,127}")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")

R = TypeVar("R", bound="Request")


class Request(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    def check(self) -> None:
        """Raise InvalidInput for what the field types do not catch."""


def parse_request(kind: type[R], fields: Any, *, from_url: bool = False) -> R:
    try:
        request = msgspec.convert(fields, kind, strict=not from_url)
    except msgspec.ValidationError as error:
        cause = redact_text(str(error).replace("`$.", "`"))[:300]
        raise InvalidInput(f"The request is not valid: {in_plain_words(cause, kind, cause)}.") from None
    except UnicodeEncodeError:
        raise InvalidInput("The request holds a lone surrogate, which is not Unicode text.") from None
    request.check()
    return request


def check_text(field: str, text: str) -> None:
    if match := _CONTROL.search(text):
        what = "a NUL character" if match[0] == "\0" else f"the control character or surrogate U+{ord(match[0]):04X}"
        raise InvalidInput(f"`{field}` holds {what}, at position {match.start()}.")


def check_public(request: Request) -> None:
    """What goes into an event is there for good, so it may hold no control character and no credential."""
    for field, value in msgspec.to_builtins(request).items():
        for text in texts_in(value) if field != "note" else ():
            check_text(field, text)
            if field != "reason" and holds_credential(text):
                raise InvalidInput(f"`{field}` holds what looks like a credential, and the log cannot forget.")


def check_id(field: str, text: str) -> None:
    if not _ID.fullmatch(text):
        raise InvalidInput(
            f"`{field}` must be up to 128 letters, digits and . _ : @ -, beginning with a letter or digit."
        )


def texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for member in (*value, *value.values()) if isinstance(value, dict) else value:
            yield from texts_in(member)


class Nothing(Request, frozen=True):
    pass


class Authorize(Request, frozen=True):
    agent_id: Name
    task_id: Name
    action: Name
    resource: Resource
    context: dict[str, Any] | None = None
    nonce: Nonce | None = None  # signed into the event, so that the answer fits no other request

    def check(self) -> None:
        if not f"{self.agent_id}{self.task_id}{self.action}{self.resource}".isprintable():
            for field in ("agent_id", "task_id", "action", "resource"):
                check_text(field, getattr(self, field))


class Change(Request, frozen=True, kw_only=True):
    """An administrative write. ``note`` goes into the erasable private part, and all else into the event."""

    note: Note | None = None

    def check(self) -> None:
        check_public(self)


class Possible(Request, frozen=True):
    action: Name
    resource: Resource | None = None  # without it, any will do


class Outlook(Request, frozen=True):
    agent_id: Name
    task_id: Name
    calls: Annotated[tuple[Possible, ...], Meta(max_length=MAX_OUTLOOK)] = ()


class ReportOutcome(Change, frozen=True):
    seq: Seq
    outcome: Literal["done", "failed", "unknown"]
    status: Annotated[int, Meta(ge=0, le=999)] | None = None


class ReportMinting(Change, frozen=True):
    agent_id: Name
    task_id: Name
    provider: Name
    grant: Resource
    expires_at: When
    decision_seq: Seq | None = None


class ReportUnminting(Change, frozen=True):
    seq: Seq
    reason: Reason


class RegisterAgent(Change, frozen=True):
    agent_id: Name


class RevokeAgent(Change, frozen=True):
    agent_id: Name
    reason: Reason


class IssueTask(Change, frozen=True):
    agent_id: Name
    allowed_actions: Annotated[tuple[Name, ...], Meta(min_length=1, max_length=64)]
    scope: Scope
    ttl_seconds: Annotated[float, Meta(ge=0.001)] | None = None
    expires_at: When | None = None
    task_id: Name | None = None
    delegator: Name | None = None
    parent_task_id: Name | None = None


class RevokeTask(Change, frozen=True):
    task_id: Name
    reason: Reason


class CompleteTask(Change, frozen=True):
    task_id: Name


class RevokeMany(Change, frozen=True):
    """Revokes every agent and task that any of the selectors picks."""

    reason: Reason
    preview: bool
    agents: Annotated[tuple[Name, ...], Meta(max_length=MAX_PAGE)] = ()  # ids or patterns
    tasks: Annotated[tuple[Name, ...], Meta(max_length=MAX_PAGE)] = ()
    delegator: Name | None = None
    resource: Resource | None = None


class IssueKey(Change, frozen=True):
    role: Role
    name: Name


class RevokeKey(Change, frozen=True):
    key_id: Name
    reason: Reason


class RotateSigningKey(Change, frozen=True):
    verifier_key: Name | None = None


class PlaceHold(Change, frozen=True):
    """Keeps the private parts of one agent, one period, both, or with neither, all."""

    reason: Reason
    agent_id: Name | None = None
    since: When | None = None
    until: When | None = None


class ReleaseHold(Change, frozen=True):
    hold_id: Name
    reason: Reason


class Erase(Change, frozen=True):
    """Erases the private parts that all of the given selectors pick, among events up to ``at``."""

    reason: Reason
    preview: bool
    seqs: Annotated[tuple[Seq, ...], Meta(max_length=MAX_PAGE)] = ()
    agent_id: Name | None = None
    before: When | None = None
    at: Seq | None = None


class Listing(Request, frozen=True):
    after: Name | None = None
    limit: PageSize = MAX_PAGE


class ListTasks(Listing, frozen=True):
    agent_id: Name | None = None


class OneTask(Request, frozen=True):
    task_id: Name


class OneEvent(Request, frozen=True):
    seq: Seq


class Consistency(Request, frozen=True):
    old_size: Seq
