"""How much of a log k of n witnesses vouch for. No I/O.

Witnesses cosign at their own pace, so each counts for the largest checkpoint that it cosigned.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec

from counterfoil.ledger.errors import InvalidInput, Tampered, Unavailable, UnknownKey
from counterfoil.ledger.format.checkpoint import Checkpoint
from counterfoil.ledger.format.notes import COSIGNATURE, Note, VerifierKey
from counterfoil.ledger.format.times import format_time

# Witnesses always trail a live log. Entries beyond them may span this much of the log's own time.
MAX_UNWITNESSED_SECONDS = 600
_LAST_SECOND = 253_402_300_799  # of the year 9999


class Vouched(msgspec.Struct, frozen=True):
    witness: str
    size: int
    time: str  # by the witness's clock


def require_witness_key(key: VerifierKey) -> VerifierKey:
    if key.algorithm != COSIGNATURE:
        raise InvalidInput(f"Key {key.id} is a log's key and not a witness's. A mirror prints its own as it starts.")
    return key


def vouched(checkpoint: Checkpoint, witness: VerifierKey) -> Vouched | None:
    if checkpoint.size == 0:
        return None
    note = Note.parse(checkpoint.note)
    try:
        note.signed_by([witness])
    except (Tampered, UnknownKey):
        return None
    line = next(line for line in note.signatures if (line.name, line.key_id) == (witness.name, witness.id))
    seconds = min(int.from_bytes(line.signature[:8], "big"), _LAST_SECOND)
    return Vouched(witness.name, checkpoint.size, format_time(datetime.fromtimestamp(seconds, UTC)))


@dataclass(frozen=True)
class Quorum:
    witnesses: Sequence[VerifierKey]
    needed: int

    def __post_init__(self) -> None:
        # A cosignature does not cover the witness's name, so one key under two names would count twice.
        if len({require_witness_key(key).public_key for key in self.witnesses}) < len(self.witnesses):
            raise InvalidInput("The same witness key is named twice.")
        if not 1 <= self.needed <= len(self.witnesses):
            raise InvalidInput(f"A quorum of {self.needed} cannot be had from {len(self.witnesses)} named witnesses.")

    def cosigned(self, checkpoints: Iterable[Checkpoint]) -> list[Checkpoint]:
        return [one for one in checkpoints if any(vouched(one, witness) for witness in self.witnesses)]

    def tally(self, checkpoints: Sequence[Checkpoint]) -> list[Vouched]:
        """Each witness's best, largest first. The checkpoints must be known to agree with the log."""
        each = ([found for one in checkpoints if (found := vouched(one, witness))] for witness in self.witnesses)
        best = [max(found, key=lambda one: (one.size, one.time)) for found in each if found]
        return sorted(best, key=lambda one: -one.size)

    def reach(self, tally: Sequence[Vouched]) -> int:
        """How many entries enough witnesses vouch for."""
        if len(tally) < self.needed:
            silent = ", ".join(sorted({key.name for key in self.witnesses} - {one.witness for one in tally}))
            raise Unavailable(
                f"{self.needed} of the named witnesses must have cosigned, and {len(tally)} did. There is nothing "
                f"from {silent or 'the other keys'}. If you hold a cosigned checkpoint, pass it as --checkpoint."
            )
        return tally[self.needed - 1].size


def unwitnessed(witnessed: int, size: int, seconds: float) -> str:
    """A warning about the entries that follow what the quorum saw. Raises if they have waited too long."""
    finding = f"The quorum vouches for the first {witnessed:,} of {size:,} entries."
    if seconds > MAX_UNWITNESSED_SECONDS:
        raise Unavailable(f"{finding} The log went on without it for {seconds:,.0f} s. See `counterfoil status`.")
    return f"{finding} The rest have only the log's own signature so far."
