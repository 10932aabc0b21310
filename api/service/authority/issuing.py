"""Creating a log, and the writes that give authority: agents, tasks, API keys and signing keys."""

import secrets
from collections.abc import Callable
from contextlib import closing
from datetime import datetime
from functools import cache

import msgspec
from msgspec.structs import replace

from counterfoil.api.service import requests
from counterfoil.api.service.callers import Actor, Caller, Mint
from counterfoil.api.service.core import Service
from counterfoil.api.settings import Settings
from counterfoil.ledger.errors import Conflict, InvalidInput, NotFound
from counterfoil.ledger.format.entry import KEY_ROTATED, Draft
from counterfoil.ledger.format.notes import Signer, VerifierKey
from counterfoil.ledger.format.times import Clock, add_seconds, format_time, seconds_between, system_clock
from counterfoil.ledger.home import Home
from counterfoil.ledger.store import open_store
from counterfoil.ledger.write.batch import Batch, Recorded
from counterfoil.ledger.write.creation import create_log
from counterfoil.projections.events.authority import AgentRegistered, ApiKeyIssued, TaskGrant
from counterfoil.projections.events.base import data_of
from counterfoil.projections.roles import ADMINS
from counterfoil.projections.rules import grants
from counterfoil.projections.state.live import State
from counterfoil.projections.state.tasks import Task
from counterfoil.projections.state.views import Json


def init(
    settings: Settings,
    origin: str,
    server_role: str | None = None,
    clock: Clock = system_clock,
    first: Callable[[VerifierKey], list[Draft]] = lambda key: [],
) -> Json:
    caller, home = Caller.local(), Home(settings.home, settings.key_passphrase)
    mint, admin_keys = Mint(caller), []

    def first_admin(signer: Signer) -> list[Draft]:
        draft = mint.draft("admin", "initial", signer)
        admin_keys.append(mint.api_key(draft.data["key_id"], signer))
        return [*first(signer.key), draft]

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


def recorded_as(recorded: Recorded) -> Json:
    return {"seq": recorded.event.seq, "entry": recorded.entry.decode()}


def register_agent(service: Service, caller: Caller, request: requests.RegisterAgent) -> Json:
    requests.check_id("agent_id", request.agent_id)
    mint = Mint(caller)

    def plan(batch: Batch[State], actor: Actor) -> list[Draft]:
        if agent := batch.state.agents.get(request.agent_id):
            ended = "" if agent.revoked_seq is None else " and revoked, which is final"
            raise Conflict(f"Agent {agent.agent_id} has already been registered{ended}. Choose another id.")
        registration = Draft(AgentRegistered.TYPE, {"agent_id": request.agent_id})
        return [registration, mint.draft("agent", request.agent_id, batch.signer())]

    registration, key = service.write(caller, ADMINS, request, plan)
    return {"agent_id": request.agent_id, **_secret(service, mint, key), **recorded_as(registration)}


def issue_key(service: Service, caller: Caller, request: requests.IssueKey) -> Json:
    requests.check_id("name", request.name)
    mint = Mint(caller)

    def plan(batch: Batch[State], actor: Actor) -> list[Draft]:
        if request.role == "agent":
            _require_active_agent(batch.state, request.name)
        return [mint.draft(request.role, request.name, batch.signer())]

    (key,) = service.write(caller, ADMINS, request, plan)
    return {"role": request.role, "name": request.name, **_secret(service, mint, key), **recorded_as(key)}


def _secret(service: Service, mint: Mint, recorded: Recorded) -> Json:
    key_id = data_of(recorded.event, ApiKeyIssued).key_id
    signer = service.home.keyring.signer_for(service.chain.key_of(recorded.event.seq))
    return {"key_id": key_id, "api_key": mint.api_key(key_id, signer)}


def issue_task(service: Service, caller: Caller, request: requests.IssueTask) -> Json:
    task_id = request.task_id or f"task-{secrets.token_hex(8)}"
    requests.check_id("task_id", task_id)
    grants.check_actions(request.allowed_actions)
    grants.check_scope(request.scope)
    if (request.ttl_seconds is None) == (request.expires_at is None):
        raise InvalidInput("A task must expire: give `ttl_seconds` or `expires_at`, and not both.")

    def plan(batch: Batch[State], actor: Actor) -> list[Draft]:
        state = batch.state
        _require_active_agent(state, request.agent_id)
        if task_id in state.tasks or state.tasks.ending(task_id):
            raise Conflict(f"Task {task_id} has already been issued, and a task never changes. Choose another id.")
        expires_at = _expiry(request, batch.time, service.settings.max_task_ttl_seconds)
        delegator = request.delegator or actor.name
        grant = TaskGrant(task_id, request.agent_id, delegator, request.allowed_actions, request.scope, expires_at)
        if request.parent_task_id is not None:
            grant = _under(_active_parent(state, request.parent_task_id, batch.time), grant, request)
        return [Draft(TaskGrant.TYPE, msgspec.to_builtins(grant))]

    (issued,) = service.write(caller, ADMINS, request, plan)
    grant = msgspec.json.decode(msgspec.json.encode(data_of(issued.event, TaskGrant)))
    return {**grant, **recorded_as(issued)}


def _expiry(request: requests.IssueTask, now: str, max_ttl_seconds: float) -> str:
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


def _under(parent: Task, grant: TaskGrant, request: requests.IssueTask) -> TaskGrant:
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


def exact_time(field: str, text: str) -> str:
    try:
        moment = datetime.fromisoformat(text)
        if moment.tzinfo:
            return format_time(moment)
    except (ValueError, OverflowError):
        pass
    raise InvalidInput(f"`{field}` must be an RFC 3339 time with a zone, such as 2026-03-14T09:30:00Z.")


def generate_signing_key(service: Service, caller: Caller, request: requests.Nothing) -> Json:
    """Make a key without using it, so that it can be copied to every server before a rotation."""
    service.permit(caller, ADMINS)
    key = service.home.keyring.generate(service.signer().key.name).key
    return {"verifier_key": str(key), "file": f"keys/{key.id}.key"}


def rotate_signing_key(service: Service, caller: Caller, request: requests.RotateSigningKey) -> Json:
    keyring = service.home.keyring
    staged = VerifierKey.parse(request.verifier_key) if request.verifier_key else None
    generated = cache(lambda origin: keyring.generate(origin).key)

    def plan(batch: Batch[State], actor: Actor) -> list[Draft]:
        key = staged or generated(batch.chain.key.name)
        if key.name != batch.chain.key.name or any(key == period.key for period in batch.chain.keys):
            raise Conflict("That key is another log's, or has been used before. Generate a new one.")
        if key not in keyring.public_keys():
            raise NotFound(f"Signing key {key.id} is not in the home. Copy keys/{key.id}.key there first.")
        keyring.signer_for(key)  # one that cannot be opened would end the log
        return [Draft(KEY_ROTATED, {"verifier_key": str(key)})]

    (rotated,) = service.write(caller, ADMINS, request, plan)
    key = VerifierKey.parse(msgspec.json.decode(rotated.event.data)["verifier_key"])
    return {"verifier_key": str(key), "file": f"keys/{key.id}.key", **recorded_as(rotated)}
