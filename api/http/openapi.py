"""The OpenAPI 3.1 description of the table of operations."""

import re
from functools import cache
from typing import Any

import msgspec

from counterfoil import __version__
from counterfoil.api.http.wire import ADVICE
from counterfoil.api.service.catalog import OPERATIONS, Operation
from counterfoil.api.service.forensics.asking import MEDIA_TYPES
from counterfoil.api.service.forensics.operations import FILE_FORMATS
from counterfoil.projections.state.views import Json

_DESCRIPTION = "The routes that follow others' specifications are not here: AuthZEN, OPA's uploads, C2SP, and probes."
_FAILURES = {
    400: "The request is not valid",
    401: "The API key is missing, wrong or revoked",
    403: "The key's role may not do this",
    404: "Something that the request names does not exist",
    409: "The log's state rules it out, or the idempotency key was used for another request",
    413: "The body is too large, or a question passed its deadline or memory",
    429: "This caller has too many requests waiting",
    500: "The server failed",
    503: "It cannot be done now. A write may still have been recorded.",
}
_ONLY_WITH_A_BODY = (409, 413)
_PROBLEM = {
    "description": "An RFC 9457 problem document. `detail` names the cause, and `code` is stable.",
    "type": "object",
    "properties": {
        **{name: {"type": "string"} for name in ("type", "title", "code", "detail", "reason")},
        "status": {"type": "integer"},
        "decision": {"const": "DENY", "description": "With `reason`, from /v1/authorize and /v1/commits"},
    },
    "required": ["type", "title", "status", "code", "detail"],
}


@cache
def openapi_document() -> Json:
    kinds = dict.fromkeys(operation.request for operation in OPERATIONS.values())
    schemas = _portable(msgspec.json.schema_components(kinds, ref_template="#/components/schemas/{name}")[1])
    paths: dict[str, Json] = {}
    for name, operation in OPERATIONS.items():
        described = _describe(name, operation, schemas[operation.request.__name__])
        paths.setdefault(operation.path, {})[operation.method.lower()] = described
    return {
        "openapi": "3.1.0",
        "info": {"title": "Counterfoil", "version": __version__, "description": _DESCRIPTION},
        "paths": paths,
        "components": {
            "schemas": {**schemas, "Problem": _PROBLEM},
            "responses": {str(status): _failure(status) for status in _FAILURES},
            "securitySchemes": {"apiKey": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{"apiKey": []}],
    }


def _portable(schema: Any) -> Any:
    """JSON Schema's patterns are JavaScript's, which spells Python's anchors differently."""
    if isinstance(schema, list):
        return list(map(_portable, schema))
    if not isinstance(schema, dict):
        return schema
    members = {name: _portable(value) for name, value in schema.items()}
    if isinstance(pattern := members.get("pattern"), str):
        members["pattern"] = pattern.replace(r"\A", "^").replace(r"\Z", "$").removesuffix(r"(?!\n)")
    return members


def _failure(status: int) -> Json:
    header = {"required": True, "schema": {"type": "string"}}
    return {
        "description": _FAILURES[status],
        "headers": {name.decode(): header for name, _ in ADVICE.get(status, ())},
        "content": {"application/problem+json": {"schema": {"$ref": "#/components/schemas/Problem"}}},
    }


def _success(name: str, fields: Json) -> Json:
    if name == "proof":
        return {"text/plain": {"schema": {"type": "string"}}}
    if name == "evidence":
        return {MEDIA_TYPES["zip"]: {}}
    if "format" not in fields:
        return {"application/json": {"schema": {"type": "object"}}}
    files: Json = {MEDIA_TYPES[kind].partition(";")[0]: {} for kind in FILE_FORMATS}
    return files | {"application/json": {"schema": {"type": ["object", "array"]}}}


def _describe(name: str, operation: Operation, schema: Json) -> Json:
    in_path = re.findall(r"\{(\w+)\}", operation.path)
    fields = {field: kind for field, kind in schema["properties"].items() if field not in in_path}
    required = [field for field in schema.get("required", ()) if field not in in_path]
    parameters = [
        {"name": field, "in": "path", "required": True, "schema": schema["properties"][field]} for field in in_path
    ]
    failures = [status for status in _FAILURES if operation.method == "POST" or status not in _ONLY_WITH_A_BODY]
    described: Json = {
        "operationId": name,
        "summary": operation.summary,
        "parameters": parameters,
        "responses": {
            str(operation.status): {"description": "Done", "content": _success(name, fields)},
            **{str(status): {"$ref": f"#/components/responses/{status}"} for status in failures},
        },
    }
    if operation.method == "GET":
        parameters += [  # a URL has no null: an optional field is left out
            {"name": field, "in": "query", "required": field in required, "schema": kind.get("anyOf", [kind])[0]}
            for field, kind in fields.items()
        ]
    else:
        body = {**schema, "properties": fields, "required": required}
        described["requestBody"] = {
            "required": bool(required),
            "content": {"application/json": {"schema": body}},
        }
    return described
