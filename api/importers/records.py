"""From the fields that a format gives to a record for the log, with no secret in it. No I/O."""

import dataclasses
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from hashlib import sha256
from typing import Any, NamedTuple

import msgspec

from counterfoil.analytics.moments import parse_moment
from counterfoil.api.service.ingest.operations import Denial
from counterfoil.api.service.redaction import redact, redact_text
from counterfoil.api.service.validation import parse_request
from counterfoil.ledger.errors import InvalidInput
from counterfoil.ledger.format.canonical import Json
from counterfoil.ledger.format.times import format_time, system_clock
from counterfoil.ledger.text import printable

FIELDS = tuple(name for name in [field.name for field in dataclasses.fields(Denial)] if name != "fingerprint")
SHORT = {"time": "source_time", "id": "source_id", "agent": "agent_id", "task": "task_id", "error": "native_error"}

_LONGEST = {"target": 2_048, "native_error": 512}
DECISIONS = {
    **dict.fromkeys(("allow", "allowed", "permit", "permitted", "accept", "granted", "true", "yes"), "ALLOW"),
    **dict.fromkeys(("deny", "denied", "block", "blocked", "forbid", "forbidden", "reject", "false", "no"), "DENY"),
}
# A user or a query may hold any secret.
_URL_EXTRAS = re.compile(r"(?<=://)[^/@\s]*+@|\A[^/@\s:]*+:[^/@\s]*+@|[?#].*")
_URL = re.compile(r"://\S++")


class Options(NamedTuple):
    format: str | None = None
    mapped: Mapping[str, str] = {}  # field -> column, or dotted path
    fixed: Mapping[str, str] = {}  # field -> value, where the record has none
    zone: str | None = None  # of times that name none


def assignments(pairs: tuple[str, ...]) -> dict[str, str]:
    found = {}
    for name, equals, value in (pair.partition("=") for pair in pairs):
        if not equals or (field := SHORT.get(name.strip(), name.strip())) not in FIELDS:
            raise InvalidInput(f"Write FIELD=..., where the field is one of {', '.join(FIELDS)}.")
        found[field] = value.strip()
    return found


def dig(document: Any, path: str) -> Any:
    if isinstance(document, dict) and path in document:
        return document[path]
    for name in path.split("."):
        document = document.get(name) if isinstance(document, dict) else None
    return document


Record = dict[str, str]  # the fields of a ``Denial``


def record_of(fields: Json, options: Options) -> Record:
    """``fields["rest"]`` is whatever else tells this record from another with its id. Only its hash is kept."""
    rest, given = fields.pop("rest", None), dict(options.fixed)
    for name, value in fields.items():
        if value is not None and value != "":
            given[name] = value
    for name in ("source_time", "operation", "target", "axis"):
        if name not in given:
            raise InvalidInput(f"It has no {name}. Say where that is with --map, or give one with --set.")
    given["source_time"] = _time(given["source_time"], options.zone)
    if (decision := DECISIONS.get(str(given.get("decision", "deny")).lower())) is None:
        raise InvalidInput(f"The decision `{redact_text(str(given['decision']))[:40]}` is neither allow nor deny.")
    record = {name: _text(name, value) for name, value in given.items()}
    record["decision"], record["axis"] = decision, record["axis"].strip().lower()
    target = record["target"]
    if "://" in target or record["axis"] == "egress" or (record["axis"] == "api" and "?" in target):
        record["target"] = _URL_EXTRAS.sub("", target) or "?"
    if "://" in record.get("native_error", ""):
        record["native_error"] = _URL.sub(lambda url: _URL_EXTRAS.sub("", url[0]), record["native_error"])
    try:
        record["fingerprint"] = sha256(msgspec.json.encode([redact(rest), target], order="sorted")).hexdigest()[:32]
    except ValueError:
        raise InvalidInput("It is not UTF-8. Save the file as UTF-8.") from None
    record.setdefault("source_id", record["fingerprint"][:16])
    parse_request(Denial, record)
    return record


def _text(name: str, value: Any) -> str:
    text = redact_text(value) if isinstance(value, str) else msgspec.json.encode(redact(value), order="sorted").decode()
    if not text.isprintable():
        if re.search("[\udc80-\udcff]", text):
            raise InvalidInput("It is not UTF-8. Save the file as UTF-8.")
        text = printable(text)
    return text if len(text) <= (longest := _LONGEST.get(name, 256)) else text[: longest - 1] + "\u2026"


def _time(value: Any, zone: str | None) -> str:
    text = str(value).strip()
    if epoch := re.fullmatch(r"([0-9]{9,10})(?:[.,]([0-9]+))?|([0-9]{10})([0-9]{3}|[0-9]{6}|[0-9]{9})", text):
        micros = int(((epoch[2] or epoch[4] or "") + "000000")[:6])
        return format_time(datetime.fromtimestamp(int(epoch[1] or epoch[3]), UTC).replace(microsecond=micros))
    try:
        if (moment := datetime.fromisoformat(text)).tzinfo:
            return format_time(moment)
    except (ValueError, OverflowError):
        pass
    if len(text) > 100 or not re.search("[0-9]{4}", text) or ":" not in text:
        raise InvalidInput(f"The time `{redact_text(text)[:40]}` needs a date with its year, and a time of day.")
    zoned = zone and not re.search(
        r"(?i)[0-9] ?(?![ap]m$)([a-z][\w/+-]*|[+-][0-9:]+)$|[ap]m \S+$", text.partition(":")[2]
    )
    return parse_moment(f"{text} {zone}" if zoned else text, system_clock()).first
