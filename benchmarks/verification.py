"""Verifying a log in Postgres, against pymerkle building the same tree in memory and libsodium on one core."""

import tempfile
from contextlib import closing
from pathlib import Path

from nacl.bindings import crypto_sign_open
from nacl.signing import SigningKey
from pymerkle import InmemoryTree

from benchmarks.common import Figure, interleaved, seconds
from counterfoil.api.cli.backends import LocalBackend
from counterfoil.api.demo.player import play
from counterfoil.api.service.forensics.verifying import verify_log
from counterfoil.api.settings import Settings
from infra.postgres import Cluster

EVENTS = 300_000
SIGNATURES = 30_000


def run(cluster: Cluster) -> list[Figure]:
    print("Entries a second")
    with tempfile.TemporaryDirectory() as folder:
        settings = Settings(Path(folder), cluster.new_database())
        play(settings, EVENTS)
        with closing(LocalBackend(settings)) as backend:
            entries, root = list(backend.source().entries()), backend.service.tree().checkpoint.root

            def ours(deep: bool) -> None:
                if (verdict := verify_log(backend.source(), *backend.trust(), deep=deep)).status != "intact":
                    raise RuntimeError(verdict.problem)

            def theirs() -> None:
                tree = InmemoryTree(algorithm="sha256")
                for entry in entries:
                    tree.append_entry(entry)
                if tree.get_state() != root:
                    raise RuntimeError("pymerkle's root is not ours.")

            key = SigningKey.generate()
            signed, public_key = [key.sign(entry) for entry in entries[:SIGNATURES]], bytes(key.verify_key)

            def bare() -> None:
                for message in signed:
                    crypto_sign_open(message, public_key)

            rates = interleaved(
                {
                    "verify": lambda: EVENTS / seconds(lambda: ours(deep=False)),
                    "pymerkle": lambda: EVENTS / seconds(theirs),
                    "verify --deep": lambda: EVENTS / seconds(lambda: ours(deep=True)),
                    "Ed25519": lambda: SIGNATURES / seconds(bare),
                }
            )
    return [
        Figure.ratio("`verify`, against pymerkle", rates["verify"], rates["pymerkle"], at_least=3),
        Figure.ratio("`verify --deep`, against bare Ed25519", rates["verify --deep"], rates["Ed25519"], at_least=1.5),
    ]
