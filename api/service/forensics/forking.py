"""The template: a process that has loaded all that questions need, and forks a fresh worker for each.

It is never shown a job or a reply, so no worker inherits anything of another's. An order is one byte on standard input,
which is a socket, with two more sockets attached:

- The *talk* becomes the worker's standard input and output. It ends with ``DONE`` if all went well, so that no one need
  wait while the worker's memory is taken down.
- The *leash* stays here, and is sent the worker's exit status. If its other end is shut first, the worker is killed.

When standard input closes, as it does when the server dies, every worker is killed and the template ends.
"""

import gc
import os
import selectors
import signal
import socket
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

DONE = b"\0"  # which no JSON holds


class Template:
    """The process must have only one thread, since a fork takes no other with it."""

    def __init__(self, work: Callable[[], None]) -> None:
        self._work = work
        self._orders = socket.socket(fileno=os.dup(0))
        self._woken, self._waker = socket.socketpair()
        self._leashes: dict[int, socket.socket] = {}  # by the id of a worker that has not been waited for
        self._watched = selectors.PollSelector()  # unlike epoll, it shares nothing with a fork

    def serve(self) -> NoReturn:
        gc.freeze()  # or a worker's first collection would copy every page
        self._waker.setblocking(False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._waker.fileno())
        for source in (self._orders, self._woken):
            self._watched.register(source, selectors.EVENT_READ)
        try:
            while self._step():
                pass
        finally:
            for pid in self._leashes:
                os.kill(pid, signal.SIGKILL)
        os._exit(0)

    def _step(self) -> bool:
        ready = [key for key, _ in self._watched.select()]
        for key in ready:
            if pid := key.data:  # its leash was let go
                self._watched.unregister(key.fileobj)
                os.kill(pid, signal.SIGKILL)
        if any(key.fileobj is self._woken for key in ready):
            self._woken.recv(4_096)
            self._report_ended()
        if any(key.fileobj is self._orders for key in ready):
            order, attached, _, _ = socket.recv_fds(self._orders, 1, 2)
            if not order:
                return False
            self._fork(*(socket.socket(fileno=one) for one in attached))
        return True

    def _report_ended(self) -> None:
        while self._leashes and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            pid, status = ended
            with self._leashes.pop(pid) as leash:
                with suppress(KeyError):
                    self._watched.unregister(leash)
                _report(leash, os.waitstatus_to_exitcode(status))

    def _fork(self, talk: socket.socket, leash: socket.socket) -> None:
        with talk:
            try:
                pid = os.fork()
            except OSError:  # no room for one more, which is no reason to end the others
                with leash:
                    return _report(leash, os.EX_OSERR)
            if not pid:
                self._become_worker(talk, leash)
        self._leashes[pid] = leash
        self._watched.register(leash, selectors.EVENT_READ, pid)
        return None

    def _become_worker(self, talk: socket.socket, leash: socket.socket) -> NoReturn:
        try:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for standard in (0, 1):
                os.dup2(talk.fileno(), standard)
            for inherited in (talk, leash, self._orders, self._woken, self._waker, *self._leashes.values()):
                inherited.close()
            self._work()
            with suppress(OSError):  # whoever asked has gone
                os.write(1, DONE)
                os.closerange(0, 2)
            os._exit(0)  # taking the interpreter down would cost a tenth of a second
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)


def _report(leash: socket.socket, status: int) -> None:
    with suppress(OSError):  # no one is waiting
        leash.sendall(b"%d" % status)
