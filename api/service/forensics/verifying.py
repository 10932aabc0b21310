"""Verification as users ask for it. It runs in their process, since it must not rest on a server's word."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from counterfoil.analytics.evidence.verify import verify_bundle
from counterfoil.ledger.errors import Tampered, UnknownKey
from counterfoil.ledger.format.checkpoint import Checkpoint, InclusionProof
from counterfoil.ledger.format.entry import parse_entry
from counterfoil.ledger.format.notes import VerifierKey, encode_base64
from counterfoil.ledger.format.quorum import Quorum
from counterfoil.ledger.verify import verifier
from counterfoil.ledger.verify.sources import Source
from counterfoil.ledger.verify.verifier import Progress, Verdict
from counterfoil.projections.history.audit import Audit


def verify_log(
    source: Source,
    trusted: Sequence[VerifierKey] = (),
    held: Sequence[Checkpoint] = (),
    deep: bool = False,
    progress: Progress = lambda stage, done, total: None,
    quorum: Quorum | None = None,
    offered: Sequence[Checkpoint] = (),
) -> Verdict:
    with closing(Audit()) as audit:
        return verifier.verify(source, trusted, held, audit if deep else None, progress, quorum, offered)


def verify_entry(entry: bytes, proof_text: str, trusted: Sequence[VerifierKey]) -> Verdict:
    """One entry against its proof file. The checkpoint's signature covers every byte of it."""
    verdict = Verdict("intact", 0, pinned=True, keys=[str(key) for key in trusted])
    try:
        proof = InclusionProof.parse(proof_text)
        verdict.size, verdict.origin = proof.checkpoint.size, proof.checkpoint.origin
        proof.verify(entry, trusted)
        parse_entry(entry, proof.seq)
        verdict.root = encode_base64(proof.checkpoint.root)
    except Tampered as finding:
        verdict.status, verdict.first_bad_seq, verdict.problem = "tampered", finding.seq, str(finding)
    except UnknownKey as obstacle:
        verdict.status, verdict.problem = (
            "unverifiable",
            f"{obstacle} After a rotation, pass the later key too: verifying the log or an export prints it.",
        )
    return verdict


def verify_evidence(path: Path, trusted: Sequence[VerifierKey], deep: bool = False) -> Verdict:
    with closing(Audit()) as audit:
        return verify_bundle(path, trusted, audit if deep else None)
