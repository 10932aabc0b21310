"""The client that awaits."""

import inspect
import logging
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import aclosing, asynccontextmanager
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack, cast

import anyio
import httpx2

from counterfoil.api.sdk import calls, deciding
from counterfoil.api.sdk.calls import Call, Committing, Json
from counterfoil.api.sdk.connection import Connection
from counterfoil.api.sdk.deciding import Derived, Steps
from counterfoil.api.sdk.decision import Commit, Decision, Denied
from counterfoil.ledger.errors import CounterfoilError

P = ParamSpec("P")
T = TypeVar("T")

log = logging.getLogger("counterfoil")


def _method(describe: Callable[P, Call[T]]) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._call(describe(*args, **kwargs))

    return deciding.named_as(describe, method)


class AsyncClient(Connection):
    """``Client`` for asyncio: the same calls, awaited."""

    def __init__(
        self, url: str | None = None, api_key: str | None = None, *, verifier_key: str | None = None, timeout: float = 5
    ) -> None:
        super().__init__(url, api_key, verifier_key, timeout)
        self._http = httpx2.AsyncClient()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._http.aclose()

    async def authorize(
        self, agent_id: str, task_id: str, action: str, resource: str, context: Json | None = None
    ) -> Decision:
        """It never raises: a timeout, a bad reply or a lost connection is a denial."""
        fields = deciding.fields_of(agent_id, task_id, action, resource, context=context)
        return await self._drive(deciding.authorize(self._trust, fields))

    async def require(
        self, agent_id: str, task_id: str, action: str, resource: str, context: Json | None = None
    ) -> Decision:
        """``authorize``, raising ``Denied`` unless the call is allowed."""
        if not (decision := await self.authorize(agent_id, task_id, action, resource, context)):
            raise Denied(decision)
        return decision

    async def commit(
        self, agent_id: str, task_id: str, action: str, resource: str, **options: Unpack[Committing]
    ) -> Commit:
        """``authorize`` for an action that has a contract. Give an ``idempotency_key`` to make a retry safe."""
        return await self._commit(agent_id, task_id, action, resource, **options)

    @asynccontextmanager
    async def locked_commit(
        self,
        connection: Any,
        select: str,
        parameters: Sequence[Any],
        *,
        agent_id: str,
        task_id: str,
        action: str,
        resource: str,
        args: Json | None = None,
    ) -> AsyncIterator[Commit]:
        """For the service that owns a resource in Postgres, through a psycopg AsyncConnection.

        It begins a transaction, locks the one row that ``select`` gives, and has the contract decided on its
        columns. The block then makes the change in that transaction, or ``Denied`` is raised.
        """
        deciding.require_own_transaction(connection)
        made, outcome = None, "failed"
        try:
            async with connection.transaction():
                cursor = await connection.execute(f"{select}\nFOR UPDATE", parameters)
                facts = deciding.locked_facts(cursor, await cursor.fetchmany(2))
                if not (made := await self._commit(agent_id, task_id, action, resource, args=args, facts=facts)):
                    raise Denied(made)
                yield made
                outcome = "unknown"  # if the COMMIT itself fails
                if connection.info.transaction_status == 3:  # an error was swallowed, so COMMIT will roll back
                    outcome = "failed"
            outcome = "done" if outcome == "unknown" else outcome
        finally:
            if made:
                await self._report(made, outcome, "")

    def guard(
        self, action: Derived, resource: Derived, *, agent_id: Derived, task_id: Derived
    ) -> Callable[[Callable[P, Coroutine[Any, Any, T]]], Callable[P, Coroutine[Any, Any, T]]]:
        """Decorate a tool, so that each call of it is required first and its outcome is reported after.

        Each field is a format string over the tool's arguments, such as ``"repo:{name}"``, or a function of them.
        """

        def decorate(tool: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, Coroutine[Any, Any, T]]:
            fields = deciding.call_of(tool, agent_id, task_id, action, resource)
            if not inspect.iscoroutinefunction(tool):
                raise TypeError("Guard a plain function with Client.")

            @wraps(tool)
            async def guarded(*args: P.args, **kwargs: P.kwargs) -> T:
                agent, task, doing, target = fields(*args, **kwargs)
                decision = await self.require(agent, task, doing, target, {"tool": tool.__name__})
                try:
                    result: T = await tool(*args, **kwargs)
                except BaseException as error:
                    with anyio.CancelScope(shield=True):
                        await self._report(decision, deciding.outcome_of(error), type(error).__name__)
                    raise
                await self._report(decision, "done", "")
                return result

            return guarded

        return decorate

    report_outcome = _method(calls.report_outcome)
    observe = _method(calls.observe)
    get_commit = _method(calls.get_commit)
    report_facts = _method(calls.report_facts)
    publish_contract = _method(calls.publish_contract)
    list_approvals = _method(calls.list_approvals)
    answer_approval = _method(calls.answer_approval)
    score_run = _method(calls.score_run)
    register_agent = _method(calls.register_agent)
    revoke_agent = _method(calls.revoke_agent)
    issue_task = _method(calls.issue_task)
    revoke_task = _method(calls.revoke_task)
    complete_task = _method(calls.complete_task)
    revoke_many = _method(calls.revoke_many)
    issue_key = _method(calls.issue_key)
    revoke_key = _method(calls.revoke_key)
    list_agents = _method(calls.list_agents)
    list_tasks = _method(calls.list_tasks)
    list_keys = _method(calls.list_keys)
    get_task = _method(calls.get_task)
    event = _method(calls.event)
    status = _method(calls.status)
    query = _method(calls.query)
    history = _method(calls.history)
    explain = _method(calls.explain)
    replay = _method(calls.replay)
    who_can = _method(calls.who_can)
    incident = _method(calls.incident)
    report = _method(calls.report)
    evidence = _method(calls.evidence)

    async def _commit(self, *call: str, **members: Any) -> Commit:
        return await self._drive(deciding.commit(self._trust, deciding.fields_of(*call, context=None) | members))

    async def _report(self, decision: Decision, outcome: Any, note: str) -> None:
        try:
            await self.report_outcome(decision, outcome, note=note)
        except CounterfoilError as error:  # the call has been made, so its result must not be lost
            log.warning("The outcome of event %s was not recorded: %s", decision.seq, error)

    async def _drive(self, steps: Steps[T]) -> T:
        try:
            call = next(steps)
            while True:
                try:
                    answer = await self._call(call)
                except Exception as error:
                    call = steps.throw(error)
                else:
                    call = steps.send(answer)
        except StopIteration as finished:
            return cast(T, finished.value)

    async def _call(self, call: Call[T]) -> T:
        body = bytearray()
        try:
            with anyio.fail_after(self._seconds(call)):
                async with aclosing(await self._http.send(self._request(call), stream=True)) as response:
                    async for chunk in response.aiter_raw():
                        self._grow(body, chunk)
        except (httpx2.HTTPError, OSError) as error:
            raise self._lost(error) from None
        return cast(T, self._answer(call, response, body))
