"""Commands that grant, revoke and decide."""

import sys
from typing import Any, get_args

import click

from counterfoil.api.cli import describe, terminal
from counterfoil.api.cli.invocation import (
    FINDING,
    Duration,
    Invocation,
    idempotency_option,
    invoked,
    max_task_ttl_option,
    note_option,
    reason_option,
)
from counterfoil.api.service.authority.operations import (
    CompleteTask,
    Ended,
    GenerateSigningKey,
    IssueKey,
    IssueTask,
    ListAgents,
    Listing,
    ListKeys,
    ListSigningKeys,
    ListTasks,
    NewKey,
    RegisterAgent,
    RevokeAgent,
    RevokeKey,
    RevokeMany,
    RevokeTask,
    RotateSigningKey,
    ShowTask,
)
from counterfoil.api.service.bodies import parse_json
from counterfoil.api.service.deciding.operations import Authorize
from counterfoil.ledger.errors import InvalidInput
from counterfoil.projections.roles import Role


def _everything(run: Invocation, operation: type[Listing[Any]], kind: str, **fields: Any) -> list[Any]:
    rows = []
    after = None
    while True:
        page = run.call(operation, after=after, **fields)
        rows += page[kind]
        if (after := page["next"]) is None:
            return rows


def _ended(run: Invocation, answer: Ended, thing: str, verb: str) -> None:
    told = f"{verb} {thing} in event" if answer["changed"] else f"Nothing to do: {thing} ended in event"
    run.show(answer, f"{told} {answer['seq']}.")


def _secret(answer: NewKey) -> list[str]:
    return [f"  API key: {answer['api_key']}", "The key is shown only this once."]


@click.group()
def agent() -> None:
    """Register, list and revoke agents."""


@agent.command("register")
@click.argument("agent_id")
@note_option
@idempotency_option
@invoked
def register_agent(run: Invocation, **fields: Any) -> None:
    """Register an agent and issue its API key, which only lets it ask."""
    answer = run.call(RegisterAgent, **fields)
    run.show(answer, f"Registered {answer['agent_id']} in event {answer['seq']}.", *_secret(answer))


@agent.command("list")
@invoked
def list_agents(run: Invocation) -> None:
    """List agents."""
    rows = _everything(run, ListAgents, "agents")
    run.show(
        {"agents": rows},
        *terminal.records(rows, "agent_id", "status", "registered_seq", "revoked_seq", empty="No agents."),
    )


@agent.command("revoke")
@click.argument("agent_id")
@reason_option
@note_option
@idempotency_option
@invoked
def revoke_agent(run: Invocation, **fields: Any) -> None:
    """Revoke an agent, its tasks and their sub-tasks. This is final."""
    _ended(run, run.call(RevokeAgent, **fields), f"agent {fields['agent_id']}", "Revoked")


@click.group()
def task() -> None:
    """Issue, list, complete and revoke tasks."""


@task.command("issue")
@click.option("--agent", "agent_id", required=True, metavar="ID")
@click.option(
    "--action",
    "allowed_actions",
    required=True,
    multiple=True,
    metavar="NAME",
    help="Such as repo.read or repo.*; repeat for more.",
)
@click.option("--repo", metavar="PATTERN", help="Such as acme/api.")
@click.option("--branch", metavar="PATTERN", help="With --repo.")
@click.option("--resource", "resources", multiple=True, metavar="PATTERN", help="Instead of --repo; repeat for more.")
@click.option("--exclude", multiple=True, metavar="PATTERN", help="Resources to leave out.")
@click.option("--ttl", "ttl_seconds", type=Duration(), help="How long it lives, such as 30m.")
@click.option("--expires-at", metavar="TIME", help="Instead of --ttl; RFC 3339.")
@click.option("--id", "task_id", metavar="ID", help="Default: a random one.")
@click.option("--delegator", metavar="NAME", help="On whose behalf. Default: you, or the parent's agent.")
@click.option("--parent", "parent_task_id", metavar="ID", help="Make a sub-task, which can only narrow this one.")
@note_option
@idempotency_option
@max_task_ttl_option
@invoked
def issue_task(run: Invocation, **fields: Any) -> None:
    """Give an agent expiring authority."""
    if (fields["ttl_seconds"] is None) == (fields["expires_at"] is None):
        raise InvalidInput("A task must expire: give --ttl or --expires-at, and not both.")
    scope = {name: fields.pop(name) for name in ("repo", "branch", "resources", "exclude")}
    answer = run.call(IssueTask, scope=scope, **fields)
    run.show(
        answer,
        f"Issued {answer['task_id']} in event {answer['seq']}.",
        *terminal.indented(describe.tasks([answer])),
    )


@task.command("list")
@click.option("--agent", "agent_id", metavar="ID")
@invoked
def list_tasks(run: Invocation, agent_id: str | None) -> None:
    """List active tasks."""
    rows = _everything(run, ListTasks, "tasks", agent_id=agent_id)
    run.show({"tasks": rows}, *(describe.tasks(rows) if rows else ["No active tasks."]))


@task.command("show")
@click.argument("task_id")
@invoked
def show_task(run: Invocation, task_id: str) -> None:
    """Show a task's grant, or how it ended."""
    answer = run.call(ShowTask, task_id=task_id)
    run.show(
        answer,
        *terminal.fields({**answer, "scope": describe.scope(answer["scope"]) if "scope" in answer else None}),
    )


