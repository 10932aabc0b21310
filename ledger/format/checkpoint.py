"""C2SP checkpoints (a signed size and root) and proof files (a path from one entry to a checkpoint)."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from counterfoil.ledger.errors import InvalidInput, Tampered
from counterfoil.ledger.format import merkle
from counterfoil.ledger.format.notes import Note, Signer, VerifierKey, decode_base64, encode_base64, sign_note

PROOF_HEADER = "c2sp.org/tlog-proof@v1"
MAX_PROOF_HASHES = 64

_NUMBER = r"(0|[1-9][0-9]{0,19})"
_CHECKPOINT = re.compile(rf"([^\n]+)\n{_NUMBER}\n([^\n]{{44}})\n(?:[^\n]+\n)*")
_PROOF = re.compile(rf"{re.escape(PROOF_HEADER)}\n(?:extra [^\n]*\n)?index {_NUMBER}\n((?:[^\n]{{44}}\n)*+)\n")
_NOTE = re.compile(r".+?(?:\n\n(?:\N{EM DASH} [^\n]*\n)+|\Z)", re.DOTALL)
_ORIGIN = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:/-]{0,127}")


def check_origin(origin: str) -> None:
    if not _ORIGIN.fullmatch(origin) or "://" in origin:
        raise InvalidInput(
            "An origin is like a URL without its scheme, such as ledger.example.com/prod: "
            "up to 128 letters, digits and . _ : / -"
        )
    # A checkpoint's text begins with the origin, and all else that the key signs begins with this.
    if origin.startswith("counterfoil/"):
        raise InvalidInput("Origins that begin with counterfoil/ are reserved. Begin with a domain of yours.")


class Checkpoint(NamedTuple):
    origin: str
    size: int
    root: bytes
    note: str

    @classmethod
    def sign(cls, size: int, root: bytes, signer: Signer) -> "Checkpoint":
        origin = signer.key.name
        return cls(origin, size, root, sign_note(f"{origin}\n{size}\n{encode_base64(root)}\n", signer))

    @classmethod
    def parse(cls, note: str) -> "Checkpoint":
        """Read a checkpoint without trusting it; ``verify`` checks the signature."""
        match = _CHECKPOINT.fullmatch(Note.parse(note).text)
        if not match:
            raise Tampered("The checkpoint is not an origin, a size and a root on three lines.")
        return cls(match[1], int(match[2]), decode_hash(match[3]), note)

    @classmethod
    def parse_all(cls, notes: str) -> list["Checkpoint"]:
        """One or more, each straight after the other."""
        return [cls.parse(note) for note in _NOTE.findall(notes)] or [cls.parse(notes)]

    def verify(self, trusted: Iterable[VerifierKey]) -> None:
        """Require a signature by a trusted key that is named for this checkpoint's origin."""
        Note.parse(self.note).signed_by(key for key in trusted if key.name == self.origin)

    def verified(self, trusted: Iterable[VerifierKey]) -> "Checkpoint":
        """Verify it, and drop every other signature line, since anyone can add those."""
        note = Note.parse(self.note)
        key = note.signed_by(key for key in trusted if key.name == self.origin)[0]
        line = next(line for line in note.signatures if (line.name, line.key_id) == (key.name, key.id))
        return self._replace(note=f"{note.text}\n{line}")


class InclusionProof(NamedTuple):
    seq: int
    hashes: list[bytes]
    checkpoint: Checkpoint

    @classmethod
    def parse(cls, text: str) -> "InclusionProof":
        match = _PROOF.match(text)
        if not match:
            raise InvalidInput(f"That is not a proof file. One begins {PROOF_HEADER}, then `index N`.")
        if match[2].count("\n") > MAX_PROOF_HASHES:
            raise InvalidInput(f"The proof file has over {MAX_PROOF_HASHES} hashes, which no proof needs.")
        hashes = [decode_hash(line) for line in match[2].split("\n")[:-1]]
        return cls(int(match[1]), hashes, Checkpoint.parse(text[match.end() :]))

    def __str__(self) -> str:
        path = "".join(encode_base64(value) + "\n" for value in self.hashes)
        return f"{PROOF_HEADER}\nindex {self.seq}\n{path}\n{self.checkpoint.note}"

    def verify(self, entry: bytes, trusted: Iterable[VerifierKey]) -> None:
        checkpoint = self.checkpoint
        checkpoint.verify(trusted)
        merkle.check_inclusion(merkle.leaf_hash(entry), self.seq, checkpoint.size, self.hashes, checkpoint.root)


def decode_hash(text: str) -> bytes:
    try:
        value = decode_base64(text)
    except ValueError:
        value = b""
    if len(value) != merkle.HASH_BYTES:
        raise Tampered("A hash is not 32 bytes in base64.")
    return value
