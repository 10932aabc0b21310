"""How a reported record is known for the life of the log. What a digest covers, and in what order, is fixed."""

import hmac
from collections.abc import Iterable
from hashlib import sha256
from typing import Any, NamedTuple

import msgspec

from counterfoil.analytics.moments import exact_time
from counterfoil.api.service.ingest.operations import Denial
from counterfoil.api.service.redaction import holds_credential, redact
from counterfoil.ledger.format.entry import Draft
from counterfoil.ledger.format.times import is_time
from counterfoil.projections.events.ingest import DenialRecorded, PermitRecorded


class Reports(NamedTuple):
    drafts: list[Draft]
    mistaken: dict[str, str]  # by a draft's digest, that of the event which it would correct


def reports_of(denials: Iterable[Denial]) -> Reports:
    reports = Reports([], {})
    for denial in denials:
        reports.drafts.append(draft := _event_of(denial).draft())
        if digest := _mistaken_digest(denial):
            reports.mistaken[draft.data["digest"]] = digest
    return reports


def _event_of(denial: Denial) -> DenialRecorded:
    """Its digest is that of the earlier reading with today's verdict, so only another verdict makes a record new."""
    data = _data(denial, {})
    digest = _digest(_data(denial, vars(denial.earlier) | {"decision": denial.decision}) if denial.earlier else data)
    data.pop("fingerprint", None)
    return (DenialRecorded if data.pop("decision") == "DENY" else PermitRecorded)(**data, digest=digest)


def _mistaken_digest(denial: Denial) -> str | None:
    """The one that it has in the log, if it was imported with the other verdict."""
    if denial.earlier and denial.earlier.decision != denial.decision:
        return _digest(_data(denial, vars(denial.earlier)))
    return None


def keyed(key: bytes, digest: str) -> str:
    """For a log with pseudonyms, since from a plain digest the subject could be guessed."""
    return hmac.new(key, digest.encode(), "sha256").hexdigest()[:32]


def _data(denial: Denial, changes: dict[str, str | None]) -> dict[str, Any]:
    data = {name: value for name, value in (vars(denial) | changes).items() if value is not None}
    data.pop("earlier", None)
    data = redact(data) if holds_credential("\n".join(data.values())) else data
    data["source_time"] = time if is_time(time := denial.source_time) else exact_time("source_time", time)
    return data


def _digest(data: dict[str, Any]) -> str:
    return sha256(msgspec.json.encode(data)).hexdigest()[:32]
