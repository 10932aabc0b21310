"""Runs commands against live state and commits what they append, as one step.

The commit is a compare-and-swap on the stored head. If another server got there first, the batch's
state changes are undone, what is new is verified and folded, and the commands run again under the
head's lock. So every command sees every earlier event, on any number of servers.
"""

import logging
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any, Generic, NamedTuple

import msgspec

from counterfoil.ledger.errors import CounterfoilError, Unavailable
from counterfoil.ledger.format.checkpoint import Checkpoint
from counterfoil.ledger.format.entry import SYSTEM_ACTOR, UNDELIVERED, Draft
from counterfoil.ledger.format.times import Clock, system_clock
from counterfoil.ledger.store import Head
from counterfoil.ledger.store.base import MAX_CLOCK_SKEW_SECONDS
from counterfoil.ledger.write.batch import Batch, Command
from counterfoil.ledger.write.follower import Follower, S

# Having met another writer, lock first until this many batches in a row find the head unmoved.
CONTENDED_BATCHES = 8
MAX_DOUBTS = 256
UNDELIVERED_PER_EVENT = 2_000
SNAPSHOT_EVERY_EVENTS = 50_000
SNAPSHOT_ON_CLOSE_EVENTS = 500

log = logging.getLogger(__name__)


class Outcome(msgspec.Struct, frozen=True):
    value: Any = None
    error: Exception | None = None
    must_deliver: Sequence[int] = ()

    def unwrap(self) -> Any:
        if self.error:
            raise self.error
        return self.value


class _Doubt(NamedTuple):
    """A commit that reported failure but may have landed, or may yet."""

    base_size: int
    last_seq: int
    last_entry: bytes
    must_deliver: Sequence[int]


