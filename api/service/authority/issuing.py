"""Creating a log, and the writes that give authority: agents, tasks and API keys."""

import secrets
from collections.abc import Callable
from contextlib import closing
from typing import TypedDict

from msgspec.structs import replace

from counterfoil.analytics.moments import exact_time
from counterfoil.api.service.authority import operations as ops
from counterfoil.api.service.callers import Actor, Caller, Mint
from counterfoil.api.service.core import Service, handles, signed
from counterfoil.api.service.operation import check_id
from counterfoil.api.settings import Settings
from counterfoil.ledger.errors import Conflict, InvalidInput, NotFound
from counterfoil.ledger.format.entry import Draft
from counterfoil.ledger.format.notes import Signer, VerifierKey
from counterfoil.ledger.format.times import Clock, add_seconds, seconds_between, system_clock
from counterfoil.ledger.home import Home
from counterfoil.ledger.store import open_store
from counterfoil.ledger.write.batch import Batch, Recorded
from counterfoil.ledger.write.creation import create_log
from counterfoil.projections.events.authority import AgentRegistered, ApiKeyIssued, TaskGrant
from counterfoil.projections.events.base import Data, data_of
from counterfoil.projections.roles import ADMINS
from counterfoil.projections.rules import grants
from counterfoil.projections.state.live import State
from counterfoil.projections.state.tasks import Task
from counterfoil.projections.state.views import grant_view


class Created(TypedDict):
    origin: str
    verifier_key: str
    admin_key: str
    home: str
    store: str


def init(
    settings: Settings,
    origin: str,
    server_role: str | None = None,
    clock: Clock = system_clock,
    first: Callable[[VerifierKey], list[Draft]] = lambda key: [],
) -> Created:
    caller, home = Caller.local(), Home(settings.home, settings.key_passphrase)
    mint, admin_keys = Mint(caller), []

    def first_admin(signer: Signer) -> list[Draft]:
        issued = mint.issue("admin", "initial", signer)
        admin_keys.append(mint.api_key(issued.key_id, signer))
        return [*first(signer.key), issued.draft()]

    with closing(open_store(settings.database_url, home.embedded_store_path)) as store:
        actor = caller.identify(State(), ADMINS).name
        key = create_log(store, home, State(), origin, actor, first_admin, server_role=server_role, clock=clock)
    return {
        "origin": origin,
        "verifier_key": str(key),
        "admin_key": admin_keys[0],
        "home": str(home.path),
        "store": store.label,
    }


@handles(ops.RegisterAgent)
def register_agent(service: Service, caller: Caller, request: ops.RegisterAgent) -> ops.NewAgent:
    check_id("agent_id", request.agent_id)
    mint = Mint(caller)

    def plan(batch: Batch[State], actor: Actor) -> list[Data]:
        if agent := batch.state.agents.get(request.agent_id):
            ended = "" if agent.revoked_seq is None else " and revoked, which is final"
            raise Conflict(f"Agent {agent.agent_id} has already been registered{ended}. Choose another id.")
        return [AgentRegistered(request.agent_id), mint.issue("agent", request.agent_id, batch.signer())]

    registration, key = service.write(caller, request, plan)
    return {"agent_id": request.agent_id, **_new_key(service, mint, key), **signed(registration)}


@handles(ops.IssueKey)
def issue_key(service: Service, caller: Caller, request: ops.IssueKey) -> ops.NewRoleKey:
    check_id("name", request.name)
    mint = Mint(caller)

    def plan(batch: Batch[State], actor: Actor) -> list[Data]:
        if request.role == "agent":
            _require_active_agent(batch.state, request.name)
        return [mint.issue(request.role, request.name, batch.signer())]

    (key,) = service.write(caller, request, plan)
    return {"role": request.role, "name": request.name, **_new_key(service, mint, key)}


def _new_key(service: Service, mint: Mint, recorded: Recorded) -> ops.NewKey:
    key_id = data_of(recorded.event, ApiKeyIssued).key_id
    signer = service.home.keyring.signer_for(service.chain.key_of(recorded.event.seq))
    return {"key_id": key_id, "api_key": mint.api_key(key_id, signer), **signed(recorded)}


@handles(ops.IssueTask)
def issue_task(service: Service, caller: Caller, request: ops.IssueTask) -> ops.NewTask:
    task_id, actions = request.task_id or f"task-{secrets.token_hex(8)}", tuple(request.allowed_actions)
    check_id("task_id", task_id)
    grants.check_actions(actions)
    grants.check_scope(request.scope)
    if (request.ttl_seconds is None) == (request.expires_at is None):
        raise InvalidInput("A task must expire: give `ttl_seconds` or `expires_at`, and not both.")

    def plan(batch: Batch[State], actor: Actor) -> list[Data]:
        state = batch.state
        _require_active_agent(state, request.agent_id)
        if task_id in state.tasks or state.tasks.ending(task_id):
            raise Conflict(f"Task {task_id} has already been issued, and a task never changes. Choose another id.")
        expires_at = _expiry(request, batch.time, service.settings.max_task_ttl_seconds)
        grant = TaskGrant(
            task_id, request.agent_id, request.delegator or actor.name, actions, request.scope, expires_at
        )
        if request.parent_task_id is not None:
            grant = _under(_active_parent(state, request.parent_task_id, batch.time), grant, request)
        return [grant]

    (issued,) = service.write(caller, request, plan)
    return {**grant_view(data_of(issued.event, TaskGrant)), **signed(issued)}


def _expiry(request: ops.IssueTask, now: str, max_ttl_seconds: float) -> str:
    expires_at = None if request.expires_at is None else exact_time("expires_at", request.expires_at)
    ttl_seconds = seconds_between(now, expires_at) if expires_at else request.ttl_seconds or 0
    if ttl_seconds <= 0:
        raise InvalidInput(f"`expires_at` has passed: it is now {now}.")
    if ttl_seconds > max_ttl_seconds:
        raise InvalidInput(
            f"A task may live for at most {max_ttl_seconds:.0f} seconds. "
            "Ask for less, or raise COUNTERFOIL_MAX_TASK_TTL where the log is written."
        )
    return expires_at or add_seconds(now, ttl_seconds)


def _active_parent(state: State, task_id: str, now: str) -> Task:
    parent = state.tasks.get(task_id)
    if parent is None and state.tasks.ending(task_id) is None:
        raise NotFound(f"There is no task {task_id} to be the parent.")
    if parent is None or parent.grant.expires_at <= now:
        raise Conflict(f"The parent task {task_id} has ended.")
    grants.check_depth(len(state.tasks.lineage(parent)))
    return parent


def _under(parent: Task, grant: TaskGrant, request: ops.IssueTask) -> TaskGrant:
    """A sub-task states its parent's exclusions too, and a lifetime stops short at the parent's end."""
    above = parent.grant
    scope = replace(grant.scope, exclude=tuple(dict.fromkeys(above.scope.exclude + grant.scope.exclude)))
    grant = replace(
        grant,
        scope=scope,
        parent_task_id=above.task_id,
        delegator=request.delegator or f"agent:{above.agent_id}",
        expires_at=grant.expires_at if request.expires_at else min(grant.expires_at, above.expires_at),
    )
    grants.check_narrows(grant, above)
    return grant


def _require_active_agent(state: State, agent_id: str) -> None:
    if agent_id not in state.agents:
        raise NotFound(f"There is no agent {agent_id}. Register it first.")
    if state.agents[agent_id].revoked_seq is not None:
        raise Conflict(f"Agent {agent_id} is revoked, which is final.")
