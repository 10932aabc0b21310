"""The stored evidence bundle, taken apart and put together again."""

import io
import json
import shutil
import tempfile
import zipfile
from functools import cache
from hashlib import sha256
from pathlib import Path

from counterfoil.analytics.evidence.manifest import statement
from counterfoil.ledger.format.notes import VerifierKey, sign_note
from counterfoil.ledger.keys.folder import KeyFolder
from tests.fixtures.write_fixture import PASSPHRASE
from tests.fuzz.mutation import V1

with zipfile.ZipFile(V1 / "evidence.zip") as _opened:
    FILES = {name: _opened.read(name) for name in _opened.namelist()}
MANIFEST = json.loads(FILES["manifest.json"])

KEYS = [
    VerifierKey.parse(json.loads(line)["event"]["data"]["verifier_key"]) for line in FILES["keys.jsonl"].splitlines()
]


@cache
def signer(key_id):
    """A key of the stored log. Git keeps no file modes, and a key that others can read is refused."""
    with tempfile.TemporaryDirectory() as folder:
        Path(shutil.copy(V1 / "home" / "keys" / f"{key_id}.key", folder)).chmod(0o600)
        return KeyFolder(Path(folder), PASSPHRASE).signer_for(next(key for key in KEYS if key.id == key_id))


def zipped(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as written:
        for name, content in files.items():
            written.writestr(zipfile.ZipInfo(name), content, method, 1)
    return data.getvalue()


def signed(files, manifest=None):
    """As the key's holder would: with this manifest, or with one that has these files' hashes."""
    hashes = {name: sha256(files[name]).hexdigest() for name in MANIFEST["files"]}
    manifest = json.dumps(MANIFEST | {"files": hashes}).encode() if manifest is None else manifest
    note = sign_note(statement(manifest), signer(KEYS[-1].id))
    return files | {"manifest.json": manifest, "manifest.sig": note.encode()}
