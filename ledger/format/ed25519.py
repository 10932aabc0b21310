"""Ed25519 signatures (RFC 8032), by two libraries that are held to the same verdicts.

cryptography is the rule. libsodium takes half of its time, so it is used where there is a signature for every entry.
The light client checks only entries, and is installed without cryptography.
"""

from nacl.bindings import crypto_sign, crypto_sign_open
from nacl.exceptions import BadSignatureError

SIGNATURE_BYTES = 64

_PRIME = 2**255 - 19
_ORDER_8 = 0x05FC536D880238B13933C6D305ACDFD5F098EFF289F4C345B027B2C28F95E826
_SMALL_ORDER = {0, 1, _PRIME - 1, _ORDER_8, _PRIME - _ORDER_8}  # the y of each of the eight such points


def verifies(public_key: bytes, message: bytes, signature: bytes) -> bool:
    """OpenSSL takes a point of small order, under which one signature fits many messages, so that is refused here."""
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    for point in (public_key, signature[:32]):
        if (y := int.from_bytes(point, "little") % 2**255) >= _PRIME or y in _SMALL_ORDER:
            return False
    try:
        Ed25519PublicKey.from_public_bytes(public_key).verify(signature, message)
    except InvalidSignature:
        return False
    return True


def verifies_quickly(public_key: bytes, message: bytes, signature: bytes) -> bool:
    try:
        return len(signature) == SIGNATURE_BYTES and crypto_sign_open(signature + message, public_key) == message
    except BadSignatureError:
        return False


def sign_quickly(message: bytes, secret: bytes) -> bytes:
    """``secret`` is the seed and then the public key."""
    return crypto_sign(message, secret)[:SIGNATURE_BYTES]
