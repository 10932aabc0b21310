"""Sends a run's refusals to the log as they come, and knows whether it sent them all."""

import logging
import queue
import threading
from collections.abc import Callable

from counterfoil.api.importers.pipeline import REMOTE_BATCH_BYTES, Intake
from counterfoil.api.importers.records import Options, Record
from counterfoil.api.service.ingest.operations import Added
from counterfoil.ledger.errors import CounterfoilError
from counterfoil.ledger.format.canonical import Json
from counterfoil.ledger.format.times import now

MAX_DENIALS = 10_000  # of one run; past it, its trace is not complete

log = logging.getLogger(__name__)


class Recorder:
    def __init__(self, send: Callable[[list[Record]], Added], about: dict[str, str]) -> None:
        self.complete, self.count = True, 0
        self._intake = Intake(send, Options(fixed=about), batch_bytes=REMOTE_BATCH_BYTES)
        self._waiting: queue.SimpleQueue[Json | None] = queue.SimpleQueue()
        self._turn = threading.Lock()
        self._thread = threading.Thread(target=self._send, daemon=True)
        self._thread.start()

    def add(self, refusal: Json) -> None:
        with self._turn:
            self.count += 1
            if self.count > MAX_DENIALS:
                self.complete = False
            else:
                self._waiting.put({**refusal, "source_time": now(), "source_id": str(self.count)})

    def close(self) -> None:
        self._waiting.put(None)
        self._thread.join()
        self.complete &= self._intake.tally.added == self.count

    def _send(self) -> None:
        while True:
            refusal = self._waiting.get()
            try:
                self._intake.take("sandbox", iter([(0, [refusal] if refusal else [])]), "")
                if self._waiting.empty():
                    self._intake.flush()
            except CounterfoilError as error:
                log.warning("A refusal is not yet recorded: %s", error)
            if refusal is None:
                return
