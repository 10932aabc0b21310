"""An Ed25519 key in this process's memory."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from counterfoil.ledger.format.ed25519 import sign_quickly
from counterfoil.ledger.format.notes import VerifierKey

SHARED_FROM_MESSAGES = 16

_second_thread = ThreadPoolExecutor(1, "signer")


class SeedSigner:
    def __init__(self, origin: str, seed: bytes) -> None:
        self._private = Ed25519PrivateKey.from_private_bytes(seed)
        self.key = VerifierKey(origin, self._private.public_key().public_bytes_raw())
        self.secret = seed + self.key.public_key

    def sign(self, message: bytes) -> bytes:
        return self._private.sign(message)

    def sign_all(self, messages: Sequence[bytes]) -> list[bytes]:
        """The same bytes as ``sign`` gives, by libsodium, which takes little over half of the time.

        It lets go of the interpreter lock, so a second thread shares a long list.
        """
        signatures, unsigned = [b""] * len(messages), enumerate(messages)

        def work() -> None:
            for index, message in unsigned:
                signatures[index] = sign_quickly(message, self.secret)

        helping = _second_thread.submit(work) if len(messages) >= SHARED_FROM_MESSAGES else None
        work()
        if helping and not helping.cancel():
            helping.result()
        return signatures
