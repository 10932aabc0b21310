"""The flags that questions about the past share, and getting their answers to a screen or a file."""

import shutil
import sys
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, cast

import click

from counterfoil.analytics.answers import Rows
from counterfoil.api.cli import describe, terminal
from counterfoil.api.cli.invocation import Decorator, Duration, Invocation
from counterfoil.api.service.forensics.operations import ANALYSIS_SECONDS, FILE_FORMATS, MAX_SCREEN_ROWS, Tabular
from counterfoil.api.service.operation import Download
from counterfoil.ledger.errors import InvalidInput
from counterfoil.ledger.files import replacing, require_writable
from counterfoil.ledger.text import printable


def options(*decorators: Decorator) -> Decorator:
    def apply(function: Callable[..., None]) -> Callable[..., None]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


pinning = options(
    click.option("--at", metavar="SEQ_OR_TIME", help="Answer as of this event or time. Default: now."),
    click.option("--timeout", "timeout_seconds", type=Duration(), help=f"Default: {ANALYSIS_SECONDS:.0f}s"),
)
force_option = click.option("--force", is_flag=True, help="Replace FILE if it exists.")
_ANY_TIME = "Such as 2026-03-14, '2026-03-14 09:30', yesterday or 24h. UTC unless it says otherwise."
period = options(click.option("--since", metavar="TIME", help=_ANY_TIME), click.option("--until", metavar="TIME"))
decision_filters = options(
    click.option("--agent", "agent_id", metavar="ID", help="Calls that named it, or that its key made."),
    click.option("--task", "task_id", metavar="ID"),
    click.option("--action", metavar="NAME", help="Such as repo.read or repo.*"),
    click.option("--resource", metavar="PATTERN", help="Such as 'repo:acme/**'."),
    click.option("--decision", type=click.Choice(["ALLOW", "DENY"], case_sensitive=False)),
    click.option("--code", metavar="CODE", help="Such as task_expired."),
    period,
)
tabular = options(
    click.option(
        "--format", type=click.Choice(["table", *FILE_FORMATS]), help="Default: table, or what --out ends in."
    ),
    click.option("--limit", type=click.IntRange(1, MAX_SCREEN_ROWS), help="Rows in a table. Default: 100"),
    click.option("--out", type=Path, metavar="FILE", help="Write every row here, or fail."),
    force_option,
    pinning,
)


def show_rows(run: Invocation, operation: type[Tabular], fields: dict[str, Any], hidden: Collection[str] = ()) -> int:
    """Returns how many rows it gave. ``hidden`` columns are left off a screen, where they say little."""
    out, force = fields.pop("out"), fields.pop("force")
    kind = fields.pop("format") or (out.suffix[1:].lower() if out else "json" if run.as_json else "table")
    if out and kind not in FILE_FORMATS:
        raise InvalidInput(f"With --out, --format is one of {', '.join(FILE_FORMATS)}.")
    if kind == "table":
        answer = cast(Rows, run.call(operation, format="page", **fields))
        run.show(answer, *describe.page(answer, hidden), *describe.chart(answer), *describe.footer(answer))
        return len(answer["rows"])
    if kind == "parquet" and not out:
        raise InvalidInput("Parquet goes to a file. Pass --out FILE.")
    if fields["limit"] is not None:
        raise InvalidInput(f"--limit is for tables: {kind} output is always complete.")
    if out:
        require_writable(out, force)
    download = cast(Download, run.call(operation, format=kind, **fields))
    deliver(download, out)
    if out:
        run.show(
            {"file": str(out), **download.about},
            f"Wrote {describe.count(download.about['rows'], 'row')} to {out}.",
            *describe.footer(download.about),
        )
    else:
        for line in describe.footer(download.about):
            terminal.note(line)
    return int(download.about["rows"])


def deliver(download: Download, out: Path | None) -> None:
    try:
        with download.path.open("rb") as answer:
            if out:
                with replacing(out) as file:
                    shutil.copyfileobj(answer, file)
            elif sys.stdout.isatty():
                for line in answer:
                    click.echo(printable(line.decode().rstrip("\r\n")))
            else:
                shutil.copyfileobj(answer, sys.stdout.buffer)
                sys.stdout.buffer.flush()
    finally:
        download.path.unlink()
