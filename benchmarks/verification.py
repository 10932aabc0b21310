"""Verifying a log in Postgres, against pymerkle and against libsodium, with the same cores on each side."""

import multiprocessing
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path

import psutil
from nacl.bindings import crypto_sign_open
from nacl.signing import SigningKey
from pymerkle import InmemoryTree

from benchmarks.common import Figure, interleaved, seconds
from counterfoil.api.cli.backends import LocalBackend
from counterfoil.api.demo.player import play
from counterfoil.api.service.forensics.verifying import verify_log
from counterfoil.api.settings import Settings
from counterfoil.ledger.format.merkle import leaf_hashes, root_of
from infra.postgres import Cluster

EVENTS = 150_000
SIGNATURES = 30_000
PLAIN = "`verify` (chain and tree, no event's signature), against pymerkle (tree only)"
DEEP = "`verify --deep` (also each signature and decision), against bare Ed25519"


def run(cluster: Cluster) -> list[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        settings = Settings(Path(folder), cluster.new_database())
        play(settings, EVENTS)
        with closing(LocalBackend(settings)) as backend:
            entries, key = list(backend.source().entries()), SigningKey.generate()
            if _pymerkle(entries[:SIGNATURES]) != root_of(leaf_hashes(entries[:SIGNATURES])):
                raise RuntimeError("pymerkle's root is not ours.")
            signed = [key.sign(entry) for entry in entries[:SIGNATURES]]
            contenders = {
                "verify": lambda: len(entries) / seconds(partial(_verify, backend, deep=False)),
                "pymerkle": partial(_shared_rate, _pymerkle, entries),
                "verify --deep": lambda: len(entries) / seconds(partial(_verify, backend, deep=True)),
                "Ed25519": partial(_shared_rate, partial(_ed25519, bytes(key.verify_key)), signed),
            }
            cores, rates = sorted(os.sched_getaffinity(0)), []
            if len(cores) < 2:
                raise RuntimeError("This benchmark needs two cores.")
            for number in (1, 2):
                print(f"Entries a second, with cores: {number}")
                with _confined(cores[:number]):
                    rates.append(interleaved(contenders))
    one, two = rates
    return [
        Figure.ratio(f"{PLAIN}, on two cores each", two["verify"], two["pymerkle"], at_least=1.5),
        Figure("The same, on one core each", Figure.ratio("", one["verify"], one["pymerkle"]).result),
        Figure.ratio(f"{DEEP}, on two cores each", two["verify --deep"], two["Ed25519"], at_least=0.75),
        Figure("The same, on one core each", Figure.ratio("", one["verify --deep"], one["Ed25519"]).result),
    ]


def _verify(backend: LocalBackend, deep: bool) -> None:
    if (verdict := verify_log(backend.source(), *backend.trust(), deep=deep)).status != "intact":
        raise RuntimeError(verdict.problem)


def _pymerkle(entries: Sequence[bytes]) -> bytes:
    tree = InmemoryTree(algorithm="sha256")
    for entry in entries:
        tree.append_entry(entry)
    return tree.get_state()


def _ed25519(public_key: bytes, signed: Sequence[bytes]) -> None:
    for message in signed:
        crypto_sign_open(message, public_key)


def _shared_rate(work: Callable[[Sequence[bytes]], object], items: Sequence[bytes]) -> float:
    """With a process on each core, which has its share in memory already and times only the work."""
    cores, context = len(os.sched_getaffinity(0)), multiprocessing.get_context("fork")
    taken = context.Array("d", cores)

    def share(number: int) -> None:
        taken[number] = seconds(partial(work, items[number::cores]))

    processes = [context.Process(target=share, args=(number,)) for number in range(cores)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    if not all(taken):
        raise RuntimeError("A peer's process failed.")
    return len(items) / max(taken)


@contextmanager
def _confined(cores: Sequence[int]) -> Iterator[None]:
    """This process and all below it, which takes in Postgres."""
    before = os.sched_getaffinity(0)
    _move_to(cores)
    try:
        yield
    finally:
        _move_to(sorted(before))


def _move_to(cores: Sequence[int]) -> None:
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with suppress(psutil.NoSuchProcess, ProcessLookupError):
            for thread in process.threads():
                os.sched_setaffinity(thread.id, cores)
