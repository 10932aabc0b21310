"""Segments that are written ahead, on all cores. A draft proves nothing until it has been joined to the chain."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import duckdb

from counterfoil.analytics.archive import segments
from counterfoil.ledger.errors import CounterfoilError
from counterfoil.ledger.format.chain import Chain
from counterfoil.ledger.format.notes import VerifierKey
from counterfoil.ledger.format.ranges import segment_end
from counterfoil.ledger.store import Store
from counterfoil.ledger.verify.stretch import STRETCH_ENTRIES, Stretch, survey

_connection = cache(segments.connect)


class Draft(NamedTuple):
    """A file on the disk, and what the entries that went into it were found to be."""

    path: Path
    sha256: str
    stretches: list[Stretch]

    def extended(self, chain: Chain) -> Chain | None:
        """A copy of the chain with these entries, if they follow from it."""
        chain = chain.copy()
        end = segment_end(chain.size)
        for stretch in self.stretches:
            if not stretch.follows(chain):
                return None
            stretch.join(chain)
        return chain if chain.size == end else None


def drafted(open_store: Callable[[], Store], start: int, key: VerifierKey, path: Path) -> Draft | None:
    """For a process of a pool. None if anything is unusual: writing the segment in the plain way will say what."""
    stretches: list[Stretch] = []

    def surveyed(entries: Iterator[bytes]) -> Iterator[bytes]:
        for low in range(start, segment_end(start), STRETCH_ENTRIES):
            some = list(islice(entries, STRETCH_ENTRIES))
            if not (stretch := survey(low, some, key, signatures=False, canonical=False)):
                return
            stretches.append(stretch._replace(leaves=b""))  # the archive keeps no tiles
            yield from some

    try:
        with closing(open_store()) as store:
            segments.write_segment(_connection(), surveyed(store.entries(start, segment_end(start))), path)
        return Draft(path, durable_digest(path), stretches)
    except (CounterfoilError, duckdb.Error, OSError, MemoryError):
        return None


def durable_digest(path: Path) -> str:
    with path.open("rb") as file:
        os.fsync(file.fileno())
        return hashlib.file_digest(file, "sha256").hexdigest()
