"""Lookups in a temporary file, so that the memory of a fold does not follow history."""

import sqlite3
from collections.abc import Iterator


class ScratchLookups:
    def __init__(self) -> None:
        self._file = sqlite3.connect("")
        self._file.execute("CREATE TABLE lookups (name TEXT PRIMARY KEY, value BLOB) WITHOUT ROWID")

    def find(self, name: str) -> bytes | None:
        row = self._file.execute("SELECT value FROM lookups WHERE name = ?", (name,)).fetchone()
        return row[0] if row else None

    def keep(self, name: str, value: bytes) -> None:
        self._file.execute("INSERT OR REPLACE INTO lookups VALUES (?, ?)", (name, value))

    def pages(self, size: int) -> Iterator[dict[str, bytes]]:
        cursor = self._file.execute("SELECT name, value FROM lookups")
        return map(dict, iter(lambda: cursor.fetchmany(size), []))

    def close(self) -> None:
        self._file.close()
