"""Settings, and turning an operation into a request and a response into an answer. No I/O."""

import logging
import os
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import httpx2
import msgspec

from counterfoil.api.sdk import identity
from counterfoil.api.sdk.decision import Trust
from counterfoil.api.service.authority.operations import AdmitWorkload
from counterfoil.api.service.operation import WARNING_HEADER, Operation
from counterfoil.api.tls import ClientTls
from counterfoil.api.urls import require_http_url
from counterfoil.ledger.errors import InvalidInput, Unavailable, error_from
from counterfoil.ledger.format.canonical import Json
from counterfoil.ledger.format.notes import VerifierKey
from counterfoil.ledger.text import printable

MAX_ANSWER_BYTES = 64 * 2**20
MAX_WARNINGS = 100
ADMISSION = AdmitWorkload.ROUTE.split()[1]

log = logging.getLogger(__name__)


class ForeignAnswer(Unavailable):
    status = 0


class Call(NamedTuple):
    method: str
    path: str
    fields: Json = {}
    idempotency_key: str | None = None
    slow: bool = False
    raw: str | tuple[str, ...] = ()  # the media type of an answer that is bytes, and not a JSON object

    @classmethod
    def of(cls, kind: type[Operation[Any]], fields: Mapping[str, Any]) -> "Call":
        rest = {name: value for name, value in fields.items() if value is not None}
        method, path = re.sub(r"\{(\w+)\}", lambda name: _segment(rest.pop(name[1], "")), kind.ROUTE).split()
        return cls(method, path, rest, rest.pop("idempotency_key", None), kind.SLOW)


def _segment(value: object) -> str:
    if (name := str(value)) in ("", ".", "..") or "/" in name:
        raise InvalidInput(f"{name!r} is not an id.")
    return quote(name, safe="")


def _current_span() -> str | None:
    """Of a program that traces with OpenTelemetry. One that has not imported it has none."""
    trace = sys.modules.get("opentelemetry.trace")
    span = trace and trace.get_current_span().get_span_context()
    return f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}" if span and span.is_valid else None


class Connection:
    _POOL: Any
    _LOCK: Any
    _traceparent: str | None
    _NEEDS_KEY = True
    _SLOW_SECONDS = 120.0  # for a question about the past

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        verifier_key: str | None = None,
        timeout: float = 5,
        identity_token: str | Path | Callable[[], str] | None = None,
    ) -> None:
        if api_key and identity_token:
            raise InvalidInput("Pass `api_key` or `identity_token`, and not both.")
        if isinstance(identity_token, str) and identity_token.startswith("eyJ"):
            raise InvalidInput("`identity_token` is a file's path or a function, since the token itself soon expires.")
        if self._NEEDS_KEY:
            url = url or os.environ.get("COUNTERFOIL_URL")
            api_key = api_key or (None if identity_token else os.environ.get("COUNTERFOIL_API_KEY"))
            verifier_key = verifier_key or os.environ.get("COUNTERFOIL_VERIFIER_KEY")
        token = identity.token_file(identity_token) if isinstance(identity_token, str | Path) else identity_token
        token = token or (None if api_key else identity.from_environment())
        if not url or (self._NEEDS_KEY and not (api_key or token)):
            raise InvalidInput("Pass `url` and `api_key`, or set COUNTERFOIL_URL and COUNTERFOIL_API_KEY.")
        if api_key and not re.fullmatch(r"[!-~]+", api_key.strip()):
            raise InvalidInput("The API key holds characters that no API key has.")
        if not timeout > 0:
            raise InvalidInput("`timeout` is a number of seconds above 0.")
        self._url = str(require_http_url(url, "The ledger's URL (COUNTERFOIL_URL)")).rstrip("/")
        self._api_key, self._timeout = (api_key or "").strip(), timeout
        self._trust = Trust(VerifierKey.parse(verifier_key)) if verifier_key else None
        self._pass, self._renewing = token and identity.Pass(token), self._LOCK()
        self._tls, self._traceparent = ClientTls(), None
        self._warned: set[str] = set()
        self._http = self._POOL(verify=self._tls.verify)

    def _due(self, call: Call) -> identity.Pass | None:
        """The workload's key, if it has to be renewed before this call."""
        return self._pass if self._pass and self._pass.is_due and call.path != ADMISSION else None

    def _seconds(self, call: Call) -> float:
        return max(self._timeout, self._SLOW_SECONDS) if call.slow else self._timeout

    def _trace(self) -> str | None:
        return self._traceparent or _current_span()

    def _request(self, call: Call) -> httpx2.Request:
        # Nothing is decompressed, so that a limit on what is received is a limit on memory.
        headers = {"content-type": "application/json", "accept-encoding": "identity"}
        api_key = self._pass.api_key if self._pass else self._api_key
        headers |= {"authorization": f"Bearer {api_key}"} if api_key else {}
        headers |= {"traceparent": traceparent} if (traceparent := self._trace()) else {}
        self._tls.refresh()
        headers |= {"idempotency-key": call.idempotency_key} if call.idempotency_key else {}
        extensions = {"timeout": httpx2.Timeout(self._seconds(call), connect=self._timeout).as_dict()}
        try:
            given: Any = (
                {"params": call.fields} if call.method == "GET" else {"content": msgspec.json.encode(call.fields)}
            )
            return httpx2.Request(call.method, self._url + call.path, headers=headers, extensions=extensions, **given)
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            raise InvalidInput(f"The request cannot be sent: {error}.") from None

    def _answer(self, call: Call, response: httpx2.Response, body: bytearray) -> Any:
        for warning in response.headers.get_list(WARNING_HEADER):
            if warning not in self._warned and len(self._warned) < MAX_WARNINGS:
                self._warned.add(warning)
                log.warning("Warning: %s", printable(warning))
        if response.is_success and response.headers.get("content-type", "").startswith(call.raw):
            return bytes(body)
        try:
            answer = msgspec.json.decode(body, type=Json)
            if response.is_success and not call.raw:
                return answer
            raise error_from(str(answer["code"]), str(answer["detail"]))
        except (ValueError, KeyError, RecursionError):
            foreign = ForeignAnswer(
                f"{self._url} gave an answer (HTTP {response.status_code}) that is not Counterfoil's."
            )
            foreign.status = response.status_code
            raise foreign from None

    def _grow(self, body: bytearray, chunk: bytes) -> None:
        body += chunk
        if len(body) > MAX_ANSWER_BYTES:
            raise Unavailable(f"The answer is over {MAX_ANSWER_BYTES >> 20} MB.")

    def _lost(self, error: Exception) -> Unavailable:
        return Unavailable(f"No whole answer came from {self._url} in time: {str(error) or type(error).__name__}.")
