"""Every administrative and reading call, described once. The two clients differ only in how they wait."""

from collections.abc import Mapping, Sequence
from typing import Any, Generic, Literal, NotRequired, TypedDict, TypeVar, Unpack
from urllib.parse import quote

from counterfoil.api.sdk.decision import Decision
from counterfoil.ledger.errors import InvalidInput

T = TypeVar("T")
Json = dict[str, Any]

QUESTION_SECONDS = 120.0


class Call(Generic[T]):
    def __init__(self, method: str, path: str, fields: Mapping[str, Any], *, slow: bool = False) -> None:
        self.method, self.path, self.slow = method, path, slow
        self.fields = {name: value for name, value in fields.items() if value is not None}
        self.idempotency_key: str | None = self.fields.pop("idempotency_key", None)
        self.wants_file = False


class Writing(TypedDict, total=False):
    note: str
    idempotency_key: str


class Paging(TypedDict, total=False):
    after: str | None
    limit: int


class Period(TypedDict, total=False):
    since: str
    until: str
    at: int | str


class Filters(Period, total=False):
    agent_id: str
    task_id: str
    action: str
    resource: str
    decision: Literal["ALLOW", "DENY"]
    code: str


class Scope(TypedDict, total=False):
    repo: str
    branch: str
    resources: Sequence[str]
    exclude: Sequence[str]


class Signals(TypedDict, total=False):
    confidence: float
    agreement: float
    age_seconds: float
    last_status: str


class Committing(TypedDict, total=False):
    args: Json
    observed: Json
    signals: Signals
    context: Json
    idempotency_key: str


class Recorded(TypedDict):
    seq: int
    entry: str


class NewKey(Recorded):
    key_id: str
    api_key: str


class Ended(Recorded):
    changed: bool


class Task(TypedDict):
    """One that has ended and left the server's memory has only the first three."""

    task_id: str
    agent_id: str
    status: NotRequired[Literal["active", "expired", "revoked", "completed"]]
    delegator: NotRequired[str]
    allowed_actions: NotRequired[list[str]]
    scope: NotRequired[Scope]
    expires_at: NotRequired[str]
    parent_task_id: NotRequired[str | None]


class NewTask(Task, Recorded):
    pass


class Agent(TypedDict):
    agent_id: str
    status: Literal["active", "revoked"]
    registered_seq: int
    revoked_seq: int | None


class Agents(TypedDict):
    agents: list[Agent]
    next: str | None


class Tasks(TypedDict):
    tasks: list[Task]
    next: str | None


class Event(Recorded):
    event: Json
    proof: str


class Rows(TypedDict):
    columns: list[dict[str, str]]
    rows: list[list[Any]]
    truncated: bool
    as_of: Json
    next: NotRequired[int | None]


def _post(path: str, /, **fields: Any) -> Call[Any]:
    return Call("POST", f"/v1/{path}", fields)


def _get(path: str, /, **fields: Any) -> Call[Any]:
    return Call("GET", f"/v1/{path}", fields)


def _ask(path: str, /, **fields: Any) -> Call[Any]:
    return Call("POST", f"/v1/{path}", fields, slow=True)


def _segment(name: str) -> str:
    if name in ("", ".", "..") or "/" in name:
        raise InvalidInput(f"{name!r} is not an id.")
    return quote(name, safe="")


def report_outcome(
    decision: Decision | int,
    outcome: Literal["done", "failed", "unknown"],
    *,
    status: int | None = None,
    **options: Unpack[Writing],
) -> Call[Recorded]:
    """Record what came of an allowed call."""
    seq = decision.seq if isinstance(decision, Decision) else decision
    return _post("outcomes", seq=seq, outcome=outcome, status=status, **options)


def observe(agent_id: str, task_id: str, action: str, resource: str) -> Call[Json]:
    """The ``values`` that a commit's guard would see now, and ``observed``, to pass to ``commit``."""
    return _post("observations", agent_id=agent_id, task_id=task_id, action=action, resource=resource)


def get_commit(seq: int) -> Call[Json]:
    """What came of a commit, after any approval. It is a report, and no permission."""
    return _get(f"commits/{seq:d}")


def report_facts(
    resource: str, facts: Json, *, if_version: int | None = None, **options: Unpack[Writing]
) -> Call[Json]:
    """Change some of a resource's facts. None removes one."""
    return _post("facts", resource=resource, facts=facts, if_version=if_version, **options)


def publish_contract(terms: Json, **options: Unpack[Writing]) -> Call[Json]:
    """Put a contract in force. ``terms`` is its TOML file, parsed."""
    return _post("contracts", terms=terms, **options)


def list_approvals() -> Call[Json]:
    """The commits that wait for a person."""
    return _get("approvals")


def answer_approval(seq: int, reason: str, *, approved: bool, **options: Unpack[Writing]) -> Call[Json]:
    """Approve or refuse one. On approval its guard runs again, and ``commit`` is the verdict."""
    return _post(f"approvals/{seq:d}", approved=approved, reason=reason, **options)


def score_run(
    run: str, *, success: bool | None = None, cost: float | None = None, **options: Unpack[Writing]
) -> Call[Recorded]:
    """Attach success and cost to a hardened run."""
    return _post(f"runs/{_segment(run)}/score", success=success, cost=cost, **options)


