"""The archive: the log as immutable Parquet segments, each proved against the tree before it is written.

Beside each segment is a seal, which holds the file's digest and the chain's state after its last entry. It is keyed
by a secret that is in the home but not in the archive, so whoever can edit a segment cannot seal it again.
A segment that is still filling has stand-ins, which are sealed alike. The few entries after those are the tail, read
afresh from the store every time.
The archive is derived: delete any of it and it is made again. What the cold tier has is not kept here too.
"""

import fcntl
import hashlib
import hmac
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from itertools import islice, takewhile
from pathlib import Path
from typing import IO, NamedTuple

import msgspec
from msgspec.structs import replace

from counterfoil.analytics.archive import layout, segments
from counterfoil.analytics.archive.drafts import Draft, Drafters, Place, durable_digest
from counterfoil.analytics.archive.shelf import Shelf
from counterfoil.ledger.errors import Tampered
from counterfoil.ledger.files import write_file
from counterfoil.ledger.format.chain import Chain, SavedChain
from counterfoil.ledger.format.checkpoint import Checkpoint
from counterfoil.ledger.home import Home
from counterfoil.ledger.store import Store
from counterfoil.ledger.store.cold.catalog import proven_catalog
from counterfoil.ledger.store.tree import TreeReader
from counterfoil.ledger.verify.stretch import STRETCH_ENTRIES, add_all
from counterfoil.ledger.write.outgoing import remembered

SECRET_BYTES = 32
LAYOUT = "v1"  # a folder; a release that changes the columns starts another
CACHE = "cold"
FAR_BEHIND_ENTRIES = 131_072  # fewer would not repay starting other processes


class _Seal(msgspec.Struct, frozen=True):
    sha256: str
    stamp: tuple[int, ...]  # while it stands, the file is not hashed again
    chain: SavedChain
    mac: str = ""  # release 1's have none


class Contents(NamedTuple):
    """The whole log at ``checkpoint``, verified."""

    checkpoint: Checkpoint
    chain: Chain
    segments: list[Path]  # and stand-ins
    tail: list[bytes]
    shelf: Shelf | None = None  # has the entries before the first segment


