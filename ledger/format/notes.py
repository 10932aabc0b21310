"""C2SP signed notes, and the keys that sign them.

A note is text ending in a newline, an empty line, and one line for each signature::

    <em dash> <key name> <base64 of the 4-byte key id and the signature>

A verifier key is ``name+<key id in hex>+<base64 of a type byte and the public key>``. The key id is the
first four bytes of SHA-256(name, newline, type byte, public key). Type 1 signs the text with Ed25519.
Type 4 is a witness's cosignature, which signs a time as well.
"""

import base64
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from typing import NamedTuple, Protocol

from counterfoil.ledger.errors import InvalidInput, Tampered, UnknownKey
from counterfoil.ledger.format import ed25519

ED25519 = 1
COSIGNATURE = 4
MAX_SIGNATURES = 100
MAX_NOTE_BYTES = 1_000_000

_KEY_NAME = re.compile(r"[^\s+\x00-\x1f\ud800-\udfff]+")
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\ud800-\udfff]")


def encode_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def decode_base64(text: str) -> bytes:
    """Raises ValueError unless ``text`` is the one padded spelling of its bytes."""
    data = base64.b64decode(text, validate=True)
    if encode_base64(data) != text:
        raise ValueError("not canonical base64")
    return data


@dataclass(frozen=True)
class VerifierKey:
    name: str
    public_key: bytes
    algorithm: int = ED25519

    @classmethod
    def parse(cls, text: str) -> "VerifierKey":
        # The text is never quoted back: someone may have pasted a secret here.
        try:
            name, key_id, encoded = text.strip().split("+", 2)
            data = decode_base64(encoded)
        except ValueError:
            raise InvalidInput("A verifier key has the form NAME+8 hex digits+BASE64, as `init` prints it.") from None
        if not _KEY_NAME.fullmatch(name) or len(data) != 33 or data[0] not in (ED25519, COSIGNATURE):
            raise InvalidInput("The verifier key is not an Ed25519 key. Check that it was copied whole.")
        key = cls(name, data[1:], data[0])
        if key.id != key_id:
            raise InvalidInput("The verifier key's id does not match the rest of it. Check for a typing error.")
        return key

    @cached_property
    def id(self) -> str:
        return sha256(self.name.encode() + b"\n" + bytes([self.algorithm]) + self.public_key).hexdigest()[:8]

    def __str__(self) -> str:
        return f"{self.name}+{self.id}+{encode_base64(bytes([self.algorithm]) + self.public_key)}"

    def verifies(self, message: bytes, signature: bytes) -> bool:
        if self.algorithm == COSIGNATURE:
            message, signature = _cosigned(message, int.from_bytes(signature[:8], "big")), signature[8:]
        return ed25519.verifies(self.public_key, message, signature)


class Signer(Protocol):
    """All that the log needs of a private key, wherever it is kept."""

    @property
    def key(self) -> VerifierKey: ...

    def sign(self, message: bytes) -> bytes:
        """The 64-byte Ed25519 signature (RFC 8032, deterministic)."""

    def sign_all(self, messages: Sequence[bytes]) -> list[bytes]:
        """The same for each, in order."""


class NoteSignature(NamedTuple):
    name: str
    key_id: str
    signature: bytes

    def __str__(self) -> str:
        return f"\N{EM DASH} {self.name} {encode_base64(bytes.fromhex(self.key_id) + self.signature)}\n"


class Note(NamedTuple):
    text: str
    signatures: tuple[NoteSignature, ...]

    @classmethod
    def parse(cls, note: str) -> "Note":
        """Split a note. Nothing in it is trusted until ``signed_by`` has returned."""
        if len(note) > MAX_NOTE_BYTES:
            raise Tampered(f"The signed note is over {MAX_NOTE_BYTES:,} bytes.")
        if _CONTROL.search(note):
            raise Tampered("The signed note holds a control character, or is not UTF-8.")
        text, separator, block = note.rpartition("\n\n")
        if not separator or not block.endswith("\n"):
            raise Tampered("The signed note lacks its signature lines.")
        lines = block[:-1].split("\n")
        if len(lines) > MAX_SIGNATURES:
            raise Tampered(f"The signed note has more than {MAX_SIGNATURES} signatures.")
        return cls(text + "\n", tuple(map(_parse_signature, lines)))

    def signed_by(self, trusted: Iterable[VerifierKey]) -> list[VerifierKey]:
        """The trusted keys that signed. A bad signature by one is Tampered; none at all is UnknownKey."""
        signers = []
        for key in trusted:
            own = [line for line in self.signatures if (line.name, line.key_id) == (key.name, key.id)]
            if not all(key.verifies(self.text.encode(), line.signature) for line in own):
                raise Tampered(f"The note's signature by key {key.id} is wrong.")
            if own:
                signers.append(key)
        if not signers:
            found = ", ".join(line.key_id for line in self.signatures)
            raise UnknownKey(f"No trusted key signed the note; it is signed by key {found}.")
        return signers


def sign_note(text: str, signer: Signer) -> str:
    return f"{text}\n{NoteSignature(signer.key.name, signer.key.id, signer.sign_all([text.encode()])[0])}"


def cosign(text: str, signer: Signer, seconds: int) -> str:
    """A witness's signature line for a checkpoint's text."""
    key = VerifierKey(signer.key.name, signer.key.public_key, COSIGNATURE)
    signature = signer.sign(_cosigned(text.encode(), seconds))
    return str(NoteSignature(key.name, key.id, seconds.to_bytes(8, "big") + signature))


def _cosigned(text: bytes, seconds: int) -> bytes:
    return b"cosignature/v1\ntime %d\n%s" % (seconds, text)


def _parse_signature(line: str) -> NoteSignature:
    try:
        dash, name, encoded = line.split(" ")
        data = decode_base64(encoded)
    except ValueError:
        raise Tampered("The signed note has a malformed signature line.") from None
    if dash != "\N{EM DASH}" or not _KEY_NAME.fullmatch(name) or len(data) < 5:
        raise Tampered("The signed note has a malformed signature line.")
    return NoteSignature(name, data[:4].hex(), data[4:])
