"""The archive: the log as immutable Parquet segments, each proved against the tree before it is written.

Beside each segment is a seal, which holds the file's digest and the chain's state after its last entry. It is keyed
by a secret that is in the home but not in the archive, so whoever can edit a segment cannot seal it again.
The entries after the last whole segment are the tail, read afresh from the store every time.
The archive is derived: delete any of it and it is made again.
"""

import fcntl
import hashlib
import hmac
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from counterfoil.analytics.archive import segments
from counterfoil.ledger.errors import Tampered
from counterfoil.ledger.files import write_file
from counterfoil.ledger.format.chain import Chain, SavedChain
from counterfoil.ledger.format.checkpoint import Checkpoint
from counterfoil.ledger.home import Home
from counterfoil.ledger.store import Store
from counterfoil.ledger.store.tree import TreeReader

# Segments double in length up to the largest, so that a young log has an archive too.
SMALLEST_SEGMENT = 1_024
LARGEST_SEGMENT = 16_384
SECRET_BYTES = 32
LAYOUT = "v1"  # a folder; a release that changes the columns starts another


class _Seal(msgspec.Struct, frozen=True):
    sha256: str
    stamp: tuple[int, ...]  # while it stands, the file is not hashed again
    chain: SavedChain
    mac: str = ""  # release 1's have none


class Contents(NamedTuple):
    """The whole log at ``checkpoint``, verified."""

    checkpoint: Checkpoint
    chain: Chain
    segments: list[Path]
    tail: list[bytes]


