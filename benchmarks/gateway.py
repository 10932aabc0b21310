"""What the gateway adds to one call, for one client, with the ledger on Postgres: now, and in the latest release."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import httpx2

from benchmarks.common import Figure, interleaved, seconds
from benchmarks.load import ORIGIN, await_first_check, clean_environment, started
from benchmarks.release import RELEASE, released_python
from counterfoil import Client
from counterfoil.api.settings import Settings
from counterfoil.ledger.store import open_store
from examples.common import Ledger
from examples.gateway import CONFIG
from infra.postgres import Cluster
from infra.standins import APP_ID, GitHub
from infra.tools import free_port

CALLS, ROUNDS = 200, 5
PATH = "/repos/acme/api/contents/README.md?ref=main"  # for which the ledger is first asked if any branch is barred
PLAIN_PATH = "/repos/acme/api"
REPORT_SECONDS = 10


class Gateway(NamedTuple):
    url: str
    token: str
    admin: Client
    database_url: str


def run(cluster: Cluster) -> list[Figure]:
    print("Milliseconds a call")
    with GitHub() as github, httpx2.Client(trust_env=False) as client, ExitStack() as running:

        def get(base: str, token: str, path: str = PATH) -> None:
            client.get(base + path, headers={"authorization": f"Bearer {token}"}).raise_for_status()

        def median_ms(call) -> float:
            return statistics.median(seconds(call) for _ in range(CALLS)) * 1_000

        now, before = (
            running.enter_context(_gateway(one, cluster, github)) for one in (sys.executable, released_python())
        )
        ways = {"now": partial(get, now.url, now.token), RELEASE: partial(get, before.url, before.token)}
        first = seconds(ways["now"]) * 1_000
        ways |= {f"{name}, plain": partial(call, PLAIN_PATH) for name, call in ways.items()}
        ways["direct"] = partial(get, github.url, github.minted[0])
        ways["sdk"] = partial(now.admin.require, "reader", "read", "repo.read", "repo:acme/api")
        taken = interleaved({name: partial(median_ms, call) for name, call in ways.items()}, ROUNDS)
        _await_outcomes(now.database_url, 1 + 2 * CALLS * ROUNDS)
    added, plain = ([taken[name + kind] - taken["direct"] for name in ("now", RELEASE)] for kind in ("", ", plain"))
    return [
        Figure.ratio(f"Added by the gateway to reading a file, against commit {RELEASE}", *added, " ms", at_most=0.333),
        Figure("The same, for a call that names no branch", Figure.ratio("", *plain, " ms").result),
        Figure("Reading a file through it / direct", f"{taken['now']:.1f} ms / {taken['direct']:.1f} ms"),
        Figure("A task's first call, which mints a token", f"{first:.0f} ms"),
        Figure("`Client.require` with the signature checked, median", f"{taken['sdk']:.1f} ms"),
    ]


@contextmanager
def _gateway(python: str, cluster: Cluster, github: GitHub) -> Iterator[Gateway]:
    """With a ledger of its own, of the same version."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as running:
        settings, command = Settings(Path(folder, "home"), cluster.new_database()), [python, "-m", "counterfoil"]
        where = ["--home", str(settings.home), "--database-url", str(settings.database_url)]
        own = clean_environment() | ({} if python == sys.executable else {"PYTHONPATH": ""})

        def start(arguments: list[str], probe: str, **held: str) -> str:
            listening = [*command, *arguments, "--port", str(port := free_port())]
            return running.enter_context(started(listening, port, probe, env=own | held, cwd=folder)).url

        creating = [*command, "init", "--origin", ORIGIN, "--json", *where]
        made, url = (
            json.loads(subprocess.check_output(creating, env=own, cwd=folder)),
            start(["serve", *where], "/readyz"),
        )
        admin = running.enter_context(Client(url, made["admin_key"], verifier_key=made["verifier_key"]))
        await_first_check(settings)
        key = admin.register_agent("reader")["api_key"]
        admin.issue_task("reader", ["repo.read"], {"repo": "acme/api"}, task_id="read", ttl_seconds=3600)
        ledger = Ledger(Path(folder), url, made["verifier_key"], made["admin_key"], admin)
        (config := Path(folder, "gateway.toml")).write_text(CONFIG.format(ledger=ledger, github=github, app_id=APP_ID))
        held = {"GATEWAY_KEY": admin.issue_key("gateway", "enforcer")["api_key"], "APP_KEY": github.private_key}
        gateway = start(["gateway", str(config)], "/healthz", **held)
        yield Gateway(f"{gateway}/github", f"{key}:read", admin, str(settings.database_url))


def _await_outcomes(database_url: str, calls: int) -> None:
    with closing(open_store(database_url, Path())) as store:
        for _ in range(REPORT_SECONDS):
            if sum(b'"type":"call.reported"' in entry for entry in store.entries(0, store.head().size)) == calls:
                return
            time.sleep(1)
    raise RuntimeError("The log does not have one outcome for each call.")