@task.command("complete")
@click.argument("task_id")
@note_option
@idempotency_option
@invoked
def complete_task(run: Invocation, **fields: Any) -> None:
    """End a task whose work is done, and its sub-tasks."""
    _ended(run, run.call(CompleteTask, **fields), f"task {fields['task_id']}", "Completed")


@task.command("revoke")
@click.argument("task_id")
@reason_option
@note_option
@idempotency_option
@invoked
def revoke_task(run: Invocation, **fields: Any) -> None:
    """Revoke a task and its sub-tasks. This is final."""
    _ended(run, run.call(RevokeTask, **fields), f"task {fields['task_id']}", "Revoked")


@click.command()
@click.option("--agent", "agents", multiple=True, metavar="PATTERN", help="Agents, by id or such as 'deploy-*'.")
@click.option("--task", "tasks", multiple=True, metavar="PATTERN", help="Tasks, by id or pattern.")
@click.option("--delegator", metavar="NAME", help="Every task that this person delegated.")
@click.option("--resource", metavar="PATTERN", help="Every task that can reach such a resource.")
@reason_option
@click.option("--preview", is_flag=True, help="Show what would end, and stop.")
@click.option("--yes", is_flag=True, help="Revoke without showing and asking.")
@note_option
@idempotency_option
@invoked
def revoke(run: Invocation, preview: bool, yes: bool, **fields: Any) -> None:
    """Revoke many agents and tasks at once, after a preview."""
    if preview or not yes:
        seen = run.call(RevokeMany, preview=True, **fields)
        ending = {"Agents": seen["agents"], "Tasks": seen["tasks"], "Ending with them": seen["also_ends"]}
        lines = [f"{title} ({len(names)}): {', '.join(names) or 'none'}" for title, names in ending.items()]
        if preview or not (seen["agents"] or seen["tasks"]):
            run.show(seen, *lines, "Nothing was revoked.")
            return
        terminal.confirm(lines, "Revoke these? It is final.")
    done = run.call(RevokeMany, preview=False, **fields)
    run.show(
        done,
        f"Revoked {describe.count(len(done['agents']), 'agent')} and {describe.count(len(done['tasks']), 'task')}.",
    )


@click.group()
def key() -> None:
    """Issue, list and revoke API keys."""


@key.command("issue")
@click.argument("name")
@click.option("--role", required=True, type=click.Choice(get_args(Role)))
@note_option
@idempotency_option
@invoked
def issue_key(run: Invocation, **fields: Any) -> None:
    """Issue an API key. NAME appears in its events; for an agent's key it is the agent's id."""
    answer = run.call(IssueKey, **fields)
    run.show(answer, f"Issued {answer['role']} key {answer['key_id']} in event {answer['seq']}.", *_secret(answer))


@key.command("list")
@invoked
def list_keys(run: Invocation) -> None:
    """List API keys."""
    rows = _everything(run, ListKeys, "api_keys")
    run.show(
        {"api_keys": rows}, *terminal.records(rows, "key_id", "role", "name", "status", "issued_seq", "revoked_seq")
    )


@key.command("revoke")
@click.argument("key_id")
@reason_option
@note_option
@idempotency_option
@invoked
def revoke_key(run: Invocation, **fields: Any) -> None:
    """Revoke an API key. This is final."""
    _ended(run, run.call(RevokeKey, **fields), f"key {fields['key_id']}", "Revoked")


@click.group("signing-key")
def signing_key() -> None:
    """Rotate the key that signs the log, and list those it has had."""


@signing_key.command("generate")
@invoked
def generate_signing_key(run: Invocation) -> None:
    """Make a signing key, to copy to every server before rotating."""
    answer = run.call(GenerateSigningKey)
    run.show(
        answer,
        f"Copy {answer['file']} into every server's home, then run:",
        f"  counterfoil signing-key rotate --to {answer['verifier_key']}",
    )


@signing_key.command("rotate")
@click.option("--to", "verifier_key", metavar="VKEY", help="A key from `signing-key generate`. Default: make one now.")
@note_option
@idempotency_option
@invoked
def rotate_signing_key(run: Invocation, **fields: Any) -> None:
    """Change the signing key. Verifiers follow from the key that they trust."""
    answer = run.call(RotateSigningKey, **fields)
    run.show(
        answer,
        f"From event {answer['seq'] + 1} the log is signed by {answer['verifier_key']}",
        f"Back up {answer['file']}. A server whose home lacks that file denies until it has it.",
    )


@signing_key.command("history")
@invoked
def signing_keys(run: Invocation) -> None:
    """List the signing keys that the log has had."""
    keys = run.call(ListSigningKeys)["keys"]
    run.show(
        {"keys": keys},
        *(
            f"{one['verifier_key']}  named in event {one['named_at_seq']}{', in force' * one['in_force']}"
            for one in keys
        ),
    )


@click.command()
@click.option("--agent", "agent_id", required=True, metavar="ID")
@click.option("--task", "task_id", required=True, metavar="ID")
@click.option("--action", required=True, metavar="NAME")
@click.option("--resource", required=True, metavar="NAME")
@click.option("--context", metavar="JSON", help="An object, kept in the erasable private part.")
@invoked
def authorize(run: Invocation, context: str | None, **fields: Any) -> None:
    """Decide one call and record it. Only ALLOW exits with 0."""
    with run.denying():
        answer = run.call(Authorize, context=context and parse_json(context, "--context"), **fields)
    run.show(answer, f"{answer['decision']}: {answer['reason']} (event {answer['seq']})")
    if answer["decision"] != "ALLOW":
        sys.exit(FINDING)
