"""Agents, keys and tasks as plain JSON, the same for live listings and for replay."""

from typing import Any

import msgspec

from counterfoil.projections.state.agents import Agent, ApiKey
from counterfoil.projections.state.tasks import Ending, Task

Json = dict[str, Any]


def agent_view(agent: Agent) -> Json:
    return {**msgspec.to_builtins(agent), "status": "active" if agent.revoked_seq is None else "revoked"}


def key_view(key: ApiKey) -> Json:
    view = {**msgspec.to_builtins(key), "status": "active" if key.revoked_seq is None else "revoked"}
    del view["sha256"]
    return view


def task_view(task: Task, time: str, ending: Ending | None = None) -> Json:
    unfinished = "active" if time <= task.grant.expires_at else "expired"
    return {
        **msgspec.json.decode(msgspec.json.encode(task.grant)),
        "parent_task_id": task.grant.parent_task_id,
        "issued_seq": task.issued_seq,
        "issued_at": task.issued_at,
        "status": ending.status if ending else unfinished,
        "ended_seq": ending.seq if ending else None,
    }
