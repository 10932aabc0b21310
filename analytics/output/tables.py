"""Results that are rows, and the formats that they are written in."""

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import islice
from typing import IO, Any, NamedTuple

import msgspec

from counterfoil.analytics.answers import Column, Page
from counterfoil.ledger.format.times import format_time

# What makes a spreadsheet run a cell as a formula, full-width forms included, or is our own escape.
_FORMULA = re.compile(r"[\t\r\n']|\s*[-=+@\uff1d\uff0b\uff0d\uff20]").match
_SIMPLE = frozenset({str, int, bool, type(None)})


class Table(NamedTuple):
    columns: list[tuple[str, str]]  # name and DuckDB type
    rows: Iterable[Sequence[Any]]

    @property
    def names(self) -> list[str]:
        """Made unique, so that no column is lost in a JSON object."""
        names: list[str] = []
        for name, _ in self.columns:
            unique, copies = name, 1
            while unique in names:
                unique, copies = f"{name}_{copies}", copies + 1
            names.append(unique)
        return names

    def values(self) -> Iterator[list[Any]]:
        """Rows of JSON values."""
        nested = [index for index, (_, kind) in enumerate(self.columns) if kind == "JSON"]
        for row in self.rows:
            values = [value if type(value) in _SIMPLE else _plain(value) for value in row]
            for index in nested:
                values[index] = values[index] and _parsed(values[index])
            yield values


def page_of(table: Table, limit: int) -> Page:
    """The first rows, for a screen, and whether there are more."""
    rows = list(islice(table.values(), limit + 1))
    columns: list[Column] = [
        {"name": name, "type": kind} for name, (_, kind) in zip(table.names, table.columns, strict=True)
    ]
    return {"columns": columns, "rows": rows[:limit], "truncated": len(rows) > limit}


def write_json(table: Table, file: IO[bytes]) -> int:
    names, count = table.names, 0
    file.write(b"[")
    for count, row in enumerate(table.values(), 1):
        file.write((b"\n" if count == 1 else b",\n") + msgspec.json.encode(dict(zip(names, row, strict=True))))
    file.write(b"\n]\n" if count else b"]\n")
    return count


def write_csv(table: Table, file: IO[bytes]) -> int:
    """RFC 4180, in UTF-8. Text that a spreadsheet would run gets a ``'`` in front."""
    text = io.TextIOWrapper(file, "utf-8", newline="")
    writer, count = csv.writer(text), 0
    writer.writerow(map(csv_cell, table.names))
    for row in table.values():
        writer.writerow(map(csv_cell, row))
        count += 1
    text.flush()
    text.detach()
    return count


def csv_cell(value: Any) -> str:
    if type(value) is str:
        return f"'{value}" if _FORMULA(value) else value
    return "" if value is None else msgspec.json.encode(value).decode()


def _parsed(text: str) -> Any:
    """DuckDB's JSON can hold what JSON cannot, such as NaN. That stays text."""
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return text


def _plain(value: Any) -> Any:
    match value:
        case None | str() | int():
            return value
        case datetime():
            return format_time(value if value.tzinfo else value.replace(tzinfo=UTC))
        case float() | Decimal():
            return float(value) if math.isfinite(value) else str(value)
        case date() | time():
            return value.isoformat()
        case timedelta():
            return value.total_seconds()
        case bytes():
            return value.hex()
        case list() | tuple():
            return [_plain(item) for item in value]
        case dict():
            return {str(key): _plain(item) for key, item in value.items()}
    return str(value)
