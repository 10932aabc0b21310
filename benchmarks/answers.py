"""Questions about the past against the latest release, each through a server of its own, on copies of one log.

``python -m benchmarks.answers --events N`` tries it on a shorter log, and leaves the docs as they are.
"""

import argparse
import csv
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import httpx2

from benchmarks.common import Figure, interleaved, seconds, write_rows
from benchmarks.load import await_first_check, clean_environment, started
from benchmarks.release import RELEASE, released_python
from counterfoil.api.settings import Settings
from counterfoil.ledger.format.canonical import Json
from infra.postgres import Cluster
from infra.tools import free_port

EVENTS = 61 * 16_384 + 8_192 + 512  # a million, ending in the middle of a segment as the average log does
SMALL_ROUNDS = 7
PATIENCE_SECONDS = 600
COUNT = "SELECT decision, count(*) FROM decisions GROUP BY 1 ORDER BY 1"

_PLAY = """
import json, pathlib, sys
from counterfoil.api.demo.player import play
from counterfoil.api.settings import Settings
print(json.dumps(play(Settings(pathlib.Path(sys.argv[1]), sys.argv[2]), int(sys.argv[3]))))
"""


class _Side(NamedTuple):
    client: httpx2.Client
    home: Path
    answer: Path  # the latest


def run(cluster: Cluster, events: int = EVENTS) -> list[Figure]:
    print(f"Seconds, on {events:,} events", flush=True)
    with tempfile.TemporaryDirectory() as folder, _servers(cluster, Path(folder), events) as (sides, facts):
        return compare(sides, facts)


def compare(sides: dict[str, _Side], facts: Json) -> list[Figure]:
    def figure(name: str, measure: Callable[[_Side], float], target: int, rounds: int = 3) -> Figure:
        print(name, flush=True)
        ours, theirs = interleaved({one: partial(measure, side) for one, side in sides.items()}, rounds).values()
        result = f"{ours:.2f} s against {theirs:.2f} s: {theirs / ours:.2f} times as fast"
        return Figure(f"{name}, against commit {RELEASE}", result, f"at least {target}", theirs / ours >= target)

    figures = [figure("Building the archive", _build, 3)]
    figures.append(figure("Every decision as CSV", partial(_ask, "history", {"format": "csv"}), 3))
    _require_same_csv(*(side.answer for side in sides.values()))
    figures.append(figure("`what-if` on the whole log", partial(_ask, "what-if", {}), 3))
    _require_same(sides, "summary")
    for name, route, fields, member in (
        ("`query` that counts decisions", "query", {"sql": COUNT}, "rows"),
        ("A page of `history`", "history", {"decision": "DENY"}, None),  # whose rows have two more columns now
        ("`explain`", "explain", {"seq": facts["revocation_seq"] - 1}, "entry"),
    ):
        figures.append(figure(name, partial(_ask, route, fields), 5, SMALL_ROUNDS))
        if member:
            _require_same(sides, member)
    return figures


@contextmanager
def _servers(cluster: Cluster, folder: Path, events: int) -> Iterator[tuple[dict[str, _Side], Json]]:
    """The release writes the log, since it could not read one of ours."""
    release, old = released_python(), Settings(folder / RELEASE, cluster.new_database())
    apart = {name: value for name, value in clean_environment().items() if name != "PYTHONPATH"}
    playing = [release, "-c", _PLAY, str(old.home), str(old.database_url), str(events)]
    facts = json.loads(subprocess.check_output(playing, env=apart, cwd=folder))
    cluster.ask("CHECKPOINT")
    new = Settings(shutil.copytree(old.home, folder / "now"), cluster.new_database(copy_of=old.database_url))
    headers, sides = {"Authorization": f"Bearer {facts['admin_key']}"}, {}
    with ExitStack() as stack:
        for python, settings, environment in ((sys.executable, new, clean_environment()), (release, old, apart)):
            where, port = ["--home", str(settings.home), "--database-url", str(settings.database_url)], free_port()
            command = [python, "-m", "counterfoil", "serve", *where, "--port", str(port)]
            url = stack.enter_context(started(command, port, "/readyz", env=environment, cwd=folder)).url
            client = httpx2.Client(base_url=url, headers=headers, timeout=PATIENCE_SECONDS, trust_env=False)
            home = settings.home
            sides[home.name] = _Side(stack.enter_context(client), home, home.with_suffix(".answer"))
        for settings in (new, old):
            await_first_check(settings)
        yield sides, facts


def _build(side: _Side) -> float:
    shutil.rmtree(side.home / "archive", ignore_errors=True)
    return _ask("archive/update", {}, side)


def _ask(route: str, fields: Json, side: _Side) -> float:
    def ask() -> None:
        with side.client.stream("POST", f"/v1/{route}", json=fields) as answer, side.answer.open("wb") as file:
            file.writelines(answer.raise_for_status().iter_bytes())

    return seconds(ask)


def _require_same(sides: dict[str, _Side], member: str) -> None:
    ours, theirs = (json.loads(side.answer.read_bytes())[member] for side in sides.values())
    if ours != theirs:
        raise RuntimeError(f"The two versions differ in `{member}`: {ours} and {theirs}.")


def _require_same_csv(ours: Path, theirs: Path) -> None:
    """In the columns that the release has."""
    with ours.open(newline="") as new, theirs.open(newline="") as old:
        for row, expected in zip(csv.reader(new), csv.reader(old), strict=True):
            if row[: len(expected)] != expected:
                raise RuntimeError(f"The two versions write different rows: {row} and {expected}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--events", type=int, default=EVENTS)
    with Cluster() as own:
        write_rows("answers", run(own, parser.parse_args().events), in_docs=False)
