"""The two clients. They have the same methods, and differ only in how they wait."""

import threading
import time
from collections.abc import AsyncIterator, Awaitable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    aclosing,
    asynccontextmanager,
    closing,
    contextmanager,
)
from functools import cached_property
from typing import Any, Self

import anyio
import anyio.to_thread
import httpx2

from counterfoil.api.sdk.batching import SINGLE, Batches
from counterfoil.api.sdk.connection import ADMISSION, Call
from counterfoil.api.sdk.decision import Commit
from counterfoil.api.sdk.guarding import Lock
from counterfoil.api.sdk.methods import Methods
from counterfoil.api.sdk.steps import awaiting, blocking
from counterfoil.ledger.errors import CounterfoilError


class Client(Methods[AbstractContextManager[Commit]]):
    """A connection to a ledger, which threads may share. Nothing is cached.

    ``url``, ``api_key`` and ``verifier_key`` default to COUNTERFOIL_URL, COUNTERFOIL_API_KEY and
    COUNTERFOIL_VERIFIER_KEY. With the last, each decision's signature is checked.

    A workload gives ``identity_token`` in place of a key: the path of the file that holds its platform's token, or a
    function that returns one. The client then gets short-lived keys, and renews them.
    """

    _AWAITS, _POOL, _LOCK = False, httpx2.Client, staticmethod(threading.Lock)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def _send(self, call: Call) -> Any:
        if self._due(call):
            with self._renewing:
                if given := self._due(call):
                    try:
                        asked_at = given.begin()
                        given.take(self._send(Call("POST", ADMISSION, {"token": given.token()})), asked_at)
                    except CounterfoilError as error:
                        given.failed(error)
        deadline = time.monotonic() + self._seconds(call)
        try:
            with closing(self._http.send(self._request(call), stream=True)) as response:
                return self._read(call, response, deadline)
        except (httpx2.HTTPError, OSError) as error:
            raise self._lost(error) from None

    def _read(self, call: Call, response: httpx2.Response, deadline: float) -> Any:
        body = bytearray()
        for chunk in response.iter_raw():
            self._grow(body, chunk)
            if time.monotonic() > deadline:
                raise TimeoutError("it came too slowly")
        return self._answer(call, response, body)

    def _shielded(self, result: Any) -> Any:
        return result

    @contextmanager
    def _holding(self, lock: Lock) -> Iterator[Commit]:
        try:
            with lock.transaction():
                yield blocking(lock.decide)()
                lock.before_commit()
            lock.after_commit()
        finally:
            blocking(lock.report)()


class AsyncClient(Methods[AbstractAsyncContextManager[Commit]]):
    """``Client`` for asyncio: the same calls, awaited. Decisions that are asked for together go as one request."""

    _AWAITS, _POOL, _LOCK = True, httpx2.AsyncClient, anyio.Lock

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._http.aclose()

    @cached_property
    def _batches(self) -> Batches:
        return Batches()

    async def _send(self, call: Call) -> Any:
        if call.path == SINGLE:
            return await self._batches.ask(call, (self._api_key, id(self._pass), self._trace()), self._send_alone)
        return await self._send_alone(call)

    async def _send_alone(self, call: Call) -> Any:
        if self._due(call):
            async with self._renewing:
                if given := self._due(call):
                    try:
                        asked_at, token = given.begin(), await anyio.to_thread.run_sync(given.token)
                        given.take(await self._send(Call("POST", ADMISSION, {"token": token})), asked_at)
                    except CounterfoilError as error:
                        given.failed(error)
        body = bytearray()
        try:
            with anyio.fail_after(self._seconds(call)):
                async with aclosing(await self._http.send(self._request(call), stream=True)) as response:
                    async for chunk in response.aiter_raw():
                        self._grow(body, chunk)
        except (httpx2.HTTPError, OSError) as error:
            raise self._lost(error) from None
        return self._answer(call, response, body)

    async def _shielded(self, awaitable: Awaitable[Any]) -> None:
        """An outcome is reported even from a task that is being cancelled."""
        with anyio.CancelScope(shield=True):
            await awaitable

    @asynccontextmanager
    async def _holding(self, lock: Lock) -> AsyncIterator[Commit]:
        try:
            async with lock.transaction():
                yield await awaiting(lock.decide)()
                lock.before_commit()
            lock.after_commit()
        finally:
            await awaiting(lock.report)()
