"""Commands that ask about the past."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import click

from counterfoil.api.cli import describe, terminal
from counterfoil.api.cli.answers import decision_filters, deliver, force_option, period, pinning, show_rows, tabular
from counterfoil.api.cli.commands.guards import values_of
from counterfoil.api.cli.invocation import FINDING, Duration, Invocation, invoked
from counterfoil.api.service.forensics.operations import (
    Diff,
    Evidence,
    Explain,
    History,
    Incident,
    Query,
    Replay,
    Report,
    ReportName,
    WhatIf,
    WhoCan,
)
from counterfoil.api.settings import Settings
from counterfoil.ledger.errors import InvalidInput
from counterfoil.ledger.files import read_text, require_writable
from counterfoil.ledger.home import Home


@click.command()
@click.argument("sql", required=False)
@click.option("--file", type=Path, metavar="FILE", help="Read the SQL from a file.")
@click.option("--with", "others", multiple=True, metavar="HOME[=STORE]", help="Span this log too.")
@tabular
@invoked
def query(run: Invocation, sql: str | None, file: Path | None, others: tuple[str, ...], **fields: Any) -> None:
    """Run one SELECT over the log, in DuckDB's dialect.

    The views are events, decisions, commits, outcomes, reported, runs, agents, tasks,
    revocations, api_keys, undelivered and as_of.
    `DESCRIBE decisions` shows a view's columns.

    With --with, each view has the rows of every log, and a column `log`. STORE is a database URL,
    or a schema in this log's database; without it, the other home's embedded store is read.
    """
    if (sql is None) == (file is None):
        raise InvalidInput("Give the SQL, or --file, and not both.")
    if others:
        run.require_direct_access()
        run.settings = replace(run.settings, others=tuple(_other_log(run.settings, text) for text in others))
    show_rows(run, Query, {"sql": read_text(file, verbatim=True) if file else sql, **fields})


def _other_log(settings: Settings, text: str) -> Settings:
    home, _, store = text.partition("=")
    if not Home(Path(home).expanduser()).has_log():
        raise InvalidInput(f"--with names a log's home, and {home} is not one.")
    if store and "://" not in store:
        if not settings.database_url:
            raise InvalidInput("HOME=SCHEMA names a schema in this log's database, but there is no database URL.")
        from counterfoil.ledger.store.postgres import with_schema

        store = with_schema(settings.database_url, store)
    return replace(settings, home=Path(home).expanduser(), database_url=store or None)


@click.command()
@decision_filters
@click.option("--after", type=click.IntRange(0), metavar="SEQ", help="Carry on from the page that ended here.")
@click.option("--newest-first", is_flag=True)
@tabular
@invoked
def history(run: Invocation, **fields: Any) -> None:
    """List decisions, by agent, resource, outcome, period and more."""
    show_rows(run, History, fields, hidden=("reason", "actor"))


@click.command()
@click.argument("seq", type=click.IntRange(0))
@pinning
@invoked
def explain(run: Invocation, **fields: Any) -> None:
    """Show one decision's checks, its task, and who delegated it."""
    answer = run.call(Explain, **fields)
    run.show(answer, *describe.explanation(answer), *describe.footer(answer))
    if not answer["derived"]["agrees"]:
        sys.exit(FINDING)


@click.command()
@click.option("--agent", "agent_id", metavar="ID", help="Only this agent and its tasks.")
@click.option("--diff", metavar="SEQ_OR_TIME", help="List what differs between --at and this, as rows.")
@tabular
@invoked
def replay(run: Invocation, diff: str | None, **fields: Any) -> None:
    """Show agents and tasks as they stood at an event or a time."""
    if diff is not None:
        if fields["at"] is None:
            raise InvalidInput("--diff compares with --at. Give both.")
        show_rows(run, Diff, {**fields, "first": fields["at"], "second": diff, "at": None})
        return
    for_rows = [fields.pop(name) for name in ("format", "limit", "out", "force")]
    if any(for_rows):
        raise InvalidInput("--format, --limit and --out are for --diff. For the state itself, use --json.")
    answer = run.call(Replay, **fields)
    run.show(answer, *describe.state(answer), *describe.footer(answer))


@click.command("who-can")
@click.option("--action", required=True, metavar="NAME")
@click.option("--resource", required=True, metavar="NAME")
@pinning
@invoked
def who_can(run: Invocation, **fields: Any) -> None:
    """List who could have made a call, at an event or a time."""
    answer = run.call(WhoCan, **fields)
    able = describe.tasks(answer["tasks"], "on_behalf_of") if answer["tasks"] else ["No agent could."]
    run.show(answer, *able, *describe.footer(answer))


