"""The event by which a new log cites one that cannot go on, because signed entries of it are lost."""

import msgspec

from counterfoil.ledger.errors import InvalidInput, Tampered, UnknownKey
from counterfoil.ledger.format.checkpoint import Checkpoint
from counterfoil.ledger.format.entry import LOG_SUCCEEDED, Draft, Event
from counterfoil.ledger.format.notes import Note, Signer, VerifierKey, sign_note


class _Data(msgspec.Struct):
    checkpoint: str
    verifier_key: str
    reason: str
    endorsement: str | None = None


class Predecessor(msgspec.Struct, frozen=True):
    origin: str
    size: int
    checkpoint: str
    verifier_key: str
    endorsed: bool  # whether its key signed for the new one
    reason: str


def draft(last: Checkpoint, signed_by: VerifierKey, reason: str, new: VerifierKey, old: Signer | None) -> Draft:
    data = {"checkpoint": last.note, "verifier_key": str(signed_by), "reason": reason}
    return Draft(LOG_SUCCEEDED, data | ({"endorsement": sign_note(_statement(last, new), old)} if old else {}))


def predecessor_of(event: Event, first_key: VerifierKey) -> Predecessor:
    try:
        data = msgspec.json.decode(event.data, type=_Data)
        last, key = Checkpoint.parse(data.checkpoint), VerifierKey.parse(data.verifier_key)
        last.verify([key])
        if event.seq != 1 or last.origin == first_key.name:
            raise Tampered("Only event 1 can cite a predecessor, which has another origin.")
        if data.endorsement is not None:
            (note := Note.parse(data.endorsement)).signed_by([key])
            if note.text != _statement(last, first_key):
                raise Tampered("The endorsement is for another log.")
    except (ValueError, InvalidInput, Tampered, UnknownKey) as error:
        raise Tampered(f"Entry {event.seq} does not validly cite a predecessor. {error}", event.seq) from None
    return Predecessor(last.origin, last.size, last.note, str(key), data.endorsement is not None, data.reason)


def _statement(last: Checkpoint, new: VerifierKey) -> str:
    return f"counterfoil/successor/v1\n{new}\n{Note.parse(last.note).text}"
