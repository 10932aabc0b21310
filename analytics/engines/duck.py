"""DuckDB over the archive and the tail, pinned to one point in the log."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import chain
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, NamedTuple

import msgspec
from duckdb import DuckDBPyConnection

from counterfoil.analytics.answers import AsOf, Caveat, Particulars, Place, Stated
from counterfoil.analytics.archive import segments
from counterfoil.analytics.archive.folder import Contents
from counterfoil.analytics.engines.opened import Opened
from counterfoil.analytics.moments import Moment, parse_moment
from counterfoil.analytics.output.tables import Table
from counterfoil.ledger.errors import InvalidInput, NotFound
from counterfoil.ledger.format.canonical import Json
from counterfoil.ledger.format.times import add_seconds, format_time, parse_time, system_clock
from counterfoil.ledger.text import did_you_mean

FETCH_ROWS = 2_048
STRETCH_ENTRIES = 65_536
ASK_AS_SIGNED = "To ask for just that, put = before the name."

Parameters = Sequence[Any] | Mapping[str, Any]

POSITION = re.compile(r"#?([0-9]{1,18})")


class Point(NamedTuple):
    """The log up to and including event ``seq``, with expiry judged at ``time``."""

    seq: int
    time: str

    @property
    def place(self) -> Place:
        return {"seq": self.seq, "time": self.time}


class Select(NamedTuple):
    """A question whose answer is rows, and what else the answer should say."""

    sql: str
    parameters: Parameters = ()
    about: Particulars = {}
    paged_by_seq: bool = False
    stretches: int = 0  # if the SQL is for ``$low <= seq < $high``: 1 to go up the log, and -1 to go down


class Engine:
    """``at`` is a seq or a time; without it, the engine stands at the last event.

    If ``lazy``, it has only those of the cold tier's segments that are opened through ``cold``.
    It takes over a ``blank`` connection, which has been through ``with_views`` and nothing else.
    """

    cold: Opened | None = None
    is_lazy = False
    is_local = True  # whether DuckDB itself runs the statements
    alike: Sequence[str] = ()  # other forms of the name of the person that is asked about

    def __init__(
        self,
        contents: Contents,
        at: str | None = None,
        shared: DuckDBPyConnection | None = None,
        lazy: bool = False,
        blank: DuckDBPyConnection | None = None,
    ) -> None:
        self.contents, self.is_lazy = contents, lazy and contents.shelf is not None
        self._pinned, self._overlay = "", "{}"
        self._caveats: list[Caveat] = []
        self._indexed = self._by_time = False
        self.others: list[Engine] = []  # of the further logs that the views span
        self.connection = connection = blank or with_views(shared or segments.connect())
        segments.start_threads(connection)
        with segments.columns_of(contents.tail) as select:
            connection.execute(f"INSERT INTO tail {select}")
        if shelf := contents.shelf:
            self.cold = Opened(connection, shelf, self._define_stored)
            for size in (shelf.catalog.floor, shelf.catalog.size) if lazy else ():
                self.cold.carry(size)
            if not lazy:
                self.cold.everything()
        self._define_stored()
        self.point = Point(contents.chain.size - 1, contents.chain.time)
        # `24h` counts back from the answer's own time, so that `--at` gives the same answer later.
        # Only on a copy that has stopped growing is that time not the present.
        self.now = system_clock()
        if (self.now - parse_time(self.point.time)).total_seconds() < 60:
            self.now = parse_time(self.point.time)
        connection.execute("INSERT INTO as_of VALUES (?, ?::TIMESTAMPTZ)", list(self.point))
        if at is not None:
            self.pin(self.resolve(at))

    def pin(self, point: Point) -> None:
        """From now on, see nothing after ``point``."""
        self.point, self.now = point, parse_time(point.time)
        self._pinned = f" WHERE seq <= {point.seq:d}"
        self._define_stored()
        self._by_time = point.time != self.value("SELECT time FROM stored WHERE seq = ?", [point.seq])
        self.connection.execute("UPDATE as_of SET seq = ?, time = ?::TIMESTAMPTZ", list(point))

    @property
    def files(self) -> list[Path]:
        cold = self.cold.files if self.cold else {}
        return [*(cold[part] for part in sorted(cold, key=lambda part: part.start)), *self.contents.segments]

    def _define_stored(self) -> None:
        sources = ["carried"] * bool(self.cold) + [segments.parquet_scan(self.files)] * bool(self.files) + ["tail"]
        everything = " UNION ALL ".join(f"FROM {source}" for source in sources)
        select = self._overlay.replace("{}", f"FROM ({everything}){self._pinned}")
        self.connection.execute(f"CREATE OR REPLACE VIEW stored AS {select}")

    def overlay(self, sql: str) -> None:
        """From now on every view reads this, in which ``{}`` stands for the rows as they were signed."""
        self._overlay = sql
        self._define_stored()

    def merge_alike(self, person: str) -> None:
        """What was granted under their name, before pseudonyms, counts as theirs."""
        if self.alike:
            self.index_delegation()
            self.connection.execute(
                "UPDATE delegation SET on_behalf_of = ? WHERE on_behalf_of IN ?", [person, self.alike]
            )

    def close(self) -> None:
        self.connection.close()

    def caveat(self, code: str, text: str, count: int | None = None) -> None:
        """It goes into the answer, whatever the question returns."""
        if all(one["text"] != text for one in self._caveats):
            self._caveats.append(
                {"code": code, "text": text} if count is None else Caveat(code=code, text=text, count=count)
            )

    def stated(self, notes: Iterable[str] = ()) -> Stated:
        texts = [one["text"] for one in self._caveats]
        return {"as_of": self._as_of(), "caveats": list(self._caveats), "notes": list(dict.fromkeys([*texts, *notes]))}

    def _as_of(self) -> AsOf:
        (seq, time), checkpoint = self.point, self.contents.checkpoint
        at = time if self._by_time else str(seq)
        own: AsOf = {"seq": seq, "time": time, "at": at, "origin": checkpoint.origin, "checkpoint": checkpoint.note}
        return {**own, "others": [other._as_of() for other in self.others]} if self.others else own

    def index_delegation(self) -> None:
        """Works out once what a filter on delegates reads several times."""
        for view in () if self._indexed else ("delegation", "premature", "astray", "attributed"):
            self.connection.execute(
                f"CREATE TABLE made AS FROM {view}; DROP VIEW {view}; ALTER TABLE made RENAME TO {view}"
            )
        self._indexed = True

    @property
    def reads_grants_afresh(self) -> bool:
        return self.is_local and not self._indexed

    def moment(self, text: str) -> Moment:
        return parse_moment(text, self.now)

    def require_event(self, seq: int) -> None:
        if seq > self.point.seq:
            raise NotFound(f"There is no event {seq}: the last is {self.point.seq}. Write a date as 2026-03-14.")
        if self.cold:
            self.cold.open_seq(seq)

    def resolve(self, at: str) -> Point:
        """A position or a time as a point. A day means its end, or the present if that is sooner."""
        if match := POSITION.fullmatch(at.strip()):
            self.require_event(seq := int(match[1]))
            return Point(seq, self.value("SELECT time FROM stored WHERE seq = ?", [seq]))
        moment, present = self.moment(at), max(format_time(self.now), self.point.time)
        if moment.first > present:
            raise InvalidInput(f"{moment.first} is later than {present}, so what the log holds by then is not known.")
        time = min(moment.last, present)
        if self.cold:
            self.cold.open_time(time)
        seq = self.value("SELECT max(seq) FROM stored WHERE time <= ?::TIMESTAMPTZ", [time])
        if seq is None:
            raise NotFound(f"The log begins at {self.value('SELECT time FROM stored WHERE seq = 0')}, after {time}.")
        if self.cold:
            self.cold.require_kept(seq)
        return Point(seq, time)

    def resolve_start(self, at: str) -> Point:
        """Where a span begins. A time means just before it, so that what happened on a first day is in the span."""
        if POSITION.fullmatch(at.strip()):
            return self.resolve(at)
        begun = self.value("SELECT time FROM stored WHERE seq = 0")
        first = self.moment(at).first
        return self.resolve(add_seconds(first, -1e-6)) if first > begun else Point(0, begun)

    def rows(self, sql: str, parameters: Parameters = ()) -> Iterator[Sequence[Any]]:
        yield from self.table(sql, parameters).rows

    def in_stretches(self, sql: str, parameters: Mapping[str, Any]) -> Iterator[Sequence[Any]]:
        """Run ``sql`` for each stretch ``$low <= seq < $high`` in turn, so that no sort has to hold the whole log."""
        return iter(self.table_of(Select(sql, parameters, stretches=1)).rows)

    def table(self, sql: str, parameters: Parameters = ()) -> Table:
        """Streamed, on a cursor of its own, so that other statements can run meanwhile."""
        cursor = self.connection.cursor().execute(sql, parameters)
        pages = iter(lambda: cursor.fetchmany(FETCH_ROWS), [])
        return Table([(name, str(kind)) for name, kind, *_ in cursor.description], chain.from_iterable(pages))

    def table_of(self, select: Select) -> Table:
        parts = (self.table(select.sql, parameters) for parameters in self._parts(select))
        first = next(parts)
        return first._replace(rows=chain(first.rows, chain.from_iterable(part.rows for part in parts)))

    def columns_of(self, select: Select) -> list[tuple[str, str]]:
        """Names and types, without working out any row."""
        parameters = dict(select.parameters, low=0, high=1) if select.stretches else select.parameters
        return [(name, kind) for name, kind, *_ in self.rows(f"DESCRIBE {select.sql}", parameters)]

    def first_rows(self, select: Select, count: int) -> Table:
        """At least ``count`` rows, if there are so many. DuckDB works out no more than are read."""
        return self.table_of(select)

    def write_parquet(self, select: Select, path: Path) -> int:
        pieces = []
        for number, parameters in enumerate(self._parts(select)):
            pieces.append(path.with_suffix(f".{number}") if select.stretches else path)
            self.connection.sql(select.sql, params=parameters or None).write_parquet(
                str(pieces[-1]), compression="zstd"
            )
        if select.stretches:
            self.connection.sql(f"FROM {segments.parquet_scan(pieces)}").write_parquet(str(path), compression="zstd")
        return int(self.value(f"SELECT count(*) FROM {segments.parquet_scan([path])}"))

    def parts_of(self, select: Select) -> Iterator[Select]:
        """One for each stretch, in order."""
        return (Select(select.sql, parameters) for parameters in self._parts(select))

    def _parts(self, select: Select) -> Iterable[Parameters]:
        if not select.stretches:
            return [select.parameters]
        lows: Sequence[int] = range(0, self.point.seq + 1, STRETCH_ENTRIES)
        if self.is_lazy:
            lows = [
                low for (low,) in self.rows(f"SELECT DISTINCT seq - seq % {STRETCH_ENTRIES} FROM stored ORDER BY 1")
            ]
        return (dict(select.parameters, low=low, high=low + STRETCH_ENTRIES) for low in lows[:: select.stretches])

    def require(self, column: str, name: str | None) -> None:
        """``column`` is agent_id, task_id or on_behalf_of."""
        known = "stored" if column == "agent_id" else "delegation"
        if name is not None and not self.value(f"SELECT 1 FROM {known} WHERE {column} = ? LIMIT 1", [name]):
            what = {
                "agent_id": "No event up to {} names the agent {}.",
                "task_id": "There is no task {1} up to event {0}.",
            }
            problem = what.get(column, "No task up to event {} was granted on behalf of {}.").format(
                self.point.seq, name
            )
            raise NotFound(problem + did_you_mean(self.names_near(column, name)))

    def names_near(self, column: str, name: str) -> list[str]:
        sql = (
            f"FROM (SELECT DISTINCT {column} AS name FROM {'delegation' if column == 'on_behalf_of' else 'stored'}) "
            "WHERE jaro_winkler_similarity(lower(name), $name) > 0.8 OR contains(lower(name), $name) "
            "ORDER BY contains(lower(name), $name) DESC, jaro_winkler_similarity(lower(name), $name) DESC, name LIMIT 3"
        )
        return [near for (near,) in self.rows(sql, {"name": name.lower()})]

    def records(self, sql: str, parameters: Parameters = ()) -> list[Any]:
        """A small result as JSON objects, whose type the caller knows from its SQL."""
        cursor = self.connection.execute(sql, parameters)
        names = [column[0] for column in cursor.description]
        return [dict(zip(names, map(timed, row), strict=True)) for row in cursor.fetchall()]

    def value(self, sql: str, parameters: Parameters = ()) -> Any:
        rows = self.connection.execute(sql, parameters).fetchall()
        return timed(rows[0][0]) if rows else None

    def load(self, name: str, columns: Mapping[str, str], rows: Iterable[Json]) -> None:
        load_table(self.connection, name, columns, rows)


def load_table(connection: DuckDBPyConnection, name: str, columns: Mapping[str, str], rows: Iterable[Json]) -> None:
    """Make a table of rows worked out in Python, by way of a file, so that they need not fit in memory."""
    with NamedTemporaryFile(suffix=".jsonl") as lines:
        lines.writelines(msgspec.json.encode(row) + b"\n" for row in rows)
        lines.flush()
        path = segments.literal(segments.as_glob(lines.name))
        source = f"read_json({path}, format = 'nd', columns = {dict(columns)!r})"
        connection.execute(f"CREATE OR REPLACE TABLE {name} AS FROM {source}")


def with_views(connection: DuckDBPyConnection) -> DuckDBPyConnection:
    """Makes all that is the same for every log: the views, over tables that are still empty."""
    with segments.columns_of([]) as select:
        connection.execute(f"CREATE TABLE tail AS {select}")
    connection.execute("SET GLOBAL parquet_metadata_cache = true")  # a question reads each file several times
    connection.execute("CREATE VIEW stored AS FROM tail; CREATE TABLE as_of (seq BIGINT, time TIMESTAMPTZ)")
    connection.execute("CREATE TABLE names (person_id VARCHAR, name VARCHAR)")
    return connection.execute(view_definitions())


def view_definitions() -> str:
    return "".join(
        segments.sql_file(f"engines/{name}")
        for name in ("views", "controls", "oversight", "retention", "outside", "people")
    )


def time_text(column: str) -> str:
    """In the form that events use."""
    return f"strftime(make_timestamp(epoch_us({column})), '%Y-%m-%dT%H:%M:%S.%fZ')"


TIME_TEXT = time_text("time")


def timed(value: Any) -> Any:
    return format_time(value) if isinstance(value, datetime) else value
