"""Kafka's record batch, version 2, uncompressed: https://kafka.apache.org/documentation/#recordbatch. No I/O.

kafka-python's producer takes longer over each record than everything else that the relay and the broker do.
"""

import struct
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from kafka.record.util import calc_crc32c

_MAGIC = 2
_BEFORE_CHECKSUM = struct.Struct(">qiibI")  # base offset, length, leader's epoch, magic, and the checksum itself
_CHECKED = struct.Struct(">hiqqqhii")  # attributes, last offset, two times, producer, its epoch, sequence, count
_UNCOUNTED_BYTES = 12  # the length leaves out itself and the base offset
BATCH_OVERHEAD_BYTES = _BEFORE_CHECKSUM.size + _CHECKED.size
RECORD_OVERHEAD_BYTES = 8  # at most: its length, attributes, time and offset

Record = bytes  # its key, value and headers, as they are sent


class Sender(NamedTuple):
    """By this a broker knows a batch that is sent twice."""

    producer_id: int
    epoch: int
    sequence: int

    def after(self, records: int) -> "Sender":
        return self._replace(sequence=(self.sequence + records) % 2**31)


@lru_cache(maxsize=16_384)
def varint(number: int) -> bytes:
    """Zigzag, of a number that is not negative."""
    rest, written = number << 1, bytearray()
    while rest > 0x7F:
        written.append(rest & 0x7F | 0x80)
        rest >>= 7
    return bytes([*written, rest])


def sized(*parts: bytes) -> bytes:
    return b"".join(varint(len(part)) + part for part in parts)


def pack(records: Sequence[Record], sender: Sender, time_ms: int) -> bytes:
    body = b"".join([_CHECKED.pack(0, len(records) - 1, time_ms, time_ms, *sender, len(records)), *_framed(records)])
    length = _BEFORE_CHECKSUM.size + len(body) - _UNCOUNTED_BYTES
    return _BEFORE_CHECKSUM.pack(0, length, 0, _MAGIC, calc_crc32c(body)) + body


def _framed(records: Sequence[Record]) -> Iterable[bytes]:
    """No record has attributes, and all have the batch's time."""
    offsets = map(varint, range(len(records)))
    return [
        b"%b\0\0%b%b" % (varint(2 + len(offset) + len(record)), offset, record)
        for offset, record in zip(offsets, records, strict=True)
    ]
