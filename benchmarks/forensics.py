"""Questions about the past, on the demo's log at two sizes."""

import tempfile
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import psutil
import psycopg

from benchmarks.common import Figure, interleaved, seconds
from counterfoil.analytics.archive.folder import Archive
from counterfoil.analytics.engines.duck import Engine
from counterfoil.api.cli.backends import LocalBackend
from counterfoil.api.demo.player import play
from counterfoil.api.demo.story import CULPRIT
from counterfoil.api.service.catalog import OPERATIONS
from counterfoil.api.service.forensics.operations import ReportName, ShowEvent, UpdateArchive
from counterfoil.api.service.operation import Download
from counterfoil.api.service.validation import parse_request
from counterfoil.api.settings import Settings
from counterfoil.ledger.format.canonical import Json
from counterfoil.ledger.format.entry import event_bytes
from counterfoil.ledger.format.times import add_seconds
from infra.postgres import Cluster

SIZES = (100_000, 1_000_000)
TARGET_SECONDS = 2
GROUP_BY = "SELECT agent_id, code, count(*) FROM decisions GROUP BY 1, 2 ORDER BY 1, 2"
ON_JSONB = """
SELECT event -> 'data' ->> 'agent_id' COLLATE "C", event -> 'data' ->> 'code' COLLATE "C", count(*)
FROM plain WHERE event ->> 'type' = 'decision.made' GROUP BY 1, 2 ORDER BY 1, 2
"""


def run(cluster: Cluster) -> list[Figure]:
    small, large = (_measure(cluster, size) for size in SIZES)

    def figure(name: str, form: str, target: str = "", met: Callable[[float], bool] | None = None) -> Figure:
        result = f"{small[name]:{form}} / {large[name]:{form}}"
        return Figure(name, result, target, met and met(small[name]) and met(large[name]))

    figures = [Figure("Events in the log", " / ".join(f"{size:,}" for size in SIZES))]
    for results in (small, large):
        for kind, prefix in (("Slowest report, s", "`report"), ("Slowest other question, s", "`")):
            alike = [name for name in results if name.startswith(prefix) and "what-if" not in name]
            results[kind] = max(map(results.pop, alike))
    for name in small:
        if name.endswith("times"):
            figures.append(figure(name, ".1f", "5 times", lambda ratio: ratio >= 5))
        elif name.endswith("MB"):
            figures.append(figure(name, ".0f", "1,000 MB", lambda megabytes: megabytes < 1_000))
        elif name.startswith(("`", "Slowest")):
            figures.append(figure(name, ".2f", f"{TARGET_SECONDS} s", lambda taken: taken <= TARGET_SECONDS))
        else:
            figures.append(figure(name, ".2f"))
    return figures


def _measure(cluster: Cluster, size: int) -> dict[str, float]:
    print(f"Seconds, on {size:,} events", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        settings = Settings(Path(folder), cluster.new_database())
        revocation = play(settings, size)["revocation_seq"]
        with closing(LocalBackend(settings)) as backend:
            with _PeakMemory() as memory:
                results = {"Building the archive, s": seconds(partial(backend.call, UpdateArchive()))}
                questions = _questions(revocation, backend.call(ShowEvent(seq=revocation))["event"]["time"], size)
                timed = {name: partial(_ask, backend, *question) for name, question in questions.items()}
                results |= interleaved(timed)
                results["`what-if` with no change, on the whole log, s"] = _ask(backend, "what_if", {})
                results["Every decision as CSV, s"] = _ask(backend, "history", {"format": "csv"})
            return _group_by(backend) | results | {"Peak memory of any of these, MB": memory.peak / 1e6}


def _questions(revocation: int, revoked_at: str, size: int) -> dict[str, tuple[str, Json]]:
    culprit, branch = {"agent_id": CULPRIT}, "repo:acme/api@refactor/billing"
    return {
        "`query`, the same group-by, s": ("query", {"sql": GROUP_BY}),
        "`history`, s": ("history", {**culprit, "resource": "repo:acme/**", "decision": "DENY"}),
        "`explain`, s": ("explain", {"seq": revocation - 1}),
        "`replay` to the middle, s": ("replay", {"at": size // 2}),
        "`replay` to the end, s": ("replay", {}),
        "`replay --diff`, middle to end, s": ("diff", {"first": size // 2, "second": size - 1}),
        "`who-can`, s": ("who_can", {"action": "repo.read", "resource": branch, "at": revocation - 1}),
        "`incident`, s": ("incident", culprit),
        "`what-if` revoked a day sooner, s": ("what_if", {**culprit, "revoked_at": add_seconds(revoked_at, -86_400)}),
        "`what-if` all of an agent's tasks were narrower, s": (
            "what_if",
            {**culprit, "allowed_actions": ["repo.read"]},
        ),
        **{f"`report {name}`, s": ("report", {"name": name}) for name in ReportName.__args__},
    }


def _ask(backend: LocalBackend, operation: str, fields: Json) -> float:
    """As a server would: record the reading, start a worker, verify the tail, answer."""

    def ask() -> None:
        if isinstance(answer := backend.call(parse_request(OPERATIONS[operation], fields)), Download):
            answer.path.unlink()

    return seconds(ask)


def _group_by(backend: LocalBackend) -> dict[str, float]:
    service = backend.service
    with (
        psycopg.connect(str(service.settings.database_url), autocommit=True) as postgres,
        closing(Engine(Archive(service.store, service.home).update())) as engine,
    ):
        postgres.execute("CREATE TABLE plain (event jsonb)")
        with postgres.cursor().copy("COPY plain FROM STDIN") as copy:
            for entry in service.store.entries(0, engine.point.seq + 1):
                copy.write_row([event_bytes(entry).decode()])
        postgres.execute("VACUUM ANALYZE plain")
        ours, theirs = lambda: list(engine.rows(GROUP_BY)), lambda: postgres.execute(ON_JSONB).fetchall()
        if ours() != theirs():
            raise RuntimeError("DuckDB and Postgres give different answers.")
        taken = interleaved({"DuckDB": partial(seconds, ours), "Postgres": partial(seconds, theirs)})
    return {
        "Group-by in DuckDB, s": taken["DuckDB"],
        "Group-by on Postgres `jsonb`, s": taken["Postgres"],
        "Group-by, DuckDB against Postgres, times": taken["Postgres"] / taken["DuckDB"],
    }


class _PeakMemory:
    """The highest resident size that any worker of this process, or any helper of one, reaches, sampled every 50 ms."""

    def __init__(self) -> None:
        self.peak = 0
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._sample)

    def __enter__(self) -> "_PeakMemory":
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._done.set()
        self._thread.join()

    def _sample(self) -> None:
        while not self._done.wait(0.05):
            with suppress(psutil.Error):
                templates = [one for one in psutil.Process().children() if "-P" in one.cmdline()]
                workers = [worker for one in templates for worker in one.children(recursive=True)]
                self.peak = max([self.peak, *(worker.memory_info().rss for worker in workers)])