@click.command()
@click.option("--agent", "agent_id", required=True, metavar="ID")
@period
@click.option("--limit", type=click.IntRange(1), help="Rows in each table. Default: 100")
@pinning
@invoked
def incident(run: Invocation, **fields: Any) -> None:
    """Review one agent: timeline, reach, response and aftermath.

    Without --since it begins 24 hours before the agent's revocation, or else before its last denial.
    """
    answer = run.call(Incident, **fields)
    run.show(answer, *describe.incident(answer), *describe.footer(answer))


@click.command("what-if")
@click.option("--agent", "agent_id", metavar="ID", help="Change this agent and its tasks.")
@click.option("--task", "task_id", metavar="ID", help="Change this task. Default: every task.")
@click.option("--revoked-at", metavar="SEQ_OR_TIME", help="It was revoked then, or just after that event.")
@click.option("--action", "allowed_actions", multiple=True, metavar="NAME", help="It allowed just these.")
@click.option("--repo", metavar="PATTERN", help="Its scope was this, as in `task issue`.")
@click.option("--branch", metavar="PATTERN")
@click.option("--resource", "resources", multiple=True, metavar="PATTERN")
@click.option("--exclude", multiple=True, metavar="PATTERN")
@click.option("--ttl", "ttl_seconds", type=Duration(), help="It lived at most this long.")
@click.option("--controller", "controllers", multiple=True, metavar="NAME", help="Replay commits under it, or `all`.")
@click.option("--cost", "costs", multiple=True, metavar="NAME=N", help="Such as unsafe=250.")
@click.option("--threshold", type=float, help="Of a gate on confidence or agreement. Default: 0.8")
@click.option("--lag", "lag_seconds", type=Duration(), help="Of what fast verification reads. Default: 5s")
@period
@tabular
@invoked
def what_if(run: Invocation, **fields: Any) -> None:
    """Replay requests under a changed grant, or other controllers."""
    scope = {name: value for name in ("repo", "branch", "resources", "exclude") if (value := fields.pop(name))}
    fields |= {"scope": scope or None, "costs": values_of(fields["costs"]) or None}
    show_rows(run, WhatIf, fields)


@click.command()
@click.argument("name", type=click.Choice(get_args(ReportName)), metavar="NAME")
@click.option("--agent", "agent_id", metavar="ID")
@period
@click.option("--gap", "gap_seconds", type=Duration(), help="Ends a burst (5m), or makes a quiet period (1h).")
@click.option("--min-denials", type=click.IntRange(1), help="In a burst. Default: 5")
@tabular
@invoked
def report(run: Invocation, **fields: Any) -> None:
    """Run a standing report.

    \b
    late-allows    ALLOWs after revocation or expiry; exits with 1 if there are any
    denial-bursts  runs of denials by one agent
    access-review  unused and over-broad grants, and the narrowest that would have served
    quiet-periods  periods with no events
    readers        who read or exported the log
    clause-audit   what each clause of each contract has stopped
    blocked-actions, policy-cost, solvability    about hardened runs
    """
    if show_rows(run, Report, fields, hidden=("delegators", "active")) and fields["name"] == "late-allows":
        sys.exit(FINDING)


@click.command()
@click.option("--out", required=True, type=Path, metavar="FILE.zip")
@decision_filters
@click.option("--complete", is_flag=True, help="Carry every event of the period, to show that nothing was left out.")
@click.option("--sample", type=click.IntRange(1), metavar="N", help="Draw this many of the matching decisions.")
@click.option("--seed", metavar="TEXT", help="For --sample. The same seed and --at give the same sample.")
@force_option
@pinning
@invoked
def evidence(run: Invocation, out: Path, force: bool, **fields: Any) -> None:
    """Write a signed bundle that an auditor can check offline."""
    require_writable(out, force)
    bundle = run.call(Evidence, **fields)
    deliver(bundle, out)
    about = bundle.about
    written = (
        f"Wrote {describe.count(about['rows'], 'decision')} to {out} ({about['kind']}). Open report.html in it to read."
    )
    check = terminal.indented([f"counterfoil verify {out} --key {about['verifier_key']}"])
    run.show({"file": str(out), **about}, written, "To check it:", *check, *describe.footer(about))
