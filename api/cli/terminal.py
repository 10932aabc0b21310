"""Text for a terminal: tables, progress, and escaping, so that what agents sent stays text."""

import json
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import click

from counterfoil.ledger.errors import InvalidInput
from counterfoil.ledger.text import printable
from counterfoil.ledger.verify.verifier import Progress

MAX_CELL_WIDTH = 80


def note(text: str) -> None:
    """A remark for a person, kept off standard output."""
    click.echo(printable(text), err=True)


def confirm(preview: list[str], question: str) -> None:
    for line in preview:
        note(line)
    if not sys.stdin.isatty():
        raise InvalidInput("Nothing was changed. Pass --yes to go ahead.")
    if not click.confirm(question, err=True):
        raise InvalidInput("Nothing was changed.")


def cell(value: Any) -> str:
    if isinstance(value, list) and all(isinstance(item, str | int) for item in value):
        value = ", ".join(map(str, value))
    if value is None or isinstance(value, str):
        return printable(value or "")
    return printable(json.dumps(value, ensure_ascii=False))


def table(names: Sequence[str], rows: Iterable[Sequence[Any]]) -> list[str]:
    """Numbers go to the right. A cell that is cut short ends in an ellipsis, and a last line says so."""
    values = list(rows)
    whole = [[cell(value) for value in row] for row in [names, *values]]
    cells = [
        [text if len(text) <= MAX_CELL_WIDTH else text[: MAX_CELL_WIDTH - 1] + "…" for text in row] for row in whole
    ]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    numeric = [any(type(row[index]) in (int, float) for row in values) for index in range(len(names))]
    cells.insert(1, ["-" * width for width in widths])
    lines = ["  ".join(map(_padded, row, widths, numeric)).rstrip() for row in cells]
    if any(len(text) > MAX_CELL_WIDTH for row in whole for text in row):
        lines.append("(Long values are cut at …; --json gives them whole.)")
    return lines


def records(rows: Sequence[Mapping[str, Any]], *names: str, empty: str = "None.") -> list[str]:
    return (
        table(names or list(rows[0]), ([row.get(name) for name in names or row] for row in rows)) if rows else [empty]
    )


def fields(document: Mapping[str, Any]) -> list[str]:
    shown = {name: value for name, value in document.items() if value is not None}
    width = max(map(len, shown), default=0)
    return [f"{name:<{width}}  {cell(value)}" for name, value in shown.items()]


def indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" if line else "" for line in lines]


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """One bar for each stage, on standard error, if that is a terminal."""
    bars: dict[str, Any] = {}
    with ExitStack() as current:

        def report(stage: str, done: int, total: int | None) -> None:
            if not total or not sys.stderr.isatty():
                return
            if stage not in bars:
                current.close()
                bar = click.progressbar(length=total, label=stage, file=sys.stderr, show_pos=True)
                bars[stage] = current.enter_context(bar)
            bars[stage].update(done - bars[stage].pos)

        yield report


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def _padded(text: str, width: int, right: bool) -> str:
    padding = " " * (width - _width(text))
    return padding + text if right else text + padding
