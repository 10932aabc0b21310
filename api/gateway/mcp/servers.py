"""The two kinds of MCP server behind the gateway. Each takes one message, and gives those that come of it."""

import asyncio
import itertools
import os
import secrets
import signal
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import httpx2
import msgspec

from counterfoil.api.gateway.config import McpUpstream
from counterfoil.api.gateway.credentials.broker import Injection
from counterfoil.api.gateway.credentials.kinds import Secret
from counterfoil.api.gateway.ledger_client import Holder, LedgerClient
from counterfoil.api.gateway.mcp.messages import LISTEN
from counterfoil.api.gateway.rest.proxy import BadUpstream, send
from counterfoil.ledger.errors import NotFound, Overloaded, Unavailable
from counterfoil.ledger.format.canonical import Json

MAX_MESSAGE_BYTES = 16 * 2**20
MAX_PROCESSES = 32
MAX_WAITING_MESSAGES = 256
IDLE_SECONDS = 600

_INHERITED = ("HOME", "LANG", "PATH", "TMPDIR")
_SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"  # in `_meta`: the id of the request that listens


@dataclass
class Exchange:
    """One message on its way. ``status`` and ``session`` are known by the time that the first reply is."""

    holder: Holder
    message: Json | None  # None ends the session
    session: str | None
    headers: Mapping[str, str]
    injection: Injection = field(default_factory=lambda: Injection({}, []))
    status: int = 200

    def is_answered_by(self, reply: Json) -> bool:
        return "method" not in reply and (self.status >= 400 or reply.get("id") == (self.message or {}).get("id"))


class OverHttp:
    def __init__(self, upstream: McpUpstream, transport: httpx2.AsyncHTTPTransport) -> None:
        self._upstream, self._transport = upstream, transport

    async def replies(self, exchange: Exchange) -> AsyncGenerator[Json]:
        headers = {"accept": "application/json, text/event-stream", "content-type": "application/json"}
        headers |= {**exchange.headers, **exchange.injection.headers, "accept-encoding": "identity"}
        headers |= {"mcp-session-id": exchange.session} if exchange.session else {}
        method, body = ("POST", msgspec.json.encode(exchange.message)) if exchange.message else ("DELETE", None)
        request = httpx2.Request(method, str(self._upstream.url), headers=headers, content=body)
        async with aclosing(await send(self._transport, request, self._upstream.timeout_seconds)) as response:
            if response.status_code in (401, 403) or response.is_redirect:
                raise Unavailable(f"It refuses the gateway's credential, or has moved (HTTP {response.status_code}).")
            exchange.status, exchange.session = response.status_code, response.headers.get("mcp-session-id")
            streams, pending = response.headers.get("content-type", "").startswith("text/event-stream"), b""
            async for chunk in response.aiter_bytes():
                pending += chunk
                if len(pending) > MAX_MESSAGE_BYTES:
                    raise BadUpstream(f"It sent a message of over {MAX_MESSAGE_BYTES >> 20} MB.")
                *events, pending = pending.replace(b"\r\n", b"\n").split(b"\n\n") if streams else [pending]
                for event in events:
                    if data := b"\n".join(line[5:] for line in event.split(b"\n") if line.startswith(b"data:")).strip():
                        yield _message(data)
            if not streams and "json" in response.headers.get("content-type", "") and pending:
                yield _message(pending)

    async def sweep(self, ledger_client: LedgerClient) -> None:
        """It keeps nothing for a task."""

    async def close(self) -> None:
        """It holds nothing."""


class OverStdio:
    """Each session has a process, as has each task's share of the stateless protocol, so agents share nothing."""

    def __init__(self, upstream: McpUpstream, folder: Path) -> None:
        self._upstream, self._folder = upstream, folder
        self._processes: dict[tuple[Holder, str | None], _Process] = {}
        self._starting = asyncio.Lock()

    async def replies(self, exchange: Exchange) -> AsyncGenerator[Json]:
        message, known = exchange.message, self._processes.get((exchange.holder, exchange.session))
        if message and message.get("method") == "initialize":
            exchange.session = secrets.token_hex(16)
        elif exchange.session and not (known and known.is_alive):
            raise NotFound("That session has ended.")
        if message is None:
            await self._stop((exchange.holder, exchange.session))
            return
        process = await self._process_for((exchange.holder, exchange.session))
        exchange.injection = Injection({}, process.secrets)
        exchange.status = 200 if {"id", "method"} <= message.keys() else 202
        async with aclosing(process.replies(message, self._upstream.timeout_seconds)) as replies:
            async for reply in replies:
                yield reply

    async def sweep(self, ledger_client: LedgerClient) -> None:
        for key, process in list(self._processes.items()):
            if not (
                process.is_busy or await ledger_client.is_active(key[0].agent_id, key[0].task_id) or process.is_busy
            ):
                await self._stop(key)

    async def close(self) -> None:
        for key in list(self._processes):
            await self._stop(key)

    async def _process_for(self, key: tuple[Holder, str | None]) -> "_Process":
        async with self._starting:
            for other, process in list(self._processes.items()):
                idle = other != key and not process.waiting and time.monotonic() - process.used > IDLE_SECONDS
                if idle or not process.is_alive:
                    await self._stop(other)
            if key not in self._processes:
                if len(self._processes) >= MAX_PROCESSES:
                    raise Overloaded(f"It already runs for {MAX_PROCESSES} sessions.")
                self._processes[key] = await self._start()
            return self._processes[key]

    async def _start(self) -> "_Process":
        settings = self._upstream.env
        given = {name: value.read() if isinstance(value, Secret) else value for name, value in settings.items()}
        try:
            child = await asyncio.create_subprocess_exec(
                *self._upstream.command,
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.DEVNULL,  # it could print its secrets
                env={**{name: os.environ[name] for name in _INHERITED if name in os.environ}, **given},
                cwd=self._folder,
                limit=MAX_MESSAGE_BYTES,
                start_new_session=True,
            )
        except OSError as error:
            raise Unavailable(f"Its command cannot be run: {error.strerror}.") from None
        return _Process(child, [given[name] for name, value in settings.items() if isinstance(value, Secret)])

    async def _stop(self, key: tuple[Holder, str | None]) -> None:
        if process := self._processes.pop(key, None):
            await process.stop()


