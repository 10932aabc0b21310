"""What both clients share: settings, and turning a call into a request and a response into an answer."""

import copy
import os
import re
from typing import Any, Self

import httpx2
import msgspec

from counterfoil.api.sdk.calls import QUESTION_SECONDS, Call
from counterfoil.api.sdk.decision import Trust
from counterfoil.api.urls import require_http_url
from counterfoil.ledger.errors import InvalidInput, Unavailable, error_from
from counterfoil.ledger.format.notes import VerifierKey

MAX_ANSWER_BYTES = 64 * 2**20


class Connection:
    def __init__(self, url: str | None, api_key: str | None, verifier_key: str | None, timeout: float) -> None:
        url, api_key = url or os.environ.get("COUNTERFOIL_URL"), api_key or os.environ.get("COUNTERFOIL_API_KEY")
        verifier_key = verifier_key or os.environ.get("COUNTERFOIL_VERIFIER_KEY")
        if not url or not api_key:
            raise InvalidInput("Pass `url` and `api_key`, or set COUNTERFOIL_URL and COUNTERFOIL_API_KEY.")
        if not re.fullmatch(r"[!-~]+", api_key.strip()):
            raise InvalidInput("The API key holds characters that no API key has.")
        if not timeout > 0:
            raise InvalidInput("`timeout` is a number of seconds above 0.")
        self._url = str(require_http_url(url, "The ledger's URL")).rstrip("/")
        self._api_key, self._timeout = api_key.strip(), timeout
        self._trust = Trust(VerifierKey.parse(verifier_key)) if verifier_key else None

    def _as(self, api_key: str) -> Self:
        """The same connections under another key, for a gateway."""
        other = copy.copy(self)
        other._api_key = api_key
        return other

    def _seconds(self, call: Call[Any]) -> float:
        return max(self._timeout, QUESTION_SECONDS) if call.slow else self._timeout

    def _request(self, call: Call[Any]) -> httpx2.Request:
        headers = {"authorization": f"Bearer {self._api_key}", "content-type": "application/json"}
        headers |= {"idempotency-key": call.idempotency_key} if call.idempotency_key else {}
        extensions = {"timeout": httpx2.Timeout(self._seconds(call)).as_dict()}
        try:
            given: Any = (
                {"params": call.fields} if call.method == "GET" else {"content": msgspec.json.encode(call.fields)}
            )
            return httpx2.Request(call.method, self._url + call.path, headers=headers, extensions=extensions, **given)
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            raise InvalidInput(f"The request cannot be sent as JSON: {error}.") from None

    def _answer(self, call: Call[Any], response: httpx2.Response, body: bytearray) -> Any:
        if call.wants_file and response.is_success and body.startswith(b"PK"):
            return bytes(body)
        try:
            answer = msgspec.json.decode(body, type=dict[str, Any])
            if response.is_success and not call.wants_file:
                return answer
            raise error_from(str(answer["code"]), str(answer["detail"]))
        except (ValueError, KeyError, RecursionError):
            status = response.status_code
            raise Unavailable(f"{self._url} gave an answer (HTTP {status}) that is not the ledger's.") from None

    def _grow(self, body: bytearray, chunk: bytes) -> None:
        body += chunk
        if len(body) > MAX_ANSWER_BYTES:
            raise Unavailable(f"The answer is over {MAX_ANSWER_BYTES >> 20} MB.")

    def _lost(self, error: Exception) -> Unavailable:
        return Unavailable(f"No whole answer came from {self._url} in time: {str(error) or type(error).__name__}.")
