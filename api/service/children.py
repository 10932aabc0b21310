"""Child processes. None is given the passphrase or an API key, having no use for them."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from counterfoil.api.service.forensics.forking import DONE
from counterfoil.api.variables import Variable
from counterfoil.ledger.errors import Unavailable

KILL_SECONDS = 5

# As `-m` does, but without searching the modules for cycles again and again while they load.
_RUN = "import gc, runpy, sys; gc.set_threshold(50_000); runpy.run_module(sys.argv.pop(1), None, '__main__', True)"
_PIPES = subprocess.PIPE, subprocess.PIPE


def start_child(module: str, *arguments: str, pipes: tuple[Any, Any] = _PIPES) -> "subprocess.Popen[bytes]":
    command = _command(module, *arguments)
    return subprocess.Popen(command, 0, stdin=pipes[0], stdout=pipes[1], env=_environment())


def _command(module: str, *arguments: str) -> list[str]:
    return [sys.executable, "-P", "-c", _RUN, f"counterfoil.api.{module}", *arguments]


def _environment() -> dict[str, str]:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("COUNTERFOIL_")}
    return environment | {name: os.environ[name] for name in [str(Variable.LOG_FORMAT)] if name in os.environ}


class Workers:
    """Each answers one question. Loading one takes longer than most questions do, so all are forks of one template.

    ``forensics/forking.py`` is the other end, and says what passes between the two.
    """

    def __init__(self, postgres: bool) -> None:
        self._arguments = ["postgres"] * postgres
        self._template: _Template | None = None
        self._turn = threading.Lock()

    def keep_spare(self) -> None:
        """Load the template now, and not when the first question comes."""
        with self._turn:
            self._template = self._template or _Template(self._arguments)

    def run(self, job: bytes, seconds: float) -> tuple[int, bytes]:
        """A new worker's exit status and output. However this ends, as with TimeoutError, the worker ends too."""
        deadline = time.monotonic() + seconds
        with self._forked() as (template, talk, leash):
            talk.settimeout(seconds)
            with suppress(ConnectionError):  # its status will say why
                talk.sendall(job)
            with suppress(OSError):
                talk.shutdown(socket.SHUT_WR)
            if (output := _read_all(talk, deadline)).endswith(DONE):
                return 0, output.removesuffix(DONE)
            status = _read_all(leash, deadline)
        if not status:
            self._dismiss(template)
        return int(status or -signal.SIGKILL), output

    def close(self) -> None:
        """It also ends any worker, such as a SQL rule's, which would run on to its deadline."""
        self._dismiss(self._template)

    @contextmanager
    def _forked(self) -> Iterator[tuple["_Template", socket.socket, socket.socket]]:
        (talk, far_talk), (leash, far_leash) = socket.socketpair(), socket.socketpair()
        with talk, leash:
            with far_talk, far_leash, self._turn:
                if not (self._template and self._template.order(far_talk, far_leash)):
                    if self._template:
                        self._template.end()
                    self._template = _Template(self._arguments)
                    if not self._template.order(far_talk, far_leash):
                        raise Unavailable("No process could be started to answer the question.")
                template = self._template
            try:
                yield template, talk, leash
            except BaseException:
                with suppress(OSError):  # its folder is about to be removed, so it should have stopped writing
                    leash.shutdown(socket.SHUT_WR)
                    _read_all(leash, time.monotonic() + KILL_SECONDS)
                raise

    def _dismiss(self, template: "_Template | None") -> None:
        with self._turn:
            if template and template is self._template:
                self._template = None
                template.end()


class _Template:
    def __init__(self, arguments: list[str]) -> None:
        self._orders, far = socket.socketpair()
        with far:  # in a group of its own, with its workers: Ctrl-C is the parent's to report
            command = _command("service.forensics.worker", *arguments)
            self._process = subprocess.Popen(
                command, stdin=far.fileno(), stdout=subprocess.DEVNULL, env=_environment(), process_group=0
            )

    def order(self, talk: socket.socket, leash: socket.socket) -> bool:
        """False if it has died."""
        try:
            return bool(socket.send_fds(self._orders, [b"?"], [talk.fileno(), leash.fileno()]))
        except ConnectionError:
            return False

    def end(self) -> None:
        """Nothing else waits for it, so until now its id cannot have passed to another process."""
        with suppress(ProcessLookupError, PermissionError):  # as systems variously say of a group that has died
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._orders.close()


def _read_all(source: socket.socket, deadline: float) -> bytes:
    pieces = []
    with suppress(ConnectionError):
        while (left := deadline - time.monotonic()) > 0:
            source.settimeout(left)
            if not (piece := source.recv(2**16)):
                break
            pieces.append(piece)
        else:
            raise TimeoutError
    return b"".join(pieces)
