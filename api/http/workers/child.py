"""Keeps one child process running, with a channel to it."""

import asyncio
import logging
import socket
import subprocess
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic

from counterfoil.api.http.workers.channel import Channel, M
from counterfoil.api.service.children import start_child

RESTART_SECONDS = 1.0

log = logging.getLogger(__name__)


class Child(Generic[M]):
    """One life of a process. It is ready once it has said anything."""

    def __init__(self, kind: Any, received: Callable[[M], None]) -> None:
        self.ended = asyncio.Event()
        self.channel = Channel[M](kind, received, self.ended.set)
        self.channel.silences = _UNHEARD
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def is_ready(self) -> bool:
        return self.channel.is_open and self.channel.silences >= 0

    async def live(self, module: str, *arguments: str, given: socket.socket | None = None) -> None:
        """Returns when it has ended. Its input is ``given``, or else the channel."""
        ours, theirs = socket.socketpair()
        try:
            with theirs:
                self._process = start_child(f"http.workers.{module}", *arguments, pipes=(given or theirs, theirs))
            await asyncio.get_running_loop().create_unix_connection(lambda: self.channel, sock=ours.dup())
            ours.close()
            await self.ended.wait()
        finally:
            ours.close()
            self.kill()
            if self._process:
                await asyncio.to_thread(self._process.wait)

    def terminate(self) -> None:
        if self._process:
            self._process.terminate()

    def kill(self) -> None:
        self.channel.close()
        if self._process:
            self._process.kill()


_UNHEARD = -(2**31)


async def keep_running(what: str, live: Callable[[], Any], stopping: asyncio.Event) -> None:
    while not stopping.is_set():
        try:
            await live()
        except OSError as error:
            log.error("A %s process could not be started: %s", what, error)
        with suppress(TimeoutError):
            await asyncio.wait_for(stopping.wait(), RESTART_SECONDS)
            return
        log.warning("A %s process ended. Starting another.", what)
