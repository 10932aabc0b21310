"""Sends the decisions that an async client's tasks ask for in one turn of the event loop as one request."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, NamedTuple

import msgspec

from counterfoil.api.sdk.connection import Call, ForeignAnswer
from counterfoil.api.service.deciding.operations import MAX_BATCHED, Authorize, AuthorizeBatch
from counterfoil.ledger.errors import Forbidden, InvalidInput, NotFound, Throttled, Unavailable

SINGLE = Authorize.ROUTE.split()[1]
# A larger request goes alone, so that a full batch is always within the server's limit.
MAX_BYTES = AuthorizeBatch.MAX_BYTES // MAX_BATCHED - 16

Send = Callable[[Call], Awaitable[Any]]


class _Waiting(NamedTuple):
    call: Call
    answer: asyncio.Future[Any]  # None tells its caller to ask alone


class Batches:
    """No call waits for a timer or for another's answer. Each gets the answer that it would have had alone."""

    def __init__(self) -> None:
        self.is_offered = True  # until the server turns out to have no such route
        self._open: dict[Hashable, list[_Waiting]] = {}
        self._sending: set[asyncio.Task[None]] = set()

    async def ask(self, call: Call, sender: Hashable, send: Send) -> Any:
        """Calls share a request only if they have the same ``sender``, which stands for its headers."""
        try:
            loop, fields = asyncio.get_running_loop(), msgspec.json.encode(call.fields)
        except (RuntimeError, TypeError, ValueError, OverflowError):  # under Trio, or `send` will say what is wrong
            return await send(call)
        if len(fields) > MAX_BYTES or not self.is_offered:
            return await send(call)
        if len(group := self._open.get(sender, [])) in (0, MAX_BATCHED):
            group = self._open[sender] = []
            self._sending.add(task := loop.create_task(self._send(group, sender, send)))
            task.add_done_callback(self._sending.discard)
        group.append(waiting := _Waiting(call, loop.create_future()))
        return await waiting.answer or await send(call)

    async def _send(self, group: list[_Waiting], sender: Hashable, send: Send) -> None:
        if self._open.get(sender) is group:
            del self._open[sender]
        group = [one for one in group if not one.answer.cancelled()]
        answers: list[Any] = [Unavailable("The client was stopped.")] * len(group)
        try:
            answers = await self._answers(group, send) if len(group) > 1 else [None] * len(group)
        except Exception as error:
            answers = [error] * len(group)
        finally:
            for one, answer in zip(group, answers, strict=True):
                if not one.answer.done():
                    (one.answer.set_exception if isinstance(answer, Exception) else one.answer.set_result)(answer)

    async def _answers(self, group: list[_Waiting], send: Send) -> list[Any]:
        try:
            answer = await send(Call.of(AuthorizeBatch, {"requests": [one.call.fields for one in group]}))
        except (InvalidInput, NotFound, Forbidden, Throttled) as refusal:  # none was decided, and one may be the cause
            self.is_offered &= not isinstance(refusal, NotFound)
            return [None] * len(group)
        except ForeignAnswer as refusal:
            if not 400 <= refusal.status < 500:
                raise
            self.is_offered = False  # a proxy that does not let it through
            return [None] * len(group)
        decisions = answer.get("decisions")
        if not (isinstance(decisions, list) and len(decisions) == len(group) and all(decisions)):
            raise Unavailable("The server did not answer each call of a batch.")
        return decisions
