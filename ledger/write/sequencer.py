"""Group commit: takes whatever is waiting, with no timer, and runs it as one batch.

The sequencer owns an event loop on a thread of its own. A server runs on that same loop, so a decision
never changes threads; anyone else calls in from outside.
"""

import asyncio
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from itertools import islice
from typing import Any, Generic, cast

import uvloop

from counterfoil.ledger import fibre
from counterfoil.ledger.errors import (
    CounterfoilError,
    InvalidInput,
    Overloaded,
    StoreFailure,
    Tampered,
    Unavailable,
    Unsupported,
)
from counterfoil.ledger.write.batch import Command, T
from counterfoil.ledger.write.follower import S
from counterfoil.ledger.write.writer import Outcome, Writer

MAX_WAITING = 4_096
MAX_BATCH = 512
# A caller has its answer by then, give or take a tick, whatever the database is doing.
DEADLINE_SECONDS = 1.5
TICK_SECONDS = 0.05
IDLE_SECONDS = 1.0
# A log that failed to verify is looked at again this often, in case it has been put right.
RECHECK_SECONDS = 1.0
CLOSE_SECONDS = 15.0

Deliver = Callable[[Outcome], None]

log = logging.getLogger(__name__)


class _Ticket:
    """A waiting command. Its batch or its deadline answers it, whichever comes first."""

    __slots__ = ("command", "deadline", "decisions", "deliver")

    def __init__(self, command: Callable[[Any], Any], deliver: Deliver, deadline: float, decisions: int | None) -> None:
        self.command, self.deadline, self.decisions = command, deadline, decisions
        self.deliver: Deliver | None = deliver

    def answer(self, outcome: Outcome) -> bool:
        deliver, self.deliver = self.deliver, None
        if deliver is None:
            return False
        try:
            deliver(outcome)
        except ConnectionError:  # whoever was to pass it on has ended
            return False
        except Exception:
            log.exception("An answer could not be sent.")
            return False
        return True


