"""The Postgres store. A commit is two round trips: one locks the head, and one stores the batch.

Every commit makes a new version of the head's one row, and Postgres keeps the old ones while any older snapshot is
open, as pg_dump's is for hours. So the row is looked for from the page where it was last seen, and not from the start.
"""

import re
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from itertools import chain, count
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import psycopg
from psycopg.adapt import Dumper
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.pq import Format

from counterfoil.ledger.errors import InvalidInput, StoreAway, StoreFailure
from counterfoil.ledger.format.lookups import Lookup
from counterfoil.ledger.format.packing import pack
from counterfoil.ledger.store import partitions
from counterfoil.ledger.store.base import (
    MAX_CLOCK_SKEW_SECONDS,
    REVISIONS,
    VERSION_TABLE,
    AppendBatch,
    Head,
    Lineage,
    Row,
    Standing,
    Store,
)
from counterfoil.ledger.store.postgres_link import ANSWER_SECONDS, COMMIT, Link

if TYPE_CHECKING:
    from sqlalchemy import Engine

CONNECT_SECONDS = 2
# Postgres ends the session of a job's leader that has been silent this long.
IDLE_LEADER_SECONDS = 60

_SCHEMA = re.compile(r"(?<=[?&])schema=([^&]*)&?")

# What Postgres says when it is there, and waiting would not help.
_REFUSAL = re.compile(r"authentication failed|does not exist|pg_hba.conf|no password supplied|permission denied")

_JOB = "hashtextextended('counterfoil ' || current_schema() || ' ' || $1::text, 0)"
_LEAD = f"""
SELECT pg_try_advisory_lock({_JOB}),
       CASE WHEN current_setting('idle_session_timeout', true) IS NOT NULL
            THEN set_config('idle_session_timeout', '{IDLE_LEADER_SECONDS}s', false) END
""".lstrip()

_HEAD_FROM = "SELECT size, root, checkpoint, clock_timestamp(), ctid::text FROM head WHERE ctid >= $1::tid LIMIT 1"
# A statement of its own, so that it sees what the lock's last holder wrote.
_STANDING = f"""
SELECT CASE WHEN NOT pg_is_in_recovery()
            THEN extract(epoch FROM pg_postmaster_start_time()) || ' ' || 'head'::regclass::oid END,
       current_setting('synchronous_standby_names') <> '',
       (SELECT value FROM lookups WHERE name = '{Lookup.ROLL}')
"""
_LINEAGE = """
SELECT system_identifier || ' ' || 'head'::regclass::oid, left(pg_walfile_name(pg_current_wal_lsn()), 8)
FROM pg_control_system()
""".lstrip()

_MOVE = f"""
WITH moved AS (
    UPDATE head SET size = $3::bigint, root = $4, checkpoint = $5
    WHERE size = $1::bigint AND root = $2 AND {{}}
      AND coalesce(abs(extract(epoch FROM clock_timestamp() - $6::timestamptz)), 0) <= {MAX_CLOCK_SKEW_SECONDS}
    RETURNING 1
)"""
# Every change joins `moved`, so nothing is written unless the compare-and-swap succeeds.
_CHANGES = {
    "entries": "INSERT INTO entries SELECT generate_series($1::bigint, $3::bigint - 1), unnest(bytea[]) FROM moved",
    "runs": "INSERT INTO tree_hashes SELECT unnest(smallint[]), unnest(bigint[]), unnest(bytea[]) FROM moved",
    "private_parts": "INSERT INTO private_parts SELECT unnest(bigint[]), unnest(bytea[]), unnest(bytea[]) FROM moved",
    "erased": "DELETE FROM private_parts USING moved WHERE seq IN (SELECT unnest(bigint[]))",
    "lookups": "INSERT INTO lookups SELECT unnest(bytea[]), unnest(bytea[]) FROM moved "
    "ON CONFLICT (name) DO UPDATE SET value = excluded.value",
}


class _Blobs(tuple[bytes, ...]):
    """A ``bytea[]`` parameter. psycopg's general list dumper would take a tenth of a decision's time."""


class _BlobsDumper(Dumper):
    format = Format.BINARY
    oid = psycopg.postgres.types["bytea"].array_oid
    _element_oid = psycopg.postgres.types["bytea"].oid

    def dump(self, obj: _Blobs) -> bytes:
        header = struct.pack("!5i", 1, 0, self._element_oid, len(obj), 1)  # one dimension, no nulls, from 1
        return header + b"".join([len(blob).to_bytes(4, "big") + blob for blob in obj])


