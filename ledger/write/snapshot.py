"""Signed snapshots, which spare a starting server the whole log. One that cannot be used is ignored.

The file is a signed note that states the SHA-256 of the body, a NUL byte, and the body in MessagePack.
A mirror has no key, so its snapshot has the statement alone, and is as safe as its home.
"""

import logging
from collections.abc import Collection
from hashlib import sha256
from pathlib import Path

import msgspec

from counterfoil.ledger.errors import CounterfoilError
from counterfoil.ledger.files import write_file
from counterfoil.ledger.format.chain import SavedChain
from counterfoil.ledger.format.notes import Note, Signer, VerifierKey, sign_note

log = logging.getLogger(__name__)


class Snapshot(msgspec.Struct, frozen=True):
    checkpoint: str
    chain: SavedChain
    state: bytes


def save_snapshot(path: Path, snapshot: Snapshot, signer: Signer | None = None) -> None:
    body = msgspec.msgpack.encode(snapshot)
    header = sign_note(_statement(body), signer) if signer else _statement(body)
    write_file(path, header.encode() + b"\0" + body)


def load_snapshot(path: Path, trusted: Collection[VerifierKey] | None) -> Snapshot | None:
    try:
        header, _, body = path.read_bytes().partition(b"\0")
        stated = header.decode()
        if trusted is not None:
            (note := Note.parse(stated)).signed_by(trusted)
            stated = note.text
        if stated != _statement(body):
            raise ValueError("its body is not the one that was signed")
        return msgspec.msgpack.decode(body, type=Snapshot)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, CounterfoilError) as error:
        log.warning("Ignoring %s and reading the whole log: %s", path, error)
        return None


def _statement(body: bytes) -> str:
    return f"counterfoil/snapshot/v1\n{sha256(body).hexdigest()}\n"
