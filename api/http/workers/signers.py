"""Shares a batch's signatures out among processes. Whatever they do not sign in time is signed here."""

import asyncio
import logging
from collections import deque
from collections.abc import Sequence
from functools import partial

from counterfoil.api.http.workers.child import Child, keep_running
from counterfoil.ledger import fibre
from counterfoil.ledger.format.notes import Signer
from counterfoil.ledger.keys.memory import SeedSigner
from counterfoil.ledger.write.batch import Signatures

# Fewer are signed sooner than they are sent.
LEAST_SHARE = 6
# The head is locked meanwhile, and callers have a deadline.
PATIENCE_SECONDS = 0.5
MAX_JOBS = 1_024  # for one process, counting those of batches that were given up

Result = asyncio.Future[list[bytes] | None]

log = logging.getLogger(__name__)


class _Process(Child[list[bytes]]):
    def __init__(self) -> None:
        super().__init__(list[bytes], lambda signatures: self.owed.popleft().set_result(signatures))
        self.owed = deque[Result]()

    async def run(self) -> None:
        try:
            await self.live("signer")
        finally:
            while self.owed:
                self.owed.popleft().set_result(None)

    def begin(self, secret: bytes, messages: Sequence[bytes]) -> Result:
        self.channel.send((secret, messages), at_once=True)
        self.owed.append(result := asyncio.get_running_loop().create_future())
        return result

    def wait_for(self, result: Result) -> list[bytes] | None:
        if not result.done():
            timer = result.get_loop().call_later(PATIENCE_SECONDS, self._give_up)
            fibre.wait(result)
            timer.cancel()
        return result.result()

    def _give_up(self) -> None:
        log.warning("A signing process did not answer within %g s.", PATIENCE_SECONDS)
        self.kill()


class Signers:
    """Used on the sequencer's loop. They are started by the first batch that could use them."""

    def __init__(self, count: int) -> None:
        self._processes = [_Process() for _ in range(count)]
        self._keeping: list[asyncio.Task[None]] = []
        self._stopping, self._turn = asyncio.Event(), 0

    def begin(self, signer: Signer, messages: Sequence[bytes]) -> Signatures:
        if len(messages) < LEAST_SHARE or not isinstance(signer, SeedSigner):
            return partial(signer.sign_all, messages)
        self.start()
        if not (ready := [one for one in self._processes if one.is_ready and len(one.owed) < MAX_JOBS]):
            return partial(signer.sign_all, messages)
        jobs, each = [], -(-len(messages) // min(len(ready), len(messages) // LEAST_SHARE))
        for start in range(0, len(messages), each):
            self._turn += 1
            process, share = ready[self._turn % len(ready)], messages[start : start + each]
            jobs.append((process, share, process.begin(signer.secret, share)))
        return lambda: [
            signature
            for process, share, result in jobs
            for signature in process.wait_for(result) or signer.sign_all(share)
        ]

    def start(self) -> None:
        if not (self._keeping or self._stopping.is_set()):
            lives = (partial(self._run, place) for place in range(len(self._processes)))
            self._keeping = [asyncio.create_task(keep_running("signing", live, self._stopping)) for live in lives]

    async def stop(self) -> None:
        self._stopping.set()
        for process in self._processes:
            process.kill()
        await asyncio.gather(*self._keeping)

    async def _run(self, place: int) -> None:
        self._processes[place] = process = _Process()
        await process.run()
