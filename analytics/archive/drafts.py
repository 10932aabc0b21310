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
from counterfoil.ledger.store import Store
from counterfoil.ledger.verify.stretch import STRETCH_ENTRIES, Stretch, survey

_connection = cache(segments.connect)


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


def drafted(open_store: Callable[[], Store], span: range, key: VerifierKey, path: Path) -> Draft | None:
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
        with closing(open_store()) as store:
            segments.write_segment(_connection(), surveyed(store.entries(span.start, span.stop)), path)
        return Draft(path, durable_digest(path), stretches) if len(stretches) * STRETCH_ENTRIES == len(span) else None
    except (CounterfoilError, duckdb.Error, OSError, MemoryError):
        return None


def durable_digest(path: Path) -> str:
    with path.open("rb") as file:
        os.fsync(file.fileno())
        return hashlib.file_digest(file, "sha256").hexdigest()
