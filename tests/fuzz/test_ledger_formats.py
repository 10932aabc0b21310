"""Spoiled keys, notes, proofs, entries and tiles are refused with our own errors, or still say what was signed."""

import json
from contextlib import suppress
from functools import cache

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from counterfoil.api.service.forensics.verifying import verify_entry, verify_log
from counterfoil.ledger.errors import InvalidInput, NotFound, Tampered, UnknownKey
from counterfoil.ledger.format.checkpoint import PROOF_HEADER, Checkpoint, InclusionProof
from counterfoil.ledger.format.entry import entries_of, messages_of
from counterfoil.ledger.format.notes import Note, VerifierKey
from counterfoil.ledger.format.tiles import Tile, pack_bundle, parse_tile_path, unpack_bundle
from counterfoil.ledger.verify.sources import ExportSource
from tests.fuzz.bundles import FILES, KEYS, signer
from tests.fuzz.mutation import V1, VKEY, cases, mutated, reshaped, spoiled, spoiled_text
from tests.support import forgery

ENTRIES = (V1 / "log.jsonl").read_bytes().splitlines()
EVENTS = [json.loads(entry)["event"] for entry in ENTRIES]
NOTE = (V1 / "log.jsonl.checkpoint").read_text()
COSIGNED = (V1 / "mirror-home/mirror/cosigned").read_text()
WITNESS = VerifierKey.parse((V1 / "mirror-home/mirror/witness.vkey").read_text())
PATH = json.loads(FILES["proofs.jsonl"].splitlines()[0])["hashes"]
PROOF = "\n".join([PROOF_HEADER, "index 0", *PATH, "", FILES["checkpoint"].decode()])


@pytest.fixture(scope="module")
def verify_export(tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "log.jsonl"

    def verify(data, note, keys, deep):
        path.write_bytes(data)
        path.with_suffix(".jsonl.checkpoint").write_text(note)
        return verify_log(ExportSource(path), keys, deep=deep)

    return verify


@cases(80)
@given(spoiled_text(VKEY))
@example("\udcff" + VKEY)
def test_only_the_key_itself_reads_as_a_verifier_key(text):
    with suppress(InvalidInput):
        assert str(VerifierKey.parse(text)) == text.strip() == VKEY


@cases(100)
@given(spoiled_text(COSIGNED))
@example("\udcff" + COSIGNED)
def test_a_signed_note_has_the_text_that_was_signed(text):
    for key in (KEYS[-1], WITNESS):
        with suppress(Tampered, UnknownKey):
            note = Note.parse(text)
            assert note.signed_by([key]) == [key]
            assert note.text == Note.parse(COSIGNED).text


@cases(100)
@given(spoiled_text(NOTE + COSIGNED))
@example(NOTE + COSIGNED)
def test_checkpoints_that_verify_are_those_that_were_signed(text):
    with suppress(Tampered, UnknownKey):
        found = Checkpoint.parse_all(text)
        assert "".join(one.note for one in found) == text
        for one in found:
            assert one.verified(KEYS) in [Checkpoint.parse(note).verified(KEYS) for note in (NOTE, COSIGNED)]


@cases(100)
@given(spoiled_text(PROOF))
@example(PROOF)
def test_a_proof_that_holds_is_the_true_one(text):
    with suppress(InvalidInput):
        if verify_entry(ENTRIES[0], text, KEYS).status == "intact":
            found, true = InclusionProof.parse(text), InclusionProof.parse(PROOF)
            assert found._replace(checkpoint=found.checkpoint.verified(KEYS)) == true
        else:
            assert text != PROOF


@cases(30)
@given(spoiled(b"\n".join(ENTRIES)), st.booleans())
def test_an_export_is_intact_only_with_every_entry_unchanged(verify_export, data, deep):
    lines = [line for line in data.decode("utf-8-sig", "replace").replace("\r", "\n").split("\n") if line.strip()]
    unchanged = [line.encode() for line in lines] == ENTRIES
    assert verify_export(data, NOTE, KEYS, deep).status == ("intact" if unchanged else "tampered")


@cache
def _bodies(seq):
    event, body = EVENTS[seq], ENTRIES[seq][9:-98]
    in_data = reshaped({"data": event["data"]}).map(lambda changed: {**event, **changed})
    written = (in_data | reshaped(event)).map(lambda one: json.dumps(one, separators=",:", sort_keys=True).encode())
    return st.tuples(st.just(seq), written | mutated(body))


@cases(50)
@given(st.sampled_from(range(len(ENTRIES))).flatmap(_bodies))
def test_whatever_the_keys_holder_signs_gets_a_verdict_that_blames_no_earlier_entry(verify_export, change):
    seq, body = change
    key = signer(EVENTS[seq]["key"])
    entries = [*ENTRIES[:seq], *entries_of([body], key.sign_all(messages_of([body])))]
    note = Checkpoint.sign(len(entries), forgery.root(entries), key).note
    verdict = verify_export(b"\n".join(entries), note, KEYS, deep=True)
    assert verdict.first_bad_seq in (None, seq), verdict
    assert (verdict.status == "intact") == (verdict.problem is None)


tiles = st.builds(Tile, st.none() | st.integers(0, 63), st.integers(0, 2**64), st.integers(1, 256))


@cases(100)
@given(tiles, st.data())
def test_a_tile_has_exactly_one_path(tile, data):
    assert parse_tile_path(tile.path) == tile
    path = data.draw(spoiled_text(tile.path))
    with suppress(NotFound):
        found = parse_tile_path(path)
        assert (found.path, 1 <= found.width <= 256, (found.level or 0) < 64) == (path, True, True)


@cases(80)
@given(spoiled(pack_bundle([b"", *ENTRIES[:2], b"x"])))
def test_an_entry_bundle_is_read_to_its_last_byte_or_refused(data):
    with suppress(Tampered):
        assert pack_bundle(unpack_bundle(data)) == data
