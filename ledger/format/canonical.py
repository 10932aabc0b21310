"""Canonical JSON (RFC 8785)."""

from typing import Any

import msgspec
import rfc8785

from counterfoil.ledger.errors import InvalidInput

MAX_SAFE_INTEGER = 2**53 - 1

Json = dict[str, Any]  # only for an object whose members we do not choose

_encode_sorted = msgspec.json.Encoder(order="sorted").encode
_decode_without_floats = msgspec.json.Decoder(float_hook=lambda text: None).decode
_NUMBERS_ALIKE = bytes.maketrans(b"123456789:[-", b"000000000,,,")


def canonical(value: Any) -> bytes:
    """Serialise ``value``, by msgspec where its output is the RFC's, which is some 40 times faster."""
    try:
        return _encode_sorted(value) if _is_plain(value) else rfc8785.dumps(value)
    except (rfc8785.CanonicalizationError, UnicodeEncodeError) as error:
        raise InvalidInput(f"The value cannot be written as canonical JSON: {error}") from error


def is_plainly_canonical(text: bytes) -> bool:
    """A quick test for JSON in ASCII with no fraction and no long number. False leaves the question open."""
    if not text.isascii() or b"," + b"0" * 16 in b"," + text.translate(_NUMBERS_ALIKE):
        return False
    try:
        return _encode_sorted(_decode_without_floats(text)) == text
    except (ValueError, RecursionError):
        return False


def _is_plain(value: Any) -> bool:
    """msgspec differs from the RFC on floats, unsafe integers and the order of non-ASCII keys."""
    kind = type(value)
    if kind is dict:
        for member in value.values():
            if type(member) is not str and not _is_plain(member):
                return False
        try:
            return "".join(value).isascii()
        except TypeError:
            return False
    if kind is list or kind is tuple:
        return all(map(_is_plain, value))
    if kind is int:
        return bool(-MAX_SAFE_INTEGER <= value <= MAX_SAFE_INTEGER)
    return kind is str or kind is bool or value is None
