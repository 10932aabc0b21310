"""The writes that take authority away. All are final, and asking twice records nothing more."""

from collections.abc import Callable

from counterfoil.api.service import requests
from counterfoil.api.service.authority.issuing import recorded_as
from counterfoil.api.service.callers import Actor, Caller
from counterfoil.api.service.core import Service
from counterfoil.api.service.redaction import redact_text
from counterfoil.ledger.errors import InvalidInput, NotFound, TooLarge
from counterfoil.ledger.format.entry import Draft
from counterfoil.ledger.write.batch import Batch
from counterfoil.projections.events.authority import AgentRevoked, ApiKeyRevoked, TaskCompleted, TaskRevoked
from counterfoil.projections.events.base import data_of
from counterfoil.projections.roles import ADMINS
from counterfoil.projections.rules.shared.patterns import matches_any
from counterfoil.projections.rules.shared.scope import reaches
from counterfoil.projections.state.live import State
from counterfoil.projections.state.views import Json

MAX_PATTERNS = 16

# Given live state: the event to record, or the seq of the one that already ended the thing.
_Ending = Callable[[State], Draft | int]


def revoke_agent(service: Service, caller: Caller, request: requests.RevokeAgent) -> Json:
    def ending(state: State) -> Draft | int:
        agent = state.agents.get(request.agent_id)
        if agent is None:
            raise NotFound(f"There is no agent {request.agent_id}.")
        return agent.revoked_seq or _draft(AgentRevoked.TYPE, request.reason, agent_id=agent.agent_id)

    return {"agent_id": request.agent_id, **_end(service, caller, request, ending)}


def revoke_key(service: Service, caller: Caller, request: requests.RevokeKey) -> Json:
    def ending(state: State) -> Draft | int:
        key = state.keys.get(request.key_id)
        if key is None:
            raise NotFound(f"There is no API key {request.key_id}. `counterfoil key list` shows the ids.")
        return key.revoked_seq or _draft(ApiKeyRevoked.TYPE, request.reason, key_id=key.key_id)

    return {"key_id": request.key_id, **_end(service, caller, request, ending)}


def revoke_task(service: Service, caller: Caller, request: requests.RevokeTask) -> Json:
    ending = _task_ending(TaskRevoked.TYPE, request.task_id, request.reason)
    return {"task_id": request.task_id, **_end(service, caller, request, ending)}


def complete_task(service: Service, caller: Caller, request: requests.CompleteTask) -> Json:
    ending = _task_ending(TaskCompleted.TYPE, request.task_id, None)
    return {"task_id": request.task_id, **_end(service, caller, request, ending)}


def _task_ending(event_type: str, task_id: str, reason: str | None) -> _Ending:
    def ending(state: State) -> Draft | int:
        if task := state.tasks.get(task_id):
            return _draft(event_type, reason, task_id=task_id, agent_id=task.grant.agent_id)
        if ended := state.tasks.ending(task_id):
            return ended.seq or _draft(event_type, reason, task_id=task_id, agent_id=ended.agent_id)
        raise NotFound(f"There is no task {task_id}.")

    return ending


def _end(service: Service, caller: Caller, request: requests.Change, ending: _Ending) -> Json:
    earlier: list[int] = []

    def plan(batch: Batch[State], actor: Actor) -> list[Draft]:
        result = ending(batch.state)
        earlier[:] = [result] if isinstance(result, int) else []
        return [] if isinstance(result, int) else [result]

    recorded = service.write(caller, ADMINS, request, plan, urgent=True)
    return {"changed": bool(recorded), **recorded_as((recorded or service.recorded(earlier[0]))[0])}


def _draft(event_type: str, reason: str | None, **names: str) -> Draft:
    return Draft(event_type, {**names, "reason": redact_text(reason)} if reason else {**names})


