"""A log with agents, a server on it, and wrk to load it."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import httpx2

from counterfoil.api.cli.backends import LocalBackend
from counterfoil.api.service.authority import issuing
from counterfoil.api.service.authority.operations import IssueTask, RegisterAgent
from counterfoil.api.service.validation import parse_request
from counterfoil.api.settings import Settings
from counterfoil.projections.state.live import LATEST_RULES
from infra.tools import cache_folder, free_port, unpack_debian, unpacked_environment

ORIGIN = "ledger.example.com/bench"
AGENTS = 64
CONNECTIONS = 64
SECONDS = 10
WORKERS = ("--workers", "1")

Calls = list[tuple[str, dict]]  # an API key and a body


class Server(NamedTuple):
    url: str
    pid: int


class Load(NamedTuple):
    answered: int
    rate: float
    median_ms: float
    p99_ms: float


def prepare(settings: Settings, rules: int = LATEST_RULES, **limits: Any) -> Calls:
    issuing.init(settings, ORIGIN, rules=rules)
    return populate(settings, **limits)


def populate(settings: Settings, **limits: Any) -> Calls:
    """Agents and tasks, and a call for each to make with its own key. One call in 8 is denied."""
    calls = []
    with closing(LocalBackend(settings)) as backend:
        for number in range(AGENTS):
            key = backend.call(RegisterAgent(agent_id=f"agent-{number}"))["api_key"]
            call = {
                "agent_id": f"agent-{number}",
                "task_id": backend.call(parse_request(IssueTask, {**grant(number), "ttl_seconds": 3600, **limits}))[
                    "task_id"
                ],
                "action": "repo.read" if number % 8 else "repo.delete",
                "resource": f"repo:acme/service-{number}@feature/login",
                "context": {"tool": "read_file", "path": "src/app.py"},
            }
            calls.append((key, call))
    return calls


def grant(number: int) -> dict:
    scope = {"repo": f"acme/service-{number}", "branch": "feature/*"}
    return {"agent_id": f"agent-{number}", "allowed_actions": ["repo.read", "pr.*"], "scope": scope}


def write_script(path: Path, calls: Calls, route: str = "/v1/authorize") -> Path:
    lines = ["local calls, turn = {}, 0", "function init()"]
    for number, (key, body) in enumerate(calls, 1):
        headers = f'{{Authorization = "Bearer {key}", ["Content-Type"] = "application/json"}}'
        lines.append(f"calls[{number}] = wrk.format('POST', '{route}', {headers}, '{json.dumps(body)}')")
    path.write_text("\n".join([*lines, "end", "function request() turn = turn % #calls + 1; return calls[turn] end"]))
    return path


def clean_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith("COUNTERFOIL_")}


def environment_of(settings: Settings) -> dict[str, str]:
    place = {"HOME": settings.home, "DATABASE_URL": settings.database_url, "ARCHIVE_URL": settings.archive_url}
    return clean_environment() | {f"COUNTERFOIL_{name}": str(value) for name, value in place.items() if value}


def counterfoil(settings: Settings, *options: str, **environment: str) -> AbstractContextManager[Server]:
    return serving(["counterfoil", "serve", *options], environment_of(settings) | environment)


def await_first_check(settings: Settings, seconds: int = 600) -> None:
    """A server verifies its whole log soon after it first starts, and that would slow whoever's turn it was."""
    for _ in range(10 * seconds):
        if (settings.home / "verification").exists():
            return
        time.sleep(0.1)
    raise RuntimeError("The server has not checked its log.")


def serving(module: list[str], environment: dict[str, str]) -> AbstractContextManager[Server]:
    port = free_port()
    command = [sys.executable, "-m", *module, "--port", str(port)]
    return started(command, port, "/readyz", env=clean_environment() | environment)


@contextmanager
def started(command: list[str], port: int, probe: str, **options: Any) -> Iterator[Server]:
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, **options) as process:
        try:
            with httpx2.Client(trust_env=False) as client:
                for _ in range(3_000):
                    with suppress(httpx2.HTTPError):
                        client.get(url + probe).raise_for_status()
                        break
                    time.sleep(0.02)
            yield Server(url, process.pid)
        finally:
            process.terminate()


def wrk(url: str, script: Path, seconds: int = SECONDS, connections: int = CONNECTIONS) -> Load:
    target = cache_folder() / "wrk"
    program = shutil.which("wrk") or str(target / "usr/bin/wrk")
    if not Path(program).exists():
        print(f"wrk is missing. Unpacking Debian's package into {target}.", flush=True)
        unpack_debian(["wrk"], target)
    options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "10s", "--latency", "-s", str(script)]
    report = subprocess.check_output([program, *options, url], text=True, env=unpacked_environment(target))
    found = re.search(r"(\d+) requests in.*Requests/sec:\s+(\S+)", report, re.DOTALL)
    if not found or "Non-2xx" in report or "Socket errors" in report:
        raise RuntimeError(f"Some requests failed:\n{report}")
    waits = re.findall(r"(?m)^\s+(?:50|99)%\s+([\d.]+)(us|ms|s)", report)
    median, p99 = (float(wait) * {"us": 0.001, "ms": 1, "s": 1_000}[unit] for wait, unit in waits)
    return Load(int(found[1]), float(found[2]), median, p99)
