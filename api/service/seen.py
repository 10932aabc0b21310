"""Knowing that the log already has a reported record. The table ``lookups`` says where, and the entry there decides."""

import logging
from collections.abc import Sequence

from counterfoil.api.service.core import Service
from counterfoil.ledger.errors import Tampered
from counterfoil.ledger.format.entry import Draft, is_signed_by, parse_entry
from counterfoil.ledger.format.lookups import Lookup
from counterfoil.ledger.write.batch import Batch
from counterfoil.projections.events.base import Provenance, data_of
from counterfoil.projections.state.live import State
from counterfoil.projections.state.rebuild import refill_lookups

log = logging.getLogger(__name__)


def prepare(service: Service, drafts: Sequence[Draft]) -> None:
    """Before the command. Release 1 stored no place, so on meeting such a row they are all worked out, once."""
    names = [Lookup.SEEN_RECORD + draft.data["digest"] for draft in drafts]
    if b"" in service.store.lookups(names).values():
        with service.refilling:
            if b"" in service.store.lookups(names).values():
                log.warning("Reading the whole log, to find where each imported record is.")
                refill_lookups(service.store, service.home)
                unfounded = [name for name, place in service.store.lookups(names).items() if not place]
                service.store.put_lookups(dict.fromkeys(unfounded, b"none"))


def unseen(service: Service, batch: Batch[State], drafts: Sequence[Draft]) -> list[Draft]:
    """In a command: those whose ``digest`` the log does not have, each once."""
    store, pending = service.sequencer.writer.follower.store, batch.state.lookups()
    named = {Lookup.SEEN_RECORD + draft.data["digest"]: draft for draft in drafts}
    places = [int(place) for place in store.lookups(list(named)).values() if place.isdigit() and len(place) < 19]
    held = {_digest_at(batch, seq, entry) for seq, entry in store.entries_at(places).items()}
    return [draft for name, draft in named.items() if draft.data["digest"] not in held and name not in pending]


def _digest_at(batch: Batch[State], seq: int, entry: bytes) -> str | None:
    try:
        event = parse_entry(entry, seq)
        genuine = event.seq == seq < batch.chain.size and is_signed_by(entry, batch.chain.key_of(seq))
        return data_of(event, Provenance).digest if genuine else None
    except Tampered:
        return None
