"""What FastAPI needs, beyond the types, to describe the operations."""

from typing import Any

from fastapi import FastAPI
from starlette.responses import Response

from counterfoil.analytics.answers import Rows
from counterfoil.api.http import wire
from counterfoil.api.service.deciding.operations import Commit
from counterfoil.api.service.forensics.operations import FILE_FORMATS, Tabular
from counterfoil.api.service.operation import Change, Download, Operation
from counterfoil.ledger.format.canonical import Json

DESCRIPTION = "The routes that follow others' specifications are not here: AuthZEN, OPA's uploads, C2SP, and probes."
_FAILURES = {
    400: "The request is not valid",
    401: "The API key is missing, wrong or revoked",
    403: "The key's role may not do this",
    404: "Something that the request names does not exist",
    409: "The log's state rules it out, or the idempotency key was used for another request",
    413: "The body is too large, or a question passed its deadline or memory",
    429: "This caller has too many requests waiting, or has used up its key's quota",
    500: "The server failed",
    503: "It cannot be done now. A write may still have been recorded.",
}
_ONLY_WITH_A_BODY = (409, 413)
_TEXT, _BINARY = {"type": "string"}, {"schema": {"type": "string", "format": "binary"}}
_PROBLEM = {
    "description": "An RFC 9457 problem document. `detail` names the cause, and `code` is stable.",
    "type": "object",
    "properties": {
        **dict.fromkeys(("type", "title", "code", "detail", "reason"), _TEXT),
        "status": {"type": "integer"},
        "decision": {"const": "DENY", "description": "With `reason`, from /v1/authorize, its batches and /v1/commits"},
    },
    "required": ["type", "title", "status", "code", "detail"],
}
_RETRY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "Makes a retry within 24 hours safe",
    "schema": _TEXT,
}


def described(kind: type[Operation[Any]]) -> dict[str, Any]:
    """Arguments for FastAPI's ``add_api_route``."""
    summary, _, rest = (kind.__doc__ or "").partition(". ")
    failures = (status for status in _FAILURES if kind.ROUTE.startswith("POST") or status not in _ONLY_WITH_A_BODY)
    roles = ", ".join(sorted(kind.ROLES))
    extra: Json = {"parameters": [_RETRY]} if issubclass(kind, Change | Commit) else {} if roles else {"security": []}
    return {
        "operation_id": kind.NAME,
        "tags": [kind.__module__.split(".")[-2]],
        "summary": summary.removesuffix("."),
        "description": f"{rest}\n\n{f'For the roles: {roles}.' if roles else 'It needs no API key.'}".strip(),
        "status_code": kind.STATUS,
        "response_class": Response,
        "response_model": None,
        "responses": {kind.STATUS: _success(kind), **{status: _failure(status) for status in failures}},
        "openapi_extra": extra or None,
    }


def _success(kind: type[Operation[Any]]) -> Json:
    if kind.ANSWER is Download:
        return {"content": {wire.MEDIA_TYPES["zip"]: _BINARY}}
    if issubclass(kind, Tabular):
        others = (wire.MEDIA_TYPES[name].partition(";")[0] for name in FILE_FORMATS if name != "json")
        return {"model": Rows | list[Json], "content": {"application/json": {}, **dict.fromkeys(others, _BINARY)}}
    return {"content": {"text/plain": {"schema": _TEXT}}} if kind.ANSWER is str else {"model": kind.ANSWER}


def _failure(status: int) -> Json:
    return {
        "description": _FAILURES[status],
        "headers": {name.decode(): {"required": True, "schema": _TEXT} for name, _ in wire.ADVICE.get(status, ())},
        "content": {"application/problem+json": {"schema": {"$ref": "#/components/schemas/Problem"}}},
    }


def document(app: FastAPI) -> Json:
    """FastAPI's own, less its 422, which we answer as 400."""
    made = app.openapi()
    for operation in (one for path in made["paths"].values() for one in path.values()):
        operation["responses"].pop("422", None)
    schemas = {name: one for name, one in made["components"]["schemas"].items() if "ValidationError" not in name}
    keys = {"apiKey": {"type": "http", "scheme": "bearer"}}
    components = {"schemas": {**schemas, "Problem": _PROBLEM}, "securitySchemes": keys}
    made = made | ({"servers": [{"url": prefix}]} if (prefix := app.state.prefix) else {})
    return {**made, "components": components, "security": [{"apiKey": []}]}
