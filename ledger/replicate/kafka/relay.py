"""Copies the log to its topic, in order. The log is its own outbox, so no decision waits for this.

The topic itself says how far the copy has got, so there is no position to lose. Whatever happens, each
relay sends an unbroken run that starts no later than the topic's end. Readers may see repeats, never a gap.
"""

import logging
import threading
import time
from bisect import bisect_right
from collections.abc import Callable
from contextlib import suppress
from itertools import accumulate

from counterfoil.ledger.errors import CounterfoilError, InvalidInput, StoreFailure, Tampered, Unavailable
from counterfoil.ledger.format.checkpoint import Checkpoint
from counterfoil.ledger.format.entry import is_entry, parse_all, parse_entry
from counterfoil.ledger.format.merkle import HASH_BYTES, Frontier, leaf_hash, leaf_hashes
from counterfoil.ledger.format.tiles import TILE_WIDTH
from counterfoil.ledger.format.times import now
from counterfoil.ledger.home import Home
from counterfoil.ledger.replicate.kafka.batches import BATCH_OVERHEAD_BYTES, RECORD_OVERHEAD_BYTES, Record
from counterfoil.ledger.replicate.kafka.records import checkpoint_record, entry_record
from counterfoil.ledger.replicate.kafka.report import RelayReport, read_report, write_report
from counterfoil.ledger.replicate.kafka.settings import KafkaSettings
from counterfoil.ledger.replicate.kafka.topic import Topic
from counterfoil.ledger.store import Store
from counterfoil.ledger.store.tree import TreeReader
from counterfoil.ledger.write.outgoing import outgoing_tree

POLL_SECONDS = 0.1
RETRY_SECONDS = 1.0
RECHECK_SECONDS = 10.0  # after a contradiction
REPORT_SECONDS = 1.0
HEARTBEAT_SECONDS = 5.0
MAX_SEARCH_STEPS = 64
FIRST_READ_ENTRIES = 1_000

log = logging.getLogger(__name__)