class Archive:
    """Given the store's ``place``, so that other processes can open it, it catches up on all cores."""

    def __init__(self, store: Store, home: Home, place: Place | None = None) -> None:
        self.folder = home.archive_path.absolute() / LAYOUT
        self._store, self._home, self._place = store, home, place
        self._in_use: IO[str] | None = None

    def update(self) -> Contents:
        """Write the segments that are missing or no longer match their seals, and read the tail."""
        with self._locked():
            tree, shelf, chain = self._begin()
            checkpoint = tree.checkpoint
            spans = list(layout.spans(chain.size, checkpoint.size))
            saved = self._catch_up(chain.save(), spans, tree)
        chain = Chain.restore(saved)
        if chain.size and chain.tree.root() != tree.consistency(chain.size)[0]:
            raise Tampered("The archive and the store hold different histories. Run `counterfoil verify`.")
        tail = list(self._read(chain, checkpoint.size))
        self._confirm(chain, checkpoint)
        remembered(tree, self._home)
        return Contents(checkpoint, chain, [self._path(span) for span in spans], tail, shelf)

    def repair(self) -> list[str]:
        """Compare every column of every segment with the store, which must have just verified.

        A segment that differs is set aside as evidence and written again. Returns their names.
        """
        damaged = []
        with self._locked(), closing(segments.connect()) as connection:
            tree, _, chain = self._begin()
            kept = (path for kind in layout.SUFFIXES for path in self.folder.glob(f"{layout.START}*{kind}"))
            last = max(map(layout.start_of, kept), default=-1)
            for span in takewhile(lambda span: span.start <= last, layout.spans(chain.size, tree.checkpoint.size)):
                path, before = self._path(span), chain.copy()
                if not path.exists():
                    chain = Chain.restore(self._write(before, span, tree))
                    continue
                entries = list(self._read(chain, span.stop))
                seal = self._seal_of(span)
                if not segments.holds_exactly(connection, path, entries):
                    self._write(before, span, tree)
                elif not (seal and seal.chain == chain.save()):
                    self._mend(before, span, tree)
            for note in sorted(self.folder.glob("*.unreported")):
                damaged.append(layout.name_beside(note))
                note.unlink()
        return damaged

    def tidy(self) -> None:
        """Delete this home's copies of what is cold or has expired, unless a question is running."""
        with self._locked():
            self._begin()

    def _begin(self) -> tuple[TreeReader, Shelf | None, Chain]:
        """The chain stands where the cold tier ends."""
        held = self._home.last_checkpoint.read()
        catalog, tree = proven_catalog(self._store)
        if held and (held.size > tree.checkpoint.size or tree.consistency(held.size)[0] != held.root):
            raise Tampered("The stored log does not extend the last checkpoint seen. Run `counterfoil verify`.")
        folder = self._home.archive_path.absolute() / CACHE
        shelf = Shelf(self._store.cold.objects.bucket, catalog, folder) if catalog.ranges else None
        self._mark_in_use(lambda: self._forget(shelf, layout.spans(catalog.size, tree.checkpoint.size)))
        return tree, shelf, shelf.manifest(catalog.ranges[-1]).checked_chain() if shelf else Chain()

    def _catch_up(self, saved: SavedChain, spans: list[range], tree: TreeReader) -> SavedChain:
        missing = [span for span in spans if not self._path(span).exists()]
        place = self._place if sum(map(len, missing)) >= FAR_BEHIND_ENTRIES else None
        with closing(Drafters(self.folder, place, missing)) as drafters:
            for span in spans:
                draft = drafters.take(span, saved)
                seal = self._adopt(draft, Chain.restore(saved), span, tree) if draft else self._seal_of(span)
                saved = seal.chain if seal else self._mend(Chain.restore(saved), span, tree)
        return saved

    def _adopt(self, draft: Draft, chain: Chain, span: range, tree: TreeReader) -> _Seal | None:
        if not draft.extend(chain) or chain.size != span.stop or chain.tree.root() != tree.root_at(span.stop):
            return None
        return self._seal(draft.path.replace(self._path(span)), draft.sha256, chain.save())

    def _forget(self, shelf: Shelf | None, spans: Iterable[range]) -> None:
        wanted = set(map(layout.name_of, spans))
        for path in self.folder.glob(f"*{layout.STAND_IN}"):
            if path.name not in wanted:
                path.with_suffix(".seal").unlink(missing_ok=True)
                path.unlink()
        if not shelf:
            return
        for path in self.folder.glob(f"{layout.START}.*"):
            is_evidence = path.suffix in (".damaged", ".unreported")
            if layout.start_of(path) < (shelf.catalog.floor if is_evidence else shelf.catalog.size):
                path.unlink()
        shelf.trim()

    def _mark_in_use(self, if_alone: Callable[[], None]) -> None:
        """Until this archive is closed, no other deletes a file."""
        self._in_use = self._in_use or os.fdopen(os.open(self.folder / "in-use", os.O_RDWR | os.O_CREAT, 0o600))
        with suppress(BlockingIOError):
            fcntl.flock(self._in_use, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if_alone()
        fcntl.flock(self._in_use, fcntl.LOCK_SH)

    def close(self) -> None:
        if self._in_use:
            self._in_use.close()

    def _confirm(self, chain: Chain, checkpoint: Checkpoint) -> None:
        chain.confirm(checkpoint)
        if trusted := self._home.trusted_keys():
            chain.require_anchor(trusted)

    def _read(self, chain: Chain, end: int) -> Iterator[bytes]:
        entries = self._store.entries(chain.size, end)
        while some := list(islice(entries, STRETCH_ENTRIES)):
            add_all(chain, some)
            yield from some
        if chain.size < end:
            raise Tampered(f"Entry {chain.size} is missing. Run `counterfoil verify`.", chain.size)

    def _write(self, chain: Chain, span: range, tree: TreeReader) -> SavedChain:
        path = self._path(span)
        partial = path.with_suffix(".part")
        try:
            with closing(segments.connect()) as connection:
                segments.write_segment(connection, self._read(chain, span.stop), partial)
            if chain.tree.root() != tree.consistency(chain.size)[0]:
                raise Tampered(f"Entries before {chain.size} are not those in the tree. Run `counterfoil verify`.")
            digest = durable_digest(partial)
            if path.exists() and _digest(path) != digest:
                path.replace(path.with_suffix(".damaged"))
                path.with_suffix(".unreported").touch()  # for the next `verify` to tell of
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        return self._seal(path, digest, chain.save()).chain

    def _mend(self, chain: Chain, span: range, tree: TreeReader) -> SavedChain:
        """A segment with no good seal is kept if it holds just what the log does."""
        path, before = self._path(span), chain.copy()
        if not path.exists():
            return self._write(before, span, tree)
        digest, entries = _digest(path), list(self._read(chain, span.stop))
        with closing(segments.connect()) as connection:
            sound = chain.tree.root() == tree.root_at(chain.size) and segments.holds_exactly(connection, path, entries)
        return (
            self._seal(path, digest, chain.save()).chain
            if sound and digest == _digest(path)
            else self._write(before, span, tree)
        )

    def _seal(self, path: Path, digest: str, chain: SavedChain) -> _Seal:
        seal = _Seal(digest, _stamp(path), chain)
        write_file(path.with_suffix(".seal"), msgspec.json.encode(replace(seal, mac=self._mac(path, seal))))
        return seal

    def _mac(self, path: Path, seal: _Seal) -> str:
        """The name says where the file begins, which moves as the cold tier grows."""
        return hmac.new(self._secret, msgspec.json.encode([path.name, replace(seal, mac="")]), "sha256").hexdigest()

    @cached_property
    def _secret(self) -> bytes:
        """Read under the archive's lock."""
        path = self._home.archive_secret_path
        if not path.exists() or path.stat().st_size != SECRET_BYTES:
            write_file(path, os.urandom(SECRET_BYTES))
        return path.read_bytes()

    def _seal_of(self, span: range) -> _Seal | None:
        path = self._path(span)
        try:
            seal = msgspec.json.decode(path.with_suffix(".seal").read_bytes(), type=_Seal)
            is_ours = hmac.compare_digest(seal.mac.encode(), self._mac(path, seal).encode())
            if not is_ours or seal.chain.size != span.stop:
                return None
            if seal.stamp == _stamp(path):
                return seal
            return self._seal(path, seal.sha256, seal.chain) if seal.sha256 == _digest(path) else None
        except (FileNotFoundError, ValueError):
            return None

    def _path(self, span: range) -> Path:
        return self.folder / layout.name_of(span)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        self._home.create()
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / "lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _stamp(path: Path) -> tuple[int, ...]:
    """Unlike its time of modification, no one can set a file's time of change."""
    status = path.stat()
    return status.st_size, status.st_ino, status.st_ctime_ns
