"""Commands for hardened runs."""

import json
import os
import secrets
import sys
from pathlib import Path
from typing import Any

import click

from counterfoil.api.cli import describe, terminal
from counterfoil.api.cli.flags import command as from_operation
from counterfoil.api.cli.invocation import Duration, Invocation, invoked
from counterfoil.api.service.ingest.operations import ScoreRun
from counterfoil.ledger.errors import InvalidInput

_SOLUTIONS = ["attempt", "reference", "alternative"]


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True)
@click.option("--level", required=True, metavar="LEVEL", help="control, non-root, high, or one in --levels.")
@click.option("--levels", type=Path, metavar="FILE", help="More levels, in TOML.")
@click.option("--agent", "agent_id", default="unnamed", metavar="ID", help="Whose run it is.")
@click.option("--task", "task_id", metavar="ID", help="The proxy decides by it. Without one, it allows nothing.")
@click.option("--workspace", type=Path, default=".", metavar="DIR", help="Default: this folder.")
@click.option("--gateway", metavar="URL", help="What http://gateway/ leads to.")
@click.option("--user", default="nobody", show_default=True, help="Who the command runs as, if you are root.")
@click.option("--timeout", "budget_seconds", type=Duration(), help="Its budget, after which it is killed.")
@click.option("--id", "name", metavar="ID", help="The run's id. Default: a random one.")
@click.option("--job", metavar="NAME", help="What it attempts, for comparing levels. Default: the program's name.")
@click.option("--solution", type=click.Choice(_SOLUTIONS), default="attempt", help="What sort of solution it runs.")
@invoked
def run_command(
    run: Invocation,
    command: tuple[str, ...],
    level: str,
    levels: Path | None,
    workspace: Path,
    gateway: str | None,
    user: str,
    name: str | None,
    **about: Any,
) -> None:
    """Run a command at a policy level, and record what it is refused.

    Put -- before COMMAND. Its exit status and signals pass through.
    """
    from counterfoil.api.sandbox.launcher import Plan, Run
    from counterfoil.api.sandbox.levels import read_level
    from counterfoil.api.urls import require_http_url

    policy, workspace, program = read_level(level, levels), workspace.resolve(), Path(command[0]).name or "?"
    if not workspace.is_dir():
        raise InvalidInput(f"The workspace {workspace} is not a folder.")
    place = require_http_url(gateway, "--gateway") if gateway else None
    if place and (place.scheme != "http" or not policy.proxy_only):
        raise InvalidInput("--gateway is an http:// URL, and goes with a level that has the proxy.")
    if about["task_id"] and about["agent_id"] == "unnamed":
        raise InvalidInput("--task goes with the --agent that holds it.")
    about |= {
        "run": name or f"run-{secrets.token_hex(6)}",
        "level": level,
        "restrictions": policy.restrictions,
        "nist": policy.nist,
        "program": program,
        "job": about["job"] or program,
    }
    hidden = _hidden(run, [*policy.hide, *([str(levels)] if levels else [])], workspace) if policy.ordinary_user else []
    plan = Plan(about, policy, command, workspace, hidden, user, (place.host, place.port or 80) if place else None)
    ended = Run(plan, run.call).perform()
    said = f"{ended['run']} at {level}: status {ended['exit_status']}, {describe.count(ended['denials'], 'denial')}"
    # Standard output is the command's own.
    terminal.note(json.dumps(ended) if run.as_json else said + ", trace incomplete" * (not ended["trace_complete"]))
    sys.exit(ended["exit_status"])


def _hidden(run: Invocation, more: list[str], workspace: Path) -> list[Path]:
    named = [value for name, value in os.environ.items() if name.startswith(("COUNTERFOIL_", "PG")) and "FILE" in name]
    usual = [str(run.settings.home), "~/.pgpass", "~/.pg_service.conf", "/run/postgresql"]
    paths = {path for name in (*usual, *named, *more) if (path := Path(name).expanduser().resolve()).exists()}
    for path in paths:
        if workspace.is_relative_to(path):
            raise InvalidInput(f"{path} must be out of the command's reach, so choose a --workspace apart from it.")
    return sorted(path for path in paths if not any(path != other and path.is_relative_to(other) for other in paths))


@from_operation(None, "score", ScoreRun, run=None, success=None, cost="In any unit, so long as it is always the same.")
@click.argument("name", metavar="RUN")
@click.option("--success/--failure", default=None, help="Default: whether its exit status was 0.")
def score(run: Invocation, name: str, success: bool | None, cost: float | None, **fields: Any) -> None:
    """Attach success and cost to a run."""
    if success is None and cost is None:
        raise InvalidInput("Give --success, --failure or --cost.")
    made = run.call(ScoreRun, run=name, success=success, cost=cost, **fields)
    run.show(made, f"Scored {name} in event {made['seq']}.")