def register_agent(agent_id: str, **options: Unpack[Writing]) -> Call[NewKey]:
    """Register an agent. Its API key is given only this once."""
    return _post("agents", agent_id=agent_id, **options)


def revoke_agent(agent_id: str, reason: str, **options: Unpack[Writing]) -> Call[Ended]:
    """Revoke an agent for good, with its tasks and their sub-tasks."""
    return _post(f"agents/{_segment(agent_id)}/revoke", reason=reason, **options)


def issue_task(
    agent_id: str,
    allowed_actions: Sequence[str],
    scope: Scope,
    *,
    ttl_seconds: float | None = None,
    expires_at: str | None = None,
    task_id: str | None = None,
    delegator: str | None = None,
    parent_task_id: str | None = None,
    **options: Unpack[Writing],
) -> Call[NewTask]:
    """Grant actions on a scope, until ``ttl_seconds`` have passed or ``expires_at``."""
    grant = {"agent_id": agent_id, "allowed_actions": allowed_actions, "scope": scope}
    life = {"ttl_seconds": ttl_seconds, "expires_at": expires_at}
    return _post(
        "tasks", **grant, **life, task_id=task_id, delegator=delegator, parent_task_id=parent_task_id, **options
    )


def revoke_task(task_id: str, reason: str, **options: Unpack[Writing]) -> Call[Ended]:
    """Revoke a task and its sub-tasks."""
    return _post(f"tasks/{_segment(task_id)}/revoke", reason=reason, **options)


def complete_task(task_id: str, **options: Unpack[Writing]) -> Call[Ended]:
    """End a task that has been done."""
    return _post(f"tasks/{_segment(task_id)}/complete", **options)


def revoke_many(
    reason: str,
    *,
    preview: bool,
    agents: Sequence[str] | None = None,
    tasks: Sequence[str] | None = None,
    delegator: str | None = None,
    resource: str | None = None,
    **options: Unpack[Writing],
) -> Call[Json]:
    """Preview or make a revocation of all that any of the selectors picks."""
    picked = {"agents": agents, "tasks": tasks, "delegator": delegator, "resource": resource}
    return _post("revocations", reason=reason, preview=preview, **picked, **options)


def issue_key(
    name: str, role: Literal["admin", "agent", "enforcer", "auditor", "reporter", "owner"], **options: Unpack[Writing]
) -> Call[NewKey]:
    """Issue an API key, which is given only this once."""
    return _post("api-keys", name=name, role=role, **options)


def revoke_key(key_id: str, reason: str, **options: Unpack[Writing]) -> Call[Ended]:
    """Revoke an API key."""
    return _post(f"api-keys/{_segment(key_id)}/revoke", reason=reason, **options)


def list_agents(**paging: Unpack[Paging]) -> Call[Agents]:
    """One page. Pass its ``next`` as ``after`` for the following one."""
    return _get("agents", **paging)


def list_tasks(agent_id: str | None = None, **paging: Unpack[Paging]) -> Call[Tasks]:
    """One page of the active tasks."""
    return _get("tasks", agent_id=agent_id, **paging)


def list_keys(**paging: Unpack[Paging]) -> Call[Json]:
    """One page of the API keys, without their secrets."""
    return _get("api-keys", **paging)


def get_task(task_id: str) -> Call[Task]:
    """A task's grant, or how it ended."""
    return _get(f"tasks/{_segment(task_id)}")


def event(seq: int) -> Call[Event]:
    """One entry, with its proof file."""
    return _get(f"events/{seq:d}")


def status() -> Call[Json]:
    """Kafka lag, witnesses, the latest scheduled check, and findings."""
    return _get("status")


def query(sql: str, *, at: int | str | None = None, limit: int = 100) -> Call[Rows]:
    """Run one SELECT. ``truncated`` says if there are more rows than ``limit``."""
    return _ask("query", sql=sql, at=at, limit=limit)


def history(
    *, after: int | None = None, newest_first: bool = False, limit: int = 100, **filters: Unpack[Filters]
) -> Call[Rows]:
    """One page of the decisions that match."""
    return _ask("history", after=after, newest_first=newest_first, limit=limit, **filters)


def explain(seq: int) -> Call[Json]:
    """One decision, check by check."""
    return _ask("explain", seq=seq)


def replay(at: int | str | None = None, *, agent_id: str | None = None) -> Call[Json]:
    """Agents, tasks and keys as they stood."""
    return _ask("replay", at=at, agent_id=agent_id)


def who_can(action: str, resource: str, *, at: int | str | None = None) -> Call[Json]:
    """The tasks under which a call would have been allowed."""
    return _ask("who-can", action=action, resource=resource, at=at)


def incident(agent_id: str, **period: Unpack[Period]) -> Call[Json]:
    """What an agent did, could reach, and tried after its revocation."""
    return _ask("incident", agent_id=agent_id, **period)


def report(name: str, *, agent_id: str | None = None, limit: int = 100, **period: Unpack[Period]) -> Call[Rows]:
    """A standing report."""
    return _ask("report", name=name, agent_id=agent_id, limit=limit, **period)


def evidence(
    *, complete: bool = False, sample: int | None = None, seed: str | None = None, **filters: Unpack[Filters]
) -> Call[bytes]:
    """An evidence bundle, as the bytes of a zip file."""
    call = _ask("evidence", complete=complete, sample=sample, seed=seed, **filters)
    call.wants_file = True
    return call
