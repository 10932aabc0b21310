"""The command line's backend when COUNTERFOIL_URL is set."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx2
import msgspec

from counterfoil.api.http.wire import ABOUT_HEADER, FORMAT_HEADER
from counterfoil.api.service.catalog import OPERATIONS
from counterfoil.api.service.forensics.asking import ARCHIVE_SECONDS, Download
from counterfoil.api.service.forensics.operations import MAX_ANALYSIS_SECONDS, Analysis
from counterfoil.api.service.requests import Erase, parse_request
from counterfoil.api.urls import require_http_url
from counterfoil.ledger.errors import InvalidInput, Tampered, Unauthenticated, Unavailable, error_from
from counterfoil.ledger.format.checkpoint import Checkpoint
from counterfoil.ledger.format.notes import VerifierKey
from counterfoil.ledger.format.tiles import TILE_WIDTH, tile_at, unpack_bundle
from counterfoil.ledger.verify.sources import Source
from counterfoil.projections.state.views import Json

CONNECT_SECONDS = 5
ANSWER_SECONDS = 30
MAX_ANSWER_BYTES = 64 * 2**20


class RemoteBackend:
    def __init__(self, url: str, api_key: str | None) -> None:
        require_http_url(url, "COUNTERFOIL_URL")
        if api_key and not re.fullmatch(r"[!-~]+", api_key.strip()):
            raise InvalidInput("COUNTERFOIL_API_KEY holds characters that no API key has.")
        self._url, self._has_key = url, bool(api_key)
        # Nothing is decompressed, so that a limit on what is received is a limit on memory.
        headers = {"Accept-Encoding": "identity", **({"Authorization": f"Bearer {api_key.strip()}"} if api_key else {})}
        self._client = httpx2.Client(base_url=url, headers=headers)

    def call(self, name: str, fields: Json, idempotency_key: str | None = None) -> Any:
        operation = OPERATIONS[name]
        request = parse_request(operation.request, fields)
        rest = msgspec.to_builtins(request)
        path = re.sub(r"\{(\w+)\}", lambda match: quote(str(rest.pop(match[1])), safe=""), operation.path)
        slow = isinstance(request, Analysis | Erase) or "archive" in name
        options: dict[str, Any] = {"params" if operation.method == "GET" else "json": rest}
        if idempotency_key is not None:
            options["headers"] = {"Idempotency-Key": idempotency_key.encode(errors="replace")}
        seconds = ARCHIVE_SECONDS + MAX_ANALYSIS_SECONDS if slow else ANSWER_SECONDS
        with self._request(operation.method, path, seconds, **options) as response:
            if FORMAT_HEADER in response.headers:
                return _download(response)
            body = _read(response)
        if response.headers.get("content-type", "").startswith("text/plain"):
            return body.decode(errors="replace")
        try:
            return msgspec.json.decode(body)
        except ValueError:
            raise self._not_ours(response) from None

    def get(self, path: str) -> bytes:
        with self._request("GET", path, ANSWER_SECONDS) as response:
            if not response.headers.get("content-type", "").startswith(("text/plain", "application/octet-stream")):
                raise self._not_ours(response)
            return _read(response)

    def checkpoint(self) -> str:
        return self.get("/log/checkpoint").decode(errors="replace")

    def witnessed(self) -> str:
        return self.get("/log/witnessed").decode(errors="replace")

    def trust(self) -> tuple[Sequence[VerifierKey], Sequence[Checkpoint]]:
        return [], []  # a server's word on its own key proves nothing

    def source(self) -> Source:
        return _TileSource(self)

    def close(self) -> None:
        self._client.close()

    @contextmanager
    def _request(self, method: str, path: str, seconds: float, **options: Any) -> Iterator[httpx2.Response]:
        try:
            timeout = httpx2.Timeout(seconds, connect=CONNECT_SECONDS)
            with self._client.stream(method, path, timeout=timeout, **options) as response:
                if response.status_code == 401 and not self._has_key:
                    raise Unauthenticated("The server needs an API key. Set COUNTERFOIL_API_KEY.")
                if not response.is_success:
                    try:
                        problem = msgspec.json.decode(_read(response))
                        raise error_from(str(problem["code"]), str(problem["detail"]))
                    except (ValueError, KeyError, TypeError):
                        raise self._not_ours(response) from None
                yield response
        except httpx2.HTTPError as error:
            raise Unavailable(f"No whole answer came from {self._url}: {error or type(error).__name__}.") from None

    def _not_ours(self, response: httpx2.Response) -> Unavailable:
        return Unavailable(f"{self._url} gave an answer (HTTP {response.status_code}) that is not Counterfoil's.")


class _TileSource(Source):
    def __init__(self, server: RemoteBackend) -> None:
        self._server = server
        self._note = server.checkpoint()

    def checkpoint(self) -> Checkpoint | None:
        return Checkpoint.parse(self._note) if self._note else None

    def entries(self, start: int = 0) -> Iterator[bytes]:
        size = checkpoint.size if (checkpoint := self.checkpoint()) else 0
        for number in range(start // TILE_WIDTH, -(-size // TILE_WIDTH) if start < size else 0):
            tile = tile_at(None, number, size)
            try:
                bundle = self._server.get(f"/log/tile/{tile.path}")
            except Tampered as refusal:  # the server's own opinion, which is not evidence
                raise Unavailable(f"The server gives out no entries. It says: {refusal}") from None
            entries = unpack_bundle(bundle)
            yield from entries[max(start - tile.start, 0) :]
            if len(entries) < tile.width:
                return


def _read(response: httpx2.Response) -> bytes:
    body = bytearray()
    for chunk in response.iter_raw():
        body += chunk
        if len(body) > MAX_ANSWER_BYTES:
            raise Unavailable(f"The server's answer is over {MAX_ANSWER_BYTES >> 20} MB.")
    return bytes(body)


def _download(response: httpx2.Response) -> Download:
    about = msgspec.json.decode(response.headers[ABOUT_HEADER])
    with tempfile.NamedTemporaryFile(prefix="counterfoil-", delete=False) as file:
        try:
            file.writelines(response.iter_raw())
        except BaseException:
            Path(file.name).unlink()
            raise
    return Download(Path(file.name), response.headers[FORMAT_HEADER], about)
