"""Canonical JSON, notes, entries and key files."""

import base64
import json

import msgspec
import pytest
import rfc8785
from hypothesis import given, settings
from hypothesis import strategies as st

from counterfoil.ledger.errors import InvalidInput, Tampered, TooLarge, UnknownKey
from counterfoil.ledger.format.canonical import canonical
from counterfoil.ledger.format.checkpoint import Checkpoint, check_origin
from counterfoil.ledger.format.entry import MAX_ENTRY_BYTES, Event, encode_event, entries_of, is_signed_by, messages_of
from counterfoil.ledger.format.notes import Note, VerifierKey, sign_note
from counterfoil.ledger.keys.memory import SeedSigner
from tests.support import forgery

SIGNER = SeedSigner("example.com/log", bytes(32))
OTHER = SeedSigner("example.com/log", bytes([1]) * 32)

scalars = st.none() | st.booleans() | st.integers(-(2**53) + 1, 2**53 - 1) | st.text() | st.floats(-1e30, 1e30)
keys = st.text(st.characters(codec="ascii"), max_size=4) | st.text(max_size=3)


@given(st.recursive(scalars, lambda inner: st.lists(inner, max_size=4) | st.dictionaries(keys, inner, max_size=4)))
@settings(max_examples=400)
def test_canonical_json_equals_the_reference(value):
    assert canonical(value) == rfc8785.dumps(value)


def seal(body, signer):
    return entries_of([body], signer.sign_all(messages_of([body])))[0]


def test_canonical_json_escapes_and_orders_as_the_reference_does():
    ascii_ = {chr(code): chr(code) + "\u2028" for code in reversed(range(128))}
    for value in (ascii_, {"\U0001f600": 1, "\uffff": 2}, [1.0, 1e21]):
        assert canonical(value) == rfc8785.dumps(value)


@pytest.mark.parametrize("value", [2**53, float("nan"), "\ud800", {1: 2}])
def test_canonical_json_refuses_what_it_cannot_keep(value):
    with pytest.raises(InvalidInput):
        canonical([value])


def test_bytes_equal_those_of_an_independent_implementation():
    independent = forgery.Key("example.com/log", bytes(32))
    entry = seal(canonical({"b": "é", "a": 1}), SIGNER)
    assert str(SIGNER.key) == independent.vkey
    assert entry == independent.entry('{"a":1,"b":"é"}'.encode()) == rfc8785.dumps(json.loads(entry))
    assert Checkpoint.sign(1, forgery.root([entry]), SIGNER).note == independent.checkpoint([entry])


def test_the_largest_entry_is_65535_bytes():
    def entry(padding):
        return seal(
            encode_event(
                Event(
                    actor="x" * padding, data=msgspec.Raw(b"{}"), key="", log="", prev="", seq=0, time="", type="", v=1
                )
            ),
            SIGNER,
        )

    room = MAX_ENTRY_BYTES - len(entry(0))
    assert len(entry(room)) == 65_535
    with pytest.raises(TooLarge):
        entry(room + 1)


def test_a_signature_has_only_one_spelling():
    entry = seal(b"{}", SIGNER)
    respelled = entry[:-5] + bytes([entry[-5] + 1]) + entry[-4:]
    assert base64.b64decode(respelled[-90:-2]) == base64.b64decode(entry[-90:-2])
    assert is_signed_by(entry, SIGNER.key)
    assert not is_signed_by(respelled, SIGNER.key)


def test_an_unknown_key_and_a_bad_signature_are_different_errors():
    note = sign_note("text\n", SIGNER)
    with pytest.raises(UnknownKey):
        Note.parse(note).signed_by([OTHER.key])
    with pytest.raises(Tampered):
        Note.parse(note.replace("text", "test")).signed_by([SIGNER.key])


@pytest.mark.parametrize(
    "spoil",
    [
        lambda note: note[:-1],
        lambda note: note.replace("\n\n", "\n"),
        lambda note: note.replace("\N{EM DASH}", "-"),
        lambda note: "\t" + note,
        lambda note: note + note.rpartition("\n\n")[2] * 100,
        lambda note: note.replace("\n5\n", "\n05\n"),
        lambda note: note.replace("AAAA", "AA", 1),
    ],
)
def test_malformed_checkpoints_are_refused(spoil):
    with pytest.raises(Tampered):
        Checkpoint.parse(spoil(Checkpoint.sign(5, bytes(32), SIGNER).note))


def test_a_key_vouches_only_for_its_own_origin():
    note = sign_note(f"example.com/other\n1\n{forgery.b64(bytes(32))}\n", SIGNER)
    with pytest.raises(UnknownKey):
        Checkpoint.parse(note).verify([SIGNER.key])


@pytest.mark.parametrize("text", ["", "name", str(SIGNER.key)[:-4], str(SIGNER.key).replace(".com", ".org")])
def test_a_mistyped_verifier_key_is_bad_input(text):
    with pytest.raises(InvalidInput):
        VerifierKey.parse(text)


@pytest.mark.parametrize("origin", ["", "a b", "a+b", "a\nb", "https://example.com", "counterfoil/event/v1", "x" * 129])
def test_unusable_origins_are_refused(origin):
    with pytest.raises(InvalidInput):
        check_origin(origin)
