"""The OpenID AuthZEN Authorization API 1.0, as a translation onto ``authorize``."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Literal

import msgspec
from starlette.requests import Request

from counterfoil.api.http import wire
from counterfoil.api.http.admission import Threads
from counterfoil.api.service import requests
from counterfoil.api.service.bodies import parse_json
from counterfoil.api.service.core import Service
from counterfoil.api.service.deciding import decisions
from counterfoil.api.service.redaction import redact_text
from counterfoil.ledger.errors import InvalidInput, Overloaded
from counterfoil.projections.state.views import Json

ONE, MANY = "/access/v1/evaluation", "/access/v1/evaluations"
MAX_ITEMS = 100
NO_TASK = "(none)"  # which no task can be called, so the request is a recorded denial

_STOPS = {"execute_all": None, "deny_on_first_deny": "DENY", "permit_on_first_permit": "ALLOW"}
_PARTS = ("subject", "action", "resource", "context")


class _Entity(msgspec.Struct):
    type: str
    id: str
    properties: Json | None = None


class _Action(msgspec.Struct):
    name: str
    properties: Json | None = None


class _Evaluation(msgspec.Struct):
    subject: _Entity
    action: _Action
    resource: _Entity
    context: Json | None = None


class _Options(msgspec.Struct):
    evaluations_semantic: Literal["execute_all", "deny_on_first_deny", "permit_on_first_permit"] = "execute_all"


class _Batch(msgspec.Struct):
    evaluations: list[Any] | None = None
    options: _Options | None = None


def endpoints(service: Service, threads: Threads) -> list[tuple[str, str, Callable[[Request], Awaitable[wire.Reply]]]]:
    return [
        ("POST", ONE, partial(_answer, service, threads, False)),
        ("POST", MANY, partial(_answer, service, threads, True)),
        ("GET", "/.well-known/authzen-configuration", _metadata),
    ]


async def _metadata(request: Request) -> wire.Reply:
    scheme = "https" if request.headers.get("x-forwarded-proto") == "https" else request.url.scheme
    base = f"{scheme}://{request.url.netloc}"
    places = {"policy_decision_point": "", "access_evaluation_endpoint": ONE, "access_evaluations_endpoint": MANY}
    return _reply(request, 200, {name: base + path for name, path in places.items()})


async def _answer(service: Service, threads: Threads, may_batch: bool, request: Request) -> wire.Reply:
    try:
        caller = wire.caller_of(request.scope["headers"])
        try:
            items, stop_at, batched = _read(request, await wire.read_body(request.receive), may_batch)
        except InvalidInput:
            await threads.run(caller, decisions.authorize_in_turn, service, caller, [], None)  # a stranger gets 401
            raise
        calls = [item if isinstance(item, requests.Authorize) else None for item in items]
        answers = await threads.run(caller, decisions.authorize_in_turn, service, caller, calls, stop_at)
    except Exception as error:
        status, _, detail = wire.judged(error)
        as_it_is = status in (401, 403) or isinstance(error, Overloaded)
        return _reply(request, status if as_it_is else 400 if status < 500 else 500, detail)
    results = [_result(answer, item) for answer, item in zip(answers, items, strict=False)]
    return _reply(request, 200, {"evaluations": results} if batched else results[0])


def _read(
    request: Request, body: bytes, may_batch: bool
) -> tuple[list[requests.Authorize | InvalidInput], str | None, bool]:
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise InvalidInput("Send the header `Content-Type: application/json`.")
    document = parse_json(body)
    batch = _convert(document, _Batch) if may_batch else _Batch()
    if not batch.evaluations:
        return [_call(document)], None, False
    if len(batch.evaluations) > MAX_ITEMS:
        raise InvalidInput(f"One request has at most {MAX_ITEMS} evaluations.")
    defaults, items = {name: document[name] for name in _PARTS if name in document}, list[Any]()
    for item in batch.evaluations:
        try:
            items.append(_call(defaults | item if isinstance(item, dict) else item))
        except InvalidInput as error:
            items.append(error)
    return items, _STOPS[(batch.options or _Options()).evaluations_semantic], True


def _call(document: Any) -> requests.Authorize:
    asked: _Evaluation = _convert(document, _Evaluation)
    context = dict(asked.context or {})
    described = {name: found for name in _PARTS[:3] if (found := getattr(asked, name).properties)}
    task_id = context.pop("task_id", NO_TASK)
    if not isinstance(task_id, str):
        raise InvalidInput("`context.task_id` must be a string.")
    fields = {
        "agent_id": asked.subject.id,
        "task_id": task_id,
        "action": asked.action.name,
        "resource": f"{asked.resource.type}:{asked.resource.id}",
        "context": {"subject_type": asked.subject.type, "context": context, "properties": described},
    }
    return requests.parse_request(requests.Authorize, fields)


def _convert(document: Any, kind: type[Any]) -> Any:
    try:
        return msgspec.convert(document, kind)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"The request is not valid: {redact_text(str(error).replace('`$.', '`'))[:300]}.") from None


def _result(answer: Json | None, item: object) -> Json:
    if answer is None:
        return {"decision": False, "context": {"error": {"status": 400, "message": str(item)}}}
    return {"decision": answer.pop("decision") == "ALLOW", "context": answer}


def _reply(request: Request, status: int, content: object) -> wire.Reply:
    headers = [(name, value) for name, value in request.scope["headers"] if name == b"x-request-id"][:1]
    headers += wire.ADVICE.get(status, [])
    return wire.Reply(status, msgspec.json.encode(content), headers=headers)
