"""Messages between two of a server's processes, over a socket pair: four bytes of length, then a MessagePack list."""

import asyncio
from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

import msgspec

LENGTH_BYTES = 4

M = TypeVar("M")

_encode = msgspec.msgpack.Encoder().encode


def framed(value: object) -> bytes:
    body = _encode(value)
    return len(body).to_bytes(LENGTH_BYTES) + body


class Channel(asyncio.Protocol, Generic[M]):
    """What is sent in one turn of the loop goes in one write. A connection waits for one answer at a time."""

    def __init__(self, kind: Any, received: Callable[[M], None], lost: Callable[[], None]) -> None:
        self._decode: Callable[[bytearray], list[M]] = msgspec.msgpack.Decoder(list[kind]).decode
        self._received, self._lost = received, lost
        self._arrived, self._outgoing = bytearray(), list[object]()
        self.is_open = False
        self.silences = 0  # for a watcher to count up

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport, self.is_open = cast(asyncio.Transport, transport), True

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_open = False
        self._lost()

    def data_received(self, data: bytes) -> None:
        arrived, self.silences = self._arrived, 0
        arrived += data
        while len(arrived) >= (end := LENGTH_BYTES + int.from_bytes(arrived[:LENGTH_BYTES])):
            messages = self._decode(arrived[LENGTH_BYTES:end])
            del arrived[:end]
            for message in messages:
                self._received(message)

    def send(self, message: object, at_once: bool = False) -> None:
        if not self.is_open:
            raise ConnectionResetError
        self._outgoing.append(message)
        if at_once:
            self.flush()
        elif len(self._outgoing) == 1:
            asyncio.get_running_loop().call_soon(self.flush)

    def flush(self) -> None:
        """With nothing to send, this only shows that the process is alive."""
        if self.is_open and not self._transport.is_closing():
            self._transport.write(framed(self._outgoing))
        self._outgoing = []

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._transport.abort()
