"""How long each page of the console takes on a million events, over HTTP from a running server."""

import tempfile
import time
from functools import partial
from pathlib import Path

import httpx2

from benchmarks.common import Figure, interleaved, seconds
from benchmarks.load import counterfoil
from counterfoil.api.demo.player import play
from counterfoil.api.settings import Settings
from infra.postgres import Cluster
from infra.screenshots import pages

EVENTS = 1_000_000
TARGET_SECONDS = 1
READING_SECONDS = 1  # between pages, as a person takes


def run(cluster: Cluster) -> list[Figure]:
    print(f"Seconds for a page, on {EVENTS:,} events", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        settings = Settings(Path(folder), cluster.new_database())
        facts = play(settings, EVENTS, watched=True)
        with (
            counterfoil(settings) as server,
            httpx2.Client(base_url=server.url, timeout=600, trust_env=False) as browser,
        ):
            browser.post("/sign-in", data={"api_key": facts["admin_key"]})
            browser.get("/sql")  # which builds the archive
            while "Not yet" in browser.get("/").text:  # the first scheduled check
                time.sleep(2)

            def load(path: str) -> float:
                time.sleep(READING_SECONDS)
                return seconds(lambda: browser.get(path, follow_redirects=True).raise_for_status())

            paths = pages({**facts, "url": server.url}) | {"late-allows": "/reports/late-allows"}
            taken = interleaved(
                {name: partial(load, path) for name, path in paths.items() if name not in ("missing", "sql-error")}
            )
    slowest = sorted(taken, key=taken.__getitem__, reverse=True)
    shown = {f"The page `{name}`": taken[name] for name in slowest[:3]}
    shown[f"The slowest of the other {len(slowest) - 3}"] = taken[slowest[3]]
    return [
        Figure(name, f"{took:.2f} s", f"{TARGET_SECONDS} s", took <= TARGET_SECONDS) for name, took in shown.items()
    ]
