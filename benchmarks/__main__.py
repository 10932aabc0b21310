"""``python -m benchmarks [NAME ...]`` writes its figures into the docs, and exits with 1 if a target is missed."""

import sys

from benchmarks import (
    alerts,
    answers,
    appending,
    cold,
    console,
    decisions,
    delegates,
    forensics,
    gateway,
    growth,
    latency,
    leaks,
    locks,
    pack,
    production,
    sequencing,
    streaming,
    verification,
)
from benchmarks.common import write_rows
from infra.postgres import Cluster

BENCHMARKS = {
    "decisions": decisions.run,
    "sequencer": sequencing.run,
    "latency": latency.run,
    "production": production.run,
    "locks": locks.run,
    "alerts": alerts.run,
    "append": appending.run,
    "verify": verification.run,
    "growth": growth.run,
    "leaks": leaks.run,
    "cold": cold.run,
    "forensics": forensics.run,
    "answers": answers.run,
    "pack": pack.run,
    "delegates": delegates.run,
    "kafka": streaming.run,
    "console": console.run,
    "gateway": gateway.run,
}


def main() -> int:
    names = sys.argv[1:] or list(BENCHMARKS)
    if unknown := set(names) - set(BENCHMARKS):
        sys.exit(f"No such benchmark: {', '.join(unknown)}. There are: {', '.join(BENCHMARKS)}.")
    missed = False
    for name in names:
        with Cluster() as cluster:
            figures = BENCHMARKS[name](cluster)
        missed |= any(figure.met is False for figure in figures)
        write_rows(name, figures)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
