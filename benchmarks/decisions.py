"""Durable decisions over HTTP against OPA and the plain baseline, on one server and two, and their cost on disk."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psycopg

from benchmarks.common import Figure, interleaved
from benchmarks.load import (
    AGENTS,
    CONNECTIONS,
    SECONDS,
    Load,
    await_first_check,
    counterfoil,
    prepare,
    serving,
    write_script,
    wrk,
)
from benchmarks.opa import opa
from counterfoil.api.cli.backends import LocalBackend
from counterfoil.api.service.forensics.verifying import verify_log
from counterfoil.api.settings import Settings
from infra.postgres import Cluster

BASELINE = ["uvicorn", "benchmarks.baseline:app", "--no-access-log", "--log-level", "warning"]


def run(cluster: Cluster) -> list[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        settings = Settings(Path(folder, "home"), cluster.new_database())
        calls = prepare(settings)
        script, empty = write_script(Path(folder, "calls.lua"), calls), _database_bytes(settings)
        loads: list[Load] = []

        def ours(url: str, seconds: int = SECONDS, connections: int = CONNECTIONS) -> Load:
            loads.append(load := wrk(url, script, seconds, connections))
            return load

        def two_servers() -> float:
            with counterfoil(settings) as second, ThreadPoolExecutor() as threads:
                urls = (first.url, second.url)
                return sum(threads.map(lambda url: ours(url, connections=CONNECTIONS // 2).rate, urls))

        with (
            counterfoil(settings) as first,
            serving(BASELINE, {"DATABASE_URL": cluster.new_database()}) as plain,
            opa(Path(folder), calls) as peer,
        ):
            ours(first.url, 2), wrk(plain.url, script, 2), wrk(*peer, 2)  # to warm up
            await_first_check(settings)
            print("Milliseconds for one client")
            waits = interleaved(
                {
                    "counterfoil": lambda: ours(first.url, 3, 1).median_ms,
                    "baseline": lambda: wrk(plain.url, script, 3, 1).median_ms,
                }
            )
            print("Decisions a second")
            rates = interleaved(
                {
                    "counterfoil": lambda: ours(first.url).rate,
                    "OPA": lambda: wrk(*peer).rate,
                    "baseline": lambda: wrk(plain.url, script).rate,
                    "two servers": two_servers,
                }
            )
        with closing(LocalBackend(settings)) as backend:
            verdict = verify_log(backend.source(), *backend.trust())
        if verdict.status != "intact" or verdict.size < (answered := sum(load.answered for load in loads)):
            raise RuntimeError(f"{answered} calls were answered, and the log is {verdict}.")
        each = (_database_bytes(settings) - empty) / (verdict.size - 2 - 3 * AGENTS)
    rate = rates["counterfoil"]
    return [
        Figure.ratio("Decisions, against OPA", rate, rates["OPA"], at_least=1),
        Figure.ratio("Decisions, against the plain baseline", rate, rates["baseline"], at_least=4),
        Figure.ratio("One client's wait, against the baseline", *waits.values(), " ms", at_most=1.3),
        Figure.ratio("Two servers on one log, against one", rates["two servers"], rate, at_least=0.8),
        Figure("Database growth for each decision", f"{each:,.0f} bytes", "at most 1,000", each <= 1_000),
    ]


def _database_bytes(settings: Settings) -> int:
    with psycopg.connect(str(settings.database_url)) as connection:
        size, fsync = connection.execute(
            "SELECT pg_database_size(current_database()), current_setting('fsync')"
        ).fetchall()[0]
    if fsync != "on":
        raise RuntimeError("Postgres is running without fsync.")
    return int(size)
