"""The client that blocks."""

import inspect
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack, cast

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


def _method(describe: Callable[P, Call[T]]) -> Callable[Concatenate["Client", P], T]:
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._call(describe(*args, **kwargs))

    return deciding.named_as(describe, method)


class Client(Connection):
    """A connection to a ledger, which threads may share. Nothing is cached.

    ``url``, ``api_key`` and ``verifier_key`` default to COUNTERFOIL_URL, COUNTERFOIL_API_KEY and
    COUNTERFOIL_VERIFIER_KEY. With the last, each decision's signature is checked.
    """

    def __init__(
        self, url: str | None = None, api_key: str | None = None, *, verifier_key: str | None = None, timeout: float = 5
    ) -> None:
        super().__init__(url, api_key, verifier_key, timeout)
        self._http = httpx2.Client()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def authorize(
        self, agent_id: str, task_id: str, action: str, resource: str, context: Json | None = None
    ) -> Decision:
        """It never raises: a timeout, a bad reply or a lost connection is a denial."""
        fields = deciding.fields_of(agent_id, task_id, action, resource, context=context)
        return self._drive(deciding.authorize(self._trust, fields))

    def require(self, agent_id: str, task_id: str, action: str, resource: str, context: Json | None = None) -> Decision:
        """``authorize``, raising ``Denied`` unless the call is allowed."""
        if not (decision := self.authorize(agent_id, task_id, action, resource, context)):
            raise Denied(decision)
        return decision

    def commit(self, agent_id: str, task_id: str, action: str, resource: str, **options: Unpack[Committing]) -> Commit:
        """``authorize`` for an action that has a contract. Give an ``idempotency_key`` to make a retry safe."""
        return self._commit(agent_id, task_id, action, resource, **options)

    @contextmanager
    def locked_commit(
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
    ) -> Iterator[Commit]:
        """For the service that owns a resource in Postgres, through a psycopg Connection.

        It begins a transaction, locks the one row that ``select`` gives, and has the contract decided on its
        columns. The block then makes the change in that transaction, or ``Denied`` is raised.
        """
        deciding.require_own_transaction(connection)
        made, outcome = None, "failed"
        try:
            with connection.transaction():
                cursor = connection.execute(f"{select}\nFOR UPDATE", parameters)
                facts = deciding.locked_facts(cursor, cursor.fetchmany(2))
                if not (made := self._commit(agent_id, task_id, action, resource, args=args, facts=facts)):
                    raise Denied(made)
                yield made
                outcome = "unknown"  # if the COMMIT itself fails
                if connection.info.transaction_status == 3:  # an error was swallowed, so COMMIT will roll back
                    outcome = "failed"
            outcome = "done" if outcome == "unknown" else outcome
        finally:
            if made:
                self._report(made, outcome, "")

    def guard(
        self, action: Derived, resource: Derived, *, agent_id: Derived, task_id: Derived
    ) -> Callable[[Callable[P, T]], Callable[P, T]]:
        """Decorate a tool, so that each call of it is required first and its outcome is reported after.

        Each field is a format string over the tool's arguments, such as ``"repo:{name}"``, or a function of them.
        """

        def decorate(tool: Callable[P, T]) -> Callable[P, T]:
            fields = deciding.call_of(tool, agent_id, task_id, action, resource)
            if inspect.iscoroutinefunction(tool):
                raise TypeError("Guard an async function with AsyncClient.")

            @wraps(tool)
            def guarded(*args: P.args, **kwargs: P.kwargs) -> T:
                agent, task, doing, target = fields(*args, **kwargs)
                decision = self.require(agent, task, doing, target, {"tool": tool.__name__})
                try:
                    result = tool(*args, **kwargs)
                except BaseException as error:
                    self._report(decision, deciding.outcome_of(error), type(error).__name__)
                    raise
                self._report(decision, "done", "")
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

    def _commit(self, *call: str, **members: Any) -> Commit:
        return self._drive(deciding.commit(self._trust, deciding.fields_of(*call, context=None) | members))

    def _report(self, decision: Decision, outcome: Any, note: str) -> None:
        try:
            self.report_outcome(decision, outcome, note=note)
        except CounterfoilError as error:  # the call has been made, so its result must not be lost
            log.warning("The outcome of event %s was not recorded: %s", decision.seq, error)

    def _drive(self, steps: Steps[T]) -> T:
        try:
            call = next(steps)
            while True:
                try:
                    answer = self._call(call)
                except Exception as error:
                    call = steps.throw(error)
                else:
                    call = steps.send(answer)
        except StopIteration as finished:
            return cast(T, finished.value)

    def _call(self, call: Call[T]) -> T:
        body, deadline = bytearray(), time.monotonic() + self._seconds(call)
        try:
            with closing(self._http.send(self._request(call), stream=True)) as response:
                for chunk in response.iter_raw():
                    self._grow(body, chunk)
                    if time.monotonic() > deadline:
                        raise TimeoutError("it came too slowly")
        except (httpx2.HTTPError, OSError) as error:
            raise self._lost(error) from None
        return cast(T, self._answer(call, response, body))
