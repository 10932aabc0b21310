"""An engine whose statements run on a Spark cluster, pinned to one point in the log as DuckDB's is."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, cast

import pyarrow
from duckdb import DuckDBPyConnection
from sqlglot import exp

from counterfoil.analytics.archive.folder import Contents
from counterfoil.analytics.engines.duck import (
    ASK_AS_SIGNED,
    FETCH_ROWS,
    Engine,
    Parameters,
    Point,
    Select,
    load_table,
    timed,
)
from counterfoil.analytics.engines.spark import shadow, stored
from counterfoil.analytics.engines.spark.address import Address
from counterfoil.analytics.engines.spark.afar import Afar, segment_urls
from counterfoil.analytics.engines.spark.cluster import Cluster, Frame
from counterfoil.analytics.engines.spark.literals import Untranslatable
from counterfoil.analytics.engines.spark.translation import Translator, parse
from counterfoil.analytics.output.tables import Table
from counterfoil.ledger.format.canonical import Json
from counterfoil.ledger.format.times import parse_time

TRUST = (
    "This answer trusts Spark at {}, and that cluster's reading of the cold tier. It does not check the objects "
    "against their digests: it confirmed only that it has as many rows and event numbers as the log."
)

# Recursive, or read several times by a filter on delegates.
_KEPT = frozenset({"delegation", "premature", "astray", "attributed"})

_Local = tuple[DuckDBPyConnection, str, Parameters]  # a statement that gives an answer's rows on this machine


class SparkEngine(Engine):
    """The cluster reads the cold tier itself, and any ``remote`` segments. The rest of ``contents`` is sent to it."""

    is_local = False

    def __init__(
        self,
        contents: Contents,
        at: str | None = None,
        *,
        address: str,
        remote: Sequence[str] = (),
        timeout_seconds: float | None = None,
    ) -> None:
        stored.require_few_enough(contents)
        super().__init__(Contents(contents.checkpoint, contents.chain, [], []))
        self.contents, self._shadow, self._translator = contents, self.connection, Translator()
        self.connection = cast(DuckDBPyConnection, _Statements(self, self._shadow))
        self._here = {"as_of", "names"}  # tables whose rows the shadow does have
        self._there: set[str] = set()  # what the cluster has been given
        if shelf := contents.shelf:
            self.cold, remote = Afar(shelf), [*segment_urls(shelf), *remote]
        self.cluster = Cluster(Address.parse(address), timeout_seconds)
        try:
            stored.supply(self.cluster, contents, remote)
            self._show_up_to(self.point.seq)
            stored.confirm(self.cluster, contents)
            if at is not None:
                self.pin(self.resolve(at))
        except BaseException:
            self.close()
            raise
        self.caveat("engine", TRUST.format(self.cluster.address.public))

    def pin(self, point: Point) -> None:
        self.point, self.now = point, parse_time(point.time)
        self._shadow.execute("UPDATE as_of SET seq = ?, time = ?::TIMESTAMPTZ", list(point))
        self._show_up_to(point.seq)
        self._by_time = point.time != self.value("SELECT time FROM stored WHERE seq = ?", [point.seq])

    def close(self) -> None:
        self.cluster.close()
        self._shadow.close()

    def index_delegation(self) -> None:
        """Each is worked out once, when it is first read."""

    def merge_alike(self, person: str) -> None:
        if self.alike:
            self.caveat("pseudonyms", f"On a cluster, what was granted under a plain name is left out. {ASK_AS_SIGNED}")

    def table(self, sql: str, parameters: Parameters = ()) -> Table:
        return self._table(sql, parameters)

    def first_rows(self, select: Select, count: int) -> Table:
        return self.table_of(select) if select.stretches else self._table(select.sql, select.parameters, count)

    def records(self, sql: str, parameters: Parameters = ()) -> list[Any]:
        columns, rows = self._table(sql, parameters)
        return [{name: timed(value) for (name, _), value in zip(columns, row, strict=True)} for row in rows]

    def value(self, sql: str, parameters: Parameters = ()) -> Any:
        rows = list(self._table(sql, parameters).rows)
        return timed(rows[0][0]) if rows else None

    def write_parquet(self, select: Select, path: Path) -> int:
        with self._answer(select.sql, list(self._parts(select))) as (cursor, sql, parameters):
            cursor.sql(sql, params=parameters or None).write_parquet(str(path), compression="zstd")
        return stored.rows_in(path)

    def load(self, name: str, columns: Mapping[str, str], rows: Iterable[Json]) -> None:
        load_table(self._shadow, name, columns, rows)
        self._here.add(name)

    def create(self, sql: str, parameters: Parameters) -> None:
        statement = parse(sql, parameters)
        if not (isinstance(statement, exp.Create) and statement.kind in ("TABLE", "VIEW") and statement.expression):
            raise Untranslatable(statement)
        if statement.args.get("exists") and statement.this.name in self._there:
            return
        self._shadow.execute(sql, parameters)
        frame = self._frame(statement.expression)
        self._give(statement.this.name, self.cluster.keep(frame) if statement.kind == "TABLE" else frame)

    def _show_up_to(self, seq: int) -> None:
        self._there -= {"as_of", *self._translator.views}
        self._give("stored", self.cluster.sql(f"SELECT * FROM {stored.EVERYTHING} WHERE seq <= {seq:d}"))

    def _give(self, name: str, frame: Frame) -> None:
        self.cluster.name(name, frame.toDF(*shadow.relations(self._shadow)[name]))
        self._there.add(name)

    def _frame(self, select: exp.Expr) -> Frame:
        """The cluster is given each view when something first reads it."""
        sql, reads = self._translator.translate(select, shadow.relations(self._shadow))
        for name in sorted(reads):
            if name in self._there:
                continue
            if name in self._here:
                self._give(name, self.cluster.send(self._shadow.table(name).to_arrow_table()))
            else:
                view = self._frame(self._translator.views[name])
                self._give(name, self.cluster.keep(view) if name in _KEPT else view)
        return self.cluster.sql(sql)

    def _table(self, sql: str, parameters: Parameters, limit: int | None = None) -> Table:
        columns = shadow.columns_of(self._shadow, sql, parameters)
        with ExitStack() as stack:
            cursor, local, values = stack.enter_context(self._answer(sql, [parameters], limit))
            return Table(columns, _fetched(cursor.execute(local, values), stack.pop_all()))

    @contextmanager
    def _answer(self, sql: str, parts: list[Parameters], limit: int | None = None) -> Iterator[_Local]:
        """The rows wait in a file, and DuckDB reads them from there as the types that it would have given them."""
        cursor = self._shadow.cursor()
        if len(parts) == 1 and shadow.tables_read(cursor, sql) <= self._here:
            yield cursor, sql, parts[0]
            return
        columns = shadow.columns_of(cursor, sql, parts[0])
        places = [f"c{place}" for place in range(len(columns))]
        frames = (self._frame(parse(sql, parameters)).toDF(*places) for parameters in parts)
        batches = chain.from_iterable(self.cluster.fetch(one.limit(limit) if limit else one) for one in frames)
        with TemporaryFile() as file:
            first = next(batches)
            with pyarrow.ipc.new_stream(file, first.schema) as writer:
                for batch in chain([first], batches):
                    writer.write_table(batch)
            file.seek(0)
            casts = (f"c{n}::{kind} AS {_quoted(name)}" for n, (name, kind) in enumerate(columns))
            cursor.register("found", pyarrow.ipc.open_stream(file))
            yield cursor, f"SELECT {', '.join(casts)} FROM found", ()


class _Statements:
    """What questions do with ``Engine.connection``: they make tables, and confine and parse users' SQL."""

    def __init__(self, engine: SparkEngine, shadow: DuckDBPyConnection) -> None:
        self._engine, self._shadow = engine, shadow
        self.extract_statements = shadow.extract_statements

    def execute(self, sql: str, parameters: Parameters = ()) -> None:
        if sql.startswith("SET "):
            self._shadow.execute(sql, parameters)
        else:
            self._engine.create(sql, parameters)


def _fetched(cursor: DuckDBPyConnection, resources: ExitStack) -> Iterator[Sequence[Any]]:
    with resources:
        while page := cursor.fetchmany(FETCH_ROWS):
            yield from page


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
