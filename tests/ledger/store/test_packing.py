"""Decisions are packed in Postgres, and come out as the bytes that were signed."""

import random

from counterfoil.ledger.format.packing import pack, unpack

ENTRY = (
    b'{"event":{"actor":"agent:a","data":{"reason":"Action within task scope and not expired","resource":"r"},'
    b'"key":"0123abcd","log":"l","prev":"%s","private":"%s","seq":7,'
    b'"time":"2026-01-01T00:00:00.000000Z","type":"decision.made","v":1},"sig":"%s=="}'
) % (b"00" * 32, b"ff" * 32, b"A" * 86)
ROW = (
    b"\2"
    + bytes(96)
    + b"\xff" * 32
    + b'agent:a","data":{\3r"},"key":"0123abcd","log":"l\x007\x002026-01-01T00:00:00.000000Z'
)


def test_the_stored_form_stays_as_it_is():
    assert (pack(ENTRY), unpack(ROW)) == (ROW, ENTRY)


def test_whatever_an_entry_holds_comes_back_and_no_damage_to_a_row_is_hidden():
    chance = random.Random(1)
    for _ in range(20_000):
        entry, row, change = (
            bytearray(ENTRY),
            bytearray(ROW),
            chance.choice([b"", b"\0", b"\3", b"F", b"B", b'","prev":"']),
        )
        at, length = chance.randrange(1, len(entry)), chance.randrange(3)
        entry[at : at + length] = change
        assert unpack(pack(bytes(entry))) == entry
        row[(at := at % len(row)) : at + length] = change
        assert (unpack(bytes(row)) == ENTRY) == (row == ROW)


def test_the_store_and_the_sql_function_give_what_the_caller_was_given(postgres):
    key = postgres.populate()
    odd = {"resource": 'é\\000","prev":"' + "0" * 64}
    answers = [postgres.ask(key, **fields) for fields in ({}, {"context": {"a": 1}}, odd)]
    given = [answer["entry"].encode() for answer in answers]
    rows = postgres.sql("SELECT entry, unpacked(entry) FROM entries ORDER BY seq")
    assert [row[0] for row, _ in rows[-4:]] == [ord("{"), 1, 2, 1]
    assert [entry for _, entry in rows] == list(postgres.service.store.entries(0, len(rows)))
    assert [entry for _, entry in rows[-3:]] == given
    assert postgres.service.store.hot_entries_at([answers[1]["seq"]]) == {answers[1]["seq"]: given[1]}


def test_nothing_is_packed_while_release_1_could_read_the_schema(postgres):
    postgres.sql("UPDATE counterfoil_version SET version_num = '0001'")
    before = postgres.ask(postgres.populate())
    postgres.close()
    postgres.cli("migrate")
    after = postgres.ask()
    rows = dict(postgres.sql("SELECT seq, entry FROM entries"))
    assert rows[before["seq"]] == before["entry"].encode()
    assert len(rows[after["seq"]]) < len(after["entry"]) - 150
    assert postgres.verify(deep=True).status == "intact"
