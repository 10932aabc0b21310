"""How long a decision takes at fixed offered rates: on one hot task, on a mix of a thousand agents, and in OPA."""

import json
import math
import random
import statistics
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import closing
from pathlib import Path

from benchmarks.chart import draw
from benchmarks.common import PAGE, Figure
from benchmarks.load import WORKERS, Calls, await_first_check, counterfoil, grant, prepare
from benchmarks.offering import offer
from benchmarks.opa import ROUTE, opa
from counterfoil.api.cli.backends import LocalBackend
from counterfoil.api.service.authority.operations import IssueTask, RegisterAgent, RevokeTask
from counterfoil.api.service.deciding.operations import Authorize
from counterfoil.api.service.validation import parse_request
from counterfoil.api.settings import Settings
from infra.postgres import Cluster

CHART = PAGE.parents[1] / "images/latency.svg"
RATES = (500, 1_000, 2_000, 4_000, 6_000, 8_000, 10_000)
IN_TABLE = (1_000, 4_000)
ROUNDS, SECONDS = 3, 3
FLEET, MIXED_CALLS = 1_000, 10_000
HOT, MIX, OPA = "One hot task", "1,000 agents", "OPA, one hot task"

Waits = dict[tuple[str, int], tuple[float, float]]  # by load and rate: the median and the 99th percentile, in ms


def run(cluster: Cluster) -> list[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        settings = Settings(Path(folder, "home"), cluster.new_database())
        calls, rounds = prepare(settings), defaultdict(list)
        mixed, (key, hot) = _mix(settings), calls[1]
        with counterfoil(settings, *WORKERS) as ours, opa(Path(folder), calls) as (peer, _):
            route = f"{ours.url}/v1/authorize"
            loads = {HOT: (route, [(key, hot)]), MIX: (route, mixed), OPA: (peer + ROUTE, [(key, {"input": hot})])}
            await_first_check(settings)
            for load in loads.values():
                offer(*load, 2_000, SECONDS)  # to warm up
            for rate in RATES * ROUNDS:
                for name, load in loads.items():
                    rounds[name, rate].append(found := _percentiles(offer(*load, rate, SECONDS)))
                    print(f"  {name}, {rate:,}/s: {found[0]:.1f} and {found[1]:.1f} ms", flush=True)
                    time.sleep(0.2)
    waits: Waits = {case: tuple(map(statistics.median, zip(*found, strict=True))) for case, found in rounds.items()}
    CHART.write_text(draw({name: {rate: waits[name, rate] for rate in RATES} for name in loads}))
    return [
        Figure(f"{name}, at {rate:,}/s: median / 99th percentile", "{:.1f} / {:.1f} ms".format(*waits[name, rate]))
        for rate in IN_TABLE
        for name in loads
    ]


def _percentiles(waits: list[float] | None) -> tuple[float, float]:
    cuts = statistics.quantiles(waits, n=100) if waits else [math.inf] * 99
    return cuts[49] * 1_000, cuts[98] * 1_000


def _mix(settings: Settings) -> Calls:
    """Each agent has a task, a sub-task and one below that, and a revoked task. A fifth of the calls are denied."""
    chance, keys, calls = random.Random(1), {}, []
    with closing(LocalBackend(settings)) as backend:
        for number in range(1_000, 1_000 + FLEET):
            keys[number] = backend.call(RegisterAgent(agent_id=f"agent-{number}"))["api_key"]
            for depth, (name, parent) in enumerate((("top", None), ("sub", "top"), ("leaf", "sub"), ("gone", None))):
                task = {"task_id": f"{name}-{number}", "parent_task_id": parent and f"{parent}-{number}"}
                backend.call(parse_request(IssueTask, {**grant(number), **task, "ttl_seconds": 3600 - 60 * depth}))
            backend.call(RevokeTask(task_id=f"gone-{number}", reason="Synthetic"))
        for number in chance.choices(list(keys), k=MIXED_CALLS):
            task = chance.choices(["top", "sub", "leaf", "gone"], [35, 35, 25, 5])[0]
            call = {"agent_id": f"agent-{number}", "task_id": f"{task}-{number}"}
            call["action"] = chance.choices(["repo.read", "pr.open", "repo.delete"], [70, 20, 10])[0]
            branch = chance.choices(["feature/login", "main"], [94, 6])[0]
            call["resource"] = f"repo:acme/service-{number}@{branch}"
            calls.append((keys[number], {**call, "context": {"tool": "read_file", "path": "src/app.py"}}))
        codes = Counter(backend.call(Authorize(**call))["code"] for _, call in calls[:300])
    if len(codes) != 4 or not 0.7 < codes["allowed"] / 300 < 0.9:
        raise RuntimeError(f"The mix is not as described: {json.dumps(codes)}")
    return calls
