"""CSV whose lines DuckDB puts together, for columns of the commonest types.

This is a short cut: ``tables.write_csv`` and ``with_names`` say what the bytes are, and write whatever this cannot.
"""

import csv
import io
import re
import shutil
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from tempfile import TemporaryFile
from typing import IO

import duckdb

from counterfoil.analytics.engines.duck import FETCH_ROWS, Engine, Select, time_text
from counterfoil.analytics.output import tables
from counterfoil.analytics.people.names import named, shows_names, with_names

REMEMBERED_CELLS = 4_096

_TEXT, _TIME, _COMMA = "VARCHAR", "TIMESTAMP WITH TIME ZONE", ", ',', "
_AS_THEY_ARE = frozenset({"BOOLEAN", "TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT", "UBIGINT"})
_ORDINARY = r'(?:[A-Za-z0-9][^",\r\n]*)?'  # a cell that is neither escaped nor quoted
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
    # A lone cell has a rule of its own, that it is quoted if empty.
    if len(columns) < 2 or any(kind not in (*_AS_THEY_ARE, _TIME, _TEXT) for _, kind in columns):
        return None
    count, finish = tables.write_csv(tables.Table(columns, []), file), _finisher(names)

    def write(part: Select, into: IO[bytes]) -> int:
        rows, written = engine.rows(_lines(columns, part.sql, bool(names)), part.parameters), 0
        while lines := [line for (line,) in islice(rows, FETCH_ROWS)]:
            text = "\r\n".join([*lines, ""])
            into.write((_LEFT.sub(lambda left: finish(left[1], left[2]), text) if names else text).encode())
            written += len(lines)
        return written

    parts = engine.parts_of(select)
    with ThreadPoolExecutor(1) as other, TemporaryFile() as aside:  # every second stretch is written meanwhile
        for part in parts:
            following = next(parts, None)
            begun = following and other.submit(write, following, aside)
            count += write(part, file) + (begun.result() if begun else 0)
            aside.seek(0)
            shutil.copyfileobj(aside, file)
            aside.seek(0)
            aside.truncate()
    return count


def _lines(columns: list[tuple[str, str]], sql: str, has_names: bool) -> str:
    """Most lines need no care, which one test of the whole line shows."""
    places = [f"c{place}" for place in range(len(columns))]
    bare, careful = [], []
    for place, (name, kind) in zip(places, columns, strict=True):
        bare.append(_time(place) if kind == _TIME else place)
        careful.append(_text(place, shows_names(name, kind) if has_names else None) if kind == _TEXT else bare[-1])
    ordinary = f"regexp_full_match(line, '{_ORDINARY}(?:,{_ORDINARY}){{{len(columns) - 1}}}')"
    ordinary += " AND NOT regexp_matches(line, 'person-')" * has_names
    rows = f"SELECT *, concat({_COMMA.join(bare)}) AS line FROM (\n{sql}\n) answer({', '.join(places)})"
    return f"SELECT if({ordinary}, line, concat({_COMMA.join(careful)})) FROM ({rows})"


def _time(column: str) -> str:
    unusual = f"{column} NOT BETWEEN TIMESTAMPTZ '1000-01-01' AND TIMESTAMPTZ '9999-01-01'"
    return f"if({unusual}, error('an unusual year'), {time_text(column)})"


def _text(column: str, with_name: bool | None) -> str:
    """It is tested only by regular expressions, which no collation affects."""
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
