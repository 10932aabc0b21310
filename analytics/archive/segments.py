"""One Parquet segment: how entries become its columns, and how to tell that they still are."""

import glob
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.resources import files
from itertools import islice
from pathlib import Path
from tempfile import NamedTemporaryFile

import duckdb

MEMORY_LIMIT = "512MB"
THREADS = 2
LINES_AT_ONCE = 256
BUFFER_BYTES = 2**18  # four of the longest entries; DuckDB's 16 MB would leave a segment to one thread

Connection = duckdb.DuckDBPyConnection


def sql_file(path: str) -> str:
    return (files("counterfoil.analytics") / f"{path}.sql").read_text()


def literal(text: object) -> str:
    """For file names in statements that take no parameters, such as a view's."""
    return "'" + str(text).replace("'", "''") + "'"


def as_glob(path: Path | str) -> str:
    """DuckDB takes the name of a file to read as a glob."""
    return glob.escape(str(path))


def parquet_scan(paths: Iterable[Path]) -> str:
    return f"read_parquet([{', '.join(literal(as_glob(path)) for path in paths)}], hive_partitioning = false)"


def connect(threads: bool = True) -> Connection:
    """An in-memory database that downloads nothing and spills nothing to disk.

    Without ``threads`` it starts none until ``start_threads``, so the process can be forked meanwhile.
    """
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "memory_limit": MEMORY_LIMIT,
            "threads": THREADS if threads else 1,
            "async_threads": 0,  # they are for files across a network
            "temp_directory": "",
            "enable_external_file_cache": False,  # the system caches local files already
        }
    )
    connection.execute("SET python_enable_replacements = false; SET enable_progress_bar = false")
    connection.execute("SET GLOBAL TimeZone = 'UTC'")
    return connection


def start_threads(connection: Connection) -> None:
    connection.execute(f"SET threads = {THREADS}")


@contextmanager
def columns_of(entries: Iterable[bytes]) -> Iterator[str]:
    """A SELECT of the archive's columns for these entries, valid inside the block."""
    with NamedTemporaryFile(suffix=".jsonl") as lines:
        entries = iter(entries)
        while some := list(islice(entries, LINES_AT_ONCE)):
            lines.write(b"\n".join([*some, b""]))
        lines.flush()
        objects = f"read_ndjson_objects({literal(as_glob(lines.name))}, maximum_object_size = {BUFFER_BYTES})"
        source = f"SELECT CAST(json AS VARCHAR) AS entry FROM {objects}"
        yield f"WITH source AS ({source})\n{sql_file('archive/columns')}"


def write_segment(connection: Connection, entries: Iterable[bytes], path: Path) -> None:
    with columns_of(entries) as select:
        connection.execute(
            f"COPY ({select}) TO {literal(path)} (FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 1)"
        )


def holds_exactly(connection: Connection, path: Path, entries: Iterable[bytes]) -> bool:
    """Whether the file's columns, types and rows are those that these entries give."""
    with columns_of(entries) as select:
        connection.execute(f"CREATE OR REPLACE TABLE expected AS {select}")
    try:
        found = parquet_scan([path])
        if (
            connection.execute(f"DESCRIBE FROM {found}").fetchall()
            != connection.execute("DESCRIBE expected").fetchall()
        ):
            return False
        differences = f"(FROM {found} EXCEPT ALL FROM expected) UNION ALL (FROM expected EXCEPT ALL FROM {found})"
        return not connection.execute(f"FROM ({differences}) LIMIT 1").fetchall()
    except (duckdb.Error, UnicodeDecodeError):
        return False
