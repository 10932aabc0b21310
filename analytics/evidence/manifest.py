"""What a bundle claims to be, and the parts that its writer and its verifier must agree on."""

from hashlib import sha256
from typing import Annotated

import msgspec

from counterfoil.analytics.questions.filters import Filter

FORMAT = 1
MANIFEST, SIGNATURE = "manifest.json", "manifest.sig"
CHECKPOINT, KEYS, ENTRIES, PROOFS = "checkpoint", "keys.jsonl", "entries.jsonl", "proofs.jsonl"
CSV, REPORT = "decisions.csv", "report.html"
FILES = (CHECKPOINT, KEYS, ENTRIES, PROOFS, CSV, REPORT)
MAX_SAMPLE = 100_000


class Sample(msgspec.Struct, frozen=True):
    """The ``size`` matching decisions of lowest rank."""

    size: Annotated[int, msgspec.Meta(ge=1, le=MAX_SAMPLE)]
    seed: str

    def rank(self, seq: int) -> str:
        return sha256(f"{self.seed}\n{seq}".encode()).hexdigest()


class Manifest(msgspec.Struct):
    format: int
    origin: str
    as_of_seq: int
    as_of_time: str
    filter: Filter
    sample: Sample | None
    range: tuple[int, int] | None  # first and last seq of the unbroken run that a complete bundle carries
    matched: int  # decisions that match the filter
    rows: int  # those in the CSV
    files: dict[str, str]  # name -> hex SHA-256


class Proof(msgspec.Struct, frozen=True):
    seq: int
    hashes: list[bytes]


def statement(manifest: bytes) -> str:
    """The text of the signed note in ``manifest.sig``."""
    return f"counterfoil/evidence/v1\n{sha256(manifest).hexdigest()}\n"
