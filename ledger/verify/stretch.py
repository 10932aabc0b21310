"""Checks a stretch of entries apart from the rest of its log, so that many can be checked at once. No I/O.

This is a short cut for ordinary entries, and never finds fault. What it does not vouch for goes through ``Chain.add``,
one entry at a time, which is where the rules are stated and the faults are named.
"""

from collections.abc import Sequence
from hashlib import sha256
from typing import NamedTuple

from counterfoil.ledger.format.chain import Chain
from counterfoil.ledger.format.entry import (
    FORMAT_VERSION,
    KEY_ROTATED,
    LOG_CREATED,
    LOG_EXPIRED,
    LOG_OFFLOADED,
    LOG_SUCCEEDED,
    are_canonical,
    is_signed_by,
    parse_all,
)
from counterfoil.ledger.format.merkle import Frontier, leaf_hashes
from counterfoil.ledger.format.notes import VerifierKey
from counterfoil.ledger.format.tiles import TILE_HEIGHT, TILE_WIDTH, HashRun
from counterfoil.ledger.format.times import are_times

STRETCH_ENTRIES = 4 * TILE_WIDTH

_UNUSUAL = frozenset({LOG_CREATED, KEY_ROTATED, LOG_SUCCEEDED, LOG_OFFLOADED, LOG_EXPIRED})


class Stretch(NamedTuple):
    """Whole tiles of entries that follow from one another, under one key."""

    start: int
    key: VerifierKey
    first_prev: str
    first_time: str
    last_hash: str
    last_time: str
    leaves: bytes
    tile_roots: list[bytes]

    def follows(self, chain: Chain) -> bool:
        in_place = (self.start, self.key, self.first_prev) == (chain.size, chain.key, chain.prev)
        return in_place and self.first_time >= chain.time

    def join(self, chain: Chain) -> list[HashRun]:
        """Extend the chain that this follows. Returns the new hashes of each tile level."""
        chain.prev, chain.time = self.last_hash, self.last_time
        above = chain.tree.extend(self.tile_roots, TILE_HEIGHT)[::TILE_HEIGHT]
        levels = enumerate([self.leaves, *map(b"".join, above)])
        return [HashRun(level, self.start >> TILE_HEIGHT * level, hashes) for level, hashes in levels]


def survey(start: int, entries: Sequence[bytes], key: VerifierKey, signatures: bool, canonical: bool) -> Stretch | None:
    if len(entries) != STRETCH_ENTRIES or start % TILE_WIDTH or not (parsed := parse_all(entries)):
        return None
    bodies, events = parsed
    hashes, times = [sha256(body).hexdigest() for body in bodies], [event.time for event in events]
    sound = (
        [event.seq for event in events] == list(range(start, start + len(entries)))
        and {(event.v, event.log, event.key) for event in events} == {(FORMAT_VERSION, key.name, key.id)}
        and _UNUSUAL.isdisjoint([event.type for event in events])
        and [event.prev for event in events[1:]] == hashes[:-1]
        and times == sorted(times)
        and are_times(times)
        and (not signatures or all(is_signed_by(entry, key) for entry in entries))
        and (not canonical or are_canonical(bodies, events))
    )
    if not sound:
        return None
    leaves = leaf_hashes(entries)
    tile_roots = Frontier().extend(leaves)[TILE_HEIGHT]
    return Stretch(start, key, events[0].prev, times[0], hashes[-1], times[-1], b"".join(leaves), tile_roots)


def add_all(chain: Chain, entries: Sequence[bytes]) -> None:
    """As ``Chain.add`` of each in turn, and sooner if they are an ordinary stretch."""
    stretch = survey(chain.size, entries, chain.key, signatures=False, canonical=False) if chain.keys else None
    if stretch and stretch.follows(chain):
        stretch.join(chain)
    else:
        for entry in entries:
            chain.add(entry)