class Writer(Generic[S]):
    """Used from one thread. A scripted ``clock`` is not compared with the database's."""

    def __init__(self, follower: Follower[S], clock: Clock = system_clock) -> None:
        self.follower = follower
        self.commits = 0
        self.conflicts = 0
        self._store = follower.store
        self._last_checkpoint = follower.home.last_checkpoint
        self._clock = clock
        self._contended = 0
        self._doubts: deque[_Doubt] = deque(maxlen=MAX_DOUBTS)
        self._undelivered: list[int] = []
        self._last_checkpoint.advance(follower.checkpoint)

    def run(self, commands: Sequence[Command[S, Any]]) -> list[Outcome]:
        """One outcome a command, returned only once durable. If it raises, all have failed."""
        follower = self.follower
        held = self._last_checkpoint.read()
        if self._doubts or (held and held.root != follower.checkpoint.root):
            self._catch_up(self._store.head(), held)
        if not self._contended:
            if (outcomes := self._attempt(commands)) is not None:
                return outcomes
            self.conflicts += 1
            self._contended = CONTENDED_BATCHES
            self._catch_up(self._store.head(), held)  # the bulk of it, before anyone has to wait
        if (outcomes := self._attempt_locked(commands, held)) is None:
            raise Unavailable("The database refused the commit. Check this server's clock against its own.")
        return outcomes

    def report_undelivered(self, seqs: Iterable[int]) -> None:
        """These events are committed, but their callers were told otherwise. The next batch says so."""
        self._undelivered += seqs

    def rest(self) -> None:
        """Chores for the moment after callers have their answers."""
        if self.follower.chain.size - self.follower.snapshot_size >= SNAPSHOT_EVERY_EVENTS:
            self.follower.save_snapshot(wait=False)

    def idle(self) -> None:
        """Notice other writers and a failed database without waiting for a request."""
        held = self._last_checkpoint.read()
        self._catch_up(self._store.head(), held)
        self._require_signer()
        if self._undelivered:
            self.run([])
        self._last_checkpoint.flush(self.follower.checkpoint)

    def can_sign(self) -> bool:
        try:
            self._require_signer()
        except CounterfoilError:
            return False
        return True

    def close(self) -> None:
        try:
            if self._doubts or self._undelivered:
                self.idle()
            self._last_checkpoint.flush(self.follower.checkpoint)
            if self.follower.chain.size - self.follower.snapshot_size >= SNAPSHOT_ON_CLOSE_EVENTS:
                self.follower.save_snapshot()
        except CounterfoilError as error:
            unsure = [*self._undelivered, *(seq for doubt in self._doubts for seq in doubt.must_deliver)]
            log.warning("Stopped uncleanly: %s Answers not delivered, if recorded: %s", error, unsure)
        self._store.close()

    def _require_signer(self) -> None:
        if not self.follower.home.is_mirror:
            self.follower.home.keyring.signer_for(self.follower.chain.key)

    def _attempt(self, commands: Sequence[Command[S, Any]]) -> list[Outcome] | None:
        """Decide and commit with no lock held. None means that the head had moved."""
        try:
            batch, outcomes = self._decide(commands)
            if not batch.recorded:  # a refusal or a read must rest on the latest state too
                self.follower.state.rollback()
                return outcomes if self.follower.is_at(self._store.head()) else None
            checkpoint = self._append(batch)
            return self._finish(batch, checkpoint, outcomes)
        finally:
            self.follower.state.rollback()

    def _attempt_locked(self, commands: Sequence[Command[S, Any]], held: Checkpoint | None) -> list[Outcome] | None:
        try:
            with self._store.locked() as head:
                self._contended = self._contended - 1 if self.follower.is_at(head) else CONTENDED_BATCHES
                self._catch_up(head, held)
                batch, outcomes = self._decide(commands)
                if not batch.recorded:
                    return outcomes
                checkpoint = self._append(batch)
            return self._finish(batch, checkpoint, outcomes)
        finally:
            self.follower.state.rollback()

    def _decide(self, commands: Sequence[Command[S, Any]]) -> tuple[Batch[S], list[Outcome]]:
        failed: dict[int, Outcome] = {}
        while True:  # each round ends it or adds to `failed`
            batch = self._begin()
            outcomes = []
            for index, command in enumerate(commands):
                size = len(batch.recorded)
                outcome = failed.get(index) or self._run_one(command, batch)
                if outcome.error is not None and len(batch.recorded) > size:
                    # It failed half way. Start over without it, so that it leaves nothing behind.
                    failed[index] = outcome
                    batch.state.rollback()
                    break
                outcomes.append(outcome)
            else:
                return batch, outcomes

    def _begin(self) -> Batch[S]:
        follower = self.follower
        batch = Batch(follower.chain, follower.state, follower.home.keyring)
        follower.state.begin()
        if self._clock is system_clock:
            batch.set_time(self._clock())
        for start in range(0, len(self._undelivered), UNDELIVERED_PER_EVENT):
            seqs = self._undelivered[start : start + UNDELIVERED_PER_EVENT]
            batch.append(SYSTEM_ACTOR, Draft(UNDELIVERED, {"seqs": seqs}))
        return batch

    def _run_one(self, command: Command[S, Any], batch: Batch[S]) -> Outcome:
        if self._clock is not system_clock:  # a script gives each command a time of its own
            batch.set_time(self._clock())
        earlier = len(batch.must_deliver)
        try:
            return Outcome(command(batch), None, batch.must_deliver[earlier:])
        except Unavailable:
            raise
        except Exception as error:
            return Outcome(None, error)

    def _append(self, batch: Batch[S]) -> Checkpoint | None:
        sealed = batch.seal(system_clock() if self._clock is system_clock else None)
        doubt = _Doubt(sealed.base_size, batch.chain.size - 1, sealed.entries[-1], batch.must_deliver)
        self._doubts.append(doubt)  # until `_finish` knows better
        return sealed.checkpoint if self._store.append(sealed) else None

    def _finish(self, batch: Batch[S], checkpoint: Checkpoint | None, outcomes: list[Outcome]) -> list[Outcome] | None:
        if checkpoint is None:
            self._doubts.pop()
            return None
        self._last_checkpoint.advance(checkpoint)
        self.follower.state.commit()
        self.follower.chain, self.follower.checkpoint = batch.chain, checkpoint
        self._doubts.clear()  # their place in the log is taken, so they can never land
        self._undelivered.clear()
        self.commits += 1
        return outcomes

    def _catch_up(self, head: Head, held: Checkpoint | None) -> None:
        if head.database_time and self._clock is system_clock:
            skew = (system_clock() - head.database_time).total_seconds()
            if abs(skew) > MAX_CLOCK_SKEW_SECONDS:
                raise Unavailable(
                    f"This server's clock is {abs(skew):.0f} s {'ahead of' if skew > 0 else 'behind'} the "
                    "database's, and one wrong time would expire tasks for good. Correct the clocks."
                )
        self.follower.catch_up(head, held)
        while self._doubts and (doubt := self._doubts[0]).base_size < head.size:
            if self._store.entry(doubt.last_seq) == doubt.last_entry:
                # That batch began by reporting all that was undelivered before it.
                self._undelivered = list(doubt.must_deliver)
            self._doubts.popleft()
