"""A topic as a feed for a copy of the log."""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from counterfoil.ledger.errors import Tampered, Unavailable
from counterfoil.ledger.format.checkpoint import Checkpoint
from counterfoil.ledger.format.entry import is_entry
from counterfoil.ledger.replicate.feeds import Feed
from counterfoil.ledger.replicate.kafka.topic import Topic

SAVE_SECONDS = 1.0


class TopicFeed(Feed):
    """``bookmark`` is a file with the offset of a checkpoint that the copy has.

    It is a hint, tested before each use. Without it the topic is read from its start, and the repeats dropped.
    """

    def __init__(self, topic: Topic, bookmark: Path | None = None) -> None:
        self.label = topic.label
        self._topic, self._bookmark = topic, bookmark
        self._next: int | None = None
        self._checkpoints: dict[bytes, int] = {}  # those of the latest batch, with their offsets
        self._marked: int | None = None
        self._save_due = 0.0
        with suppress(OSError, ValueError):
            self._marked = int(bookmark.read_text()) if bookmark else None

    def read(self, size: int) -> Iterator[list[bytes]]:
        try:
            end = self._topic.end()
            if self._next is None or self._next > end:
                self._next = self._resume(size, end)
            while self._next < end:
                records = self._topic.read(self._next)
                self._checkpoints = {value: offset for offset, value in records if not is_entry(value)}
                self._next = records[-1][0] + 1
                yield [value for _, value in records]
        except Unavailable:
            self._next = None  # it may come back as another topic
            raise

    def settle(self, checkpoint: Checkpoint) -> None:
        self._marked = self._checkpoints.get(checkpoint.note.encode(), self._marked)
        if time.monotonic() >= self._save_due:
            self._save()

    def close(self) -> None:
        self._save()
        self._topic.close()

    def _resume(self, size: int, end: int) -> int:
        start = self._topic.start()
        if self._marked is not None and start <= self._marked < end:
            with suppress(Tampered):
                if Checkpoint.parse(self._topic.read(self._marked)[0][1].decode(errors="replace")).size <= size:
                    return self._marked
        return start

    def _save(self) -> None:
        self._save_due = time.monotonic() + SAVE_SECONDS
        if self._bookmark and self._marked is not None:
            with suppress(OSError):
                self._bookmark.write_text(f"{self._marked}\n")
