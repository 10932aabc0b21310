"""The two clients. They have the same methods, and differ only in how they wait."""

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
from typing import Any, Self

import anyio
import httpx2

from counterfoil.api.sdk.connection import Call
from counterfoil.api.sdk.decision import Commit
from counterfoil.api.sdk.guarding import Lock
from counterfoil.api.sdk.methods import Methods
from counterfoil.api.sdk.steps import awaiting, blocking


class Client(Methods[AbstractContextManager[Commit]]):
    """A connection to a ledger, which threads may share. Nothing is cached.

    ``url``, ``api_key`` and ``verifier_key`` default to COUNTERFOIL_URL, COUNTERFOIL_API_KEY and
    COUNTERFOIL_VERIFIER_KEY. With the last, each decision's signature is checked.
    """

    _AWAITS, _POOL = False, httpx2.Client

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def _send(self, call: Call) -> Any:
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
    """``Client`` for asyncio: the same calls, awaited."""

    _AWAITS, _POOL = True, httpx2.AsyncClient

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._http.aclose()

    async def _send(self, call: Call) -> Any:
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
