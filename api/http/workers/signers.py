"""Shares a batch's signatures out among processes. Whatever they do not sign in time is signed here."""

import asyncio
import logging
from collections.abc import Sequence
from functools import partial

from counterfoil.api.http.workers.child import Child
from counterfoil.ledger import fibre
from counterfoil.ledger.format.notes import Signer, VerifierKey
from counterfoil.ledger.keys.keyring import Keyring
from counterfoil.ledger.keys.memory import SeedSigner

# Fewer are signed sooner than they are sent.
LEAST_SHARE = 4
# The head is locked meanwhile, and callers have a deadline.
PATIENCE_SECONDS = 0.5

log = logging.getLogger(__name__)


class SigningProcess(Child[list[bytes]]):
    def __init__(self) -> None:
        super().__init__(list[bytes], self._signed)
        self._result: asyncio.Future[list[bytes] | None] | None = None

    async def run(self) -> None:
        try:
            await self.live("signer")
        finally:
            self._signed(None)

    def begin(self, secret: bytes, messages: Sequence[bytes]) -> asyncio.Future[list[bytes] | None]:
        self._result = asyncio.get_running_loop().create_future()
        self.channel.send((secret, messages), at_once=True)
        return self._result

    def give_up(self) -> None:
        if self._result and not self._result.done():
            log.warning("A signing process did not answer within %g s.", PATIENCE_SECONDS)
            self.kill()
            self._signed(None)

    def _signed(self, signatures: list[bytes] | None) -> None:
        if self._result and not self._result.done():
            self._result.set_result(signatures)


class SharingKeyring:
    """A keyring for the sequencer alone, whose signers use ``processes``."""

    def __init__(self, keyring: Keyring, processes: list[SigningProcess]) -> None:
        self.generate, self.public_keys = keyring.generate, keyring.public_keys
        self._keyring, self._processes = keyring, processes

    def signer_for(self, key: VerifierKey) -> Signer:
        signer = self._keyring.signer_for(key)
        return _SharingSigner(signer, self._processes) if isinstance(signer, SeedSigner) else signer


class _SharingSigner:
    def __init__(self, signer: SeedSigner, processes: list[SigningProcess]) -> None:
        self.key, self.sign = signer.key, signer.sign
        self._signer, self._processes = signer, processes

    def sign_all(self, messages: Sequence[bytes]) -> list[bytes]:
        ready = [process for process in self._processes if process.is_ready][: len(messages) // LEAST_SHARE]
        if not (ready and fibre.in_fibre()):
            return self._signer.sign_all(messages)
        each = -(-len(messages) // len(ready))
        shares = [messages[start : start + each] for start in range(0, len(messages), each)]
        results = [process.begin(self._signer.secret, share) for process, share in zip(ready, shares, strict=False)]
        timer = asyncio.get_running_loop().call_later(PATIENCE_SECONDS, partial(_give_up, ready))
        signatures: list[bytes] = []
        for share, result in zip(shares, results, strict=True):
            signed = fibre.wait(result)
            signatures += signed or self._signer.sign_all(share)
        timer.cancel()
        return signatures


def _give_up(processes: list[SigningProcess]) -> None:
    for process in processes:
        process.give_up()
