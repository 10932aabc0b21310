"""What both stores do, and the SQL they share. A store is not trusted: callers verify what it returns."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from counterfoil.ledger.errors import NotFound, Tampered, Unsupported
from counterfoil.ledger.format.checkpoint import Checkpoint
from counterfoil.ledger.format.entry import PrivatePart
from counterfoil.ledger.format.lookups import Lookup
from counterfoil.ledger.format.merkle import HASH_BYTES
from counterfoil.ledger.format.packing import unpack
from counterfoil.ledger.format.tiles import TILE_WIDTH, HashRun, Tile
from counterfoil.ledger.store.cold.tier import ColdTier

if TYPE_CHECKING:
    from sqlalchemy import Engine

# Alembic's revisions, oldest first. Listed here so that opening a store need not import Alembic.
# Each of them can be used as it is: offloading needs the second, and migrates by itself. The third packs decisions.
REVISIONS = ("0001", "0002", "0003")
VERSION_TABLE = "counterfoil_version"
PAGE_ROWS = 1_000
MAX_CLOCK_SKEW_SECONDS = 10
# The rows that the cold tier replaces, if it has `size` entries. A tile leaves only when it is full.
LEAVING = {
    "entries": "seq < {size}",
    "tree_hashes": "start < (CAST({size} AS BIGINT) >> (8 * level + 8)) * 256",
}

Row = tuple[Any, ...]


class Standing(NamedTuple):
    """What shows a writer that the database may have lost commits."""

    run: str  # changes when it is restarted, failed over or reloaded
    synchronous: bool  # whether commits wait for a standby
    roll: bytes | None


class Lineage(NamedTuple):
    cluster: str  # changes when it is loaded from a dump
    timeline: str  # changes when a standby or a physical backup takes over


class Head(NamedTuple):
    size: int
    root: bytes
    note: bytes
    database_time: datetime | None  # None where the store has no clock of its own
    standing: Standing | None = None  # from `look` and `locked`, on a Postgres that takes writes

    def checkpoint(self) -> Checkpoint:
        if self.size == 0:
            raise NotFound("The store holds no log. Create one with `counterfoil init`.")
        checkpoint = Checkpoint.parse(self.note.decode(errors="replace"))
        if (checkpoint.size, checkpoint.root) != (self.size, self.root):
            raise Tampered("The stored head does not agree with its own checkpoint.")
        return checkpoint


class AppendBatch(NamedTuple):
    """One batch. It is stored only if the head is still at ``base_size`` and ``base_root``."""

    base_size: int
    base_root: bytes
    checkpoint: Checkpoint
    entries: Sequence[bytes]
    runs: Sequence[HashRun]
    private_parts: Sequence[PrivatePart]
    lookups: Mapping[str, bytes]
    server_time: datetime | None  # must be near the database's clock, unless None
    erased: Sequence[int] = ()  # private parts to delete


class Store(ABC):
    """One connection, opened on demand and again after a failure. Threads take turns at it.

    Every method raises Unavailable when the database cannot be reached or does not answer in time.
    Entries and hashes that have left the database are read from the cold tier.
    """

    label: str  # for messages; holds no password
    UNSCRUBBED: str  # what to tell someone when `scrub` returns False
    _HEAD: str
    _EMPTY: str

    def __init__(self, archive_url: str | None) -> None:
        self.cold = ColdTier(self, archive_url)

    @abstractmethod
    def rows(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        """Run one statement, with ``?`` for its parameters."""

    @abstractmethod
    def append(self, batch: AppendBatch) -> bool:
        """Store the batch durably, or return False having stored nothing. If it raises, either may be so.

        Inside ``locked`` it is the end of the block that makes the batch durable.
        """

    @abstractmethod
    def locked(self, *, until_append: bool = False) -> AbstractContextManager[Head]:
        """A transaction in which no other writer can move the head. With ``until_append``, nothing may follow one."""

    @abstractmethod
    def lead(self, job: str) -> bool:
        """Become, or stay, the one connection that does this job for this log. Ask again every few seconds."""

    @abstractmethod
    def scrub(self) -> bool:
        """Take deleted rows out of the database's files, and say whether that is done."""

    @abstractmethod
    def may_shed(self) -> bool:
        """Whether this role may take entries out of the database."""

    @abstractmethod
    def shed(self, size: int, must_go: int, eager: bool) -> None:
        """Give back the space of the entries before ``size``. Some may stay a while, but none before ``must_go``."""

    def shrink(self) -> str | None:
        """For when no other connection of this process is open. Returns advice if the space was not given back."""
        return None

    @abstractmethod
    def has_schema(self) -> bool: ...

    @abstractmethod
    def engine(self) -> "Engine":
        """For migrations."""

    @abstractmethod
    def close(self) -> None: ...

    def make_room(self) -> None:  # noqa: B027
        """Create what the tables go into, if that is missing."""

    def revision(self) -> str | None:
        rows = self.rows(f"SELECT version_num FROM {VERSION_TABLE}") if self.has_schema() else []
        return str(rows[0][0]) if rows else None

    def require_current_schema(self) -> None:
        revision = self.revision()
        if revision is None:
            raise NotFound(
                f"There is no log in {self.label}. Create one with `counterfoil init`, or point "
                "COUNTERFOIL_HOME and COUNTERFOIL_DATABASE_URL at an existing one."
            )
        if revision not in REVISIONS:
            raise Unsupported(f"A later version of Counterfoil set up {self.label}. Upgrade this one.")

    def head(self) -> Head:
        return self._head_from(self.rows(self._HEAD))

    def look(self) -> Head:
        """The head, with its standing."""
        return self.head()

    def hurry(self) -> None:  # noqa: B027
        """Inside ``locked``: this transaction need not be durable before it ends."""

    def is_private(self) -> bool | None:
        """Whether nobody on a network can read or alter what goes to it. None if nothing does."""
        return None

    def lineage(self) -> Lineage | None:
        return None

    def head_and_stray(self) -> tuple[Head, int | None]:
        """The head and, as of the same moment, the seq of a row that lies outside it, if there is one."""
        rows = self.rows(
            f"SELECT h.*, (SELECT min(seq) FROM entries), (SELECT max(seq) FROM entries) FROM ({self._HEAD}) h"
        )
        head = self._head_from(rows)
        lowest, highest = rows[0][-2:]
        if lowest is not None and (lowest < 0 or highest >= head.size):
            return head, 0 if lowest < 0 else head.size
        return head, None

    def entries(self, start: int, end: int) -> Iterator[bytes]:
        """The stored entries in [start, end), a page at a time. It stops after a page that lacks rows."""
        while start < end:
            high = min(start + PAGE_ROWS, end)
            rows = self.rows("SELECT entry FROM entries WHERE seq >= ? AND seq < ? ORDER BY seq", (start, high))
            page = [unpack(entry if type(entry) is bytes else _as_bytes(entry)) for (entry,) in rows]
            if len(page) < high - start and (cold := self.cold.entries(start, end)):
                page, high = cold, start + len(cold)
            yield from page
            if len(page) < high - start:
                return
            start = high

    def first_hot(self) -> int:
        """The first entry that the database itself has."""
        return int(self.rows("SELECT coalesce(min(seq), 0) FROM entries")[0][0])

    def entry(self, seq: int) -> bytes | None:
        return next(self.entries(seq, seq + 1), None)

    def hot_entries_at(self, seqs: Sequence[int]) -> dict[int, bytes]:
        listed = ", ".join(f"{seq:d}" for seq in seqs)
        rows = self.rows(f"SELECT seq, entry FROM entries WHERE seq IN ({listed})") if seqs else []
        return {seq: unpack(_as_bytes(entry)) for seq, entry in rows}

    def hashes(self, level: int, start: int, end: int) -> bytes:
        """The stored hashes [start, end) of a tile level. ``start`` must begin a tile."""
        sql = "SELECT start, hashes FROM tree_hashes WHERE level = ? AND start >= ? AND start < ? ORDER BY start"
        runs, length = self.rows(sql, (level, start, end)), (end - start) * HASH_BYTES
        found = b"".join(_as_bytes(run) for _, run in runs)[:length]
        if len(found) == length and runs and runs[0][0] == start:
            return found
        if (cold := self.cold.tile(level, start // TILE_WIDTH)) is None:
            return found
        return cold[:length] + (self.hashes(level, start + TILE_WIDTH, end) if len(cold) < length else b"")

    def tile(self, tile: Tile) -> bytes:
        hashes = self.hashes(tile.level or 0, tile.start, tile.start + tile.width)
        if len(hashes) != tile.width * HASH_BYTES:
            raise Tampered(f"Tile {tile.path} is incomplete. Run `counterfoil verify`.")
        return hashes

    def private_parts(self, start: int, end: int) -> Iterator[PrivatePart]:
        sql = "SELECT seq, salt, part FROM private_parts WHERE seq >= ? AND seq < ? ORDER BY seq"
        for low in range(start, end, PAGE_ROWS):
            for seq, salt, part in self.rows(sql, (low, min(low + PAGE_ROWS, end))):
                yield PrivatePart(seq, _as_bytes(salt), _as_bytes(part))

    def having_private_parts(self, seqs: Sequence[int]) -> list[int]:
        listed = ", ".join(f"{seq:d}" for seq in seqs)
        return [seq for (seq,) in self.rows(f"SELECT seq FROM private_parts WHERE seq IN ({listed}) ORDER BY seq")]

    def private_parts_at(self, seqs: Sequence[int]) -> Iterator[PrivatePart]:
        for start in range(0, len(seqs), PAGE_ROWS):
            listed = ", ".join(f"{seq:d}" for seq in seqs[start : start + PAGE_ROWS])
            for seq, salt, part in self.rows(f"SELECT seq, salt, part FROM private_parts WHERE seq IN ({listed})"):
                yield PrivatePart(seq, _as_bytes(salt), _as_bytes(part))

    def delete_private_parts_at(self, seqs: Sequence[int]) -> int:
        listed = ", ".join(f"{seq:d}" for seq in seqs)
        return len(self.rows(f"DELETE FROM private_parts WHERE seq IN ({listed}) RETURNING seq"))

    def first_private_part(self, sparing: Collection[int] = ()) -> int | None:
        low, sql = 0, "SELECT seq FROM private_parts WHERE seq >= ? ORDER BY seq LIMIT ?"
        while page := [seq for (seq,) in self.rows(sql, (low, PAGE_ROWS))]:
            if rest := [seq for seq in page if seq not in sparing]:
                return int(rest[0])
            low = page[-1] + 1
        return None

    def delete_private_parts(self, size: int, sparing: Collection[int]) -> None:
        """Those of the entries before ``size``, a page at a time so that no writer waits for long."""
        low, sql = 0, "SELECT min(seq) FROM private_parts WHERE seq >= ? AND seq < ?"
        while (first := self.rows(sql, (low, size))[0][0]) is not None:
            low = min(first + PAGE_ROWS, size)
            spared = "".join(f", {seq:d}" for seq in range(first, low) if seq in sparing)
            self.rows(f"DELETE FROM private_parts WHERE seq >= ? AND seq < ? AND seq NOT IN (-1{spared})", (first, low))

    def lookup(self, name: str) -> bytes | None:
        rows = self.rows("SELECT value FROM lookups WHERE name = ?", (name.encode(),))
        return _as_bytes(rows[0][0]) if rows else None

    def lookups(self, names: Sequence[str]) -> dict[str, bytes]:
        sql = f"SELECT name, value FROM lookups WHERE name IN ({', '.join('?' * len(names))})"
        rows = self.rows(sql, [name.encode() for name in names])
        return {_as_bytes(name).decode(): _as_bytes(value) for name, value in rows}

    def lookups_from(self, prefix: str, first: str, most: int, *, backwards: bool = False) -> list[tuple[str, bytes]]:
        """Those with this prefix, from the name ``first`` on, in order."""
        sql = f"SELECT name, value FROM lookups WHERE name >= ? AND name < ? ORDER BY name {'DESC' * backwards} LIMIT ?"
        rows = self.rows(sql, (first.encode(), prefix.encode() + b"\xff", most))
        return [(_as_bytes(name).decode(errors="replace"), _as_bytes(value)) for name, value in rows]

    def fill_lookups(self, lookups: Mapping[str, bytes]) -> None:
        """Only where there is no value, since a writer may just have stored a newer one."""
        self.rows(
            f"INSERT INTO lookups VALUES {', '.join(['(?, ?)'] * len(lookups))} "
            "ON CONFLICT (name) DO UPDATE SET value = excluded.value WHERE length(lookups.value) = 0",
            [part for name, value in lookups.items() for part in (name.encode(), value)],
        )

    def put_lookups(self, lookups: Mapping[str, bytes]) -> None:
        rows = iter(lookups.items())
        while page := list(islice(rows, PAGE_ROWS // 4)):
            self.rows(
                f"INSERT INTO lookups VALUES {', '.join(['(?, ?)'] * len(page))} "
                "ON CONFLICT (name) DO UPDATE SET value = excluded.value",
                [part for name, value in page for part in (name.encode(), value)],
            )

    def plant(self, size: int, root: bytes, note: str, edge: Sequence[HashRun]) -> bool:
        """Inside ``locked``: make an empty store go on from the end of a cold range."""
        sql = "UPDATE head SET size = ?, root = ?, checkpoint = ? WHERE size = 0 RETURNING 1"
        self.put_runs(edge)
        return bool(self.rows(sql, (size, root, note.encode())))

    def put_runs(self, runs: Sequence[HashRun]) -> None:
        for run in runs:
            self.rows("INSERT INTO tree_hashes VALUES (?, ?, ?)", run)

    def clear_derived(self) -> None:
        """Empty the tables that can be rebuilt from the entries."""
        self.rows(f"{self._EMPTY} tree_hashes")
        derived = (Lookup.ENDED_TASK, Lookup.SEEN_RECORD, Lookup.ATTESTED, Lookup.COLD_RANGE, Lookup.EXPIRY)
        for start in map(str.encode, derived):
            self.rows("DELETE FROM lookups WHERE name >= ? AND name < ?", (start, start + b"\xff"))

    @staticmethod
    def _head_from(rows: list[Row]) -> Head:
        if len(rows) != 1:
            raise Tampered("The store's head, which holds the checkpoint, has been removed or doubled.")
        size, root, note, database_time = rows[0][:4]
        return Head(size, _as_bytes(root), _as_bytes(note), database_time)


def _as_bytes(value: object) -> bytes:
    """Whoever edits a table can leave text or NULL in it, which must read as damage and not crash."""
    return value if type(value) is bytes else str(value).encode()
