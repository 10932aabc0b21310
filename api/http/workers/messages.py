"""What a front process and the ordering process say to each other. A ``number`` pairs a request with its answer."""

from typing import Any

import msgspec

from counterfoil.api.http.wire import Headers
from counterfoil.api.service.deciding.asked import Asked


class Orders(msgspec.Struct, frozen=True):
    """What a front process is started with."""

    connections: int
    tls_files: list[str | None] | None


class _Message(msgspec.Struct, frozen=True, array_like=True, gc=False):
    number: int


class Read(_Message, frozen=True, tag=0):
    """Calls that the front has read and checked. The key is still only a claim."""

    key_id: str
    api_key: str
    traceparent: str | None
    calls: list[Asked]


class Unread(_Message, frozen=True, tag=1):
    """A request whose key is new to the front, or that has something wrong. The ordering process reads it."""

    is_batch: bool
    headers: Headers
    body: bytes


class Decided(_Message, frozen=True, tag=2):
    decisions: list[Any]


class Written(_Message, frozen=True, tag=3):
    """A whole HTTP response, and who the caller turned out to be."""

    response: bytes
    party: str
