"""Whether a running server keeps memory for each decision. After it runs one that does, to prove the test."""

import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import combinations
from pathlib import Path

from benchmarks.common import Figure
from benchmarks.leaky import LEAKED_BYTES
from benchmarks.load import WORKERS, await_first_check, environment_of, prepare, serving, write_script, wrk
from benchmarks.memory import family_bytes
from counterfoil.api.settings import Settings
from counterfoil.ledger.store import open_store
from infra.postgres import Cluster

WARM_UP_SECONDS = 20  # by which it has written a snapshot, and its buffers have their size
SECONDS = 60
MOST_BYTES = 10  # for each decision

Samples = list[tuple[int, int]]  # the log's size, and bytes held


def run(cluster: Cluster) -> list[Figure]:
    ours, planted = _sustain(cluster, "counterfoil"), _sustain(cluster, "benchmarks.leaky")
    leaking, caught = f"The same, with a planted leak of {LEAKED_BYTES} bytes", f"caught: {MOST_BYTES} or more"
    return [
        Figure("A server's growth for each decision", _told(ours), f"under {MOST_BYTES}", _slope(ours) < MOST_BYTES),
        Figure(leaking, _told(planted), caught, _slope(planted) >= MOST_BYTES),
    ]


def _sustain(cluster: Cluster, module: str) -> Samples:
    """One sample a second, under a load that does not pause."""
    with tempfile.TemporaryDirectory() as folder:
        settings, samples = Settings(Path(folder, "home"), cluster.new_database()), []
        script = write_script(Path(folder, "load.lua"), prepare(settings))
        with (
            serving([module, "serve", *WORKERS], environment_of(settings)) as server,
            closing(open_store(settings.database_url, Path())) as store,
            ThreadPoolExecutor(1) as thread,
        ):
            await_first_check(settings)
            load = thread.submit(wrk, server.url, script, WARM_UP_SECONDS + SECONDS)
            time.sleep(WARM_UP_SECONDS)
            for _ in range(SECONDS):
                samples.append((store.head().size, family_bytes(server.pid)))
                time.sleep(1)
            load.result()
    print(f"  {module}, MB:", *(f"{held / 1e6:.1f}" for _, held in samples), flush=True)
    return samples


def _slope(samples: Samples) -> float:
    """The median over all pairs (Theil and Sen's), which a child process that comes and goes does not move."""
    pairs = combinations(samples, 2)
    return statistics.median((after - before) / (to - at) for (at, before), (to, after) in pairs if to > at)


def _told(samples: Samples) -> str:
    (at, before), (to, after) = samples[0], samples[-1]
    return f"{_slope(samples):.1f} bytes: {before / 1e6:.0f} MB to {after / 1e6:.0f} MB in {to - at:,} decisions"
