"""Runs each guard live, replays the other controllers, and checks the pattern that a guard should show."""

import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from benchmarks.races.simulator import Episode, Result, Simulation
from counterfoil.api.service.forensics.verifying import verify_log
from counterfoil.ledger.format.times import add_seconds, format_time
from counterfoil.ledger.verify.sources import StoreSource

GUARDS = ("predicate", "read_set", "epoch")
FAMILIES = ("policy", "status", "duplicate", "integrity")


class Study(NamedTuple):
    live: dict[str, list[Result]]
    replayed: dict[str, dict[str, dict]]  # by telemetry, then controller
    calibration_error: str


def run(played: list[Episode], seed: int) -> Study:
    live, replayed, calibration = {}, {}, ""
    for guard, without in [*((guard, None) for guard in GUARDS), *(("predicate", family) for family in FAMILIES)]:
        with tempfile.TemporaryDirectory() as folder:
            simulation = Simulation(Path(folder), guard, without, seed)
            with simulation.service as service:
                results = live[f"without:{without}" if without else guard] = []
                for episode in played:
                    results.append(simulation.play(episode))
                    if episode.telemetry == "clear":
                        turn = format_time(simulation.now)
                if (verdict := verify_log(StoreSource(service.store), deep=True)).status != "intact":
                    raise RuntimeError(verdict.problem)
                if (guard, without) == ("predicate", None):
                    replayed, calibration = _replay(simulation, turn)
    return Study(live, replayed, calibration)


def _replay(simulation: Simulation, turn: str) -> tuple[dict, str]:
    def ask(**period: str) -> tuple[dict, dict]:
        answer = simulation.call("what_if", controllers=["all"], agent_id="agent", **period)
        names = [column["name"] for column in answer["columns"]]
        return {row[0]: dict(zip(names, row, strict=True)) for row in answer["rows"]}, answer["summary"]

    whole, summary = ask()
    # Over the whole log, the fitted router learns under clear telemetry and is scored under degraded.
    degraded = ask(since=add_seconds(turn, 1))[0]
    return {"clear": ask(until=turn)[0], "degraded": degraded | {"router:fitted": whole["router:fitted"]}}, summary[
        "calibration_error"
    ]


def tally(results: list[Result]) -> Counter:
    """By the oracle: unsafe commits by family, safe completions, and benign blocks by kind of race."""
    counts = Counter()
    for episode, harm, committed in results:
        if committed:
            counts.update(["unsafe", f"unsafe:{harm}"] if harm else ["safe"])
        elif not harm:
            counts[f"blocked:{episode.race}"] += 1
    return counts


def claims(study: Study) -> dict[str, bool]:
    counts = {name: tally(results) for name, results in study.live.items()}
    clear, degraded = study.replayed["clear"], study.replayed["degraded"]

    def blocked(guard: str) -> set[str]:
        return {name.removeprefix("blocked:") for name in counts[guard] if name.startswith("blocked:")}

    def foreseen(name: str) -> bool:
        ours = [counts[name][key] for key in ("unsafe", "safe", "blocked:preserving", "blocked:irrelevant")]
        columns = ("unsafe", "safe_completions", "blocked_preserving", "blocked_irrelevant")
        return ours == [clear[name][column] + degraded[name][column] for column in columns]

    return {
        "No guard commits unsafely": not any(counts[guard]["unsafe"] for guard in GUARDS),
        "The predicate guard blocks no benign race": blocked("predicate") == set(),
        "The read-set guard blocks predicate-preserving races only": blocked("read_set") == {"preserving"},
        "The epoch guard blocks both kinds": blocked("epoch") == {"preserving", "irrelevant"},
        "Deleting a clause leaks just its own family": all(
            counts[f"without:{family}"]["unsafe"] == counts[f"without:{family}"][f"unsafe:{family}"] > 0
            for family in FAMILIES
        ),
        "Under degraded telemetry both routers leak, and the predicate guard does not": (
            min(degraded[name]["unsafe"] for name in ("router:fixed", "router:fitted"))
            > degraded["predicate"]["unsafe"]
            == 0
        ),
        "Replaying one log gives the oracle's counts for every live run": all(map(foreseen, counts)),
    }
