"""Load at a fixed offered rate. A call is timed from when it was due, so a stall counts against all that it delays."""

import json
import random
import select
import socket
import time
from collections import deque
from contextlib import ExitStack
from itertools import accumulate, cycle

import httptools
import httpx2

from benchmarks.load import Calls

CONNECTIONS = 256
# A server that is this far behind has not kept up, and the rest is not sent.
MAX_BEHIND_SECONDS = 1.0


class _Connection:
    def __init__(self, stream: socket.socket, free: deque["_Connection"], waits: list[float]) -> None:
        self.stream, self.parser, self.due = stream, httptools.HttpResponseParser(self), 0.0
        self._free, self._waits = free, waits

    def on_message_complete(self) -> None:
        if self.parser.get_status_code() != 200:
            raise RuntimeError(f"A request got status {self.parser.get_status_code()}.")
        self._waits.append(time.perf_counter() - self.due)
        self._free.append(self)


def offer(url: str, calls: Calls, rate: int, seconds: float) -> list[float] | None:
    """Each call's wait in seconds, with Poisson arrivals. None if the server did not keep up."""
    where, chance, waits, free = httpx2.URL(url), random.Random(rate), list[float](), deque[_Connection]()
    requests = cycle([_request(where.path, *call) for call in calls])
    with ExitStack() as stack, select.epoll() as poll:
        connections = {}
        for _ in range(CONNECTIONS):
            stream = stack.enter_context(socket.create_connection((where.host, where.port)))
            connections[stream.fileno()] = _Connection(stream, free, waits)
            poll.register(stream, select.EPOLLIN)
        free.extend(connections.values())
        gaps = (chance.expovariate(rate) for _ in range(int(rate * seconds)))
        due = deque(accumulate(gaps, initial=time.perf_counter() + 0.2))
        while due or len(free) < CONNECTIONS:
            while due and free and due[0] <= time.perf_counter():
                (connection := free.popleft()).due = due.popleft()
                connection.stream.sendall(next(requests))
            if due and time.perf_counter() - due[0] > MAX_BEHIND_SECONDS:
                return None
            # Unlike epoll, select can wait for less than a millisecond.
            select.select([poll], [], [], max(due[0] - time.perf_counter(), 0) if due and free else 0.1)
            for descriptor, _ in poll.poll(0):
                if not (data := (connection := connections[descriptor]).stream.recv(65_536)):
                    raise RuntimeError("The server closed a connection.")
                connection.parser.feed_data(data)
    return waits


def _request(path: str, key: str, call: dict) -> bytes:
    body = json.dumps(call)
    headers = f"Host: bench\r\nAuthorization: Bearer {key}\r\nContent-Type: application/json"
    return f"POST {path} HTTP/1.1\r\n{headers}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