@dataclass
class _Waiting:
    message: Json
    replies: asyncio.Queue[Json | None] = field(default_factory=asyncio.Queue)

    @property
    def listens(self) -> bool:
        return self.message.get("method") == LISTEN


class _Process:
    """Requests get ids of ours, since two clients under one task may choose the same."""

    def __init__(self, child: asyncio.subprocess.Process, secrets: list[str]) -> None:
        self.secrets, self.used = secrets, time.monotonic()
        self.waiting: dict[int, _Waiting] = {}
        self._child, self._ids = child, itertools.count(1)
        self._reading = asyncio.create_task(self._read())

    @property
    def is_alive(self) -> bool:
        return not self._reading.done()

    @property
    def is_busy(self) -> bool:
        """A call that was allowed may finish. A subscription never would."""
        return not all(one.listens for one in self.waiting.values())

    async def replies(self, message: Json, seconds: float) -> AsyncGenerator[Json]:
        self.used = time.monotonic()
        if not {"id", "method"} <= message.keys():
            if message.get("method") == "notifications/cancelled":
                named = message.get("params", {}).get("requestId")
                message = _cancellation(next((n for n, one in self.waiting.items() if one.message["id"] == named), 0))
            self._write(message)
            return
        number = next(self._ids)
        waiting = self.waiting[number] = _Waiting(message)
        self._write({**message, "id": number})
        try:
            while reply := await asyncio.wait_for(waiting.replies.get(), seconds):
                if waiting.listens:
                    if reply.get("method") == "notifications/cancelled":
                        raise BadUpstream("It ended the subscription. Listen again.")
                    _rename_subscription(reply, message["id"])
                if "method" not in reply:
                    del self.waiting[number]
                    yield {**reply, "id": message["id"]}
                    return
                yield reply
            raise BadUpstream("Its process ended. Run its command yourself to see why.")
        except TimeoutError:
            raise BadUpstream(f"It was silent for {seconds:g} s.") from None
        finally:
            if self.waiting.pop(number, None):
                self._write(_cancellation(number))

    async def stop(self) -> None:
        if self._child.stdin:
            self._child.stdin.close()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._child.wait(), 2)
        if self._child.returncode is None:
            os.killpg(self._child.pid, signal.SIGKILL)
            await self._child.wait()

    def _write(self, message: Json) -> None:
        if (pipe := self._child.stdin) and not pipe.is_closing():
            if pipe.transport.get_write_buffer_size() > MAX_MESSAGE_BYTES:
                pipe.close()  # it has stopped reading
            else:
                pipe.write(msgspec.json.encode(message) + b"\n")

    async def _read(self) -> None:
        with suppress(ValueError):  # a line over the limit
            while self._child.stdout and (line := await self._child.stdout.readline()):
                with suppress(BadUpstream):
                    reply = _message(line)
                    waiting = self._addressee(reply)
                    if waiting and ("method" not in reply or waiting.replies.qsize() < MAX_WAITING_MESSAGES):
                        waiting.replies.put_nowait(reply)
        for waiting in self.waiting.values():
            waiting.replies.put_nowait(None)

    def _addressee(self, reply: Json) -> _Waiting | None:
        """A message of the server's own goes with the request that it reports on, or else with the latest call."""
        if "method" not in reply:
            return self._numbered(reply.get("id"))
        if (subscription := _inside(reply, "params", "_meta", _SUBSCRIPTION)) is not None:
            return self._numbered(subscription)
        named = self._numbered(_inside(reply, "params", "requestId"))
        if reply["method"] == "notifications/cancelled" and named and named.listens:
            return named
        token = _inside(reply, "params", "progressToken")
        latest_first = [one for one in reversed(self.waiting.values()) if not one.listens]
        about = [one for one in latest_first if _inside(one.message, "params", "_meta", "progressToken") == token]
        return next(iter(about if token is not None else latest_first), None)

    def _numbered(self, number: object) -> _Waiting | None:
        return self.waiting.get(number) if type(number) is int else None


def _rename_subscription(reply: Json, request_id: str | int) -> None:
    meta = _inside(reply, "params" if "method" in reply else "result", "_meta")
    if isinstance(meta, dict) and _SUBSCRIPTION in meta:
        meta[_SUBSCRIPTION] = request_id


def _inside(document: Any, *names: str) -> Any:
    for name in names:
        document = document.get(name) if isinstance(document, dict) else None
    return document


def _cancellation(number: int) -> Json:
    return {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": number}}


def _message(data: bytes) -> Json:
    try:
        return msgspec.json.decode(data, type=dict[str, Any])
    except (ValueError, RecursionError):
        raise BadUpstream("It sent something that is not a JSON-RPC message.") from None
