"""cryptography and libsodium must agree, or one entry could be intact to one verifier and tampered to another."""

from hashlib import sha512

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from hypothesis import given
from hypothesis import strategies as st

from counterfoil.ledger.format.ed25519 import verifies, verifies_quickly
from counterfoil.ledger.keys.memory import SeedSigner

# The curve of RFC 8032, in affine coordinates.
P, ORDER = 2**255 - 19, 2**252 + 27742317777372353535851937790883648493
D = -121665 * pow(121666, -1, P) % P
NEUTRAL = (0, 1)


def add(a, b):
    t = D * a[0] * b[0] * a[1] * b[1]
    return (a[0] * b[1] + b[0] * a[1]) * pow(1 + t, -1, P) % P, (a[1] * b[1] + a[0] * b[0]) * pow(1 - t, -1, P) % P


def times(n, point):
    total = NEUTRAL
    for bit in f"{n:b}":
        total = add(add(total, total), point) if bit == "1" else add(total, total)
    return total


def point_at(y):
    square = (y * y - 1) * pow(D * y * y + 1, -1, P) % P
    root = pow(square, (P + 3) // 8, P)
    found = [x for x in (root, root * pow(2, (P - 1) // 4, P) % P) if x * x % P == square]
    return (found[0] if found[0] % 2 == 0 else P - found[0], y) if found else None


def encoded(point):
    return (point[1] | point[0] % 2 << 255).to_bytes(32, "little")


BASE = point_at(4 * pow(5, -1, P) % P)
EIGHTH = next(t for y in range(2, 99) if (p := point_at(y)) and times(4, t := times(ORDER, p)) != NEUTRAL)
SMALL = [times(n, EIGHTH) for n in range(8)]
SECRET, NONCE = 123456789, 987654321
KEY, R = times(SECRET, BASE), times(NONCE, BASE)


def signed(key, secret, r, nonce, message, extra=0):
    h = int.from_bytes(sha512(r + key + message).digest(), "little") % ORDER
    return key, message, r + ((nonce + h * secret) % ORDER + extra).to_bytes(32, "little")


def verdicts(key, secret, r, nonce, extra=0):
    """Over enough messages that the part of small order cancels for some of them."""
    cases = [signed(key, secret, r, nonce, b"%d" % number, extra) for number in range(48)]
    slow, quick = ([check(*case) for case in cases] for check in (verifies, verifies_quickly))
    assert slow == quick
    return set(slow)


def other_spellings(point):
    """With a y of P or more, or with the sign set on an x of 0."""
    values = [point[1] + P, point[1] + P | 1 << 255] * (point[1] < 19) + [point[1] | 1 << 255] * (point[0] == 0)
    return [value.to_bytes(32, "little") for value in values]


def test_an_honest_signature_passes_and_one_with_a_larger_s_fails():
    assert verdicts(encoded(KEY), SECRET, encoded(R), NONCE) == {True}
    assert verdicts(encoded(KEY), SECRET, encoded(R), NONCE, extra=ORDER) == {False}


@pytest.mark.parametrize("point", SMALL, ids=range(8))
def test_a_key_or_an_r_of_small_order_fails_however_it_is_spelled(point):
    for spelling in (encoded(point), *other_spellings(point)):
        assert verdicts(spelling, 0, encoded(R), NONCE) == {False}
        assert verdicts(encoded(KEY), SECRET, spelling, 0) == {False}
        assert verdicts(encoded(add(KEY, EIGHTH)), SECRET, spelling, 0) == {False}


def test_openssl_alone_would_take_such_a_key():
    key, message, signature = signed(encoded(NEUTRAL), 0, encoded(R), NONCE, b"anything")
    assert Ed25519PublicKey.from_public_bytes(key).verify(signature, message) is None


@pytest.mark.parametrize("point", SMALL[1:], ids=range(1, 8))
def test_points_of_mixed_order_get_the_cofactorless_verdict(point):
    assert verdicts(encoded(add(KEY, point)), SECRET, encoded(R), NONCE) == {True, False}
    assert verdicts(encoded(KEY), SECRET, encoded(add(R, point)), NONCE) == {False}


def test_a_key_that_is_no_point_and_signatures_of_the_wrong_length_fail():
    off_curve = next(y for y in range(2, 99) if point_at(y) is None).to_bytes(32, "little")
    assert verdicts(off_curve, SECRET, encoded(R), NONCE) == {False}
    key, message, signature = signed(encoded(KEY), SECRET, encoded(R), NONCE, b"message")
    for check in (verifies, verifies_quickly):
        assert not check(key, message, b"")
        assert not check(key, signature[-1:] + message, signature[:-1])
        assert not check(key, message[1:], signature + message[:1])


@given(st.binary(min_size=32, max_size=32), st.lists(st.binary(max_size=300), max_size=40))
def test_both_sign_alike(seed, messages):
    signer = SeedSigner("a.example/log", seed)
    assert signer.sign_all(messages) == [signer.sign(message) for message in messages]
