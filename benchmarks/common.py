"""What the benchmarks share."""

import re
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

PAGE = Path(__file__).parents[1] / "docs/measurements/benchmarks.md"
ROUNDS = 3


class Figure(NamedTuple):
    measure: str
    result: str
    target: str = ""
    met: bool | None = None

    @classmethod
    def ratio(
        cls, measure: str, ours: float, theirs: float, unit: str = "/s", *, at_least: float = 0, at_most: float = 0
    ) -> "Figure":
        times, places = ours / theirs, 2 * (theirs < 20)
        result = f"{ours:,.{places}f}{unit} against {theirs:,.{places}f}{unit}: {times:.2f} times"
        if at_most:
            return cls(measure, result, f"at most {at_most:g}", times <= at_most)
        return cls(measure, result, f"at least {at_least:g}", times >= at_least) if at_least else cls(measure, result)


def interleaved(contenders: Mapping[str, Callable[[], float]], rounds: int = ROUNDS) -> dict[str, float]:
    """Each one's median, from rounds in which they take turns, so that a noisy machine slows all alike."""
    results: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, measure in contenders.items():
            results[name].append(measure())
            print(f"  {name}: {results[name][-1]:,.3f}", flush=True)
    return {name: statistics.median(values) for name, values in results.items()}


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def write_rows(name: str, figures: list[Figure], in_docs: bool = True) -> None:
    """In place of those that this benchmark wrote before."""
    link, verdicts = f"| [{name}](#{name}) |", {True: "met", False: "**missed**", None: ""}
    rows = [f"{link} {one.measure} | {one.result} | {one.target} | {verdicts[one.met]} |" for one in figures]
    print("", *rows, sep="\n", flush=True)
    if not in_docs:
        return
    page, found = re.subn(rf"(?m)(?:^{re.escape(link)}.*\n)+", lambda _: "\n".join(rows) + "\n", PAGE.read_text())
    if found != 1:
        sys.exit(f"{PAGE} needs one run of rows that begin {link}")
    PAGE.write_text(page)
