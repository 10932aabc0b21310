"""Denials that could not be recorded when they were given, kept until they can be.

They are held in memory, and copied to a file that outlives the process: a line that counts those that did not fit,
then a JSON line for each. Its writer keeps it locked, so a file that is not locked is a dead process's.
"""

import fcntl
import os
import secrets
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from counterfoil.ledger.format.canonical import Json
from counterfoil.ledger.format.entry import Draft
from counterfoil.projections.events.system import DenialSpooled, SpoolOverflowed

MAX_SPOOLED = 10_000
EVENTS_PER_COMMIT = 200

_COUNT = b"%020d\n"
_decode = msgspec.json.Decoder(tuple[str, Json]).decode


class Spool:
    def __init__(self, folder: Path) -> None:
        self._path = folder / secrets.token_hex(8)
        self._descriptor: int | None = None
        self._end = 0
        self._drafts: list[Draft] = []
        self._recorded = self._left_out = 0
        self._turn = threading.Lock()

    @classmethod
    def abandoned(cls, folder: Path) -> Iterator["Spool"]:
        for path in sorted(folder.glob("*")):
            spool = cls(folder)
            try:
                spool._open(path, 0)
                count, *lines = path.read_bytes().split(b"\n")
                spool._left_out = int(count)
            except (OSError, ValueError):  # in use, or only just made
                spool.close()
                continue
            for line in lines:
                with suppress(ValueError):  # the last may be cut short
                    spool._drafts.append(Draft(*_decode(line)))
                    spool._end += len(line) + 1
            yield spool

    @property
    def waiting(self) -> int:
        return len(self._drafts) - self._recorded + self._left_out

    def add(self, denial: DenialSpooled) -> None:
        with self._turn:
            if len(self._drafts) < MAX_SPOOLED:
                self._append(denial.draft())
            else:
                self._count(self._left_out + 1)

    def drain(self, record: Callable[[Sequence[Draft]], object]) -> None:
        """Each draft has a digest, since ``record`` may be given one again after a failure."""
        while self.waiting:
            with self._turn:
                if self._recorded == len(self._drafts):
                    self._append(SpoolOverflowed(self._left_out).draft())
                    self._count(0)
                drafts = self._drafts[self._recorded : self._recorded + EVENTS_PER_COMMIT]
            record(drafts)
            with self._turn:
                self._recorded += len(drafts)
                if not self.waiting:
                    self._drafts, self._recorded = [], 0
                    with suppress(OSError):
                        self._path.unlink()
                    self.close()

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _append(self, draft: Draft) -> None:
        draft.data["digest"] = secrets.token_hex(16)
        self._drafts.append(draft)
        line = msgspec.json.encode(draft[:2]) + b"\n"
        with suppress(OSError):  # on a full disk, memory has to do
            if os.pwrite(self._file(), line, self._end) == len(line):
                self._end += len(line)

    def _count(self, left_out: int) -> None:
        self._left_out = left_out
        with suppress(OSError):
            self._file()

    def _file(self) -> int:
        if self._descriptor is None:
            self._path.parent.mkdir(mode=0o700, exist_ok=True)
        descriptor = self._descriptor or self._open(self._path.with_name(secrets.token_hex(8)), os.O_CREAT)
        os.pwrite(descriptor, _COUNT % self._left_out, 0)
        return descriptor

    def _open(self, path: Path, flags: int) -> int:
        self._descriptor = os.open(path, os.O_RDWR | flags, 0o600)
        self._path, self._end = path, len(_COUNT % 0)
        fcntl.flock(self._descriptor, fcntl.LOCK_EX | (0 if flags else fcntl.LOCK_NB))
        return self._descriptor
