"""Segments that are written ahead, on all cores. A draft proves nothing until it has been joined to the chain."""

import hashlib
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import duckdb

from counterfoil.analytics.archive import segments
from counterfoil.ledger.errors import CounterfoilError
from counterfoil.ledger.format.chain import Chain, SavedChain
from counterfoil.ledger.format.notes import VerifierKey
from counterfoil.ledger.store import open_store
from counterfoil.ledger.verify.pool import Pool
from counterfoil.ledger.verify.stretch import STRETCH_ENTRIES, Stretch, survey

MAX_DRAFTERS = 4  # each has a connection to the store, and a DuckDB

Place = tuple[str | None, Path, str | None]  # what `open_store` takes

_connection, _store = cache(segments.connect), cache(open_store)  # for as long as a drafter lives


class Draft(NamedTuple):
    """A file on the disk, and what the entries that went into it were found to be."""

    path: Path
    sha256: str
    stretches: list[Stretch]

    def extend(self, chain: Chain) -> bool:
        """False if the entries do not follow from the chain, which is then of no use."""
        for stretch in self.stretches:
            if not stretch.follows(chain):
                return False
            stretch.join(chain)
        return True


class Drafters:
    """They draft the ``missing`` spans, a few ahead of the one that is taken. With no ``place``, none."""

    def __init__(self, folder: Path, place: Place | None, missing: Sequence[range]) -> None:
        self._folder, self._place, self._pool = folder, place, Pool(most=MAX_DRAFTERS)
        self._ahead = deque(missing if place and self._pool.size > 1 else ())
        self._begun: dict[range, Callable[[], Draft | None]] = {}
        self._key: VerifierKey | None = None

    def take(self, span: range, before: SavedChain) -> Draft | None:
        """Spans are taken in order, each with the chain as it stands at its start."""
        if before.keys and (self._ahead or self._begun):
            self._use(Chain.restore(before).key)
            while self._ahead and len(self._begun) < self._pool.size:
                if (later := self._ahead.popleft()).start >= span.start:
                    # Named for this process, since a drafter may briefly outlive one that was killed.
                    path = self._folder / f"{later.start:016d}.{os.getpid()}.draft"
                    self._begun[later] = self._pool.submit(drafted, self._place, later, self._key, path)
        return self._begun.pop(span)() if span in self._begun else None

    def close(self) -> None:
        self._pool.close()
        self._discard()

    def _use(self, key: VerifierKey) -> None:
        """What was begun under another key is begun again."""
        while self._begun and key != self._key:
            span, finish = self._begun.popitem()
            finish()
            self._ahead.appendleft(span)
        self._key = key

    def _discard(self) -> None:
        for path in self._folder.glob("*.draft"):
            path.unlink()


def drafted(place: Place, span: range, key: VerifierKey, path: Path) -> Draft | None:
    """For a process of a pool. None if anything is unusual: writing the segment in the plain way will say what."""
    stretches: list[Stretch] = []

    def surveyed(entries: Iterator[bytes]) -> Iterator[bytes]:
        for low in span[::STRETCH_ENTRIES]:
            some = list(islice(entries, STRETCH_ENTRIES))
            if not (stretch := survey(low, some, key, signatures=False, canonical=False)):
                return
            stretches.append(stretch._replace(leaves=b""))  # the archive keeps no tiles
            yield from some

    try:
        segments.write_segment(_connection(), surveyed(_store(*place).entries(span.start, span.stop)), path)
        return Draft(path, durable_digest(path), stretches) if len(stretches) * STRETCH_ENTRIES == len(span) else None
    except (CounterfoilError, duckdb.Error, OSError, MemoryError):
        return None


def durable_digest(path: Path) -> str:
    with path.open("rb") as file:
        os.fsync(file.fileno())
        return hashlib.file_digest(file, "sha256").hexdigest()
