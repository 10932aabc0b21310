"""Signing keys as files of mode 0600, optionally under a passphrase."""

import secrets
from collections.abc import Callable
from pathlib import Path

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.kdf.argon2 import Argon2id
from nacl.exceptions import CryptoError
from nacl.secret import SecretBox

from counterfoil.ledger.errors import InvalidInput, Unavailable, Unsupported
from counterfoil.ledger.files import read_text, write_file
from counterfoil.ledger.format.notes import Signer, VerifierKey
from counterfoil.ledger.keys.memory import SeedSigner

NONCE_BYTES = 12


class _KeyFile(msgspec.Struct, omit_defaults=True):
    """With a salt the seed is sealed: in format 2 by ChaCha20-Poly1305, and in format 1 in a NaCl secretbox."""

    format: int
    verifier_key: str
    seed: bytes
    argon2id_salt: bytes | None = None


class KeyFolder:
    """A folder of ``<key id>.key`` files.

    ``passphrase`` protects new keys and opens old ones. Without it, ``ask`` is called on meeting a
    protected key. ``guard`` raises if nothing may be signed.
    """

    def __init__(
        self,
        folder: Path,
        passphrase: str | None = None,
        ask: Callable[[], str] | None = None,
        guard: Callable[[], None] = lambda: None,
    ) -> None:
        self._guard = guard
        self._folder = folder
        self._passphrase = passphrase
        self._ask = ask
        self._signers: dict[str, Signer] = {}

    def generate(self, origin: str) -> Signer:
        self._guard()
        seed = Ed25519PrivateKey.generate().private_bytes_raw()
        signer = SeedSigner(origin, seed)
        record = _KeyFile(1, str(signer.key), seed)  # without a passphrase, every release can read it
        if self._passphrase:
            salt, nonce = secrets.token_bytes(16), secrets.token_bytes(NONCE_BYTES)
            sealed = ChaCha20Poly1305(_stretched(self._passphrase, salt)).encrypt(nonce, seed, str(signer.key).encode())
            record = _KeyFile(2, str(signer.key), nonce + sealed, salt)
        self._folder.mkdir(mode=0o700, exist_ok=True)
        write_file(self.path_of(signer.key), msgspec.json.encode(record) + b"\n")
        self._signers[signer.key.id] = signer
        return signer

    def public_keys(self) -> list[VerifierKey]:
        return [VerifierKey.parse(_read(path).verifier_key) for path in sorted(self._folder.glob("*.key"))]

    def path_of(self, key: VerifierKey) -> Path:
        return self._folder / f"{key.id}.key"

    def signer_for(self, key: VerifierKey) -> Signer:
        self._guard()
        if key.id not in self._signers:
            self._signers[key.id] = self._load(key)
        return self._signers[key.id]

    def _load(self, key: VerifierKey) -> Signer:
        path = self.path_of(key)
        if not path.exists():
            raise Unavailable(
                f"Signing key {key.id} is not in this home. Copy keys/{path.name} from the home that made it."
            )
        if path.stat().st_mode & 0o077:
            raise InvalidInput(f"Other users can reach the signing key. Run: chmod 600 {path}")
        record = _read(path)
        seed = record.seed if record.argon2id_salt is None else self._unseal(path, record, record.argon2id_salt)
        if len(seed) != 32 or (signer := SeedSigner(key.name, seed)).key != key:
            raise InvalidInput(f"{path} does not hold key {key.id}. Restore it from a backup.")
        return signer

    def _unseal(self, path: Path, record: _KeyFile, salt: bytes) -> bytes:
        passphrase = self._passphrase or (self._ask() if self._ask else None)
        if not passphrase:
            raise InvalidInput(f"{path} is under a passphrase. Set COUNTERFOIL_KEY_PASSPHRASE.")
        try:
            secret, nonce, sealed = _stretched(passphrase, salt), record.seed[:NONCE_BYTES], record.seed[NONCE_BYTES:]
            if record.format == 1:
                seed = SecretBox(secret).decrypt(record.seed)
            else:
                seed = ChaCha20Poly1305(secret).decrypt(nonce, sealed, record.verifier_key.encode())
        except (CryptoError, InvalidTag, ValueError):
            raise InvalidInput(f"The passphrase does not open {path}.") from None
        self._passphrase = passphrase
        return seed


def _read(path: Path) -> _KeyFile:
    try:
        record = msgspec.json.decode(read_text(path), type=_KeyFile)
    except msgspec.DecodeError:
        raise InvalidInput(f"{path} is not a Counterfoil key file. Restore it from a backup.") from None
    if record.format not in (1, 2):
        raise Unsupported(f"{path} is in key file format {record.format}. Upgrade Counterfoil.")
    return record


def _stretched(passphrase: str, salt: bytes) -> bytes:
    """The passes and memory are RFC 9106's second recommended setting, in section 4."""
    derivation = Argon2id(salt=salt, length=32, iterations=3, lanes=1, memory_cost=64 * 1024)
    return derivation.derive(passphrase.encode(errors="surrogateescape"))
