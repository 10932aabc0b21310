"""An MCP endpoint over Streamable HTTP, for both generations of the protocol. It goes by the body, never a header."""

import asyncio
import hmac
import secrets
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing

import httpx2
import msgspec
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from counterfoil.api.gateway.config import McpUpstream
from counterfoil.api.gateway.credentials.broker import Broker
from counterfoil.api.gateway.ledger_client import Holder, LedgerClient
from counterfoil.api.gateway.mapping import Refusal, Wanted
from counterfoil.api.gateway.mcp import messages
from counterfoil.api.gateway.mcp.servers import Exchange, OverHttp, OverStdio
from counterfoil.api.gateway.rest.proxy import BadUpstream, outcome_of, read_json
from counterfoil.api.gateway.scrubbing import Scrubber
from counterfoil.api.sdk.decision import Decision, Denied, refusal
from counterfoil.ledger.errors import CounterfoilError, Forbidden, InvalidInput, NotFound, Unavailable
from counterfoil.ledger.format.canonical import Json

RECHECK_SECONDS = 1.0  # how long a stream goes on without asking if its task is still active


class McpProxy:
    def __init__(
        self,
        name: str,
        upstream: McpUpstream,
        ledger_client: LedgerClient,
        broker: Broker,
        server: OverHttp | OverStdio,
    ) -> None:
        self.server = server
        self._name, self._upstream, self._ledger_client, self._broker = name, upstream, ledger_client, broker
        self._session_secret = secrets.token_bytes(32)

    async def answer(self, request: Request, holder: Holder) -> Response:
        if "origin" in request.headers:
            raise Forbidden("This endpoint is not for web pages.")
        if request.method not in ("POST", "DELETE"):
            return Response(status_code=405, headers={"allow": "POST, DELETE"})
        headers = {name: value for name, value in request.headers.items() if name.startswith("mcp-")}
        session = self._own_session(holder, headers.pop("mcp-session-id", None))
        try:
            message = messages.checked(await read_json(request)) if request.method == "POST" else None
        except (InvalidInput, Refusal) as error:
            return _json(400, messages.error({}, messages.INVALID_REQUEST, str(error)))
        if message and not messages.headers_agree(headers, message):
            return _json(400, messages.error(message, messages.HEADER_MISMATCH, "The headers disagree with the body."))
        if not (message or session):
            raise InvalidInput("Name the session to end.")
        exchange = Exchange(holder, message, session, headers)
        try:
            wanted, decisions = await self._admit(holder, message) if message else (None, [])
        except (Denied, Unavailable) as error:
            return _json(*_denial(exchange, error))
        replies = self._replies(exchange, wanted, decisions)
        first = await _first_unless_abandoned(request, replies)
        named = {"mcp-session-id": self._sealed(holder, exchange.session)} if exchange.session else {}
        if first is None or exchange.is_answered_by(first):
            await replies.aclose()
            body = first and _encoded(exchange, first)
            return Response(body, exchange.status, named, "application/json" if first else None)
        return StreamingResponse(self._stream(exchange, first, replies), 200, named, "text/event-stream")

    async def _admit(self, holder: Holder, message: Json) -> tuple[Wanted | None, list[Decision]]:
        method, params = message.get("method"), message.get("params", {})
        try:
            if wanted := messages.wanted_by(self._upstream, method, params):
                context = {"upstream": self._name, "method": method, "name": str(params.get("name", ""))[:256]}
                return wanted, await self._ledger_client.require(holder, wanted, context)
            if not await self._ledger_client.is_active(holder.agent_id, holder.task_id, holder.api_key):
                raise Refusal("The task is not active.")
            return None, []
        except Refusal as error:
            target = f"mcp:{self._name}/{params.get('name', '')}".removesuffix("/")
            raise await self._ledger_client.refuse(holder, method or "response", target, str(error)) from None

    async def _replies(
        self, exchange: Exchange, wanted: Wanted | None, decisions: list[Decision]
    ) -> AsyncGenerator[Json]:
        message, outcome = exchange.message or {}, "unknown"
        try:
            seq = decisions[0].seq if decisions else None
            exchange.injection = await self._broker.inject(self._upstream.credential, exchange.holder, wanted, seq)
            async with aclosing(self.server.replies(exchange)) as replies:
                async for reply in replies:
                    if exchange.is_answered_by(reply):
                        outcome = messages.outcome_in(reply)
                        yield await self._filtered(exchange.holder, message.get("method"), reply)
                        return
                    if "method" in reply:
                        yield reply
            if {"id", "method"} <= message.keys() and exchange.status != 404:
                raise BadUpstream(f"It ended with HTTP {exchange.status} and no result.")
        except (httpx2.HTTPError, CounterfoilError) as error:
            outcome, exchange.status = outcome_of(error), 404 if isinstance(error, NotFound) else 200
            cause = str(error) if isinstance(error, CounterfoilError) else f"{type(error).__name__}."
            yield messages.error(message, messages.INTERNAL_ERROR, f"The server {self._name} gave no answer. {cause}")
        finally:
            self._ledger_client.report(decisions, outcome)

    async def _stream(self, exchange: Exchange, first: Json, rest: AsyncGenerator[Json]) -> AsyncIterator[bytes]:
        holder, checked, reply = exchange.holder, time.monotonic(), first
        listens = (exchange.message or {}).get("method") == messages.LISTEN
        async with aclosing(rest):
            while True:
                yield b"event: message\ndata: %s\n\n" % _encoded(exchange, reply)
                if not (reply := await anext(rest, {})):
                    return
                if listens or ("method" in reply and time.monotonic() - checked > RECHECK_SECONDS):
                    try:
                        await self._admit(holder, {"method": "ping"})
                    except (Denied, Unavailable) as error:
                        yield b"event: message\ndata: %s\n\n" % msgspec.json.encode(_denial(exchange, error)[1])
                        return
                    checked = time.monotonic()

    async def _filtered(self, holder: Holder, method: str | None, reply: Json) -> Json:
        kind, result = messages.LISTS.get(method or ""), reply.get("result")
        if not isinstance(result, dict):
            return reply
        if result.keys() & {"cacheScope", "ttlMs"}:  # it is for this task alone, and only while that lasts
            result = {**result, "cacheScope": "private", "ttlMs": 0}
        if not kind:
            return {**reply, "result": result}
        listed = result[kind] if isinstance(result.get(kind), list) else []
        outlined = [(item, outline) for item in listed if (outline := messages.outline_of(self._upstream, kind, item))]
        possible = await self._ledger_client.possible(holder, [outline for _, outline in outlined])
        kept = [item for (item, _), allowed in zip(outlined, possible, strict=True) if allowed]
        return {**reply, "result": {**result, kind: kept}}

    def _sealed(self, holder: Holder, session: str) -> str:
        """So that a session cannot be used by another agent, or under another task."""
        seal = hmac.new(self._session_secret, f"{holder.agent_id}\n{holder.task_id}\n{session}".encode(), "sha256")
        return f"{session}.{seal.hexdigest()[:32]}"

    def _own_session(self, holder: Holder, sealed: str | None) -> str | None:
        session = sealed and sealed.rpartition(".")[0]
        if sealed and not hmac.compare_digest(sealed.encode(), self._sealed(holder, session or "").encode()):
            raise NotFound("That session has ended, or is not this task's.")
        return session


async def _first_unless_abandoned(request: Request, replies: AsyncGenerator[Json]) -> Json | None:
    """Hanging up is how a stateless client cancels."""

    async def hung_up() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    async def first() -> Json | None:
        return await anext(replies, None)

    tasks = reply, _ = asyncio.create_task(first()), asyncio.create_task(hung_up())
    await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    return None if reply.cancelled() else reply.result()


def _denial(exchange: Exchange, error: CounterfoilError) -> tuple[int, Json]:
    return messages.denial(exchange.message or {}, error.decision if isinstance(error, Denied) else refusal(error))


def _encoded(exchange: Exchange, reply: Json) -> bytes:
    return Scrubber(exchange.injection.secrets).clean(msgspec.json.encode(reply))


def _json(status: int, document: Json) -> Response:
    return Response(msgspec.json.encode(document), status, media_type="application/json")
