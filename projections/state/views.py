"""Agents, keys and tasks as answers give them, the same for live listings and for replay."""

from collections.abc import Sequence
from typing import Literal, NotRequired, cast

import msgspec
from typing_extensions import TypedDict

from counterfoil.projections.events.authority import TaskGrant
from counterfoil.projections.roles import Role
from counterfoil.projections.state.agents import Agent, ApiKey
from counterfoil.projections.state.tasks import Ending, EndStatus, Task

Standing = Literal["active", "revoked"]


class AgentView(TypedDict):
    agent_id: str
    registered_seq: int
    revoked_seq: int | None
    status: Standing


class KeyView(TypedDict):
    key_id: str
    role: Role
    name: str
    issued_seq: int
    revoked_seq: int | None
    status: Standing


class ScopeFields(TypedDict, total=False):
    """Either `repo`, perhaps with `branch`, or `resources`. All are patterns."""

    repo: str | None
    branch: str | None
    resources: Sequence[str]
    exclude: Sequence[str]


class TaskView(TypedDict):
    """Of one that has ended and left the server's memory, only its agent and its ending are known."""

    task_id: str
    agent_id: str
    delegator: NotRequired[str]
    allowed_actions: NotRequired[list[str]]
    scope: NotRequired[ScopeFields]
    expires_at: NotRequired[str]
    parent_task_id: NotRequired[str | None]
    issued_seq: NotRequired[int]
    issued_at: NotRequired[str]
    status: NotRequired[Literal["active", EndStatus]]
    ended_seq: NotRequired[int | None]


def agent_view(agent: Agent) -> AgentView:
    status: Standing = "active" if agent.revoked_seq is None else "revoked"
    return cast(AgentView, {**msgspec.to_builtins(agent), "status": status})


def key_view(key: ApiKey) -> KeyView:
    shown = {name: value for name, value in msgspec.to_builtins(key).items() if name != "sha256"}
    return cast(KeyView, {**shown, "status": "active" if key.revoked_seq is None else "revoked"})


def grant_view(grant: TaskGrant) -> TaskView:
    return cast(TaskView, msgspec.json.decode(msgspec.json.encode(grant)))


def task_view(task: Task, time: str, ending: Ending | None = None) -> TaskView:
    return {
        **grant_view(task.grant),
        "parent_task_id": task.grant.parent_task_id,
        "issued_seq": task.issued_seq,
        "issued_at": task.issued_at,
        "status": ending.status if ending else "active" if time <= task.grant.expires_at else "expired",
        "ended_seq": ending.seq if ending else None,
    }
