"""Reading a large file in another process, which checks the next batch while this one signs and commits.

The reader has no key and no database. It can be ahead by only what the pipe holds, and ends when that is closed.
"""

import fcntl
import io
import os
import pickle
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, cast

from counterfoil.api.importers.files import Formats, Shown, read_file
from counterfoil.api.importers.pipeline import Intake, checking_intake
from counterfoil.api.importers.records import Options
from counterfoil.api.service.children import start_child
from counterfoil.api.service.ingest.digests import Reports
from counterfoil.api.service.ingest.operations import Added
from counterfoil.ledger.errors import CounterfoilError, Unavailable

SMALLEST_BYTES = 4 * 2**20  # a smaller file is read in the time that a process takes to start
PIPE_BYTES = 2**20


def is_worth_it(path: Path) -> bool:
    """The path is resolved, since /dev/stdin is another file to another process."""
    return (found := path.resolve()).is_file() and found.stat().st_size >= SMALLEST_BYTES


def read_ahead(
    path: Path, intake: Intake, options: Options, shown: Shown, record: Callable[[Reports], Added]
) -> Formats:
    """As ``read_file``, but ``intake`` only counts, and the batches go to ``record``. The first is empty."""
    with start_child("importers.ahead") as reader:
        try:
            orders, told = cast(IO[bytes], reader.stdin), io.BufferedReader(cast(io.RawIOBase, reader.stdout))
            with suppress(OSError, AttributeError):  # on Linux, a whole batch can then be handed over without waiting
                fcntl.fcntl(told, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
            with suppress(BrokenPipeError):  # `_next` says so
                orders.write(pickle.dumps((path.resolve(), options)))
            record(Reports([], {}))  # so that the log is opened while the reader starts
            while True:
                match _next(told, path):
                    case "batch", reports:
                        intake.count(record(reports), len(reports.drafts))
                    case "rejected", line, cause:
                        intake.reject(str(path), line, cause)
                    case "read", done, size:
                        shown(done, size)
                    case "failed", error:
                        raise error
                    case "ended", formats, passed_over, mapped:
                        intake.tally.passed_over += passed_over
                        if mapped is not None:
                            intake.note_mapped(mapped)
                        return cast(Formats, formats)
        finally:
            reader.kill()


def _next(told: IO[bytes], path: Path) -> tuple[Any, ...]:
    try:
        return cast(tuple[Any, ...], pickle.load(told))
    except (EOFError, pickle.UnpicklingError):
        raise Unavailable(
            f"The process that was reading {path} died. Import it again: that adds only the rest."
        ) from None


def _tell(*message: object) -> None:
    sys.stdout.buffer.write(pickle.dumps(message))
    sys.stdout.buffer.flush()


def _read(path: Path, options: Options) -> None:
    def hand_over(reports: Reports) -> Added:
        _tell("batch", reports)
        return Added(seqs=[], added=0, repeated=0)

    intake = checking_intake(hand_over, options, lambda one: _tell("rejected", one["line"], one["cause"]))
    try:
        formats = read_file(path, intake, options, lambda done, size: _tell("read", done, size))
    except (CounterfoilError, OSError) as error:
        _tell("failed", error)
    else:
        _tell("ended", formats, intake.tally.passed_over, intake.mapped)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the importer says when to stop
    with suppress(EOFError, BrokenPipeError):
        _read(*pickle.load(sys.stdin.buffer))
    os._exit(0)  # without trying to flush to an importer that has gone
