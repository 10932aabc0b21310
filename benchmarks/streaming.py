"""Whether relay and mirror keep up with a server's peak rate, and what relaying takes from that rate."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from itertools import count
from pathlib import Path

import psutil

from benchmarks.common import Figure, interleaved
from benchmarks.load import SECONDS, Server, await_first_check, clean_environment, prepare, serving, write_script, wrk
from counterfoil.api.service.oversight import status
from counterfoil.api.settings import Settings
from counterfoil.ledger.store import open_store
from infra.broker import Broker
from infra.postgres import Cluster

DRAIN_SECONDS = 120
ROUNDS, TURN_SECONDS = 9, 3


def run(cluster: Cluster) -> list[Figure]:
    with tempfile.TemporaryDirectory() as name, Broker() as broker:
        folder, kafka = Path(name), ["--kafka", broker.address]
        logs = {kind: Settings(folder / kind, cluster.new_database()) for kind in ("alone", "relaying")}
        for kind, settings in logs.items():
            write_script(folder / f"{kind}.lua", prepare(settings))
        drains, costs = [], []

        def rate(kind: str, server: Server, seconds: int = TURN_SECONDS) -> float:
            before, load = _busy_seconds(server), wrk(server.url, folder / f"{kind}.lua", seconds)
            if kind == "relaying":
                drains.append(_drain(logs[kind]))
                costs.append([(to - at) / load.answered for at, to in zip(before, _busy_seconds(server), strict=True)])
            return load.rate

        print("Decisions a second")
        with (
            serving(["counterfoil", "serve", *_flags(logs["alone"])], {}) as alone,
            serving(["counterfoil", "serve", *_flags(logs["relaying"]), *kafka], {}) as relaying,
        ):
            for settings in logs.values():
                await_first_check(settings)
            rate("alone", alone, 2)
            rate("relaying", relaying, SECONDS)  # the broker's compiler needs longer to warm up
            drains.clear()
            costs.clear()
            served = interleaved(
                {"alone": lambda: rate("alone", alone), "relaying": lambda: rate("relaying", relaying)}, ROUNDS
            )

        print("Entries a second")
        topics, homes, key = count(), count(), str(logs["alone"].home / "log.vkey")
        copied = interleaved(
            {
                "relay": lambda: _rate("relay", *_flags(logs["alone"]), *kafka, "--kafka-topic", f"t{next(topics)}"),
                "mirror": lambda: _rate(
                    "mirror", "--key", key, "--home", str(folder / f"m{next(homes)}"), *kafka, "--kafka-topic", "t0"
                ),
            }
        )
        entries = _stored(logs["alone"])["size"]
        in_kafka, in_mirror = _bytes(broker.folder, "**/t0-0/*.log"), _bytes(folder, "m0/ledger.sqlite3*")
    peak, (relay_us, broker_us) = served["alone"], (statistics.median(one) * 1e6 for one in zip(*costs, strict=True))
    return [
        *(
            Figure.ratio(f"{part.title()}, against the server's peak", copied[part], peak, at_least=1)
            for part in copied
        ),
        Figure.ratio("Decisions with relay and broker on the same cores", served["relaying"], peak, at_least=0.85),
        Figure("Processor time for each entry in the relay / the broker", f"{relay_us:.0f} µs / {broker_us:.0f} µs"),
        Figure("Longest wait for Kafka to be level after that load", f"{max(drains):.1f} s"),
        Figure("Bytes for each entry in Kafka / a mirror", f"{in_kafka / entries:,.0f} / {in_mirror / entries:,.0f}"),
    ]


def _busy_seconds(server: Server) -> tuple[float, float]:
    """Of its relay, and of the broker."""

    def used(parent: psutil.Process, word: str) -> float:
        found = (child for child in parent.children(recursive=True) if word in child.cmdline())
        return sum(sum(child.cpu_times()[:2]) for child in found)

    return used(psutil.Process(server.pid), "counterfoil.api.background.chore"), used(psutil.Process(), "kafka.Kafka")


def _flags(settings: Settings) -> list[str]:
    return ["--home", str(settings.home), "--database-url", str(settings.database_url)]


def _stored(settings: Settings) -> dict:
    with closing(open_store(settings.database_url, Path())) as store:
        return status.from_store(store)


def _drain(settings: Settings) -> float:
    start = time.perf_counter()
    while _stored(settings)["kafka"]["lag"]:
        if time.perf_counter() - start > DRAIN_SECONDS:
            raise RuntimeError(f"The relay has not caught up: {_stored(settings)}")
        time.sleep(0.1)
    return time.perf_counter() - start


def _rate(*arguments: str) -> float:
    """Of the whole command, start-up included."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "counterfoil", *arguments, "--once", "--json"]
    size = json.loads(subprocess.check_output(command, env=clean_environment()))["size"]
    return size / (time.perf_counter() - start)


def _bytes(folder: Path, pattern: str) -> int:
    return sum(path.stat().st_size for path in folder.glob(pattern))
