"""CSV whose lines DuckDB puts together, for columns of the commonest types.

This is a short cut: ``tables.write_csv`` and ``with_names`` say what the bytes are, and write whatever this cannot.
"""

import csv
import io
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import IO

import duckdb

from counterfoil.analytics.engines.duck import FETCH_ROWS, Engine, Select, time_text
from counterfoil.analytics.output import tables
from counterfoil.analytics.people.names import named, shows_names, with_names

REMEMBERED_CELLS = 4_096

_AS_THEY_ARE = frozenset({"BOOLEAN", "TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT", "UBIGINT"})
# As in `tables`, for RE2, whose own `\s` is narrower than Python's.
_FORMULA = r"^(?:[\t\r\n'']|[\t-\r\x1c-\x1f\x85\pZ]*[-=+@\x{ff1d}\x{ff0b}\x{ff0d}\x{ff20}])"
_QUOTED = r'[",\r\n]'
# A cell that may hold a pseudonym is left for Python: whether its column shows names, and its text in hexadecimal.
_LEFT = re.compile(r"person-([01])([0-9A-F]*);")


def write_csv(engine: Engine, select: Select, names: Mapping[str, str], file: IO[bytes]) -> int:
    """Returns the number of rows. ``file`` is new."""
    with suppress(duckdb.Error):  # the plain way will meet it too, if it is the question's, and quote that as typed
        if engine.is_local and (count := _write_lines(engine, select, names, file)) is not None:
            return count
    file.seek(0)
    file.truncate()
    return tables.write_csv(with_names(engine.table_of(select), names), file)


def _write_lines(engine: Engine, select: Select, names: Mapping[str, str], file: IO[bytes]) -> int | None:
    columns = engine.columns_of(select)
    cells = [
        _cell(f"c{place}", kind, shows_names(name, kind) if names else None)
        for place, (name, kind) in enumerate(columns)
    ]
    if len(cells) < 2 or not all(cells):  # a lone cell has a rule of its own, that it is quoted if empty
        return None
    line, places = ", ',', ".join(cells), ", ".join(f"c{place}" for place in range(len(cells)))
    sql = f"SELECT concat({line}, chr(13), chr(10)) FROM (\n{select.sql}\n) answer({places})"
    rows, finish = iter(engine.table_of(select._replace(sql=sql)).rows), _finisher(names)
    count = tables.write_csv(tables.Table(columns, []), file)
    while lines := [line for (line,) in islice(rows, FETCH_ROWS)]:
        text = "".join(lines)
        file.write((_LEFT.sub(lambda left: finish(left[1], left[2]), text) if names else text).encode())
        count += len(lines)
    return count


def _cell(column: str, kind: str, with_name: bool | None) -> str:
    """Its SQL, if the type has any. Text is tested only by regular expressions, which no collation affects."""
    if kind in _AS_THEY_ARE:
        return column
    if kind == "TIMESTAMP WITH TIME ZONE":
        unusual = f"{column} NOT BETWEEN TIMESTAMPTZ '1000-01-01' AND TIMESTAMPTZ '9999-01-01'"
        return f"if({unusual}, error('an unusual year'), {time_text(column)})"
    if kind != "VARCHAR":
        return ""
    safe = f"if(regexp_matches({column}, '{_FORMULA}'), '''' || {column}, {column})"
    quoted = f"""'"' || regexp_replace({safe}, '"', '""', 'g') || '"'"""
    cell = f"if(regexp_matches({column}, '{_QUOTED}'), {quoted}, {safe})"
    if with_name is None:
        return cell
    return f"if(regexp_matches({column}, 'person-'), 'person-{with_name:d}' || hex(encode({column})) || ';', {cell})"


def _finisher(names: Mapping[str, str]) -> Callable[[str, str], str]:
    @lru_cache(REMEMBERED_CELLS)
    def finish(with_name: str, hexadecimal: str) -> str:
        text, line = bytes.fromhex(hexadecimal).decode(), io.StringIO()
        csv.writer(line).writerow([tables.csv_cell(named(text, names) if with_name == "1" else text), ""])
        return line.getvalue().removesuffix(",\r\n")

    return finish
