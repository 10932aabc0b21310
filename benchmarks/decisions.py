"""Durable decisions over HTTP, with and without the relay, against the latest release, two peers and two baselines."""

import statistics
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import psycopg

from benchmarks.cerbos import cerbos
from benchmarks.common import Figure, interleaved
from benchmarks.load import (
    AGENTS,
    ORIGIN,
    WORKERS,
    Load,
    await_first_check,
    counterfoil,
    prepare,
    serving,
    write_script,
    wrk,
)
from benchmarks.opa import opa
from benchmarks.release import RELEASE, released_server
from counterfoil.api.cli.backends import LocalBackend
from counterfoil.api.service.forensics.verifying import verify_log
from counterfoil.api.settings import Settings
from counterfoil.ledger.replicate.kafka.settings import KafkaSettings
from counterfoil.ledger.replicate.kafka.topic import Topic
from counterfoil.ledger.store import open_store
from infra.broker import Broker
from infra.postgres import Cluster

BASELINE = ["uvicorn", "benchmarks.baseline:app", "--no-access-log", "--log-level", "warning"]
ROUNDS, SECONDS = 7, 4
WARM_UP_SECONDS = {"relaying": 15}  # for the broker's compiler
DRAIN_SECONDS = 60


def run(cluster: Cluster) -> list[Figure]:
    with tempfile.TemporaryDirectory() as temporary, ExitStack() as stack:
        folder, kafka = Path(temporary), ["--kafka", stack.enter_context(Broker()).address]
        ways = {"workers": WORKERS, "one process": (), "relaying": (*WORKERS, *kafka)}
        logs = {name: Settings(folder / name, cluster.new_database()) for name in (*ways, RELEASE)}
        targets, topic = {}, stack.enter_context(closing(Topic(KafkaSettings(kafka[1]), ORIGIN)))
        for name, options in ways.items():
            script = write_script(folder / f"{name}.lua", calls := prepare(logs[name]))
            targets[name] = stack.enter_context(counterfoil(logs[name], *options)).url, script
        old, old_script = stack.enter_context(released_server(logs[RELEASE]))
        plain = stack.enter_context(serving(BASELINE, {"DATABASE_URL": cluster.new_database()}))
        targets |= {
            RELEASE: (old.url, old_script),
            "OPA": stack.enter_context(opa(folder, calls)),
            "Cerbos": stack.enter_context(cerbos(folder, calls)),
            "plain": (plain.url, script),
            "batching": (plain.url, write_script(folder / "batching.lua", calls, "/batching/authorize")),
        }
        empty, loads = _database_bytes(logs["workers"]), defaultdict[str, list[Load]](list)

        def rate(name: str, seconds: int = SECONDS) -> float:
            loads[name].append(load := wrk(*targets[name], seconds))
            return load.rate * seconds / (seconds + _drain(logs[name], topic)) if name == "relaying" else load.rate

        def wait(name: str) -> float:
            return wrk(*targets[name], 2, connections=1).median_ms

        for log in logs.values():
            await_first_check(log)
        for name in targets:
            rate(name, WARM_UP_SECONDS.get(name, 2))
        print("Decisions a second")
        rates = interleaved({name: partial(rate, name) for name in targets}, ROUNDS)
        size = _verified_size(logs["workers"], sum(load.answered for load in loads["workers"]))
        each = (_database_bytes(logs["workers"]) - empty) / (size - 3 - 3 * AGENTS)
        print("Milliseconds for one client")
        waits = interleaved({name: partial(wait, name) for name in ("one process", "workers", "plain")})
    p99 = {name: statistics.median(load.p99_ms for load in made[1:]) for name, made in loads.items()}
    ours, relaying = rates["workers"], rates["relaying"]
    return [
        Figure.ratio(f"Decisions, against commit {RELEASE}", ours, rates[RELEASE], at_least=1.5),
        Figure.ratio("Decisions, against OPA", ours, rates["OPA"], at_least=1.5),
        Figure.ratio("Their 99th percentile, against OPA's", p99["workers"], p99["OPA"], " ms", at_most=1),
        Figure.ratio("With the relay publishing to Kafka, against without", relaying, ours, at_least=0.85),
        Figure.ratio("With the relay, against OPA", relaying, rates["OPA"]),
        Figure.ratio("Decisions, against Cerbos", ours, rates["Cerbos"]),
        Figure.ratio("Decisions, against the plain baseline", ours, rates["plain"], at_least=4),
        Figure.ratio("Decisions, against the baseline that batches", ours, rates["batching"]),
        Figure.ratio(f"Without `--workers`, against commit {RELEASE}", rates["one process"], rates[RELEASE]),
        Figure.ratio("Without `--workers`, against OPA", rates["one process"], rates["OPA"]),
        Figure.ratio(
            "One client's wait, against the plain baseline", waits["one process"], waits["plain"], " ms", at_most=1.3
        ),
        Figure.ratio(
            "One client's wait with `--workers`, against without", waits["workers"], waits["one process"], " ms"
        ),
        Figure("Database growth for each decision", f"{each:,.0f} bytes", "at most 750", each <= 750),
    ]


def _drain(settings: Settings, topic: Topic) -> float:
    """The seconds until Kafka has the latest checkpoint, which count against the rate."""
    start = time.perf_counter()
    with closing(open_store(settings.database_url, Path())) as store:
        size = store.head().size
        while (last := topic.read(topic.end() - 1)[0][1]).startswith(b"{") or int(last.split(b"\n")[1]) < size:
            if time.perf_counter() - start > DRAIN_SECONDS:
                raise RuntimeError("The relay has not caught up.")
            time.sleep(0.01)
    return time.perf_counter() - start


def _verified_size(settings: Settings, answered: int) -> int:
    with closing(LocalBackend(settings)) as backend:
        verdict = verify_log(backend.source(), *backend.trust())
    if verdict.status != "intact" or verdict.size < answered:
        raise RuntimeError(f"{answered} calls were answered, and the log is {verdict}.")
    return verdict.size


def _database_bytes(settings: Settings) -> int:
    with psycopg.connect(str(settings.database_url)) as connection:
        size, fsync = connection.execute(
            "SELECT pg_database_size(current_database()), current_setting('fsync')"
        ).fetchall()[0]
    if fsync != "on":
        raise RuntimeError("Postgres is running without fsync.")
    return int(size)