class Relay:
    """If the topic goes beyond the store, ``on_ahead`` is shown two records.

    They are the topic's last, and the first entry that the store lacks. Neither has been verified.
    """

    def __init__(
        self, store: Store, settings: KafkaSettings, on_ahead: Callable[[bytes, bytes | None], None], home: Home
    ) -> None:
        self._store, self._on_ahead, self._home = store, on_ahead, home
        self._origin = store.head().checkpoint().origin
        self.topic = Topic(settings, self._origin)
        self.report = RelayReport(self.topic.name, 0, now())
        self._sent: Frontier | None = None  # the tree of what is in the topic, when that is known
        self._sealed = False  # whether the topic ends with its checkpoint
        self._end = 0
        self._reading = FIRST_READ_ENTRIES  # about as many as fill a batch
        self._running = False  # if not, problems are the caller's to report
        self._reported = self.report
        self._report_due = self._check_due = 0.0
        self._leading: bool | None = None

    def run(self, stop: threading.Event) -> None:
        self._running = True
        while not stop.is_set():
            try:
                pause = POLL_SECONDS if self.catch_up(stop) else RETRY_SECONDS
            except CounterfoilError as error:
                pause = RETRY_SECONDS if isinstance(error, Unavailable) else RECHECK_SECONDS
            stop.wait(pause)

    def compare(self) -> None:
        """Look at the topic's end, leading or not. What is wrong with it is for ``catch_up`` to report."""
        with suppress(CounterfoilError):
            self._resume()
        self._sent = None

    def catch_up(self, stop: threading.Event) -> bool:
        """Publish the log as it now stands. False if another relay is the active one."""
        try:
            if not self._lead():
                return False
            sent, tree = self._position()
            while (sent.size < tree.checkpoint.size or not self._sealed) and not stop.is_set():
                if not (self._lead() and self._publish(sent, tree)):
                    self._sent = None
                    break
                self._note(sent.size, None)
            self._note(sent.size, None)
        except CounterfoilError as error:
            self._sent = None
            self._note(self.report.size, error)
            self._store.close()  # which gives up the lead: another relay may have better luck
            raise
        return self._sent is not None

    def close(self) -> None:
        if self._leading:
            self._save()
        self.topic.close()

    def _lead(self) -> bool:
        leading = self._store.lead(f"relay {self.topic.name}")
        if leading != self._leading:
            log.info("Relaying to %s." if leading else "Standing by: another relay is active on %s.", self.topic.label)
            self._sent, self._leading = None, leading
            if leading and (earlier := read_report(self._store)) and earlier.topic == self.topic.name:
                self.report = self.report.changed(size=earlier.size)
        return leading

    def _position(self) -> tuple[Frontier, TreeReader]:
        if self._sent and time.monotonic() >= self._check_due and not self._topic_is_as_left():
            self._sent = None
        if self._sent is None:
            return self._resume()
        tree = self._tree()
        self._require_extends(tree, self._sent.size, self._sent.root(), prove=False)
        return self._sent, tree

    def _resume(self) -> tuple[Frontier, TreeReader]:
        cold, expiry = self._store.cold.size(), self._store.cold.expiry()
        floor = expiry.size if expiry else 0
        warnings = self.topic.prepare(has_cold_tier=cold > 0)
        for warning in set(warnings) - set(self.report.warnings):
            log.warning("%s", warning)
        self.report = self.report.changed(warnings=warnings)
        self._end = self.topic.end()
        start = self.topic.start()
        last = self.topic.read(self._end - 1)[0][1] if self._end > start else None
        if last is not None and start == floor == 0 and self.topic.read(0)[0][1] != self._store.entry(0):
            raise self._not_ours("does not begin as this log does")
        tree = self._tree()  # read after the topic, so it cannot be the older of the two
        self._sealed = last is not None and not is_entry(last)
        # A new topic gets all that the log has. One that has dropped every record goes on from the cold tier.
        self._sent = tree.frontier((cold if self._end else floor) if last is None else self._size_after(last, tree))
        if self._sent.size < floor:
            raise self._not_ours("ends among entries that have expired")
        if self._end < self._sent.size - cold:
            raise self._not_ours("has fewer records than its last one says, so some were lost")
        self._sealed &= self._sent.size == tree.checkpoint.size
        return self._sent, tree

    def _size_after(self, record: bytes, tree: TreeReader) -> int:
        try:
            last = parse_entry(record, None) if is_entry(record) else Checkpoint.parse(record.decode(errors="replace"))
        except Tampered:
            last = None
        if last is None or (last.origin if isinstance(last, Checkpoint) else last.log) != self._origin:
            raise self._not_ours("ends with a record that is not this log's")
        size = last.size if isinstance(last, Checkpoint) else last.seq + 1
        if size > tree.checkpoint.size:
            self._on_ahead(record, self._find_entry(tree.checkpoint.size, size))
            raise self._rewound(tree, size)
        if isinstance(last, Checkpoint):
            self._require_extends(tree, last.size, last.root, prove=True)
            return last.size
        if last.seq < 0 or self._store.hashes(0, last.seq - last.seq % TILE_WIDTH, last.seq + 1)[
            -HASH_BYTES:
        ] != leaf_hash(record):
            raise self._forked(last.seq + 1)
        return last.seq + 1

    def _find_entry(self, seq: int, size: int) -> bytes | None:
        """Checkpoints lie between the entries, so going back by the entries between never goes too far."""
        offset, start = self._end - (size - seq), self.topic.start()
        for _ in range(MAX_SEARCH_STEPS):
            with suppress(Tampered):
                entries = [value for _, value in self.topic.read(max(offset, start)) if is_entry(value)]
                found = {parse_entry(entry, None).seq: entry for entry in entries}
                if seq in found or offset <= start:
                    return found.get(seq)
                offset -= max(min(found, default=seq) - seq, 1)
        return None

    def _not_ours(self, how: str) -> InvalidInput:
        return InvalidInput(
            f"{self.topic.label} {how}. Each log needs a whole topic to itself, even from an earlier log of the same "
            "origin: name a new one in COUNTERFOIL_KAFKA_TOPIC."
        )

    def _publish(self, sent: Frontier, tree: TreeReader) -> bool:
        """One batch, checked against the tree so that a damaged row never reaches the topic.

        False if the topic has changed under this relay, which must then find its place again.
        """
        checkpoint, seal = tree.checkpoint, checkpoint_record(tree.checkpoint)
        room = self.topic.batch_bytes - BATCH_OVERHEAD_BYTES - RECORD_OVERHEAD_BYTES - len(seal)
        entries, records = self._next_batch(sent.size, checkpoint.size, room)
        sent.extend(leaf_hashes(entries))
        self._require_extends(tree, sent.size, sent.root(), prove=True)
        self._sealed = sent.size == checkpoint.size
        records += [seal] * self._sealed
        if not self._topic_is_as_left() or self.topic.publish(records) != self._end:
            return False
        self._end += len(records)
        return True

    def _next_batch(self, start: int, end: int, room: int) -> tuple[list[bytes], list[Record]]:
        """The entries from ``start`` on whose records fit in ``room`` bytes, but at least one, and those records."""
        if start == end:
            return [], []
        entries, unread = list[bytes](), room
        for entry in self._store.entries(start, min(end, start + self._reading)):
            entries.append(entry)
            if (unread := unread - len(entry)) < 0:
                break
        if not entries:
            raise Tampered(f"Entry {start} is missing. Run `counterfoil verify`.", start)
        parsed = parse_all(entries)
        events = parsed[1] if parsed else [parse_entry(entry, seq) for seq, entry in enumerate(entries, start)]
        records = list(map(entry_record, events, entries))
        filled = list(accumulate(len(record) + RECORD_OVERHEAD_BYTES for record in records))
        self._reading, fitting = max(1, room * len(records) // filled[-1]), max(1, bisect_right(filled, room))
        return entries[:fitting], records[:fitting]

    def _topic_is_as_left(self) -> bool:
        self._check_due = time.monotonic() + HEARTBEAT_SECONDS
        return self.topic.end() == self._end

    def _tree(self) -> TreeReader:
        return outgoing_tree(self._store, self._home)

    def _require_extends(self, tree: TreeReader, size: int, root: bytes, *, prove: bool) -> None:
        """Without ``prove`` a longer tree passes, since the next batch will test it at no cost."""
        if size > tree.checkpoint.size:
            raise self._rewound(tree, size)
        if size and (prove or size == tree.checkpoint.size) and tree.root_at(size) != root:
            raise self._forked(size)

    def _rewound(self, tree: TreeReader, size: int) -> Tampered:
        return Tampered(
            f"{self.topic.label} has {size} entries and the database only {tree.checkpoint.size}, so the database "
            "has lost writes. Stop the servers and run `counterfoil restore`.",
            tree.checkpoint.size,
        )

    def _forked(self, size: int) -> Tampered:
        return Tampered(
            f"The database's first {size} entries disagree with its own checkpoint or with {self.topic.label}, "
            "so nothing more is relayed. Run `counterfoil verify`."
        )

    def _note(self, size: int, error: CounterfoilError | None) -> None:
        problem = None if error is None else str(error)
        if problem != self.report.problem and self._running:
            log.warning("%s", f"Not relaying: {problem}" if problem else "Relaying again.")
        self.report = self.report.changed(size=size, problem=problem, tampered=isinstance(error, Tampered))
        moved = self.report != self._reported
        due = self._report_due + (0 if moved else HEARTBEAT_SECONDS)
        if self._leading and (time.monotonic() >= due or problem != self._reported.problem):
            self._save()

    def _save(self) -> None:
        self._reported = self.report = self.report.changed(time=now())
        self._report_due = time.monotonic() + REPORT_SECONDS
        try:
            write_report(self._store, self.report)
        except StoreFailure as error:
            log.debug("The relay's progress was not saved: %s", error)
