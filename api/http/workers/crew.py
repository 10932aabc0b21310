"""All of a server's front processes. While one is missing, the others or the server itself do its work."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import cycle, islice
from typing import cast

from starlette.types import ASGIApp

from counterfoil.api.http.desk import OwnDesk
from counterfoil.api.http.listening import SHUTDOWN_SECONDS
from counterfoil.api.http.workers.child import keep_running
from counterfoil.api.http.workers.fronts import FrontProcess
from counterfoil.api.http.workers.messages import Orders

START_SECONDS = 30
# A front speaks every second. These are counted one by one, so that a pause of this process is not held against it.
MAX_SILENT_SECONDS = 10

log = logging.getLogger(__name__)


class Crew:
    """Used on the sequencer's loop."""

    def __init__(self, count: int, desk: OwnDesk, app: ASGIApp, orders: Orders) -> None:
        self._new_front, self._orders = partial(FrontProcess, desk, app), orders
        self._fronts = [self._new_front() for _ in range(count)]
        self._turns, self._stopping = cycle(range(count)), asyncio.Event()

    async def start(self) -> None:
        """A connection stays where it began, so this waits for the fronts."""
        lives = (partial(self._run_front, place) for place in range(len(self._fronts)))
        self._keeping = [asyncio.create_task(keep_running("front", live, self._stopping)) for live in lives]
        self._watching = asyncio.create_task(self._watch())
        for _ in range(START_SECONDS * 50):
            if all(front.is_ready for front in self._fronts):
                return
            await asyncio.sleep(0.02)
        log.warning("Not every worker has started after %d s. Serving without them until they have.", START_SECONDS)

    async def stop(self) -> None:
        """The fronts finish what they have begun."""
        self._stopping.set()
        self._watching.cancel()
        for front in self._fronts:
            front.terminate()
        await asyncio.wait(self._keeping, timeout=SHUTDOWN_SECONDS + 2)
        for front in self._fronts:
            front.kill()
        await asyncio.wait(self._keeping, timeout=1)

    def hand_over(self, otherwise: Callable[[], asyncio.Protocol]) -> asyncio.Protocol:
        """For a new connection. Fronts get them in turn: left to accept from one socket, one would take most."""
        return _HandOver(self._give, otherwise)

    def _give(self, descriptor: int) -> bool:
        return any(self._fronts[place].take(descriptor) for place in islice(self._turns, len(self._fronts)))

    async def _run_front(self, place: int) -> None:
        self._fronts[place] = front = self._new_front()
        await front.run(self._orders)

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(1)
            for front in self._fronts:
                front.channel.silences += 1
                if front.is_ready and front.channel.silences > MAX_SILENT_SECONDS:
                    log.warning("A front process has been silent for %d s.", MAX_SILENT_SECONDS)
                    front.kill()


class _HandOver(asyncio.Protocol):
    """It gives the socket away before a byte is read."""

    def __init__(self, give: Callable[[int], bool], otherwise: Callable[[], asyncio.Protocol]) -> None:
        self._give, self._otherwise = give, otherwise

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        with suppress(OSError):
            if self._give(transport.get_extra_info("socket").fileno()):
                cast(asyncio.Transport, transport).abort()
                return
        transport.set_protocol(own := self._otherwise())
        own.connection_made(transport)
