"""Lets plain, blocking code share an event loop: it runs in a greenlet and gives way whenever it waits.

The sequencer runs like this on the loop that serves HTTP. As a thread of its own it spent a third of
the server's time handing the interpreter lock back and forth. Outside a fibre, these simply block.
"""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from greenlet import getcurrent, greenlet

from counterfoil.ledger.errors import Unavailable

T = TypeVar("T")

_this_thread = threading.local()


class _Fibre(greenlet):
    pass


async def run_fibre(function: Callable[[], object]) -> None:
    fibre = _Fibre(function, getcurrent())
    awaited = fibre.switch()
    while not fibre.dead:
        try:
            result = await awaited
        except BaseException as error:
            awaited = fibre.throw(error)
        else:
            awaited = fibre.switch(result)


def in_fibre() -> bool:
    return isinstance(getcurrent(), _Fibre)


def wait(awaitable: Awaitable[T]) -> T:
    """``await``, for code in a fibre."""
    loop_side: Any = getcurrent().parent
    result: T = loop_side.switch(awaitable)
    return result


def off_loop(function: Callable[..., T], *arguments: Any) -> T:
    """Make a call that may block, without stopping the loop."""
    if not in_fibre():
        return function(*arguments)
    return wait(asyncio.get_running_loop().run_in_executor(None, function, *arguments))


@contextmanager
def never_waiting() -> Iterator[None]:
    """For work that the loop does while a fibre waits, and that must keep away from that fibre's connection."""
    _this_thread.is_barred = True
    try:
        yield
    finally:
        _this_thread.is_barred = False


def require_leave_to_wait() -> None:
    if getattr(_this_thread, "is_barred", False):
        raise Unavailable("The database is in use.")
