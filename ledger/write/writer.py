"""Runs commands against live state and commits what they append, as one step.

A batch is decided first, and gets its checkpoint only once this process holds the head's lock, so a lost race lets
nothing out. If another server got there first, the batch's state changes are undone, what is new is verified and
folded, and the commands run again under the lock. So every command sees every earlier event, on any number of
servers.
"""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import islice
from typing import Any, Generic, NamedTuple

from counterfoil.ledger.errors import CounterfoilError, Tampered, Unavailable
from counterfoil.ledger.fibre import off_loop
from counterfoil.ledger.format.checkpoint import Checkpoint
from counterfoil.ledger.format.entry import SYSTEM_ACTOR, UNDELIVERED, Draft
from counterfoil.ledger.format.times import Clock, system_clock
from counterfoil.ledger.store import AppendBatch, Head
from counterfoil.ledger.store.base import MAX_CLOCK_SKEW_SECONDS
from counterfoil.ledger.write.ahead import Ahead
from counterfoil.ledger.write.batch import Batch, BeginSigning, Command
from counterfoil.ledger.write.batch import Outcome as Outcome
from counterfoil.ledger.write.follower import Follower, S
from counterfoil.ledger.write.roll import GRACE_SECONDS, Attendance, Awaited, object_if_ahead

# Having met another writer, lock first until this many batches in a row find the head unmoved.
CONTENDED_BATCHES = 8
MAX_READ_UNDER_LOCK = 512
ROLL_POLL_SECONDS = 0.05
UNDELIVERED_PER_EVENT = 2_000
SNAPSHOT_EVERY_EVENTS = 50_000
SNAPSHOT_ON_CLOSE_EVENTS = 500

log = logging.getLogger(__name__)


class _Doubt(NamedTuple):
    """A commit that reported failure but may have landed. The next holder of the lock knows which."""

    sealed: AppendBatch
    must_deliver: Sequence[int]


