"""Both sides of C2SP tlog-witness, v1.0.0, without the HTTP.

A log posts ``old SIZE``, a consistency proof, an empty line and its checkpoint. A witness cosigns only a
checkpoint that extends the last one it cosigned, so the log cannot show it two histories.
"""

import re
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from counterfoil.ledger.errors import InvalidInput, Tampered, UnknownKey
from counterfoil.ledger.files import write_file
from counterfoil.ledger.format import merkle
from counterfoil.ledger.format.checkpoint import Checkpoint, decode_hash
from counterfoil.ledger.format.notes import COSIGNATURE, Note, Signer, VerifierKey, cosign, encode_base64
from counterfoil.ledger.verify.sources import read_checkpoints

SIZE_TYPE = "text/x.tlog.size"
MAX_PROOF_LINES = 63

_REQUEST = re.compile(rf"old (0|[1-9][0-9]{{0,19}})\n((?:[^\n]+\n){{0,{MAX_PROOF_LINES}}})\n")


class Answer(NamedTuple):
    status: int
    text: str
    content_type: str = "text/plain; charset=utf-8"


def request_body(old_size: int, proof: Sequence[bytes], checkpoint: Checkpoint) -> bytes:
    lines = "".join(encode_base64(value) + "\n" for value in proof)
    return f"old {old_size}\n{lines}\n{checkpoint.note}".encode()


def with_cosignature(checkpoint: Checkpoint, witness: VerifierKey, answer: str) -> Checkpoint:
    """The checkpoint with that witness's line from its answer, and no other. Raises if there is no valid one."""
    text = Note.parse(checkpoint.note).text
    returned = Note.parse(f"{text}\n{answer}")
    returned.signed_by([witness])
    line = next(line for line in returned.signatures if (line.name, line.key_id) == (witness.name, witness.id))
    return checkpoint._replace(note=checkpoint.note + str(line))


class Witness:
    """For one log. ``path`` keeps the last checkpoint cosigned, or is empty. No other process may use it."""

    def __init__(self, path: Path, signer: Signer) -> None:
        self.key = VerifierKey(signer.key.name, signer.key.public_key, COSIGNATURE)
        self.latest = read_checkpoints(path)[-1] if path.stat().st_size else None
        self._path, self._signer = path, signer
        self._turn = threading.Lock()

    def add_checkpoint(
        self, body: bytes, key_at: Callable[[int], VerifierKey], contradicts: Callable[[Checkpoint], bool]
    ) -> Answer:
        """``key_at`` gives the log's key at a size. ``contradicts`` is shown each checkpoint that that key signed."""
        try:
            old_size, proof, checkpoint = _parse(body)
        except (InvalidInput, Tampered, UnicodeDecodeError) as error:
            return Answer(400, f"{error}\n")
        key = key_at(checkpoint.size)
        if checkpoint.origin != key.name:
            return Answer(404, "This witness does not know that log.\n")
        try:
            checkpoint = checkpoint.verified([key])
        except (Tampered, UnknownKey):
            return Answer(403, f"The checkpoint is not signed by the log's key {key.id}.\n")
        if old_size > checkpoint.size:
            return Answer(400, "The old size is above the checkpoint's.\n")
        contradicted = contradicts(checkpoint)
        with self._turn:
            known_size, known_root = (self.latest.size, self.latest.root) if self.latest else (0, merkle.EMPTY_ROOT)
            if old_size != known_size or (checkpoint.size == known_size and checkpoint.root != known_root):
                return Answer(409, f"{known_size}\n", SIZE_TYPE)
            if contradicted:
                return Answer(422, "The checkpoint contradicts this witness's copy of the log.\n")
            try:
                if known_size or proof:
                    merkle.check_consistency(known_size, known_root, checkpoint.size, checkpoint.root, proof)
            except Tampered as error:
                return Answer(422, f"{error}\n")
            return Answer(200, self._cosign(checkpoint))

    def _cosign(self, checkpoint: Checkpoint) -> str:
        line = cosign(Note.parse(checkpoint.note).text, self._signer, int(time.time()))
        cosigned = checkpoint._replace(note=checkpoint.note + line)
        write_file(self._path, cosigned.note.encode())
        self.latest = cosigned
        return line


def _parse(body: bytes) -> tuple[int, list[bytes], Checkpoint]:
    text = body.decode()
    if not (match := _REQUEST.match(text)):
        raise InvalidInput("Send `old SIZE`, the lines of a consistency proof, an empty line, and the checkpoint.")
    proof = [decode_hash(line) for line in match[2].split("\n")[:-1]]
    return int(match[1]), proof, Checkpoint.parse(text[match.end() :])
