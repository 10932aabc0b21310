"""Entry format 1: ``{"event":{...},"sig":"<base64>"}``. docs/reference/format.md is the specification."""

import binascii
import os
from collections.abc import Sequence
from hashlib import sha256
from typing import Annotated, Any, NamedTuple

import msgspec

from counterfoil.ledger.errors import InvalidInput, Tampered, TooLarge
from counterfoil.ledger.format.canonical import canonical, is_plainly_canonical
from counterfoil.ledger.format.ed25519 import verifies_quickly
from counterfoil.ledger.format.notes import VerifierKey

FORMAT_VERSION = 1
MAX_ENTRY_BYTES = 65_535
NO_PREVIOUS = "0" * 64
SALT_BYTES = 32

# The event types that the ledger itself understands.
LOG_CREATED = "log.created"
KEY_ROTATED = "log.key_rotated"
LOG_SUCCEEDED = "log.succeeded"
LOG_OFFLOADED = "log.offloaded"
LOG_EXPIRED = "log.expired"
UNDELIVERED = "answer.undelivered"
SYSTEM_ACTOR = "system"

_OPENING = b'{"event":'
_BEFORE_SIGNATURE = b',"sig":"'
_CLOSING = b'"}'
_BRACE = ord("{")
# A signature is always 88 characters, so the event's bytes are found without parsing.
_SIGNATURE_START = -(88 + len(_CLOSING))
_EVENT_START = len(_OPENING)
_EVENT_END = _SIGNATURE_START - len(_BEFORE_SIGNATURE)


class Event(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """The members are in canonical order, in which they are written."""

    actor: str
    data: msgspec.Raw
    key: str
    log: str
    prev: str
    private: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")] | None = None
    seq: int
    time: str
    type: str
    v: int


class Draft(NamedTuple):
    """An event before it has a place in the log.

    ``must_deliver`` marks one whose answer matters: if it is committed but the caller is told
    otherwise, the log says so in an ``answer.undelivered`` event.
    """

    type: str
    data: dict[str, Any]
    private: bytes | None = None
    must_deliver: bool = False
    erases: Sequence[int] = ()  # private parts to delete in the same commit


class Salted(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A private part before its event has a place."""

    salt: bytes
    part: bytes
    digest: str

    @classmethod
    def of(cls, part: bytes) -> "Salted":
        salt = os.urandom(SALT_BYTES)
        return cls(salt, part, sha256(salt + part).hexdigest())


class PrivatePart(NamedTuple):
    seq: int
    salt: bytes
    part: bytes

    @property
    def digest(self) -> str:
        return sha256(self.salt + self.part).hexdigest()

    def check(self, event: Event) -> None:
        self.check_against(event.private)

    def check_against(self, signed: str | None) -> None:
        if len(self.salt) != SALT_BYTES or self.digest != signed:
            raise Tampered(f"The private part of entry {self.seq} is not the one that was signed.", self.seq)


_encode = msgspec.json.Encoder().encode
_decode_event = msgspec.json.Decoder(Event).decode


def encode_event(event: Event) -> bytes:
    """Canonical, provided that ``data`` is: the other members are text and safe integers."""
    body = _encode(event)
    size = len(_OPENING) + len(body) - _EVENT_END
    if size > MAX_ENTRY_BYTES:
        raise TooLarge(f"The event would take {size:,} bytes, and an entry holds {MAX_ENTRY_BYTES:,}.")
    return body


def messages_of(bodies: Sequence[bytes]) -> list[bytes]:
    """What is signed for each encoded event."""
    context = _signed_message(b"", FORMAT_VERSION)
    return [context + body for body in bodies]


def entries_of(bodies: Sequence[bytes], signatures: Sequence[bytes]) -> list[bytes]:
    return [
        b"".join((_OPENING, body, _BEFORE_SIGNATURE, binascii.b2a_base64(signature, newline=False), _CLOSING))
        for body, signature in zip(bodies, signatures, strict=True)
    ]


def is_entry(record: bytes) -> bool:
    """Tells an entry from a checkpoint, which begins with an origin."""
    return record.startswith(b"{")


def event_bytes(entry: bytes) -> bytes:
    return entry[_EVENT_START:_EVENT_END]


def parse_entry(entry: bytes, seq: int | None) -> Event:
    """Read the entry found at position ``seq``, if that is known, without checking its signature or its place."""
    if len(entry) > MAX_ENTRY_BYTES:
        fault = f"is longer than {MAX_ENTRY_BYTES:,} bytes"
    elif (
        entry.startswith(_OPENING)
        and entry.endswith(_CLOSING)
        and entry[_EVENT_END:_SIGNATURE_START] == _BEFORE_SIGNATURE
    ):
        try:
            event = _decode_event(entry[_EVENT_START:_EVENT_END])
            if memoryview(event.data)[0] == _BRACE:
                return event
            fault = "has data that is not an object"
        except (ValueError, RecursionError) as error:
            fault = f"is malformed: {error}"
    else:
        fault = "is not an event followed by a signature"
    raise Tampered(f"{'An entry' if seq is None else f'Entry {seq}'} {fault}.", seq)


def parse_all(entries: Sequence[bytes]) -> tuple[list[bytes], list[Event]] | None:
    """Their event bytes and events, in half of ``parse_entry``'s time. None if that would refuse one."""
    frames = {(one[:_EVENT_START], one[_EVENT_END:_SIGNATURE_START], one[-2:]) for one in entries}
    if frames != {(_OPENING, _BEFORE_SIGNATURE, _CLOSING)} or max(map(len, entries)) > MAX_ENTRY_BYTES:
        return None
    bodies = [entry[_EVENT_START:_EVENT_END] for entry in entries]
    try:
        events = list(map(_decode_event, bodies))
    except (ValueError, RecursionError):
        return None
    return (bodies, events) if {memoryview(event.data)[0] for event in events} == {_BRACE} else None


def vouched_events(entries: Sequence[bytes]) -> list[Event]:
    """For entries that are known to parse."""
    return [_decode_event(entry[_EVENT_START:_EVENT_END]) for entry in entries]


def is_canonical(body: bytes) -> bool:
    """Parsers disagree on repeated keys, so a signed event with one could mean two things."""
    try:
        return canonical(msgspec.json.decode(body)) == body
    except (ValueError, InvalidInput, RecursionError):
        return False


def are_canonical(bodies: Sequence[bytes], events: Sequence[Event]) -> bool:
    """For what ``parse_all`` gave. An event that is written again as it was is canonical if its data is."""
    quickly = list(map(_encode, events)) == bodies and is_plainly_canonical(_encode([one.data for one in events]))
    return quickly or all(map(is_canonical, bodies))


def is_signed_by(entry: bytes, key: VerifierKey, version: int = FORMAT_VERSION) -> bool:
    encoded = entry[_SIGNATURE_START : -len(_CLOSING)]
    try:
        signature = binascii.a2b_base64(encoded)
    except binascii.Error:
        return False
    # Base64 can spell the same bytes in several ways, and only one of them was hashed into the tree.
    return binascii.b2a_base64(signature, newline=False) == encoded and verifies_quickly(
        key.public_key, _signed_message(event_bytes(entry), version), signature
    )


def bad_signature(seq: int) -> Tampered:
    return Tampered(f"Entry {seq} does not match its signature.", seq)


def _signed_message(body: bytes, version: int) -> bytes:
    return b"counterfoil/event/v%d\n%s" % (version, body)
