"""Receiving sockets from another process."""

import asyncio
import socket
from collections.abc import Callable, Coroutine
from typing import Any

Serve = Callable[[socket.socket], Coroutine[Any, Any, object]]


class Receiver:
    """Runs ``serve`` on each socket that arrives over ``handing``, one to a byte."""

    def __init__(self, handing: socket.socket, serve: Serve) -> None:
        self._handing, self._serve = handing, serve
        self._tasks: set[asyncio.Task[object]] = set()
        handing.setblocking(False)
        asyncio.get_running_loop().add_reader(handing, self._take)

    def close(self) -> None:
        """What has arrived is still served. The other process finds that it can send no more."""
        if self._handing.fileno() >= 0:
            asyncio.get_running_loop().remove_reader(self._handing)
            self._handing.close()

    def _take(self) -> None:
        try:
            byte, descriptors, _, _ = socket.recv_fds(self._handing, 1, 1)
        except BlockingIOError:
            return
        except OSError:
            byte, descriptors = b"", []
        if not byte:
            asyncio.get_running_loop().remove_reader(self._handing)
        for descriptor in descriptors:
            (arrived := socket.socket(fileno=descriptor)).set_inheritable(False)
            self._tasks.add(task := asyncio.create_task(self._serve(arrived)))
            task.add_done_callback(self._tasks.discard)
