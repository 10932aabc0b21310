"""What the log needs of a place that keeps signing keys."""

from typing import Protocol

from counterfoil.ledger.format.notes import Signer, VerifierKey


class Keyring(Protocol):
    def generate(self, origin: str) -> Signer: ...

    def public_keys(self) -> list[VerifierKey]: ...

    def signer_for(self, key: VerifierKey) -> Signer:
        """Raises Unavailable if the key is not here."""
