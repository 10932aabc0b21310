"""Runs pure functions in other processes, on all cores. Each has one job at a time, so no pipe can jam.

The libraries' pools cost more, and are not safe here. Verifying an export of 200,000 entries on two cores took 3.7 s of
CPU with this one, 4.2 s with ProcessPoolExecutor and a fork server, 4.4 s with loky and 4.6 s with spawning (the least
of four runs each). All three ran a pickle.py that lay in the working folder, which may hold a stranger's evidence.
"""

import fcntl
import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import IO, Any, NamedTuple, TypeVar, cast

from counterfoil.ledger.errors import CounterfoilError, Unavailable

MAX_WORKERS = 8  # one process feeds them, and cannot keep more busy
LOOK_SECONDS = 0.5

T = TypeVar("T")

_spares: list["_Worker"] = []


def count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Pool:
    """Workers start when they are first given a job, and end when their parent does."""

    def __init__(self, *, parallel: bool = True, most: int = MAX_WORKERS) -> None:
        cores = count_cores()
        # One to spare, since each stands idle between jobs.
        self.size = min(cores + 1, most) if parallel and cores > 1 else 1
        self._inline = self.size == 1 and most > 1  # whoever asks for just one wants it apart from themselves
        self._workers: deque[_Worker] = deque()

    def submit(self, function: Callable[..., T], *arguments: Any, here: bool = False) -> Callable[[], T]:
        """Returns a function that waits for the result. A job too small to repay sending is done ``here``."""
        if here or self._inline:
            result = function(*arguments)
            return lambda: result
        if len(self._workers) < self.size:
            self._workers.appendleft(_spares.pop() if _spares else _Worker(_spawned()))
        self._workers.rotate(-1)
        return cast(Callable[[], T], self._workers[-1].submit(function, arguments))

    def start(self, function: Callable[..., T], *arguments: Any) -> Callable[[], T]:
        """As ``submit``, for a job that may raise an error of ours."""
        result = self.submit(_caught, function, *arguments)
        return lambda: _raised(result())

    def map(self, function: Callable[..., T], jobs: Iterable[Sequence[Any]]) -> Iterator[T]:
        """The results in order. A job may raise an error of ours."""
        waiting: deque[Callable[[], T]] = deque()
        for arguments in jobs:
            waiting.append(self.start(function, *arguments))
            if len(waiting) >= self.size:
                yield waiting.popleft()()
        while waiting:
            yield waiting.popleft()()

    def close(self) -> None:
        while self._workers:
            self._workers.pop().close()


def _caught(function: Callable[..., T], *arguments: Any) -> T | CounterfoilError:
    try:
        return function(*arguments)
    except CounterfoilError as error:
        return error


def _raised(result: T | CounterfoilError) -> T:
    if isinstance(result, CounterfoilError):
        raise result
    return result


@contextmanager
def forked_ahead(most: int) -> Iterator[None]:
    """Pools in this block begin with forks, which have nothing to load. There must be one thread, and no connection."""
    try:
        size = Pool(most=most).size
        with suppress(OSError):  # a pool can still start its own
            _spares.extend(_Worker(_forked()) for _ in range(size if size > 1 else 0))
        yield
    finally:
        while _spares:
            _spares.pop().close()


class _Process(NamedTuple):
    jobs: IO[bytes]
    results: IO[bytes]
    end: Callable[[], None]


def _spawned() -> _Process:
    # In a group of its own, so that Ctrl-C reaches only the parent.
    command = [sys.executable, "-P", "-m", __name__, str(os.getpid())]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0)

    def end() -> None:
        process.kill()
        process.wait()

    return _Process(cast(IO[bytes], process.stdin), cast(IO[bytes], process.stdout), end)


def _forked() -> _Process:
    parent, (far_jobs, jobs), (results, far_results) = os.getpid(), os.pipe(), os.pipe()
    if not (pid := os.fork()):
        try:
            os.dup2(far_jobs, 0)
            os.dup2(far_results, 1)
            _serve(parent)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    os.close(far_jobs)
    os.close(far_results)

    def end() -> None:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)

    return _Process(os.fdopen(jobs, "wb"), os.fdopen(results, "rb"), end)


class _Worker:
    def __init__(self, process: _Process) -> None:
        self._jobs, self._results, self._end = process
        with suppress(OSError, AttributeError):  # on Linux, a whole job can then be handed over without waiting
            fcntl.fcntl(self._jobs, fcntl.F_SETPIPE_SZ, 2**20)
        self._latest: Callable[[], Any] = lambda: None

    def submit(self, *job: Any) -> Callable[[], Any]:
        self._latest()
        with suppress(BrokenPipeError):  # whoever waits for the result is told
            self._jobs.write(pickle.dumps(job))
            self._jobs.flush()
        self._latest = cache(self._receive)
        return self._latest

    def close(self) -> None:
        self._end()
        with suppress(BrokenPipeError), self._results, self._jobs:
            pass

    def _receive(self) -> Any:
        try:
            return pickle.load(self._results)
        except (EOFError, pickle.UnpicklingError):
            raise Unavailable("A process that was checking entries died.") from None


def _end_with(parent: int) -> None:
    """Even in the middle of a long job, as when a question is stopped at its deadline."""
    while os.getppid() == parent:
        time.sleep(LOOK_SECONDS)
    os._exit(0)


def _serve(parent: int) -> None:
    gc.set_threshold(50_000)  # the first job loads many modules, which hold no garbage
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()
    jobs, results = os.fdopen(0, "rb"), os.fdopen(1, "wb")
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        while True:
            function, arguments = pickle.load(jobs)
            results.write(pickle.dumps(function(*arguments)))
            results.flush()
    os._exit(0)  # without trying to flush to a parent that has gone


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
