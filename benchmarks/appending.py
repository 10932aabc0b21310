"""Appending in batches, in process: against eventsourcing and Tessera, and as `import` does it."""

import json
import subprocess
import sys
import tempfile
from contextlib import closing
from itertools import count
from pathlib import Path
from uuid import uuid4

import psutil
from eventsourcing.persistence import StoredEvent
from eventsourcing.postgres import PostgresApplicationRecorder, PostgresDatastore

from benchmarks.common import Figure, interleaved, seconds
from benchmarks.load import clean_environment
from benchmarks.memory import family_bytes
from counterfoil.api.service.authority import issuing
from counterfoil.api.service.core import Service
from counterfoil.api.settings import Settings
from counterfoil.ledger.format.entry import Draft
from infra.postgres import Cluster
from infra.tools import build_go

EVENTS = 100_000
BATCH = 1_000
RECORD = {"source": "proxy", "source_time": "2026-03-14T09:30:00.000000Z", "axis": "egress", "operation": "CONNECT"}
RECORD |= {"target": "packages.example.com:443", "native_error": "403", "agent_id": "builder", "run": "run-7"}

_ids = count()


def records(number: int) -> list[dict]:
    return [{**RECORD, "source_id": str(next(_ids))} for _ in range(number)]


def run(cluster: Cluster) -> list[Figure]:
    tessera = build_go("tessera-append", Path(__file__).with_name("tessera"))
    print("Events appended a second")
    with tempfile.TemporaryDirectory() as folder:
        settings, peaks = Settings(Path(folder, "home"), cluster.new_database()), {}
        issuing.init(settings, "ledger.example.com/bench")
        rates = interleaved(
            {
                "counterfoil": lambda: _append(settings),
                "eventsourcing": lambda: _eventsourcing(cluster),
                "Tessera": lambda: _tessera(tessera, _entry_bytes(settings), cluster.folder.parent),
                "import": lambda: _import(settings, EVENTS, peaks),
            }
        )
        _import(settings, 3 * EVENTS, peaks)
    ours, small, large = rates["counterfoil"], peaks[EVENTS], peaks[3 * EVENTS]
    return [
        Figure.ratio("Batch append, against eventsourcing", ours, rates["eventsourcing"], at_least=1.5),
        Figure("Batch append, against Tessera", Figure.ratio("", ours, rates["Tessera"]).result),
        Figure.ratio("`import`, against batch append", rates["import"], ours, at_least=0.6),
        Figure.ratio("`import`'s memory, at 300,000 records against 100,000", large, small, " MB", at_most=1.2),
    ]


def _append(settings: Settings) -> float:
    with Service(settings, deadline_seconds=60) as service:
        sequencer = service.sequencer

        def append(batch: object) -> list:
            return [batch.append("local:bench", Draft("denial.recorded", record)) for record in records(BATCH)]

        return EVENTS / seconds(lambda: [sequencer.call(append) for _ in range(EVENTS // BATCH)])


def _eventsourcing(cluster: Cluster) -> float:
    """Its recorder, the layer below aggregates and mappers, which is the quickest way that it offers."""
    name = cluster.new_database().rpartition("/")[2]
    with closing(PostgresDatastore(name, "127.0.0.1", cluster.port, "postgres", "")) as datastore:
        recorder = PostgresApplicationRecorder(datastore)
        recorder.create_table()

        def append() -> None:
            stream, states = uuid4(), (json.dumps(record).encode() for record in records(BATCH))
            recorder.insert_events([StoredEvent(stream, n, "denial.recorded", state) for n, state in enumerate(states)])

        return EVENTS / seconds(lambda: [append() for _ in range(EVENTS // BATCH)])


def _entry_bytes(settings: Settings) -> int:
    with Service(settings) as service:
        return len(service.store.entry(service.store.head().size - 1) or b"")


def _tessera(program: str, entry_bytes: int, disk: Path) -> float:
    """Its POSIX log. It is handed its entries ready made, and signs only checkpoints."""
    with tempfile.TemporaryDirectory(dir=disk) as folder:
        sizes = [f"-entries={EVENTS}", f"-batch={BATCH}", f"-bytes={entry_bytes}"]
        return EVENTS / float(subprocess.check_output([program, f"-folder={folder}", *sizes], stderr=subprocess.PIPE))


def _import(settings: Settings, number: int, peaks: dict[int, float]) -> float:
    """The whole command, with its start-up."""
    path = settings.home.parent / "records.jsonl"
    path.write_text("".join(json.dumps(record) + "\n" for record in records(number)))
    command = [sys.executable, "-m", "counterfoil", "import", str(path), "--json", "--home", str(settings.home)]
    environment = clean_environment() | {"COUNTERFOIL_DATABASE_URL": str(settings.database_url)}

    def work() -> None:
        with psutil.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
            while process.poll() is None:
                peaks[number] = max(peaks.get(number, 0), family_bytes(process.pid) / 1e6)
                try:
                    process.wait(0.2)
                except psutil.TimeoutExpired:
                    continue
                break
            if json.load(process.stdout)["added"] != number:
                raise RuntimeError("Not every record was added.")

    return number / seconds(work)
