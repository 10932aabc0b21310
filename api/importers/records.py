"""From the fields that a format gives to a record for the log, with no secret in it. No I/O."""

import dataclasses
import re
from collections.abc import Mapping
from hashlib import sha256
from typing import Any, NamedTuple

import msgspec

from counterfoil.api.importers.times import time_of
from counterfoil.api.service.ingest.operations import Denial, EarlierReading
from counterfoil.api.service.redaction import holds_credential, redact, redact_text
from counterfoil.api.service.validation import parse_request
from counterfoil.ledger.errors import InvalidInput
from counterfoil.ledger.format.canonical import Json
from counterfoil.ledger.text import printable

FIELDS = tuple(field.name for field in dataclasses.fields(Denial) if field.name not in ("fingerprint", "earlier"))
SHORT = {"time": "source_time", "id": "source_id", "agent": "agent_id", "task": "task_id", "error": "native_error"}

_REREAD = tuple(field.name for field in dataclasses.fields(EarlierReading))
_LONGEST_NAME = 256
_LONGEST = {"target": 2_048, "native_error": 512}
_DECISIONS = {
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
    year: int | None = None  # likewise
    date_order: str | None = None  # of dates in numbers, such as "dmy"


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


def first(document: Any, *paths: str) -> Any:
    return next((found for path in paths if (found := dig(document, path)) not in (None, "")), None)


def verdict_of(value: Any) -> str | None:
    return _DECISIONS.get(str(value).lower())


Record = Json  # the fields of a ``Denial``


def record_of(fields: Json, options: Options) -> Record:
    parse_request(Denial, record := _unchecked(fields, options))
    return record


def denial_of(fields: Json, options: Options) -> Denial:
    return parse_request(Denial, _unchecked(fields, options))


def _unchecked(fields: Json, options: Options) -> Record:
    """``fields["rest"]`` is whatever else tells this record from another with its id. Only its hash is kept.

    ``fields["earlier"]`` has release 1's values for those fields that it read otherwise.
    """
    rest, earlier = fields.pop("rest", None), fields.pop("earlier", None)
    given = _given(fields, options)
    for name in ("source_time", "operation", "target", "axis"):
        if name not in given:
            raise InvalidInput(f"It has no {name}. Say where that is with --map, or give one with --set.")
    given["source_time"] = time_of(given["source_time"], options.zone, options.year, options.date_order)
    if (decision := verdict_of(given.get("decision", "deny"))) is None:
        said = redact_text(str(given["decision"]))[:40]
        raise InvalidInput(f"Its decision is `{said}`, so its verdict cannot be told. --map says where a decision is.")
    record, target = _cleaned(given, decision)
    if earlier and any(value != fields.get(name) for name, value in earlier.items()):
        before = {name: value for name, value in _given(fields | earlier, options).items() if name in _REREAD}
        record["earlier"], target = _cleaned(before, verdict_of(before.get("decision", "deny")) or decision)
    try:
        record["fingerprint"] = sha256(msgspec.json.encode([redact(rest), target], order="sorted")).hexdigest()[:32]
    except ValueError:
        raise InvalidInput("It is not UTF-8. Save the file as UTF-8.") from None
    record.setdefault("source_id", record["fingerprint"][:16])
    return record


def _given(fields: Json, options: Options) -> Json:
    return {**options.fixed, **{name: value for name, value in fields.items() if value is not None and value != ""}}


def _cleaned(given: Json, decision: str) -> tuple[Record, str]:
    """And the target with its query, which only the fingerprint covers."""
    record = dict(given) if _is_clean(given) else {name: _text(name, value) for name, value in given.items()}
    record["decision"], record["axis"] = decision, record["axis"].strip().lower()
    target = record["target"]
    if "://" in target or record["axis"] == "egress" or (record["axis"] == "api" and "?" in target):
        record["target"] = _URL_EXTRAS.sub("", target) or "?"
    if "://" in record.get("native_error", ""):
        record["native_error"] = _URL.sub(lambda url: _URL_EXTRAS.sub("", url[0]), record["native_error"])
    return record, target


def _is_clean(given: Json) -> bool:
    """Whether ``_text`` would leave every value as it is. Most records are so, and one search is quicker than many."""
    try:
        is_printable = "".join(values := given.values()).isprintable()
    except TypeError:
        return False
    return is_printable and max(map(len, values)) <= _LONGEST_NAME and not holds_credential("\n".join(values))


def _text(name: str, value: Any) -> str:
    text = redact_text(value) if isinstance(value, str) else msgspec.json.encode(redact(value), order="sorted").decode()
    if not text.isprintable():
        if re.search("[\udc80-\udcff]", text):
            raise InvalidInput("It is not UTF-8. Save the file as UTF-8.")
        text = printable(text)
    return text if len(text) <= (longest := _LONGEST.get(name, _LONGEST_NAME)) else text[: longest - 1] + "\u2026"