class Sequencer(Generic[S]):
    def __init__(self, writer: Writer[S], deadline_seconds: float = DEADLINE_SECONDS) -> None:
        self.writer = writer
        self.problem: CounterfoilError | None = None  # why the latest batch failed
        self._deadline_seconds = deadline_seconds
        self._queue: deque[_Ticket] = deque()
        self._urgent: deque[_Ticket] = deque()
        self._running: list[_Ticket] = []
        self._commands: list[Command[S, Any]] = []  # theirs
        self._wake = asyncio.Event()
        self._idle_at = time.monotonic() + IDLE_SECONDS
        self._recheck_at = 0.0
        self._closed = self._will_work_ahead = False
        self._room_ahead = 0
        writer.on_ahead, writer.on_turn = self._open_ahead, self._fill
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._run_loop, name="sequencer", daemon=True)
        self._thread.start()

    @property
    def waiting(self) -> int:
        return len(self._urgent) + len(self._queue)

    # From other threads

    def call(self, command: Command[S, T], *, urgent: bool = False) -> T:
        """The command's result, once what it appended is durable."""
        return self.start(self.call_async(command, urgent=urgent)).result()

    def start(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        """Run something on the sequencer's loop."""
        if self._closed:
            coroutine.close()
            raise Unavailable("The server is stopping.")
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def close(self) -> None:
        """Finish what is waiting, then stop."""
        self._closed = True
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._wake.set)
        self._thread.join(CLOSE_SECONDS)

    # On the loop

    def submit(
        self, command: Command[S, Any], deliver: Deliver, *, urgent: bool = False, decisions: int | None = None
    ) -> None:
        """``deliver`` is called exactly once, by the deadline. Urgent commands have a queue that goes first.

        One that only makes some ``decisions`` counts as that many towards a full batch, and may be begun early.
        """
        queue = self._urgent if urgent else self._queue
        if self._closed:
            deliver(Outcome(None, Unavailable("The server is stopping.")))
        elif len(queue) >= MAX_WAITING:
            deliver(Outcome(None, Overloaded(f"{MAX_WAITING:,} requests are already waiting. Try again in a second.")))
        else:
            queue.append(_Ticket(command, deliver, time.monotonic() + self._deadline_seconds, decisions))
            self._wake.set()
            self._soon_work_ahead()

    async def call_async(self, command: Command[S, T], *, urgent: bool = False) -> T:
        future: asyncio.Future[Outcome] = self._loop.create_future()
        self.submit(command, future.set_result, urgent=urgent)
        return cast(T, (await asyncio.shield(future)).unwrap())

    def _run_loop(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            self._loop.call_soon(self._tick)
            runner.run(fibre.run_fibre(self._serve))

    def _tick(self) -> None:
        self._loop.call_later(TICK_SECONDS, self._tick)
        now = time.monotonic()
        late = [ticket for ticket in self._running if ticket.deliver and ticket.deadline <= now]
        for queue in (self._urgent, self._queue):
            while queue and queue[0].deadline <= now:
                late.append(queue.popleft())
        for ticket in late:
            ticket.answer(Outcome(None, Unavailable("The log did not commit in time.")))
        if now >= self._idle_at or self._closed:
            self._wake.set()

    def _open_ahead(self) -> None:
        self._room_ahead = MAX_BATCH
        self._soon_work_ahead()

    def _soon_work_ahead(self) -> None:
        if not self._will_work_ahead and self._queue and (ahead := self.writer.ahead) and ahead.is_open:
            self._will_work_ahead = True
            self._loop.call_soon(self._work_ahead)

    def _work_ahead(self) -> None:
        """While the fibre waits for signatures or the database. The tickets stay in the queue."""
        self._will_work_ahead = False
        if (ahead := self.writer.ahead) and ahead.is_open and not self._urgent:
            commands = []
            for ticket in islice(self._queue, len(ahead.commands), None):
                if not ticket.decisions or self._room_ahead <= 0:
                    break
                commands.append(ticket.command)
                self._room_ahead -= ticket.decisions
            if commands:
                ahead.run(commands)

    # In the fibre

    def _serve(self) -> None:
        has_committed = False
        while self.waiting or not self._closed:
            self._wake.clear()
            # Straight after a commit, callers who were just answered must not join those who waited: kept apart,
            # the ones are read while the others are stored.
            if not (self.waiting and has_committed):
                fibre.wait(asyncio.sleep(0) if self.waiting else self._wake.wait())
            commits = self.writer.commits
            if self.waiting:
                self._commit()
            elif time.monotonic() >= self._idle_at:
                self._guarded(self.writer.idle)
            has_committed = self.writer.commits > commits
            if self.problem is None:
                self._guarded(self.writer.rest)
            self._idle_at = time.monotonic() + IDLE_SECONDS
        self.writer.close()

    def _commit(self) -> None:
        tickets = self._running = []
        self._commands = []
        self._fill()
        outcomes = self._guarded(lambda: self.writer.run(self._commands))
        if outcomes is None:
            # Each caller gets an exception of its own, since raising one adds to its traceback.
            problem = self.problem or Unavailable()
            outcomes = [Outcome(None, type(problem)(str(problem))) for _ in tickets]
        for ticket, outcome in zip(tickets, outcomes, strict=True):
            if not ticket.answer(outcome):
                self.writer.report_undelivered(outcome.must_deliver)

    def _fill(self) -> None:
        room = MAX_BATCH - sum(ticket.decisions or 1 for ticket in self._running)
        while room > 0 and (queue := self._urgent or self._queue):
            self._running.append(ticket := queue.popleft())
            self._commands.append(ticket.command)
            room -= ticket.decisions or 1

    def _guarded(self, work: Callable[[], T]) -> T | None:
        """Run ``work``, or set ``problem``. Whatever goes wrong, the sequencer lives and callers are refused."""
        if time.monotonic() < self._recheck_at:
            return None
        problem: CounterfoilError
        try:
            result = work()
        except InvalidInput as error:  # such as a key file that will not open, which is no caller's fault
            problem = StoreFailure(str(error))
        except CounterfoilError as error:
            problem = error
        except Exception:
            log.exception("The sequencer failed unexpectedly.")
            problem = Unavailable("The log could not be written. The server's own output says why.")
        else:
            if self.problem and self.writer.can_sign():  # a batch that only reads succeeds without the key
                log.warning("Recording again.")
                self.problem = None
            return result
        if str(problem) != str(self.problem):
            log.error("Denying everything: %s", problem)
        if isinstance(problem, Tampered | Unsupported):
            self._recheck_at = time.monotonic() + RECHECK_SECONDS
        self.problem = problem
        return None
