"""Evidence bundles spoiled as zip files, file by file, and by someone who can sign the manifest again."""

import io
import json
import zipfile
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from counterfoil.api.service.forensics.verifying import verify_evidence
from counterfoil.ledger.errors import InvalidInput
from counterfoil.ledger.format.notes import VerifierKey
from tests.fuzz.bundles import FILES, MANIFEST, signed, zipped
from tests.fuzz.mutation import VKEY, cases, mutated, reshaped, spoiled

ZIP = zipped(FILES)
DIRECTORY = ZIP.index(b"PK\1\2")


@pytest.fixture(scope="module")
def verify(tmp_path_factory):
    path = tmp_path_factory.mktemp("bundles") / "bundle.zip"

    def check(data, deep=False):
        path.write_bytes(data)
        verdict = verify_evidence(path, [VerifierKey.parse(VKEY)], deep)
        assert (verdict.status == "intact") == (verdict.problem is None)
        return verdict

    assert check(zipped(signed(FILES))).status == "intact"
    return check


def assert_intact_only_if_unchanged(verify, data):
    with suppress(InvalidInput):
        if verify(data).status == "intact":
            with zipfile.ZipFile(io.BytesIO(data)) as opened:
                assert {name: opened.read(name) for name in opened.namelist()} == FILES


@cases(50)
@given(spoiled(ZIP) | mutated(ZIP[DIRECTORY:]).map(lambda directory: ZIP[:DIRECTORY] + directory))
def test_a_spoiled_zip_is_intact_only_if_its_files_are(verify, data):
    assert_intact_only_if_unchanged(verify, data)


@pytest.mark.parametrize("byte", [12, 14, 255], ids=["bzip2", "lzma", "all bits"])
def test_any_field_of_the_zips_directory_can_be_wrong(verify, byte):
    for place in (*range(DIRECTORY, DIRECTORY + 46), *range(len(ZIP) - 22, len(ZIP))):
        assert_intact_only_if_unchanged(verify, ZIP[:place] + bytes([byte]) + ZIP[place + 1 :])


one_spoiled = st.one_of([spoiled(data).map(lambda new, name=name: {name: new}) for name, data in FILES.items()])


@cases(25)
@given(one_spoiled)
def test_a_spoiled_file_is_found(verify, change):
    files = FILES | change
    assert verify(zipped(files)).status == ("intact" if files == FILES else "tampered")


@cases(25)
@given(one_spoiled, st.booleans())
def test_signing_the_manifest_again_hides_no_change_to_an_entry(verify, change, deep):
    files = signed(FILES | change)
    if verify(zipped(files), deep).status == "intact":
        assert files["entries.jsonl"].splitlines() == FILES["entries.jsonl"].splitlines()


FULL = MANIFEST | {
    "filter": {"agent_id": "bot", "resource": "**", "action": "repo.*", "since": "2020-01-01T00:00:00.000000Z"},
    "sample": {"size": 100, "seed": "a"},
}


@cases(25)
@given((reshaped(MANIFEST) | reshaped(FULL)).map(json.dumps).map(str.encode) | spoiled(FILES["manifest.json"]))
def test_a_signed_manifest_cannot_misstate_the_decisions(verify, manifest):
    verdict = verify(zipped(signed(FILES, manifest)))
    if verdict.status == "intact":
        assert verdict.bundle["rows"] == MANIFEST["rows"]


@pytest.mark.parametrize("name", ["manifest.json", "proofs.jsonl"])
def test_a_member_that_is_nested_too_deep_is_damage(verify, name):
    deep = FILES[name].replace(b"{", b'{"later":' + b"[" * 450_000 + b"]" * 450_000 + b",", 1)
    files = signed(FILES, deep) if name == "manifest.json" else signed(FILES | {name: deep})
    assert "damaged" in verify(zipped(files)).problem
