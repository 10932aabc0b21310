"""Runs the application under uvicorn until a signal stops it."""

import gc
import os
import resource
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import uvicorn

from counterfoil.api.background.bookkeeping import keeping_books
from counterfoil.api.http.app import Extras, create_app
from counterfoil.api.service.core import Service
from counterfoil.ledger.errors import InvalidInput

BACKLOG = 2_048
MAX_CONNECTIONS = 8_192
SPARE_DESCRIPTORS = 256
KEEP_ALIVE_SECONDS = 75
SHUTDOWN_SECONDS = 5


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        raise InvalidInput(
            f"Cannot listen on {host} port {port}: {error.strerror}. Choose another with --port."
        ) from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _connection_limit() -> int:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = MAX_CONNECTIONS + SPARE_DESCRIPTORS
    if 0 <= soft < wanted:
        soft = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    return max(soft - SPARE_DESCRIPTORS, soft // 4) if 0 <= soft < wanted else MAX_CONNECTIONS


def serve(service: Service, listener: socket.socket, extras: Extras, ready: Callable[[], None]) -> None:
    """``ready`` is called once the log has verified and the signing key is open."""
    service.signer()
    server = _configured(service, extras)

    def stop(*_: Any) -> None:
        server.should_exit = True

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    ready()
    with keeping_books(service):
        service.sequencer.start(server.serve([listener])).result()


@contextmanager
def serving(service: Service, listener: socket.socket, extras: Extras) -> Iterator[None]:
    """For a mirror, whose main thread has other work."""
    server = _configured(service, extras)
    running = service.sequencer.start(server.serve([listener]))
    try:
        yield
    finally:
        server.should_exit = True
        running.result()


def _configured(service: Service, extras: Extras) -> uvicorn.Server:
    service.sequencer.call(lambda batch: None)
    config = uvicorn.Config(
        create_app(service, extras),
        interface="asgi3",
        http=os.environ.get("XHTTP", "httptools"),
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        backlog=BACKLOG,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
    )
    # Requests make no cycles to speak of, so the collector need not run every few of them.
    gc.freeze()
    gc.set_threshold(50_000)
    return uvicorn.Server(config)