class Writer(Generic[S]):
    """Used from one thread. A scripted ``clock`` is not compared with the database's.

    With ``reopen``, the follower is an unread one, and is replaced as soon as the database can be read.
    """

    def __init__(
        self, follower: Follower[S], clock: Clock = system_clock, reopen: Callable[[], Follower[S]] | None = None
    ) -> None:
        self.follower, self.reopen = follower, reopen
        self.attendance = Attendance(follower.store, follower.home)
        self.sign_elsewhere: BeginSigning | None = None
        self.ahead: Ahead[S] | None = None
        self.on_ahead: Callable[[], None] | None = None  # told when there is an open one
        self.on_turn: Callable[[], None] = lambda: None  # may add to the commands, after a wait for another server
        self.is_staying = False
        self.commits = 0
        self.conflicts = 0
        self._store = follower.store
        self._last_checkpoint = follower.home.last_checkpoint
        self._clock = clock
        self._contended = 0
        self._began: datetime | None = None  # when the latest batch was decided, unless the clock is scripted
        self._doubt: _Doubt | None = None
        self._undelivered: list[int] = []
        if not reopen:
            self._last_checkpoint.advance(follower.checkpoint)

    def run(self, commands: Sequence[Command[S, Any]]) -> list[Outcome]:
        """One outcome a command, returned only once durable. If it raises, all have failed."""
        patience = time.monotonic() + GRACE_SECONDS + 1
        while True:
            try:
                return self._without_doubtful_refusals(self._run(commands))
            except Awaited as awaited:
                if not awaited.may_end_soon or time.monotonic() > patience:
                    raise
                off_loop(time.sleep, ROLL_POLL_SECONDS)
            except Tampered:
                object_if_ahead(self._store, self.follower.home)
                raise

    def report_undelivered(self, seqs: Iterable[int]) -> None:
        """These events are committed, but their callers were told otherwise. The next batch says so."""
        self._undelivered += seqs

    def rest(self) -> None:
        """Chores for the moment after callers have their answers."""
        if self.follower.chain.size - self.follower.snapshot_size >= SNAPSHOT_EVERY_EVENTS:
            self.follower.save_snapshot(wait=False)

    def idle(self) -> None:
        """Notice other writers and a failed database without waiting for a request."""
        self.is_staying = True
        self.run([])
        try:
            self.require_signer()
        except Tampered:
            object_if_ahead(self._store, self.follower.home)
            raise
        self._last_checkpoint.flush(self.follower.checkpoint)

    def can_sign(self) -> bool:
        try:
            self.require_signer()
        except CounterfoilError:
            return False
        return True

    def require_signer(self) -> None:
        if problem := self.attendance.problem:
            raise type(problem)(str(problem))
        if not self.follower.home.is_mirror:
            self.follower.home.keyring.signer_for(self.follower.chain.key)

    def close(self) -> None:
        try:
            if self._doubt or self._undelivered:
                self.idle()
            if not self.reopen:
                self._last_checkpoint.flush(self.follower.checkpoint)
                if self.follower.chain.size - self.follower.snapshot_size >= SNAPSHOT_ON_CLOSE_EVENTS:
                    self.follower.save_snapshot()
                with suppress(CounterfoilError):
                    self.attendance.leave()
        except CounterfoilError as error:
            unsure = [*self._undelivered, *(self._doubt.must_deliver if self._doubt else ())]
            log.warning("Stopped uncleanly: %s Answers not delivered, if recorded: %s", error, unsure)
        self._store.close()

    def _without_doubtful_refusals(self, outcomes: list[Outcome]) -> list[Outcome]:
        """While the database may lack entries, what seems not to exist, such as a key, may be in one of them."""
        if not (problem := self.attendance.problem):
            return outcomes
        return [Outcome(None, type(problem)(str(problem))) if one.error else one for one in outcomes]

    def _run(self, commands: Sequence[Command[S, Any]]) -> list[Outcome]:
        if self.reopen:
            self.follower, self.reopen = self.reopen(), None
            self._last_checkpoint.advance(self.follower.checkpoint)
        held = self._last_checkpoint.read()
        is_behind = held and held.root != self.follower.checkpoint.root  # as when two servers share a home
        if held and self._contended and held.size - self.follower.checkpoint.size <= MAX_READ_UNDER_LOCK:
            is_behind = False  # there will be more by then anyway
        if not commands or self._doubt or is_behind:
            self._catch_up(self._store.head(), held)
        if self._doubt:
            self._resolve(self._doubt, held)
        if not (self._contended and commands):
            if (outcomes := self._attempt(commands)) is not None:
                return outcomes
            if not (commands or self._undelivered):
                self._catch_up(head := self._store.look(), held)
                self._attend_unlocked(head, held)
                return []
            self.conflicts += 1
            self._contended = CONTENDED_BATCHES
            self._catch_up(self._store.head(), held)  # the bulk of it, before anyone has to wait
        return self._attempt_locked(commands, held)

    def _attempt(self, commands: Sequence[Command[S, Any]]) -> list[Outcome] | None:
        """Decide with no lock held. None means that the head had moved."""
        try:
            batch, outcomes = self._decide(commands)
            if not batch.recorded:  # a refusal or a read must rest on the latest state too
                self.follower.state.rollback()
                if not self.follower.is_at(head := self._store.look()):
                    return None
                self._attend_unlocked(head, self.follower.checkpoint)
                return outcomes
            if not self.attendance.problem:
                batch.sign_early()
            with self._store.locked(until_append=True) as head:
                if not self.follower.is_at(head) or abs(_skew(self._began, head)) > MAX_CLOCK_SKEW_SECONDS:
                    return None
                self.attendance.attend(head)
                with self._working_ahead(batch):
                    checkpoint = self._append(batch)
            return self._finish(batch, checkpoint, outcomes)
        finally:
            self.follower.state.rollback()

    @contextmanager
    def _working_ahead(self, batch: Batch[S]) -> Iterator[None]:
        if not (self.on_ahead and self._clock is system_clock):
            yield
            return
        self.ahead = ahead = Ahead(batch, self._run_one)
        self.on_ahead()
        try:
            yield
        finally:
            ahead.close()

    def _attempt_locked(self, commands: Sequence[Command[S, Any]], held: Checkpoint | None) -> list[Outcome]:
        try:
            with self._store.locked(until_append=True) as head:
                self._contended = max(self._contended - 1, 0) if self.follower.is_at(head) else CONTENDED_BATCHES
                self._catch_up(head, held)
                self.attendance.attend(head)
                if commands:
                    self.on_turn()
                batch, outcomes = self._decide(commands)
                if not batch.recorded:
                    return outcomes
                checkpoint = self._append(batch)
            return self._finish(batch, checkpoint, outcomes)
        finally:
            self.follower.state.rollback()

    def _attend_unlocked(self, head: Head, held: Checkpoint | None) -> None:
        """A process that only reads, and soon ends, stays off the roll."""
        if self.is_staying and self.attendance.is_due(head):
            with suppress(Unavailable), self._store.locked() as head:  # a reader's role may have no right to write
                self._store.hurry()
                self._catch_up(head, held)
                self.attendance.attend(head)
        if isinstance(self.attendance.problem, Tampered):
            raise self.attendance.problem

    def _resolve(self, doubt: _Doubt, held: Checkpoint | None) -> None:
        """Its checkpoint has left this process, so if its place is still free, the same batch takes it."""
        sealed = doubt.sealed
        with self._store.locked(until_append=True) as head:
            self._catch_up(head, held)
            self.attendance.attend(head)
            if head.size == sealed.base_size and head.standing and not self.attendance.problem:
                self.follower.home.require_signing()
                self._store.append(sealed._replace(server_time=None))
        if head.size == sealed.base_size and self.attendance.problem:
            raise self.attendance.problem
        self._catch_up(self._store.head(), held)
        if self._store.entry(sealed.checkpoint.size - 1) == sealed.entries[-1]:
            # That batch began by reporting all that was undelivered before it.
            self._undelivered = list(doubt.must_deliver)
        self._doubt = None

    def _decide(self, commands: Sequence[Command[S, Any]]) -> tuple[Batch[S], list[Outcome]]:
        failed: dict[int, Outcome] = {}
        while True:  # each round ends it or adds to `failed`
            batch, outcomes = self._begin(commands)
            for index, command in islice(enumerate(commands), len(outcomes), None):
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

    def _begin(self, commands: Sequence[Command[S, Any]]) -> tuple[Batch[S], list[Outcome]]:
        follower, ahead, self.ahead = self.follower, self.ahead, None
        follower.state.begin()
        begun = ahead.taken_up(follower.chain, commands) if ahead and not self._undelivered else None
        batch, outcomes = begun or (
            Batch(follower.chain, follower.state, follower.home.keyring, self.sign_elsewhere),
            [],
        )
        if self._clock is system_clock:
            self._began = self._clock()
            batch.set_time(self._began)
        for start in range(0, len(self._undelivered), UNDELIVERED_PER_EVENT):
            seqs = self._undelivered[start : start + UNDELIVERED_PER_EVENT]
            batch.append(SYSTEM_ACTOR, Draft(UNDELIVERED, {"seqs": seqs}))
        return batch, outcomes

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
        """None if the roll forbids it. That is raised after the lock ends, since an answer to the roll must commit."""
        if self.attendance.problem:
            return None
        sealed = batch.seal(self._began)
        self._doubt = _Doubt(sealed, batch.must_deliver)  # until `_finish` knows better
        if not self._store.append(sealed):
            self._doubt = None  # its times may be wrong
            raise Unavailable("The database refused the commit. Check this server's clock against its own.")
        return sealed.checkpoint

    def _finish(self, batch: Batch[S], checkpoint: Checkpoint | None, outcomes: list[Outcome]) -> list[Outcome]:
        if checkpoint is None:
            raise self.attendance.problem or Unavailable()
        self._last_checkpoint.advance(checkpoint)
        self.follower.state.commit()
        self.follower.chain, self.follower.checkpoint = batch.chain, checkpoint
        self._doubt = None
        self._undelivered.clear()
        self.commits += 1
        return outcomes

    def _catch_up(self, head: Head, held: Checkpoint | None) -> None:
        skew = _skew(system_clock() if self._clock is system_clock else None, head)
        if abs(skew) > MAX_CLOCK_SKEW_SECONDS:
            raise Unavailable(
                f"This server's clock is {abs(skew):.0f} s {'ahead of' if skew > 0 else 'behind'} the "
                "database's, and one wrong time would expire tasks for good. Correct the clocks."
            )
        self.follower.catch_up(head, held)


def _skew(moment: datetime | None, head: Head) -> float:
    return (moment - head.database_time).total_seconds() if moment and head.database_time else 0.0
