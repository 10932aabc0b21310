"""Entries and checkpoints as CloudEvents in binary mode: the value is the signed bytes, untouched.

Keys and headers are for routing. Nothing signs them, so a reader goes by the value alone.
"""

from typing import NamedTuple

from counterfoil.ledger.format.checkpoint import Checkpoint
from counterfoil.ledger.format.entry import Event


class Record(NamedTuple):
    key: bytes  # unique, so that compaction by mistake drops nothing but repeats
    value: bytes
    headers: list[tuple[str, bytes]]


def entry_record(event: Event, entry: bytes) -> Record:
    record = _record(event.log, str(event.seq), event.type, entry, b"application/json")
    record.headers.append(("ce_time", event.time.encode()))
    return record


def checkpoint_record(checkpoint: Checkpoint) -> Record:
    name, text = f"checkpoint-{checkpoint.size}", checkpoint.note.encode()
    return _record(checkpoint.origin, name, "checkpoint", text, b"text/plain; charset=utf-8")


def _record(origin: str, name: str, kind: str, value: bytes, content_type: bytes) -> Record:
    key = name.encode()
    headers = [
        ("ce_specversion", b"1.0"),
        ("ce_id", key),
        ("ce_source", b"//" + origin.encode()),
        ("ce_type", b"counterfoil." + kind.encode()),
        ("content-type", content_type),
    ]
    return Record(key, value, headers)
