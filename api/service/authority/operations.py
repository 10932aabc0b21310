"""Operations on agents, tasks, API keys and signing keys."""

from collections.abc import Sequence
from typing import Annotated, NotRequired

from annotated_types import Ge, Interval, Len
from typing_extensions import TypedDict

from counterfoil.api.service.operation import (
    MAX_PAGE,
    A,
    Change,
    Name,
    Operation,
    Reason,
    Resource,
    SentAs,
    Signed,
    When,
)
from counterfoil.projections.roles import EVERYONE, READERS, Role
from counterfoil.projections.rules.shared.scope import Scope
from counterfoil.projections.state.views import AgentView, KeyView, ScopeFields, TaskView

Actions = Annotated[Sequence[Name], Len(1, 64)]
SentScope = Annotated[Scope, SentAs(ScopeFields)]


class NewKey(Signed):
    key_id: str
    api_key: str


class NewAgent(NewKey):
    agent_id: str


class RegisterAgent(Change[NewAgent], route="POST /v1/agents", status=201):
    """Register an agent. Its API key is given only this once."""

    agent_id: Name


class NewRoleKey(NewKey):
    role: Role
    name: str


class IssueKey(Change[NewRoleKey], route="POST /v1/api-keys", status=201):
    """Issue an API key, which is given only this once."""

    role: Role
    name: Name


class NewTask(TaskView, Signed):
    """The task as it was granted."""


class IssueTask(Change[NewTask], route="POST /v1/tasks", status=201):
    """Grant actions on a scope, until `ttl_seconds` have passed or `expires_at`."""

    agent_id: Name
    allowed_actions: Actions
    scope: SentScope
    ttl_seconds: Annotated[float, Ge(0.001)] | None = None
    expires_at: When | None = None
    task_id: Name | None = None
    delegator: Name | None = None
    parent_task_id: Name | None = None


class Ended(Signed):
    """It names the one thing that ended. Without `changed`, the event is the earlier one that ended it."""

    changed: bool
    agent_id: NotRequired[str]
    task_id: NotRequired[str]
    key_id: NotRequired[str]


class RevokeAgent(Change[Ended], route="POST /v1/agents/{agent_id}/revoke"):
    """Revoke an agent for good, with its tasks and their sub-tasks."""

    URGENT = True
    agent_id: Name
    reason: Reason


class RevokeKey(Change[Ended], route="POST /v1/api-keys/{key_id}/revoke"):
    """Revoke an API key."""

    URGENT = True
    key_id: Name
    reason: Reason


class RevokeTask(Change[Ended], route="POST /v1/tasks/{task_id}/revoke"):
    """Revoke a task and its sub-tasks."""

    URGENT = True
    task_id: Name
    reason: Reason


class CompleteTask(Change[Ended], route="POST /v1/tasks/{task_id}/complete"):
    """End a task that has been done, and its sub-tasks."""

    URGENT = True
    task_id: Name


class Unmatched(TypedDict):
    """A selector that picked nothing, and names that it may be a slip for."""

    selector: str
    value: str
    near: list[str]
    text: str


class Revoked(TypedDict):
    """A preview has `also_ends`, and a revocation has `seqs`."""

    preview: bool
    agents: list[str]
    tasks: list[str]
    unmatched: list[Unmatched]
    also_ends: NotRequired[list[str]]
    seqs: NotRequired[list[int]]


class RevokeMany(Change[Revoked], route="POST /v1/revocations"):
    """Preview or make a revocation of all that any of the selectors picks."""

    URGENT = True
    reason: Reason
    preview: bool
    agents: Annotated[Sequence[Name], Len(0, MAX_PAGE)] = ()  # ids or patterns
    tasks: Annotated[Sequence[Name], Len(0, MAX_PAGE)] = ()
    delegator: Name | None = None
    resource: Resource | None = None


class Listing(Operation[A]):
    ROLES = READERS
    after: Name | None = None
    limit: Annotated[int, Interval(ge=1, le=MAX_PAGE)] = MAX_PAGE


class AgentPage(TypedDict):
    agents: list[AgentView]
    next: str | None


class ListAgents(Listing[AgentPage], route="GET /v1/agents"):
    """List a page of the agents. Pass its `next` as `after` for the following one."""


class KeyPage(TypedDict):
    api_keys: list[KeyView]
    next: str | None


class ListKeys(Listing[KeyPage], route="GET /v1/api-keys"):
    """List a page of the API keys, without their secrets."""


class TaskPage(TypedDict):
    tasks: list[TaskView]
    next: str | None
    notes: list[str]


class ListTasks(Listing[TaskPage], route="GET /v1/tasks"):
    """List a page of the active tasks."""

    agent_id: Name | None = None


class ShowTask(Operation[TaskView], route="GET /v1/tasks/{task_id}"):
    """Show a task's grant, or how it ended."""

    ROLES = READERS
    task_id: Name


class Identity(TypedDict):
    role: str
    name: str
    key_entries: list[str]


class ShowIdentity(Operation[Identity], route="GET /v1/identity", name="identity"):
    """Show whose key this is, and the entries by which a caller who trusts one signing key comes to trust the next."""

    ROLES, BY_REVOKED = EVERYONE, True


class SigningKey(TypedDict):
    verifier_key: str
    named_at_seq: int
    in_force: bool


class SigningKeys(TypedDict):
    keys: list[SigningKey]


class ListSigningKeys(Operation[SigningKeys], route="GET /v1/signing-keys", name="signing_keys"):
    """List the signing keys that the log has had."""

    ROLES = READERS


class KeyFile(TypedDict):
    verifier_key: str
    file: str


class GenerateSigningKey(Operation[KeyFile], route="POST /v1/signing-keys", status=201):
    """Make a signing key without using it, so that it can be copied to every server before a rotation."""


class Rotated(KeyFile, Signed):
    """The key that signs from the next event on."""


class RotateSigningKey(Change[Rotated], route="POST /v1/signing-keys/rotate"):
    """Change the signing key, to one that was generated or to a new one."""

    verifier_key: Name | None = None
