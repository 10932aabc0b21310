"""The steps of asking for a decision, with no I/O: each call that is yielded is made by whichever client drives it."""

import inspect
from collections.abc import Callable, Generator, Sequence
from decimal import Decimal
from typing import Any, TypeVar, cast

import msgspec

from counterfoil.api.sdk.calls import Call, Json
from counterfoil.api.sdk.decision import CALL_FIELDS, Commit, Decision, Trust, read_decision, refusal, with_nonce
from counterfoil.ledger.errors import Forbidden, InvalidInput, Overloaded, Unauthenticated, UnknownKey

T = TypeVar("T")
Steps = Generator[Call[Any], Any, T]
Derived = str | Callable[..., str]  # a format string over a tool's arguments, or a function of them


def authorize(trust: Trust | None, fields: Json) -> Steps[Decision]:
    try:
        return (yield from signed_answer(trust, "/v1/authorize", with_nonce(fields)))[0]
    except Exception as error:
        return refusal(error)


def commit(trust: Trust | None, fields: Json) -> Steps[Commit]:
    try:
        fields = {**fields, "args": msgspec.json.decode(msgspec.json.encode(fields.get("args") or {}))}
        return cast(Commit, (yield from signed_answer(trust, "/v1/commits", with_nonce(fields)))[0])
    except Exception as error:
        refused = isinstance(error, InvalidInput | Unauthenticated | Forbidden | Overloaded)
        return Commit(**vars(refusal(error)), committed=False if refused else None)


def locked_facts(cursor: Any, rows: Sequence[Sequence[Any]]) -> Json:
    """The one row that a psycopg cursor locked."""
    if len(rows) != 1:
        raise InvalidInput(f"The query must lock exactly one row of facts, and it gave {len(rows)}.")
    names = (column.name for column in cursor.description)
    row = rows[0].values() if isinstance(rows[0], dict) else rows[0]
    values = (float(value) if isinstance(value, Decimal) else value for value in row)
    return dict(zip(names, values, strict=True))


def require_own_transaction(connection: Any) -> None:
    if connection.info.transaction_status:
        raise InvalidInput(
            "The connection is already in a transaction, whose outcome would not be known. End it first."
        )


def signed_answer(trust: Trust | None, path: str, asked: Json) -> Steps[tuple[Decision, Json]]:
    """The decision, and the answer that came around its entry."""
    retired = len(trust.keys) - 1 if trust else 0  # as known before asking
    answer = yield Call("POST", path, asked)
    try:
        return read_decision(asked, answer, trust.keys[retired:] if trust else None), answer
    except UnknownKey:
        if trust is None:
            raise
    trust.learn((yield Call("GET", "/v1/identity", {}))["key_entries"])
    return read_decision(asked, answer, trust.keys[-1:]), answer


def call_of(tool: Callable[..., Any], *derived: Derived) -> Callable[..., list[str]]:
    """Gives the four fields of a call from the arguments that the tool is about to get."""
    if inspect.isgeneratorfunction(tool) or inspect.isasyncgenfunction(tool):
        raise TypeError("A generator runs long after it is called, so it cannot be guarded. Authorize inside it.")
    signature = inspect.signature(tool)

    def fields(*args: Any, **kwargs: Any) -> list[str]:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        try:
            return [
                one.format_map(bound.arguments) if isinstance(one, str) else one(*args, **kwargs) for one in derived
            ]
        except KeyError as error:
            raise TypeError(f"The guard of {tool.__name__} names {error}, which is not an argument of it.") from None

    return fields


def outcome_of(error: BaseException) -> str:
    """After an interruption, a timeout or a lost connection, the call may have happened."""
    # By name, since a tool may use httpx or httpx2, and we depend on only one.
    in_transport = any(kind.__name__ == "TransportError" for kind in type(error).__mro__)
    cut_off = in_transport or isinstance(error, TimeoutError | ConnectionError)
    return "unknown" if cut_off or not isinstance(error, Exception) else "failed"


def fields_of(*values: Any, context: Json | None) -> Json:
    return {**dict(zip(CALL_FIELDS, values, strict=True)), "context": context}


def named_as(describe: Callable[..., Any], method: T) -> T:
    """So that ``help`` shows the call's own name, arguments and text."""
    own = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    signature = inspect.Signature([own, *inspect.signature(describe).parameters.values()])
    for name, value in (("__name__", describe.__name__), ("__doc__", describe.__doc__), ("__signature__", signature)):
        setattr(method, name, value)
    return method
