"""Whether relay and mirror keep up with a server's peak rate, and what relaying takes from that rate."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from itertools import count
from pathlib import Path

from benchmarks.common import Figure, interleaved
from benchmarks.load import SECONDS, Server, clean_environment, prepare, serving, write_script, wrk
from counterfoil.api.service.oversight import status
from counterfoil.api.settings import Settings
from counterfoil.ledger.store import open_store
from infra.broker import Broker
from infra.postgres import Cluster

DRAIN_SECONDS = 120


def run(cluster: Cluster) -> list[Figure]:
    with tempfile.TemporaryDirectory() as name, Broker() as broker:
        folder, kafka = Path(name), ["--kafka", broker.address]
        logs = {kind: Settings(folder / kind, cluster.new_database()) for kind in ("alone", "relaying")}
        for kind, settings in logs.items():
            write_script(folder / f"{kind}.lua", prepare(settings))
        drains = []

        def rate(kind: str, server: Server, seconds: int = SECONDS) -> float:
            per_second = wrk(server.url, folder / f"{kind}.lua", seconds).rate
            if kind == "relaying":
                drains.append(_drain(logs[kind]))
            return per_second

        print("Decisions a second")
        with (
            serving(["counterfoil", "serve", *_flags(logs["alone"])], {}) as alone,
            serving(["counterfoil", "serve", *_flags(logs["relaying"]), *kafka], {}) as relaying,
        ):
            rate("alone", alone, 2)
            rate("relaying", relaying, SECONDS)  # the broker's compiler needs longer to warm up
            drains.clear()
            served = interleaved(
                {"alone": lambda: rate("alone", alone), "relaying": lambda: rate("relaying", relaying)}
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
    peak, lost = served["alone"], 1 - served["relaying"] / served["alone"]
    return [
        *(
            Figure.ratio(f"{part.title()}, against the server's peak", copied[part], peak, at_least=1)
            for part in copied
        ),
        Figure("Decisions with relay and broker on the same cores", f"{served['relaying']:,.0f}/s: {lost:.0%} fewer"),
        Figure("Longest wait for Kafka to be level after that load", f"{max(drains):.1f} s"),
        Figure("Bytes for each entry in Kafka / a mirror", f"{in_kafka / entries:,.0f} / {in_mirror / entries:,.0f}"),
    ]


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
