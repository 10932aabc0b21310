"""What an MCP message asks for, and the replies that the gateway itself gives. No I/O."""

import base64
import json
import re
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from counterfoil.api.gateway.config import McpUpstream
from counterfoil.api.gateway.ledger_client import advice
from counterfoil.api.gateway.mapping import MAX_RESOURCE_CHARACTERS, Refusal, Rule, Wanted, decoded, member, only_key
from counterfoil.api.sdk.decision import Decision
from counterfoil.ledger.format.canonical import Json

INVALID_REQUEST, INTERNAL_ERROR, HEADER_MISMATCH = -32600, -32603, -32020
DENIED = 403  # JSON-RPC leaves codes outside its own range to applications
LISTEN = "subscriptions/listen"
LISTS = {"tools/list": "tools", "prompts/list": "prompts", "resources/list": "resources"}

_HOUSEKEEPING = {
    *("initialize", "server/discover", "ping", "logging/setLevel", "resources/templates/list", "resources/unsubscribe"),
    *("notifications/initialized", "notifications/cancelled", "notifications/progress"),
    *("notifications/roots/list_changed", *LISTS),
}


def checked(message: Any) -> Json:
    """Only the members that JSON-RPC has, each in its one spelling."""
    if not isinstance(message, dict) or message.keys() - {"jsonrpc", "id", "method", "params", "result", "error"}:
        raise Refusal("Send one JSON-RPC message, and no batch.")
    shapes: Any = (("method", "", str), ("params", {}, dict), ("id", 0, str | int))
    if not all(isinstance(message.get(name, usual), kind) for name, usual, kind in shapes) or "jsonrpc" not in message:
        raise Refusal("The message's `jsonrpc`, `method`, `params` or `id` is not as JSON-RPC has it.")
    for name in ("name", "uri", "arguments", "ref", "notifications"):
        only_key(message.get("params", {}), name, name)
    return message


def headers_agree(headers: dict[str, str], message: Json) -> bool:
    params = message.get("params", {})
    for header, meant in (("mcp-method", message.get("method")), ("mcp-name", params.get("name", params.get("uri")))):
        given = headers.get(header, meant)
        if header in headers and (encoded := re.fullmatch(r"=\?base64\?(.*)\?=", headers[header])):
            with suppress(ValueError):
                given = base64.b64decode(encoded[1], validate=True).decode()
        if given != meant:
            return False
    return all(value.isascii() for value in headers.values())


def wanted_by(upstream: McpUpstream, method: str | None, params: Json) -> Wanted | None:
    """None for a message that reaches no tool, resource or prompt."""
    if method is None or method in _HOUSEKEEPING:
        return None
    if method == LISTEN:
        asked = params.get("notifications")
        if isinstance(asked, dict) and not any(isinstance(value, list) and value for value in asked.values()):
            return None
        raise Refusal("The gateway does not carry subscriptions to single resources.")
    if method == "completion/complete" and isinstance(params := params.get("ref", {}), dict):
        method = "prompts/get" if params.get("type") == "ref/prompt" else "resources/read"
    rules = dict.fromkeys(("resources/read", "resources/subscribe"), upstream.resources)
    rule = _tool(upstream, params.get("name")) if method == "tools/call" else rules.get(method)
    if (rule := upstream.prompts if method == "prompts/get" else rule) is None:
        raise Refusal("The gateway does not map this tool or method.")
    values = {name: _field(params, name) for name in rule.fields}
    if (wanted := rule.apply(values.get)) is None:
        missing = min(name for name, value in values.items() if value is None)
        raise Refusal(f"This call must give `{missing}`, so that it is known what it is about.")
    if "uri" not in rule.fields:
        return wanted
    also = tuple((action, one) for action, resource in wanted.also for one in _spellings([resource]))
    return wanted._replace(resources=_spellings(wanted.resources), also=also)


def outline_of(upstream: McpUpstream, kind: str, item: Any) -> tuple[str, str | None] | None:
    """What using an item of a list would ask for, as far as that is known before its arguments are."""
    field = "uri" if kind == "resources" else "name"
    name = item.get(field) if isinstance(item, dict) else None
    rule = _tool(upstream, name) if kind == "tools" else getattr(upstream, kind)
    try:
        if not (rule and isinstance(name, str) and name):
            return None
        outline = rule.outline({field: decoded(name) if field == "uri" else name})
    except Refusal:
        return None
    return outline if outline and len(outline[0]) <= 256 and len(outline[1] or "") <= MAX_RESOURCE_CHARACTERS else None


def outcome_in(reply: Json) -> str:
    result = reply.get("result")
    done = isinstance(result, dict) and not result.get("isError") and result.get("resultType") != "input_required"
    return "done" if done else "failed"


def denial(message: Json, decision: Decision) -> tuple[int, Json]:
    retry, what_next = advice(decision)
    facts = {"code": decision.code, "seq": decision.seq, "retry": retry}
    recorded = f", recorded as event {decision.seq}" * (decision.seq is not None)
    text = f"Denied: {decision.reason.rstrip('.')} (check: {decision.code}{recorded}). {what_next}"
    if message.get("method") == "tools/call" and "id" in message:
        result = {"content": [{"type": "text", "text": text}], "isError": True, "resultType": "complete"}
        return 200, {"jsonrpc": "2.0", "id": message["id"], "result": {**result, "_meta": {"counterfoil": facts}}}
    status = 200 if {"id", "method"} <= message.keys() else 403
    return status, error(message, INTERNAL_ERROR if retry else DENIED, text, facts)


def error(message: Json, code: int, text: str, data: Json | None = None) -> Json:
    described = {"code": code, "message": text, **({"data": data} if data else {})}
    return {"jsonrpc": "2.0", "id": message.get("id"), "error": described}


def _field(params: Json, name: str) -> str | None:
    """As the official server will take it. That decodes a URI, and parses text for a parameter of another type."""
    value = member(params, name, name)
    if value and name.startswith("arguments.") and _is_structure(value):
        raise Refusal(f"`{name}` is JSON inside a string, which the server might parse. Give one plain value.")
    return value and decoded(value) if name == "uri" else value


def _is_structure(text: str) -> bool:
    try:
        return not isinstance(json.loads(text), str | int | float)  # the server's parser, which also takes NaN
    except (ValueError, RecursionError) as error:
        return not isinstance(error, json.JSONDecodeError)


def _spellings(uris: list[str]) -> list[str]:
    """A server may ignore a query or a fragment, and an exclusion may be written encoded, as a list shows it."""
    names = [name for uri in uris for name in (uri, re.split("/?[?#]", uri)[0]) if name]
    return list(dict.fromkeys(one for name in names for one in (name, quote(name, safe=":/?#[]@!$&'()*+,;={}"))))


def _tool(upstream: McpUpstream, name: object) -> Rule | None:
    return upstream.tools.get(name, upstream.tools.get("*")) if isinstance(name, str) else None