def revoke_many(service: Service, caller: Caller, request: requests.RevokeMany) -> Json:
    """One event for each agent and task picked, in one commit. A preview records nothing."""
    if not (request.agents or request.tasks or request.delegator or request.resource):
        raise InvalidInput("Say what to revoke: `agents`, `tasks`, `delegator` or `resource`.")
    if sum("*" in name for name in request.agents + request.tasks) > MAX_PATTERNS:
        raise TooLarge(f"One request has at most {MAX_PATTERNS} patterns.")
    if request.preview:
        return service.read(caller, ADMINS, lambda batch: _preview(batch.state, batch.time, request))

    def plan(batch: Batch[State], actor: Actor) -> list[Draft]:
        state = batch.state
        agent_ids, task_ids = _select(state, batch.time, request)
        return [
            *(_draft(AgentRevoked.TYPE, request.reason, agent_id=agent_id) for agent_id in agent_ids),
            *(
                _draft(
                    TaskRevoked.TYPE,
                    request.reason,
                    task_id=task_id,
                    agent_id=state.tasks[task_id].grant.agent_id,
                )
                for task_id in task_ids
            ),
        ]

    made = [recorded.event for recorded in service.write(caller, ADMINS, request, plan, urgent=True)]
    return {
        "preview": False,
        "agents": [data_of(event, AgentRevoked).agent_id for event in made if event.type == AgentRevoked.TYPE],
        "tasks": [data_of(event, TaskCompleted).task_id for event in made if event.type == TaskRevoked.TYPE],
        "seqs": [event.seq for event in made],
    }


def _preview(state: State, now: str, request: requests.RevokeMany) -> Json:
    agent_ids, task_ids = _select(state, now, request)
    ending = state.tasks.with_descendants([*task_ids, *_tasks_of(state, agent_ids)])
    also = {task.grant.task_id for task in ending if now <= task.grant.expires_at} - set(task_ids)
    return {"preview": True, "agents": agent_ids, "tasks": task_ids, "also_ends": sorted(also)}


def _select(state: State, now: str, request: requests.RevokeMany) -> tuple[list[str], list[str]]:
    """Active agents and tasks, less the tasks that end anyway with one of the others."""
    for name in request.agents:
        if "*" not in name and name not in state.agents:
            raise NotFound(f"There is no agent {name}. Nothing was revoked.")
    for name in request.tasks:
        if "*" not in name and name not in state.tasks and state.tasks.ending(name) is None:
            raise NotFound(f"There is no task {name}. Nothing was revoked.")
    picks_agent, picks_task = _picker(request.agents), _picker(request.tasks)
    agent_ids = sorted(name for name, agent in state.agents.items() if agent.revoked_seq is None and picks_agent(name))
    picked = {
        name
        for name, task in state.tasks.items()
        if now <= task.grant.expires_at
        and (
            picks_task(name)
            or task.grant.delegator == request.delegator
            or (request.resource is not None and reaches(task.grant.scope, request.resource))
        )
    }
    with_agents = set(_tasks_of(state, agent_ids))
    ending = picked | with_agents
    task_ids = sorted(
        name
        for name in picked - with_agents
        if not any(above.grant.task_id in ending for above in state.tasks.lineage(state.tasks[name])[1:])
    )
    if len(agent_ids) + len(task_ids) > requests.MAX_REVOCATIONS:
        raise TooLarge(
            f"That picks {len(agent_ids) + len(task_ids):,} agents and tasks, and one request revokes at most "
            f"{requests.MAX_REVOCATIONS:,}. Revoke their agents, or pick fewer at a time."
        )
    return agent_ids, task_ids


def _picker(names: tuple[str, ...]) -> Callable[[str], bool]:
    exact, patterns = set(names), tuple(name for name in names if "*" in name)
    return lambda name: name in exact or matches_any(patterns, name)


def _tasks_of(state: State, agent_ids: list[str]) -> list[str]:
    return [task_id for agent_id in agent_ids for task_id in state.tasks.of_agent(agent_id)]
