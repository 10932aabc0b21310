"""The only way out of a sandbox with no network. Each request is a decision, and tunnels end with the task."""

import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from typing import NamedTuple

from counterfoil.api.sandbox.egress import Destination, address_fault, destination
from counterfoil.api.service.deciding.operations import Decided
from counterfoil.ledger.errors import CounterfoilError, InvalidInput
from counterfoil.ledger.format.canonical import Json

GATEWAY_HOST = "gateway"
MAX_CONNECTIONS = 256
MAX_HEAD_BYTES = 65_536
HEAD_SECONDS = 30
CONNECT_SECONDS = 10
WATCH_SECONDS = 0.5


class Authority(NamedTuple):
    decide: Callable[[Destination], Decided]
    is_active: Callable[[], bool]
    refused: Callable[[Json], None]
    gateway: tuple[str, int] | None


class Proxy:
    def __init__(self, listener: socket.socket, authority: Authority) -> None:
        self._listener, self._authority = listener, authority
        self._room, self._closed = threading.BoundedSemaphore(MAX_CONNECTIONS), threading.Event()
        self._open: set[socket.socket] = set()
        for work in (self._accept, self._watch):
            threading.Thread(target=work, daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self._cut([self._listener, *self._open])
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while self._room.acquire():
                threading.Thread(target=self._serve, args=self._listener.accept()[:1], daemon=True).start()

    def _watch(self) -> None:
        while not self._closed.wait(WATCH_SECONDS):
            tunnels = list(self._open)
            try:
                active = not tunnels or self._authority.is_active()
            except CounterfoilError:
                active = False
            self._cut([] if active else tunnels)

    def _serve(self, client: socket.socket) -> None:
        try:
            with client, suppress(OSError):
                try:
                    head, rest = _read_head(client)
                    self._carry(client, destination(head), rest)
                except InvalidInput as error:
                    _answer(client, 400, str(error))
        finally:
            self._room.release()

    def _carry(self, client: socket.socket, wanted: Destination, rest: bytes) -> None:
        gateway, name = self._authority.gateway, f"[{wanted.host}]" if ":" in wanted.host else wanted.host
        try:
            # The gateway decides each call for itself.
            places = [gateway] if gateway and (wanted.host, wanted.port) == (GATEWAY_HOST, 80) else self._places(wanted)
            upstream = _connect(places)
        except _Refused as refusal:
            fields = {"axis": "egress", "operation": wanted.method, "target": f"{wanted.host}:{wanted.port}"}
            self._authority.refused(fields | {"native_error": f"403 {refusal}"})
            return _answer(client, 403, f"Denied: {refusal}.")
        except (OSError, UnicodeError) as error:
            return _answer(client, 502, f"It was allowed, but cannot be reached: {error}.")
        with upstream:
            self._open |= (pair := {client, upstream})
            try:
                if wanted.method == "CONNECT":
                    client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
                else:
                    upstream.sendall(wanted.head(name + f":{wanted.port}" * (wanted.port != 80)))
                upstream.sendall(rest)
                threading.Thread(target=_pour, args=(client, upstream), daemon=True).start()
                _pour(upstream, client)
            finally:
                self._open -= pair
                self._cut(list(pair))
        return None

    def _places(self, wanted: Destination) -> list[tuple[str, int]]:
        """The name is looked up only after ALLOW, since a lookup carries data out too, and only once."""
        try:
            answer = self._authority.decide(wanted)
        except CounterfoilError:
            raise _Refused("The ledger could not decide") from None
        if answer["decision"] != "ALLOW":
            raise _Refused(answer["reason"])
        found = [str(one[4][0]) for one in socket.getaddrinfo(wanted.host, wanted.port, type=socket.SOCK_STREAM)]
        if fault := address_fault(wanted.host, found):
            raise _Refused(fault)
        return [(address, wanted.port) for address in found[:4]]

    @staticmethod
    def _cut(sockets: list[socket.socket]) -> None:
        for one in sockets:
            with suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)


class _Refused(Exception):
    pass


def _read_head(client: socket.socket) -> tuple[bytes, bytes]:
    data, deadline = b"", time.monotonic() + HEAD_SECONDS
    client.settimeout(HEAD_SECONDS)
    while b"\r\n\r\n" not in data:
        if len(data) > MAX_HEAD_BYTES or time.monotonic() > deadline or not (chunk := client.recv(8_192)):
            raise InvalidInput("The request's head is too long, too slow or cut short.")
        data += chunk
    client.settimeout(None)
    head, _, rest = data.partition(b"\r\n\r\n")
    return head, rest


def _connect(places: list[tuple[str, int]]) -> socket.socket:
    for place in places[:-1]:
        with suppress(OSError):
            return _connect([place])
    upstream = socket.create_connection(places[-1], CONNECT_SECONDS)
    upstream.settimeout(None)
    return upstream


def _pour(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while chunk := source.recv(65_536):
            target.sendall(chunk)
        target.shutdown(socket.SHUT_WR)


def _answer(client: socket.socket, status: int, text: str) -> None:
    body = f"{text}\n".encode()
    head = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    client.sendall(head.encode() + body)