class Archive:
    def __init__(self, store: Store, home: Home) -> None:
        self.folder = home.archive_path.absolute() / LAYOUT
        self._store, self._home = store, home

    def update(self) -> Contents:
        """Write the segments that are missing or no longer match their seals, and read the tail."""
        with self._locked():
            tree = self._tree()
            checkpoint = tree.checkpoint
            starts = list(_starts(checkpoint.size))
            saved = Chain().save()
            for start in starts:
                seal = self._seal_of(start)
                saved = seal.chain if seal else self._mend(Chain.restore(saved), tree)
        chain = Chain.restore(saved)
        if chain.size and chain.tree.root() != tree.consistency(chain.size)[0]:
            raise Tampered("The archive and the store hold different histories. Run `counterfoil verify`.")
        tail = list(self._read(chain, checkpoint.size))
        self._confirm(chain, checkpoint)
        return Contents(checkpoint, chain, [self._path(start) for start in starts], tail)

    def repair(self) -> list[str]:
        """Compare every column of every segment with the store, which must have just verified.

        A segment that differs is set aside as evidence and written again. Returns their names.
        """
        damaged = []
        with self._locked(), closing(segments.connect()) as connection:
            tree = self._tree()
            chain = Chain()
            last = max((int(path.stem) for path in self.folder.glob("[0-9]" * 16 + ".parquet")), default=-1)
            for start in takewhile(lambda start: start <= last, _starts(tree.checkpoint.size)):
                path, before = self._path(start), chain.copy()
                if not path.exists():
                    chain = Chain.restore(self._write(before, tree))
                    continue
                entries = list(self._read(chain, _end(start)))
                seal = self._seal_of(start)
                if not segments.holds_exactly(connection, path, entries):
                    self._write(before, tree)
                elif not (seal and seal.chain == chain.save()):
                    self._mend(before, tree)
            for note in sorted(self.folder.glob("*.unreported")):
                damaged.append(note.stem + ".parquet")
                note.unlink()
        return damaged

    def _tree(self) -> TreeReader:
        held = self._home.last_checkpoint.read()
        tree = TreeReader(self._store, self._store.head().checkpoint())
        if held and (held.size > tree.checkpoint.size or tree.consistency(held.size)[0] != held.root):
            raise Tampered("The stored log does not extend the last checkpoint seen. Run `counterfoil verify`.")
        return tree

    def _confirm(self, chain: Chain, checkpoint: Checkpoint) -> None:
        chain.confirm(checkpoint)
        if trusted := self._home.trusted_keys():
            chain.require_anchor(trusted)

    def _read(self, chain: Chain, end: int) -> Iterator[bytes]:
        for entry in self._store.entries(chain.size, end):
            chain.add(entry)
            yield entry
        if chain.size < end:
            raise Tampered(f"Entry {chain.size} is missing. Run `counterfoil verify`.", chain.size)

    def _write(self, chain: Chain, tree: TreeReader) -> SavedChain:
        path = self._path(chain.size)
        partial = path.with_suffix(".part")
        try:
            with closing(segments.connect()) as connection:
                segments.write_segment(connection, self._read(chain, _end(chain.size)), partial)
            if chain.tree.root() != tree.consistency(chain.size)[0]:
                raise Tampered(f"Entries before {chain.size} are not those in the tree. Run `counterfoil verify`.")
            with partial.open("rb") as file:
                os.fsync(file.fileno())
            digest = _digest(partial)
            if path.exists() and _digest(path) != digest:
                path.replace(path.with_suffix(".damaged"))
                path.with_suffix(".unreported").touch()  # for the next `verify` to tell of
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        return self._seal(path, digest, chain.save()).chain

    def _mend(self, chain: Chain, tree: TreeReader) -> SavedChain:
        """A segment with no good seal is kept if it holds just what the log does."""
        path, before = self._path(chain.size), chain.copy()
        if not path.exists():
            return self._write(before, tree)
        digest, entries = _digest(path), list(self._read(chain, _end(chain.size)))
        with closing(segments.connect()) as connection:
            sound = chain.tree.root() == tree.root_at(chain.size) and segments.holds_exactly(connection, path, entries)
        return (
            self._seal(path, digest, chain.save()).chain
            if sound and digest == _digest(path)
            else self._write(before, tree)
        )

    def _seal(self, path: Path, digest: str, chain: SavedChain) -> _Seal:
        seal = _Seal(digest, _stamp(path), chain)
        write_file(path.with_suffix(".seal"), msgspec.json.encode(replace(seal, mac=self._mac(seal))))
        return seal

    def _mac(self, seal: _Seal) -> str:
        return hmac.new(self._secret, msgspec.json.encode(replace(seal, mac="")), "sha256").hexdigest()

    @cached_property
    def _secret(self) -> bytes:
        """Read under the archive's lock."""
        path = self._home.archive_secret_path
        if not path.exists() or path.stat().st_size != SECRET_BYTES:
            write_file(path, os.urandom(SECRET_BYTES))
        return path.read_bytes()

    def _seal_of(self, start: int) -> _Seal | None:
        path = self._path(start)
        try:
            seal = msgspec.json.decode(path.with_suffix(".seal").read_bytes(), type=_Seal)
            if seal.chain.size != _end(start) or not hmac.compare_digest(seal.mac.encode(), self._mac(seal).encode()):
                return None
            if seal.stamp == _stamp(path):
                return seal
            return self._seal(path, seal.sha256, seal.chain) if seal.sha256 == _digest(path) else None
        except (FileNotFoundError, ValueError):
            return None

    def _path(self, start: int) -> Path:
        return self.folder / f"{start:016d}.parquet"

    @contextmanager
    def _locked(self) -> Iterator[None]:
        self._home.create()
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / "lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield


def _end(start: int) -> int:
    return start + min(max(start, SMALLEST_SEGMENT), LARGEST_SEGMENT)


def _starts(size: int) -> Iterator[int]:
    """Where each whole segment of a log of this size begins."""
    start = 0
    while _end(start) <= size:
        yield start
        start = _end(start)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _stamp(path: Path) -> tuple[int, ...]:
    """Unlike its time of modification, no one can set a file's time of change."""
    status = path.stat()
    return status.st_size, status.st_ino, status.st_ctime_ns
