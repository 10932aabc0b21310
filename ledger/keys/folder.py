"""Signing keys as files of mode 0600, optionally under a passphrase."""

import secrets
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import starmap
from pathlib import Path

import msgspec
from nacl._sodium import ffi, lib  # type: ignore[import-not-found]
from nacl.bindings import crypto_sign, crypto_sign_seed_keypair
from nacl.exceptions import CryptoError
from nacl.pwhash import argon2id
from nacl.secret import SecretBox

from counterfoil.ledger.errors import InvalidInput, Unavailable, Unsupported
from counterfoil.ledger.files import read_text, write_file
from counterfoil.ledger.format.notes import SIGNATURE_BYTES, Signer, VerifierKey

KEY_FILE_FORMAT = 1
# RFC 9106, section 4, the second recommended setting.
ARGON2_PASSES = 3
ARGON2_MEMORY_BYTES = 64 * 1024 * 1024
SHARED_FROM_MESSAGES = 16

_buffer = partial(ffi.new, ffi.typeof("unsigned char[]"))
_second_thread = ThreadPoolExecutor(1, "signer")


class SeedSigner:
    """An Ed25519 key in this process's memory. libsodium signs in two thirds of OpenSSL's time."""

    def __init__(self, origin: str, seed: bytes) -> None:
        public_key, self._secret = crypto_sign_seed_keypair(seed)
        self.key = VerifierKey(origin, public_key)

    def sign(self, message: bytes) -> bytes:
        return crypto_sign(message, self._secret)[:SIGNATURE_BYTES]

    def sign_all(self, messages: Sequence[bytes]) -> list[bytes]:
        """libsodium lets go of the interpreter lock, so a second thread can share the work.

        That pays only if neither needs the lock for long between signatures, so this goes beneath PyNaCl's wrapper.
        """
        if len(messages) < SHARED_FROM_MESSAGES:
            return list(map(self.sign, messages))
        calls = [(_buffer(SIGNATURE_BYTES + len(one)), ffi.NULL, one, len(one), self._secret) for one in messages]
        statuses = starmap(lib.crypto_sign, calls)
        helping = _second_thread.submit(any, statuses)
        if any(statuses) or (not helping.cancel() and helping.result()):
            raise Unavailable("libsodium could not sign.")
        return [ffi.buffer(call[0], SIGNATURE_BYTES)[:] for call in calls]


class _KeyFile(msgspec.Struct, omit_defaults=True):
    format: int
    verifier_key: str
    seed: bytes  # in a secretbox when there is a salt
    argon2id_salt: bytes | None = None


class Keyring:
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
        seed = secrets.token_bytes(32)
        signer = SeedSigner(origin, seed)
        record = _KeyFile(KEY_FILE_FORMAT, str(signer.key), seed)
        if self._passphrase:
            record.argon2id_salt = secrets.token_bytes(argon2id.SALTBYTES)
            record.seed = bytes(_box(self._passphrase, record.argon2id_salt).encrypt(seed))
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
        seed = record.seed if record.argon2id_salt is None else self._unseal(path, record.seed, record.argon2id_salt)
        if len(seed) != 32 or (signer := SeedSigner(key.name, seed)).key != key:
            raise InvalidInput(f"{path} does not hold key {key.id}. Restore it from a backup.")
        return signer

    def _unseal(self, path: Path, sealed: bytes, salt: bytes) -> bytes:
        passphrase = self._passphrase or (self._ask() if self._ask else None)
        if not passphrase:
            raise InvalidInput(f"{path} is under a passphrase. Set COUNTERFOIL_KEY_PASSPHRASE.")
        try:
            seed = _box(passphrase, salt).decrypt(sealed)
        except CryptoError:
            raise InvalidInput(f"The passphrase does not open {path}.") from None
        self._passphrase = passphrase
        return seed


def _read(path: Path) -> _KeyFile:
    try:
        record = msgspec.json.decode(read_text(path), type=_KeyFile)
    except msgspec.DecodeError:
        raise InvalidInput(f"{path} is not a Counterfoil key file. Restore it from a backup.") from None
    if record.format != KEY_FILE_FORMAT:
        raise Unsupported(f"{path} is in key file format {record.format}. Upgrade Counterfoil.")
    return record


def _box(passphrase: str, salt: bytes) -> SecretBox:
    secret = passphrase.encode(errors="surrogateescape")
    return SecretBox(argon2id.kdf(SecretBox.KEY_SIZE, secret, salt, ARGON2_PASSES, ARGON2_MEMORY_BYTES))
