"""Other people's test vectors: transparency-dev, Tessera, C2SP, Sigstore and RFC 8785's author."""

import json
from base64 import b64decode

import pytest

from counterfoil.ledger.errors import Tampered
from counterfoil.ledger.format import merkle, tiles
from counterfoil.ledger.format.canonical import canonical
from counterfoil.ledger.format.checkpoint import Checkpoint, InclusionProof
from counterfoil.ledger.format.notes import Note, VerifierKey


def cases(path, count):
    found = [json.loads(line) for line in path.read_text().splitlines()]
    assert len(found) == count
    return found


def rejected(check, *arguments):
    try:
        check(*arguments)
    except Tampered:
        return True
    return False


def hashes(case):
    return [b64decode(value) for value in case["proof"] or []]


def test_inclusion(vectors):
    for case in cases(vectors / "rfc6962_inclusion.jsonl", 98):
        given = b64decode(case["leafHash"]), case["leafIdx"], case["treeSize"], hashes(case), b64decode(case["root"])
        assert rejected(merkle.check_inclusion, *given) == case["wantErr"], case["name"]


def test_consistency(vectors):
    for case in cases(vectors / "rfc6962_consistency.jsonl", 98):
        given = case["size1"], b64decode(case["root1"]), case["size2"], b64decode(case["root2"]), hashes(case)
        assert rejected(merkle.check_consistency, *given) == case["wantErr"], case["name"]


def test_roots(vectors):
    tree = json.loads((vectors / "rfc6962_tree.json").read_text())
    leaves = [merkle.leaf_hash(bytes.fromhex(leaf)) for leaf in tree["leaves_hex"]]
    assert [merkle.root_of(leaves[:size]).hex() for size in range(9)] == tree["roots_hex_by_size"]


def test_canonical_json(vectors):
    inputs = sorted((vectors / "jcs/input").iterdir())
    assert len(inputs) == 6
    for path in inputs:
        assert canonical(json.loads(path.read_bytes())) == (vectors / "jcs/output" / path.name).read_bytes()


def test_signed_notes(vectors):
    for case in cases(vectors / "signed_notes.jsonl", 3):
        key = VerifierKey.parse(case["vkey"])
        assert str(key) == case["vkey"]
        assert Note.parse(case["note"]).signed_by([key]) == [key]
        with pytest.raises(Tampered):
            Note.parse("x" + case["note"]).signed_by([key])


def test_rekor_proof_files_and_cosignatures(vectors):
    for case in cases(vectors / "rekor_inclusion.jsonl", 2):
        text = (vectors / f"{case['name']}.tlog-proof").read_text()
        proof = InclusionProof.parse(text)
        assert str(proof) == text
        assert proof.hashes == hashes(case)
        keys = [VerifierKey.parse(key) for key in [case["vkey"], *case["witness_vkeys"]]]
        proof.verify(b64decode(case["entry"]), keys[:1])
        assert Note.parse(proof.checkpoint.note).signed_by(keys) == keys
        with pytest.raises(Tampered):
            proof.verify(b64decode(case["entry"]) + b" ", keys[:1])


def test_tessera_log(vectors):
    folder = vectors / "tessera_log"
    key = VerifierKey.parse((folder / "log.vkey").read_text())
    checkpoints = [Checkpoint.parse((folder / f"checkpoint.{size}").read_text()) for size in range(16)]
    assert Checkpoint.parse((folder / "checkpoint").read_text()) == checkpoints[-1]
    assert checkpoints[0].root == merkle.EMPTY_ROOT

    def fetch(tile):
        return (folder / "tile" / tile.path).read_bytes()

    for size, checkpoint in enumerate(checkpoints):
        checkpoint.verify([key])
        if size:
            bundle = fetch(tiles.tile_at(None, 0, size))
            entries = tiles.unpack_bundle(bundle)
            assert tiles.pack_bundle(entries) == bundle
            assert b"".join(map(merkle.leaf_hash, entries)) == fetch(tiles.tile_at(0, 0, size))
        for old in checkpoints[1 : size + 1]:
            proof = merkle.prove_consistency(old.size, size, tiles.subtree_reader(size, fetch))
            merkle.check_consistency(old.size, old.root, size, checkpoint.root, proof)