class PostgresStore(Store):
    UNSCRUBBED = (
        "Postgres keeps deleted rows in its WAL and backups, and in its files until their owner runs "
        "`VACUUM FULL private_parts`."
    )
    _EMPTY = "TRUNCATE"
    _HEAD = "SELECT size, root, checkpoint, clock_timestamp() FROM head"

    def __init__(self, url: str, archive_url: str | None = None) -> None:
        super().__init__(archive_url)
        self._schema = named[1] if (named := _SCHEMA.search(url)) else None
        if self._schema is not None:
            if not re.fullmatch(r"(?!pg_)[a-z_][a-z0-9_]{0,62}", self._schema):
                raise InvalidInput("`schema` in the database URL is up to 63 lower-case letters, digits and _")
            url = _without_schema(url)
        try:
            given = conninfo_to_dict(re.sub(r"^postgresql\+psycopg:", "postgresql:", url))
        except psycopg.Error:
            # libpq's own message would quote the password.
            raise InvalidInput("The database URL must look like postgresql://USER:PASSWORD@HOST:PORT/NAME.") from None
        if "," in str(given.get("host", "")):  # of several, a standby would look like a log that had gone back
            given.setdefault("target_session_attrs", "read-write")
        self._conninfo = make_conninfo(
            "", **{"connect_timeout": CONNECT_SECONDS, "application_name": "counterfoil", **given}
        )
        self.label = f"Postgres database {given.get('dbname', '(default)')}"
        self.label += f" (schema {self._schema})" if self._schema else ""
        self._leads: set[str] = set()  # of this connection
        self._turn = threading.RLock()
        self._connection: Link | None = None
        self._leader: Link | None = None  # through a pooler, whose open transaction holds the locks of `_leads`
        self._in_transaction = False
        self._revision: str | None = None
        self._page = 0  # where the head's row was last seen
        self._locked_row: str | None = None  # its ctid, under a lock that the next append ends

    def rows(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        for number in range(1, len(parameters) + 1):
            sql = sql.replace("?", f"${number}", 1)
        run = partial(self._execute, sql, parameters)
        return self._reading(run) if sql.startswith("SELECT") else run()

    def head(self) -> Head:
        return self._head_from(self._reading(self._find_head))

    def look(self) -> Head:
        return self._with_standing(self._reading(partial(self._find_head, _STANDING)))

    def hurry(self) -> None:
        self._execute("SET LOCAL synchronous_commit = off")

    def lineage(self) -> Lineage | None:
        """Under the head's lock. A hosted Postgres may refuse these functions, which must not end the transaction."""
        with self._connected() as connection:
            connection.execute("SAVEPOINT lineage")
            try:
                found = Lineage(*connection.execute(_LINEAGE)[0])
            except (psycopg.ProgrammingError, psycopg.NotSupportedError, psycopg.errors.ObjectNotInPrerequisiteState):
                found = None
            # Not by `execute`: after a rollback psycopg would discard every prepared statement, ours too.
            connection.together(*[("ROLLBACK TO lineage", ())] * (found is None), ("RELEASE lineage", ()))
            return found

    def append(self, batch: AppendBatch) -> bool:
        new = batch.checkpoint
        levels, starts, hashes = zip(*batch.runs, strict=True)
        arrays: dict[str, list[object]] = {
            "entries": [_Blobs(map(pack, batch.entries) if self._packs() else batch.entries)],
            "runs": [_numbers(levels), _numbers(starts), _Blobs(hashes)],
        }
        if batch.private_parts:
            seqs, salts, parts = zip(*batch.private_parts, strict=True)
            arrays["private_parts"] = [_numbers(seqs), _Blobs(salts), _Blobs(parts)]
        if batch.erased:
            arrays["erased"] = [_numbers(batch.erased)]
        if batch.lookups:
            arrays["lookups"] = [_Blobs(map(str.encode, batch.lookups)), _Blobs(batch.lookups.values())]
        move = (batch.base_size, batch.base_root, new.size, new.root, new.note.encode(), batch.server_time)
        with self._connected() as connection:
            row, self._locked_row = self._locked_row, None
            sql, parameters = _append_statement(row is not None, *arrays), [*move, row, *chain(*arrays.values())]
            return bool(connection.together((sql, parameters), *[COMMIT] * (row is not None))[0][0][0])

    @contextmanager
    def locked(self, *, until_append: bool = False) -> Iterator[Head]:
        if not self._turn.acquire(timeout=ANSWER_SECONDS):
            raise StoreAway("Postgres is not answering.")
        try:
            rows = self._reading(partial(self._find_head, _STANDING, lock=True))
            head = self._with_standing(rows)
            self._in_transaction, self._locked_row = True, rows[0][4] if until_append else None
            yield head
            with self._connected() as connection:
                if connection.in_transaction:
                    connection.execute("COMMIT")
        except BaseException:
            self.close()  # which rolls back
            raise
        finally:
            self._in_transaction, self._locked_row = False, None
            self._turn.release()

    def lead(self, job: str) -> bool:
        with self._turn:
            self.rows("SELECT 1")  # a lost connection takes its locks with it
            with self._connected() as connection:
                if connection.is_pooled and self._leader is None:
                    self._leader = self._connect()
                    patience = f"SET LOCAL idle_in_transaction_session_timeout = '{IDLE_LEADER_SECONDS}s'"
                    self._leader.together((patience, ()), begin=True)
                leader = self._leader or connection
                sql = f"SELECT pg_try_advisory_xact_lock({_JOB})" if self._leader else _LEAD
                if job not in self._leads and leader.execute(sql, (job,))[0][0]:
                    self._leads.add(job)
                if self._leader:
                    self._leader.execute("SHOW jit")  # any statement that takes no snapshot, in place of one that did
            return job in self._leads

    def make_room(self) -> None:
        if self._schema and self.rows("SELECT current_schema()")[0][0] is None:
            self.rows(f'CREATE SCHEMA IF NOT EXISTS "{self._schema}"')

    def scrub(self) -> bool:
        return False

    def may_shed(self) -> bool:
        sql = "SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = 'entries'::regclass"
        return bool(self.rows(sql)[0][0])

    def shed(self, size: int, must_go: int, eager: bool) -> None:
        try:
            # With no deadline on a statement.
            with psycopg.connect(self._conninfo, autocommit=True, prepare_threshold=None) as connection:
                partitions.shed(connection, self._enter_schema, size, must_go, eager)
        except psycopg.Error as error:
            raise _failure(error) from error

    def has_schema(self) -> bool:
        return bool(self.rows(f"SELECT to_regclass('{VERSION_TABLE}') IS NOT NULL")[0][0])

    def engine(self) -> "Engine":
        from sqlalchemy import NullPool, create_engine, event

        connect = partial(psycopg.connect, self._conninfo, prepare_threshold=None)
        engine = create_engine("postgresql+psycopg://", creator=connect, poolclass=NullPool)
        event.listen(engine, "begin", lambda connection: connection.exec_driver_sql(self._enter_schema))
        return engine

    def close(self) -> None:
        with self._turn:
            self._leads.clear()
            for connection in filter(None, (self._connection, self._leader)):
                connection.close()
            self._connection = self._leader = None

    def is_private(self) -> bool | None:
        with self._connected() as connection:
            return connection.is_private

    @property
    def _enter_schema(self) -> str:
        """For the length of a transaction."""
        return f'SET LOCAL search_path = "{self._schema}"' if self._schema else "SELECT"

    def _packs(self) -> bool:
        """Asked once, so after a migration a server begins to pack when it is next started."""
        if self._revision is None:
            self._revision = self.revision()
        return self._revision not in REVISIONS[:2]

    def _find_head(self, *more: str, lock: bool = False) -> list[Row]:
        """The head's row, if there is one, and then a row for each query in ``more``."""
        with self._connected() as connection:
            for page in dict.fromkeys((self._page, 0)):
                query = _HEAD_FROM + " FOR UPDATE" * lock, [f"({page},0)"]
                begin = lock and not connection.in_transaction
                head, *rest = connection.together(query, *((sql, ()) for sql in more), begin=begin)
                if head:
                    self._page = int(head[0][4][1:].partition(",")[0])
                    return [*head, *chain(*rest)]
            return []

    def _with_standing(self, rows: list[Row]) -> Head:
        head = self._head_from(rows[:1])
        return head._replace(standing=Standing(*rows[1])) if rows[1][0] else head

    def _reading(self, read: Callable[[], list[Row]]) -> list[Row]:
        """A connection from before a restart fails once. Reading again is harmless."""
        may_be_stale = self._connection is not None and not self._in_transaction
        try:
            return read()
        except StoreFailure:
            if may_be_stale:
                return read()
            raise

    def _execute(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        with self._connected() as connection:
            return connection.execute(sql, parameters)

    @contextmanager
    def _connected(self) -> Iterator[Link]:
        if not self._turn.acquire(timeout=ANSWER_SECONDS):
            raise StoreAway("Postgres is not answering.")
        try:
            if self._connection is None and self._in_transaction:
                raise StoreFailure("The connection to Postgres was lost inside a transaction.")
            self._connection = self._connection or self._connect()
            yield self._connection
        except psycopg.Error as error:
            self.close()
            raise _failure(error) from error
        finally:
            self._turn.release()

    def _connect(self) -> Link:
        connection = Link(self._conninfo, self._schema)
        connection.adapters.register_dumper(_Blobs, _BlobsDumper)
        return connection


def _failure(error: psycopg.Error) -> StoreFailure:
    cause = str(error).strip().partition("\n")[0].rstrip(".")
    is_away = isinstance(error, psycopg.OperationalError) and not _REFUSAL.search(cause)
    return (StoreAway if is_away else StoreFailure)(f"Postgres cannot be used: {cause}.")


def with_schema(url: str, schema: str) -> str:
    bare = _without_schema(url)
    return f"{bare}{'&' if '?' in bare else '?'}schema={quote(schema, safe='')}"


def _without_schema(url: str) -> str:
    return _SCHEMA.sub("", url, 1).rstrip("?&")


@cache
def _append_statement(by_ctid: bool, *changes: str) -> str:
    """Each array is a parameter inside a subquery. Knowing their lengths, Postgres would plan every commit afresh."""
    numbers = count(8)
    sql = _MOVE.format("ctid = $7::text::tid" if by_ctid else "$7::text IS NULL")
    sql += "".join(f", new_{name} AS ({_CHANGES[name]})" for name in changes)
    return re.sub(r"\w+\[]", lambda kind: f"(SELECT ${next(numbers)}::{kind[0]})", sql) + " SELECT count(*) FROM moved"


def _numbers(values: Sequence[int]) -> str:
    return "{" + ",".join(map(str, values)) + "}"
