"""Our record batches, against those that kafka-python builds."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kafka.record.default_records import DefaultRecordBatchBuilder

from counterfoil.ledger.format.entry import MAX_ENTRY_BYTES, Event
from counterfoil.ledger.replicate.kafka.batches import BATCH_OVERHEAD_BYTES, RECORD_OVERHEAD_BYTES, Sender, pack
from counterfoil.ledger.replicate.kafka.records import checkpoint_record, entry_record

SENDER, TIME_MS, TIME = Sender(7, 3, 41), 1_790_000_000_000, "2026-03-14T09:30:00.000000Z"


def event(seq, origin="example.com/log", kind="decision.made"):
    return Event(actor="", data=msgspec.Raw(b"{}"), key="", log=origin, prev="", seq=seq, time=TIME, type=kind, v=1)


def headers(key, origin, kind, content_type):
    names = ("ce_specversion", "ce_id", "ce_source", "ce_type", "content-type")
    return list(
        zip(names, (b"1.0", key, f"//{origin}".encode(), f"counterfoil.{kind}".encode(), content_type), strict=True)
    )


def built_by_the_library(records):
    builder = DefaultRecordBatchBuilder(2, 0, False, *SENDER, 2**30)
    for offset, record in enumerate(records):
        builder.append(offset, TIME_MS, *record)
    return bytes(builder.build())


def check(pairs):
    theirs = []
    for one, entry in pairs:
        key = str(one.seq).encode()
        theirs.append((key, entry, [*headers(key, one.log, one.type, b"application/json"), ("ce_time", TIME.encode())]))
    records = [entry_record(*pair) for pair in pairs]
    assert (batch := pack(records, SENDER, TIME_MS)) == built_by_the_library(theirs)
    assert len(batch) <= BATCH_OVERHEAD_BYTES + sum(len(record) + RECORD_OVERHEAD_BYTES for record in records)


@given(st.lists(st.tuples(st.builds(event, st.integers(0, 2**53), st.text(), st.text()), st.binary()), min_size=1))
def test_any_entries_are_packed_as_the_library_would(pairs):
    check(pairs)


@pytest.mark.parametrize("size", [63, 64, 8_191, 8_192, MAX_ENTRY_BYTES])
def test_lengths_and_offsets_where_a_varint_grows(size):
    check([(event(seq), b"{}") for seq in range(min(size, 8_192))] + [(event(size), b"x" * size)])


def test_a_checkpoint_is_packed_as_the_library_would(embedded):
    checkpoint = embedded.checkpoint()
    key = f"checkpoint-{checkpoint.size}".encode()
    theirs = key, checkpoint.note.encode(), headers(key, checkpoint.origin, "checkpoint", b"text/plain; charset=utf-8")
    assert pack([checkpoint_record(checkpoint)], SENDER, TIME_MS) == built_by_the_library([theirs])


def test_the_sequence_wraps_as_kafkas_does():
    assert Sender(1, 0, 2**31 - 2).after(5) == Sender(1, 0, 3)
