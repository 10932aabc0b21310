"""Whether a server slows or swells as its log grows tenfold, with 100,000 live tasks."""

import json
import os
import random
import signal
import statistics
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import httpx2

from benchmarks.common import Figure, interleaved
from benchmarks.load import AGENTS, Calls, Server, await_first_check, counterfoil, grant, prepare, write_script, wrk
from benchmarks.memory import family_bytes
from counterfoil.api.service.authority import granting, issuing
from counterfoil.api.service.authority.operations import IssueKey, IssueTask
from counterfoil.api.service.callers import Caller
from counterfoil.api.service.core import Service
from counterfoil.api.service.deciding import decisions
from counterfoil.api.service.deciding.operations import Authorize
from counterfoil.api.service.validation import parse_request
from counterfoil.api.settings import Settings
from counterfoil.ledger.format.entry import Draft
from counterfoil.projections.events.authority import TaskGrant
from infra.postgres import Cluster

SIZES = (300_000, 3_000_000)
TASKS = 100_000
PROOFS = 200
BATCH = 1_000


def run(cluster: Cluster) -> list[Figure]:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as running:
        logs = {size: Settings(Path(folder, str(size)), cluster.new_database()) for size in SIZES}
        scripts, keys = {}, {}
        for size, settings in logs.items():
            print(f"Writing {size:,} events", flush=True)
            scripts[size] = write_script(Path(folder, f"{size}.lua"), calls := prepare(settings))
            keys[size] = _fill(settings, calls, size)
        servers = {size: running.enter_context(counterfoil(settings)) for size, settings in logs.items()}

        def measure(title: str, one) -> list[float]:
            print(title)
            return list(interleaved({f"{size:,}": partial(one, size) for size in reversed(SIZES)}).values())

        for settings in logs.values():
            await_first_check(settings)
        proofs = measure("Milliseconds a proof", lambda size: _proof_ms(servers[size], keys[size], size))
        rates = measure("Decisions a second", lambda size: wrk(servers[size].url, scripts[size], 5).rate)
        memory = [family_bytes(servers[size].pid) / 1e6 for size in reversed(SIZES)]
        os.kill(servers[SIZES[-1]].pid, signal.SIGKILL)  # so that it leaves no fresh snapshot
        began = time.perf_counter()
        with counterfoil(logs[SIZES[-1]]):
            start_up = time.perf_counter() - began
    return [
        Figure.ratio("Decisions at 3,000,000 events, against 300,000", *rates, at_least=0.8),
        Figure.ratio("A proof's time, likewise", *proofs, " ms", at_most=1.2),
        Figure.ratio("A new server's memory, likewise", *memory, " MB", at_most=1.2),
        Figure("Start-up at 3,000,000 events, after `kill -9`", f"{start_up:.1f} s", "under 5", start_up < 5),
    ]


def _fill(settings: Settings, calls: Calls, size: int) -> str:
    """Tasks, then decisions, through the sequencer. Returns an auditor's key."""
    caller = Caller.local()
    with Service(settings, deadline_seconds=60) as service:
        key = issuing.issue_key(service, caller, IssueKey(name="bench", role="auditor"))["api_key"]
        issued = granting.issue_task(service, caller, parse_request(IssueTask, {**grant(0), "ttl_seconds": 86_400}))
        receipt = json.loads(issued["entry"])["event"]["data"]

        def issue(batch, start: int) -> None:
            for number in range(start, start + BATCH):
                data = {**receipt, **grant(number % AGENTS), "task_id": f"task-{number}"}
                batch.append(caller.local_name, Draft(TaskGrant.TYPE, data))

        for start in range(0, TASKS, BATCH):
            service.sequencer.call(partial(issue, start=start))
        asked = [Authorize(**calls[number % AGENTS][1]) for number in range(BATCH)]
        while service.chain.size < size:
            decisions.authorize_in_turn(service, caller, asked, None)
    return key


def _proof_ms(server: Server, key: str, size: int) -> float:
    with httpx2.Client(base_url=server.url, headers={"authorization": f"Bearer {key}"}, trust_env=False) as client:
        answers = [client.get(f"/v1/events/{random.randrange(size)}/proof") for _ in range(PROOFS)]
    return statistics.median(answer.raise_for_status().elapsed.total_seconds() for answer in answers) * 1_000
