"""What bounds the sequencer: its own processor time, a second server, ended tasks, and calls sent in batches."""

import os
import statistics
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import httpx2
import psutil
from nacl.bindings import crypto_sign, crypto_sign_keypair

from benchmarks.common import Figure, interleaved, seconds
from benchmarks.load import (
    CONNECTIONS,
    WORKERS,
    Calls,
    Server,
    await_first_check,
    counterfoil,
    grant,
    prepare,
    write_script,
    wrk,
)
from benchmarks.release import RELEASE, released_server
from counterfoil.api.cli.backends import LocalBackend
from counterfoil.api.service.authority.operations import CompleteTask, IssueTask, RevokeTask
from counterfoil.api.service.deciding.operations import MAX_BATCHED
from counterfoil.api.service.validation import parse_request
from counterfoil.api.settings import Settings
from infra.postgres import Cluster

ROUNDS, SECONDS = 7, 3
BATCH_CONNECTIONS = 8  # with four, the cores are a quarter idle
SIGNATURES, SIGNED_BYTES = 40_000, 570


def run(cluster: Cluster) -> list[Figure]:
    with tempfile.TemporaryDirectory() as temporary, ExitStack() as stack:
        folder, scripts = Path(temporary), {}
        logs = {name: Settings(folder / name, cluster.new_database()) for name in ("workers", "one", "two", RELEASE)}
        for name in ("one", "two", "workers"):
            scripts[name] = write_script(folder / f"{name}.lua", calls := prepare(logs[name]))
        allowed, ended = [one for one in calls if one[1]["action"] == "repo.read"], _ended(logs["workers"], calls)
        batches = [(key, {"requests": [call] * MAX_BATCHED}) for key, call in calls]
        workers, one = stack.enter_context(counterfoil(logs["workers"], *WORKERS)), counterfoil(logs["one"])
        pair = [stack.enter_context(counterfoil(logs["two"])) for _ in range(2)]
        old, scripts[RELEASE] = stack.enter_context(released_server(logs[RELEASE]))
        for key, call in ended[:2]:
            answer = httpx2.post(
                f"{workers.url}/v1/authorize", json=call, headers={"authorization": f"Bearer {key}"}, trust_env=False
            )
            if answer.json()["code"] != "task_not_active":
                raise RuntimeError(f"The task has not ended: {answer.text}")
        busy = defaultdict[str, list[float]](list)

        def timed(name: str, server: Server) -> float:
            before, load = _processor_seconds(server), wrk(server.url, scripts[name], SECONDS)
            busy[name].append((_processor_seconds(server) - before) / load.answered * 1e6)
            return load.rate

        def two_servers() -> float:
            with ThreadPoolExecutor() as threads:
                return sum(threads.map(lambda one: wrk(one.url, scripts["two"], SECONDS, CONNECTIONS // 2).rate, pair))

        def rate(script: Path, connections: int = CONNECTIONS, each: int = 1) -> float:
            return wrk(workers.url, script, SECONDS, connections).rate * each

        in_batches = write_script(folder / "batches.lua", batches, "/v1/authorize/batch")
        contenders = {
            RELEASE: partial(timed, RELEASE, old),
            "one": partial(timed, "one", stack.enter_context(one)),
            "two": two_servers,
            "workers": partial(timed, "workers", workers),
            "allowed": partial(rate, write_script(folder / "allowed.lua", allowed)),
            "ended": partial(rate, write_script(folder / "ended.lua", ended)),
            "batches": partial(rate, in_batches, BATCH_CONNECTIONS, MAX_BATCHED),
            "signing": _bare_signing,
        }
        for log in logs.values():
            await_first_check(log)
        print("Decisions a second")
        rates = interleaved(contenders, ROUNDS)
    took = {name: statistics.median(times) for name, times in busy.items()}
    ordering = "The ordering process's time for a decision"
    return [
        Figure.ratio(f"{ordering}, against commit {RELEASE}'s", took["workers"], took[RELEASE], " µs", at_most=0.3),
        Figure.ratio(f"{ordering}, against without `--workers`", took["workers"], took["one"], " µs"),
        Figure.ratio("Two servers on one log, against one", rates["two"], rates["one"], at_least=1),
        Figure.ratio("Two servers, against one with `--workers`", rates["two"], rates["workers"]),
        Figure.ratio("Calls under ended tasks, against allowed ones", rates["ended"], rates["allowed"], at_least=0.9),
        Figure.ratio(
            "Batches of 256, against one core's bare signing", rates["batches"], rates["signing"], at_least=0.5
        ),
    ]


def _ended(settings: Settings, calls: Calls) -> Calls:
    """The same calls, each under a task that has been revoked or completed."""
    with closing(LocalBackend(settings)) as backend:
        for number in range(len(calls)):
            backend.call(parse_request(IssueTask, {**grant(number), "task_id": f"ended-{number}", "ttl_seconds": 3600}))
            task = {"task_id": f"ended-{number}"}
            backend.call(RevokeTask(**task, reason="Synthetic") if number % 2 else CompleteTask(**task))
    return [(key, {**call, "task_id": f"ended-{number}"}) for number, (key, call) in enumerate(calls)]


def _processor_seconds(server: Server) -> float:
    """Of all its threads, in the kernel too, and none of its children."""
    return sum(psutil.Process(server.pid).cpu_times()[:2])


def _bare_signing() -> float:
    secret, message = crypto_sign_keypair()[1], os.urandom(SIGNED_BYTES)
    return SIGNATURES / seconds(lambda: [crypto_sign(message, secret) for _ in range(SIGNATURES)])
