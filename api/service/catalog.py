"""Every operation, once. The HTTP server, its OpenAPI document and the command line are all driven by this."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

from counterfoil.api.service import requests
from counterfoil.api.service.authority import issuing, revoking
from counterfoil.api.service.callers import Caller
from counterfoil.api.service.core import Service
from counterfoil.api.service.deciding import committing, contracting, decisions, operations, outcomes
from counterfoil.api.service.forensics import asking, reading
from counterfoil.api.service.forensics import operations as inquiries
from counterfoil.api.service.forensics.asking import Download
from counterfoil.api.service.ingest import denials, runs
from counterfoil.api.service.oversight import retention, status
from counterfoil.projections.state.views import Json

Result = Json | str | Download


class Operation(NamedTuple):
    method: Literal["GET", "POST"]
    path: str  # its {names} are fields of the request
    request: type[requests.Request]
    run: Callable[[Service, Caller, Any], Result]
    summary: str
    status: int = 200


def _get(path: str, request: type[requests.Request], run: Callable[..., Result], summary: str) -> Operation:
    return Operation("GET", path, request, run, summary)


def _post(path: str, request: type[requests.Request], run: Callable[..., Result], summary: str) -> Operation:
    return Operation("POST", path, request, run, summary)


def _create(path: str, request: type[requests.Request], run: Callable[..., Result], summary: str) -> Operation:
    return Operation("POST", path, request, run, summary, 201)


def _question(name: str, request: type[requests.Request], summary: str) -> Operation:
    return Operation("POST", f"/v1/{name.replace('_', '-')}", request, partial(asking.ask, name), summary)


OPERATIONS: dict[str, Operation] = {
    "authorize": _post("/v1/authorize", requests.Authorize, decisions.authorize, "Decide a call and record it"),
    "commit": _post("/v1/commits", operations.Commit, committing.commit, "Decide a commit, and apply its effect"),
    "show_commit": _get("/v1/commits/{seq}", requests.OneEvent, committing.show_commit, "What came of a commit"),
    "observe": _post("/v1/observations", operations.Observe, committing.observe, "What a commit's guard would see"),
    "list_approvals": _get(
        "/v1/approvals", requests.Nothing, committing.list_approvals, "Commits that wait for a person"
    ),
    "answer_approval": _post(
        "/v1/approvals/{seq}", operations.AnswerApproval, committing.answer_approval, "Approve or refuse one"
    ),
    "publish_contract": _post(
        "/v1/contracts", operations.PublishContract, contracting.publish_contract, "Publish a contract"
    ),
    "withdraw_contract": _post(
        "/v1/contracts/withdraw", operations.WithdrawContract, contracting.withdraw_contract, "Withdraw a contract"
    ),
    "list_contracts": _get(
        "/v1/contracts", requests.Nothing, contracting.list_contracts, "List the contracts in force"
    ),
    "report_facts": _create("/v1/facts", operations.ReportFacts, contracting.report_facts, "Report a resource's facts"),
    "show_facts": _get("/v1/facts", operations.OneResource, contracting.show_facts, "Show a resource's facts"),
    "outlook": _post("/v1/outlook", requests.Outlook, decisions.outlook, "What a task would allow; no permission"),
    "report_outcome": _create(
        "/v1/outcomes", requests.ReportOutcome, outcomes.report_outcome, "Record what came of an allowed call"
    ),
    "report_minting": _create(
        "/v1/credentials", requests.ReportMinting, outcomes.report_minting, "Record that a credential was minted"
    ),
    "report_unminting": _create(
        "/v1/credentials/revoked", requests.ReportUnminting, outcomes.report_unminting, "Record that one was revoked"
    ),
    "identity": _get("/v1/identity", requests.Nothing, reading.identity, "Whose key this is, and the log's keys"),
    "register_agent": _create(
        "/v1/agents", requests.RegisterAgent, issuing.register_agent, "Register an agent and issue its key"
    ),
    "list_agents": _get("/v1/agents", requests.Listing, reading.list_agents, "List agents"),
    "revoke_agent": _post(
        "/v1/agents/{agent_id}/revoke", requests.RevokeAgent, revoking.revoke_agent, "Revoke an agent"
    ),
    "issue_task": _create("/v1/tasks", requests.IssueTask, issuing.issue_task, "Issue a task"),
    "list_tasks": _get("/v1/tasks", requests.ListTasks, reading.list_tasks, "List active tasks"),
    "show_task": _get("/v1/tasks/{task_id}", requests.OneTask, reading.show_task, "Show a task"),
    "revoke_task": _post("/v1/tasks/{task_id}/revoke", requests.RevokeTask, revoking.revoke_task, "Revoke a task"),
    "complete_task": _post(
        "/v1/tasks/{task_id}/complete", requests.CompleteTask, revoking.complete_task, "Complete a task"
    ),
    "revoke_many": _post(
        "/v1/revocations", requests.RevokeMany, revoking.revoke_many, "Preview or make a bulk revocation"
    ),
    "issue_key": _create("/v1/api-keys", requests.IssueKey, issuing.issue_key, "Issue an API key"),
    "list_keys": _get("/v1/api-keys", requests.Listing, reading.list_keys, "List API keys"),
    "revoke_key": _post("/v1/api-keys/{key_id}/revoke", requests.RevokeKey, revoking.revoke_key, "Revoke an API key"),
    "signing_keys": _get("/v1/signing-keys", requests.Nothing, reading.signing_keys, "List the log's signing keys"),
    "generate_signing_key": _create(
        "/v1/signing-keys",
        requests.Nothing,
        issuing.generate_signing_key,
        "Make a signing key for a later rotation",
    ),
    "rotate_signing_key": _post(
        "/v1/signing-keys/rotate",
        requests.RotateSigningKey,
        issuing.rotate_signing_key,
        "Change the signing key",
    ),
    "report_denials": _create(
        "/v1/denials", denials.ReportDenials, denials.report_denials, "Record other systems' denials"
    ),
    "start_run": _create("/v1/runs", runs.RunStarted, runs.report_run, "Record that a run starts"),
    "probe_run": _create("/v1/runs/{run}/probes", runs.RunProbed, runs.report_run, "Record its probes"),
    "end_run": _create("/v1/runs/{run}/end", runs.RunEnded, runs.report_run, "Record its end"),
    "score_run": _create("/v1/runs/{run}/score", runs.RunScored, runs.report_run, "Attach success and cost"),
    "event": _get("/v1/events/{seq}", requests.OneEvent, reading.event, "One entry with its proof"),
    "proof": _get("/v1/events/{seq}/proof", requests.OneEvent, reading.proof, "A C2SP proof file"),
    "private": _get("/v1/events/{seq}/private", requests.OneEvent, reading.private, "An event's private part"),
    "consistency": _get("/v1/consistency/{old_size}", requests.Consistency, reading.consistency, "A consistency proof"),
    "status": _get("/v1/status", requests.Nothing, status.status, "Kafka lag, witnesses, scheduled checks, alarms"),
    "announce_export": _post("/v1/exports", requests.Nothing, reading.announce_export, "Record that an export begins"),
    "update_archive": _post(
        "/v1/archive/update", requests.Nothing, asking.update_archive, "Bring the archive up to date"
    ),
    "verify_archive": _post(
        "/v1/archive/verify", requests.Nothing, asking.verify_archive, "Check and mend the archive"
    ),
    "query": _question("query", inquiries.Query, "Run one SELECT"),
    "history": _question("history", inquiries.History, "Decisions that match a filter"),
    "explain": _question("explain", inquiries.Explain, "One decision, check by check"),
    "replay": _question("replay", inquiries.Replay, "State as it stood"),
    "diff": _question("diff", inquiries.Diff, "What changed between two points"),
    "who_can": _question("who_can", inquiries.WhoCan, "Who could make a call"),
    "incident": _question("incident", inquiries.Incident, "One agent's incident"),
    "what_if": _question("what_if", inquiries.WhatIf, "Decisions that a change would flip"),
    "report": _question("report", inquiries.Report, "A standing report"),
    "evidence": _post("/v1/evidence", inquiries.Evidence, asking.evidence, "An evidence bundle"),
    "erase": _post("/v1/erasures", requests.Erase, retention.erase, "Preview or make an erasure"),
    "place_hold": _create("/v1/holds", requests.PlaceHold, retention.place_hold, "Place a legal hold"),
    "list_holds": _get("/v1/holds", requests.Nothing, retention.list_holds, "List the legal holds in force"),
    "release_hold": _post(
        "/v1/holds/{hold_id}/release", requests.ReleaseHold, retention.release_hold, "Release a hold"
    ),
}

REVOCATIONS = frozenset(OPERATIONS[name] for name in ("revoke_agent", "revoke_task", "revoke_key", "revoke_many"))
