"""Events that give authority and take it away."""

from typing import get_args

import msgspec

from counterfoil.ledger.errors import Unsupported
from counterfoil.ledger.format.entry import Event
from counterfoil.projections.events.base import Data, Provenance, Time
from counterfoil.projections.roles import Role
from counterfoil.projections.rules.shared.scope import Scope


class AgentRegistered(Data, frozen=True):
    TYPE = "agent.registered"
    agent_id: str


class AgentRevoked(Data, frozen=True):
    TYPE = "agent.revoked"
    agent_id: str
    reason: str | None = None


class ApiKeyIssued(Data, frozen=True):
    TYPE = "api_key.issued"
    key_id: str
    role: Role
    name: str
    sha256: str
    issuer: str | None = None  # these two are for a person who signs in
    subject: str | None = None


class ApiKeyRevoked(Data, frozen=True):
    TYPE = "api_key.revoked"
    key_id: str
    reason: str | None = None


class TaskGrant(Data, frozen=True):
    """What a task allows, to whom and until when. It never changes."""

    TYPE = "task.issued"
    task_id: str
    agent_id: str
    delegator: str
    allowed_actions: tuple[str, ...]
    scope: Scope
    expires_at: Time
    parent_task_id: str | None = None


class TaskCompleted(Data, frozen=True):
    TYPE = "task.completed"
    task_id: str
    agent_id: str


class TaskRevoked(TaskCompleted, frozen=True):
    TYPE = "task.revoked"
    reason: str | None = None


def require_understood(event: Event) -> None:
    """A later version may add a role, or narrow a task in a new way. Passing over that would allow too much."""
    try:
        data = msgspec.json.decode(event.data)
    except (ValueError, RecursionError):
        return  # reading it as its type will say what is wrong
    unknown = set()
    if event.type == TaskGrant.TYPE:
        unknown = data.keys() - {*TaskGrant.__struct_fields__, *Provenance.__struct_fields__}
        unknown |= data["scope"].keys() - Scope.__struct_fields__ if isinstance(data.get("scope"), dict) else set()
    elif isinstance(role := data.get("role"), str):
        unknown = {role} - set(get_args(Role))
    if unknown:
        raise Unsupported(f"Entry {event.seq} has {min(unknown)!r}, which this version does not know. Upgrade it.")
