"""TLS from PEM files, which are read again when they change. So a renewed certificate needs no restart."""

import logging
import os
import ssl
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import httpx2

from counterfoil.api.variables import Variable
from counterfoil.ledger.errors import InvalidInput

LOOK_SECONDS = 1.0

log = logging.getLogger(__name__)


class Renewed:
    """A context, made again when one of its files has changed. Until the new files work, the old context stays."""

    def __init__(self, paths: Sequence[Path | None], make: Callable[[], ssl.SSLContext]) -> None:
        self.paths, self._make = paths, make
        self._seen, self._due = self._stamps(), time.monotonic() + LOOK_SECONDS
        self._context = make()

    def current(self) -> ssl.SSLContext:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + LOOK_SECONDS
            if (found := self._stamps()) != self._seen:
                self._seen = found
                try:
                    self._context = self._make()
                    log.info("Read the renewed certificate.")
                except InvalidInput as error:
                    log.warning("Keeping the certificate that is in use. %s", error)
        return self._context

    def switching(self) -> ssl.SSLContext:
        """For a server that takes one context for good: each handshake moves to the current one."""
        self._context.sni_callback = lambda connection, name, first: setattr(connection, "context", self.current())
        return self._context

    def _stamps(self) -> list[tuple[int, int]]:
        """The time of any change, so that mending a file's owner or mode counts too."""
        with suppress(OSError):
            return [(found.st_ino, found.st_ctime_ns) for found in map(Path.stat, filter(None, self.paths))]
        return []


def server_tls(cert: Path | None, key: Path | None, client_ca: Path | None) -> Renewed | None:
    """With ``client_ca``, only callers with a certificate from it can connect."""
    if cert is None and (key or client_ca):
        raise InvalidInput("A TLS key or a client authority needs the server's own certificate too.")
    return Renewed([cert, key, client_ca], partial(_server_context, cert, key, client_ca)) if cert else None


def _server_context(cert: Path, key: Path | None, client_ca: Path | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.set_alpn_protocols(["http/1.1"])
    # A resumed session would pass over a change of authority.
    context.options |= ssl.OP_NO_TICKET
    context.num_tickets = 0
    if client_ca:
        context.verify_mode = ssl.CERT_REQUIRED
        _trust(context, client_ca)
    return _present(context, cert, key)


class ClientTls:
    """What the environment says to trust and to present. ``verify`` is for httpx."""

    def __init__(self) -> None:
        names = (Variable.CA_FILE, Variable.CLIENT_CERT_FILE, Variable.CLIENT_KEY_FILE)
        authority, self._cert, self._key = (Path(name) if (name := one.read(os.environ)) else None for one in names)
        if self._key and not self._cert:
            raise InvalidInput(f"{Variable.CLIENT_KEY_FILE} goes with {Variable.CLIENT_CERT_FILE}.")
        self.verify: ssl.SSLContext | bool = True
        self._renewed: Renewed | None = None
        self._tried: ssl.SSLContext | None = None
        if authority or self._cert:
            self.verify = ssl.create_default_context() if authority else httpx2.create_ssl_context()
            if authority:
                _trust(self.verify, authority)
        if cert := self._cert:
            self._renewed = Renewed(
                [cert, self._key], lambda: _present(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), cert, self._key)
            )
            self.refresh()

    def refresh(self) -> None:
        """Before a request. A pool keeps its context, so a certificate is tried on another and then put into that."""
        if self._renewed and self._cert and self._tried is not (tried := self._renewed.current()):
            self._tried = tried
            if isinstance(self.verify, ssl.SSLContext):
                _present(self.verify, self._cert, self._key)


def _present(context: ssl.SSLContext, cert: Path, key: Path | None) -> ssl.SSLContext:
    try:
        context.load_cert_chain(cert, key, password="")  # or it would ask the terminal
    except ssl.SSLError as error:
        cause = "they do not belong together" if "MISMATCH" in str(error) else "give both in unencrypted PEM"
        raise InvalidInput(f"The certificate in {cert} and the key in {key or cert} cannot be used: {cause}.") from None
    except OSError as error:
        raise InvalidInput(f"Cannot read {key if key and cert.exists() else cert}: {error.strerror}.") from None
    return context


def _trust(context: ssl.SSLContext, authorities: Path) -> None:
    try:
        context.load_verify_locations(authorities)
    except ssl.SSLError:
        raise InvalidInput(f"{authorities} holds no certificate in PEM.") from None
    except OSError as error:
        raise InvalidInput(f"Cannot read {authorities}: {error.strerror}.") from None
