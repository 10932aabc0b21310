"""Entries and checkpoints as CloudEvents in binary mode: the value is the signed bytes, untouched.

Keys and headers are for routing. Nothing signs them, so a reader goes by the value alone.
Each key is unique, so that compaction by mistake drops nothing but repeats.
"""

from functools import lru_cache

from counterfoil.ledger.format.checkpoint import Checkpoint
from counterfoil.ledger.format.entry import Event
from counterfoil.ledger.replicate.kafka.batches import Record, sized, varint

_FIRST_HEADERS = sized(b"ce_specversion", b"1.0", b"ce_id")  # the key comes next, as the last one's value
_OF_AN_ENTRY, _OF_A_CHECKPOINT = varint(6) + _FIRST_HEADERS, varint(5) + _FIRST_HEADERS  # with how many there are


def entry_record(event: Event, entry: bytes) -> Record:
    name = b"%d" % event.seq
    key, rest = varint(len(name)) + name, _entry_headers(event.log, event.type, event.time)
    return b"".join((key, varint(len(entry)), entry, _OF_AN_ENTRY, key, rest))


def checkpoint_record(checkpoint: Checkpoint) -> Record:
    key = sized(b"checkpoint-%d" % checkpoint.size)
    rest = _headers(checkpoint.origin, "checkpoint", b"text/plain; charset=utf-8")
    return b"".join((key, sized(checkpoint.note.encode()), _OF_A_CHECKPOINT, key, rest))


@lru_cache(maxsize=64)  # the events of one commit share their time
def _entry_headers(origin: str, kind: str, time: str) -> bytes:
    return _headers(origin, kind, b"application/json") + sized(b"ce_time", time.encode())


@lru_cache(maxsize=64)
def _headers(origin: str, kind: str, content_type: bytes) -> bytes:
    source, named = b"//" + origin.encode(), b"counterfoil." + kind.encode()
    return sized(b"ce_source", source, b"ce_type", named, b"content-type", content_type)
