"""Child processes. None is given the passphrase or an API key, having no use for them."""

import os
import subprocess
import sys
import threading
from typing import Any
from weakref import WeakSet

from counterfoil.api.variables import Variable

# As `-m` does, but without searching the modules for cycles again and again while they load.
_RUN = "import gc, runpy, sys; gc.set_threshold(50_000); runpy.run_module(sys.argv.pop(1), None, '__main__', True)"
_PIPES = subprocess.PIPE, subprocess.PIPE


def start_child(module: str, *arguments: str, pipes: tuple[Any, Any] = _PIPES) -> "subprocess.Popen[bytes]":
    environment = {name: value for name, value in os.environ.items() if not name.startswith("COUNTERFOIL_")}
    environment |= {name: os.environ[name] for name in [str(Variable.LOG_FORMAT)] if name in os.environ}
    command = [sys.executable, "-P", "-c", _RUN, f"counterfoil.api.{module}", *arguments]
    return subprocess.Popen(command, 0, stdin=pipes[0], stdout=pipes[1], env=environment)


class Workers:
    """Each answers one question. Loading one takes longer than most questions do, so a spare can be kept ready."""

    def __init__(self, postgres: bool) -> None:
        self._arguments = ["postgres"] * postgres
        self._spare: subprocess.Popen[bytes] | None = None
        self._taken: WeakSet[subprocess.Popen[bytes]] = WeakSet()
        self._wanted = False
        self._turn = threading.Lock()

    def keep_spare(self) -> None:
        self._wanted = True
        self.refill()

    def take(self) -> "subprocess.Popen[bytes]":
        with self._turn:
            spare, self._spare = self._spare, None
        if spare is None or spare.poll() is not None:
            _dismiss(spare)
            spare = start_child("service.forensics.worker", *self._arguments)
        with self._turn:
            self._taken.add(spare)
        return spare

    def refill(self) -> None:
        with self._turn:
            if self._wanted and self._spare is None:
                self._spare = start_child("service.forensics.worker", *self._arguments)

    def close(self) -> None:
        with self._turn:
            spare, self._spare, self._wanted = self._spare, None, False
            for worker in self._taken:  # such as a SQL rule's, which would run on to its deadline
                worker.kill()
        _dismiss(spare)


def _dismiss(worker: "subprocess.Popen[bytes] | None") -> None:
    if worker:
        with worker:
            worker.kill()
