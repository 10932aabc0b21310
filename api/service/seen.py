"""Knowing that the log already has a reported record. The table ``lookups`` says where, and the entry there decides."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

from counterfoil.api.service.core import Service
from counterfoil.ledger.errors import Expired, Tampered
from counterfoil.ledger.format.chain import Chain
from counterfoil.ledger.format.entry import Draft, is_signed_by, parse_entry
from counterfoil.ledger.format.lookups import Lookup
from counterfoil.ledger.write.batch import Batch
from counterfoil.projections.events.base import Provenance, data_of
from counterfoil.projections.state.live import State
from counterfoil.projections.state.rebuild import refill_lookups

T = TypeVar("T")
Cold = set[str | None]  # the digests that are found in the cold tier

log = logging.getLogger(__name__)


class _Unprepared(Exception):
    """The table names a record that the database alone cannot settle."""


def call(service: Service, drafts: Sequence[Draft], command: Callable[[Batch[State], Cold | None], T]) -> T:
    """Runs a command that asks about these before it appends them. Few need ``prepare``, so it first tries without."""
    with suppress(_Unprepared):
        return service.sequencer.call(lambda batch: command(batch, None))
    cold = prepare(service, drafts)
    return service.sequencer.call(lambda batch: command(batch, cold))


def prepare(service: Service, drafts: Sequence[Draft]) -> Cold:
    """Before the command, which must not wait for the cold tier. Returns the digests that are found there.

    Release 1 stored no place, so on meeting such a row they are all worked out, once.
    """
    names = [Lookup.SEEN_RECORD + draft.data["digest"] for draft in drafts]
    if b"" in service.store.lookups(names).values():
        with service.refilling:
            if b"" in service.store.lookups(names).values():
                log.warning("Reading the whole log, to find where each imported record is.")
                refill_lookups(service.store, service.home)
                unfounded = [name for name, place in service.store.lookups(names).items() if not place]
                service.store.put_lookups(dict.fromkeys(unfounded, b"none"))
    found, cold = Cold(), service.store.cold.size()
    for seq in sorted(seq for seq in _places(service.store.lookups(names)) if seq < cold) if cold else ():
        with suppress(Expired):  # so the log no longer has it
            found.add(_digest_at(service.chain, seq, service.store.entry(seq) or b""))
    return found


def unseen(service: Service, batch: Batch[State], drafts: Sequence[Draft], cold: Cold | None) -> list[Draft]:
    """In a command: those whose ``digest`` the log does not have, each once."""
    store, pending = service.sequencer.writer.follower.store, batch.state.lookups()
    by_name = {Lookup.SEEN_RECORD + draft.data["digest"]: draft for draft in drafts}
    seqs = _places(rows := store.lookups(list(by_name)) if by_name else {})
    entries = store.hot_entries_at(seqs)
    if cold is None and (b"" in rows.values() or not entries.keys() >= set(seqs)):
        raise _Unprepared
    held = (cold or set()) | {_digest_at(batch.chain, seq, entry) for seq, entry in entries.items()}
    return [draft for name, draft in by_name.items() if draft.data["digest"] not in held and name not in pending]


def places(service: Service, batch: Batch[State], digests: Sequence[str], cold: Cold | None) -> dict[str, int]:
    """In a command: where the log has each of these, if it has."""
    absent = {draft.data["digest"] for draft in unseen(service, batch, named(digests), cold)}
    names = {digest: Lookup.SEEN_RECORD + digest for digest in digests if digest not in absent}
    if not names:
        return {}
    rows = {**service.sequencer.writer.follower.store.lookups(list(names.values())), **batch.state.lookups()}
    return {digest: int(rows[name]) for digest, name in names.items()}


def named(digests: Sequence[str]) -> list[Draft]:
    """To ask about records of which only the digest is known."""
    return [Draft("", {"digest": digest}) for digest in digests]


def _places(rows: Mapping[str, bytes]) -> list[int]:
    return [int(place) for place in rows.values() if place.isdigit() and len(place) < 19]


def _digest_at(chain: Chain, seq: int, entry: bytes) -> str | None:
    try:
        event = parse_entry(entry, seq)
        genuine = event.seq == seq < chain.size and is_signed_by(entry, chain.key_of(seq))
        return data_of(event, Provenance).digest if genuine else None
    except Tampered:
        return None
