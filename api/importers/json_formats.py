"""Logs in JSON. Each reader takes one record and gives its decisions; none, if it is about something else."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from counterfoil.api.importers.records import dig
from counterfoil.ledger.errors import InvalidInput
from counterfoil.ledger.format.canonical import Json

_AWS_DENIAL = re.compile(
    "AccessDenied|Unauthorized|Forbidden|NotAuthorized|AuthorizationError|AuthFailure|"
    "InvalidClientTokenId|ExpiredToken|UnrecognizedClient|SignatureDoesNotMatch"
)


def _first(record: Any, *paths: str) -> Any:
    return next((found for path in paths if (found := dig(record, path)) not in (None, "")), None)


def opa(record: Json) -> Iterator[Json]:
    if "decision_id" not in record or record.get("type", "openpolicyagent.org/decision_logs")[-4:] != "logs":
        return
    if "timestamp" not in record and "labels" not in record:
        return
    result, rule = record.get("result", False), str(_first(record, "path", "query")).lstrip("/")
    if rule.replace(".", "/").rpartition("/")[2] in ("deny", "denied", "violation", "violations"):
        result = not result  # true, or a set of reasons
    yield {
        "source_id": record["decision_id"],
        "source_time": record.get("timestamp"),
        "axis": "api",
        "decision": _first(result, "allow", "allowed")
        if isinstance(result, dict) and {"allow", "allowed"} & result.keys()
        else result,
        "operation": _first(record, "input.action.name", "input.action", "input.operation", "input.method") or rule,
        "target": _first(record, "input.resource.id", "input.resource", "input.path") or rule,
        "subject": _first(record, "input.agent", "input.agent_id", "input.subject.id", "input.user.id", "input.user"),
        "native_error": dig(result, "reason") if "result" in record else "undefined",
        "rest": [rule, record.get("input"), record.get("result")],
    }


def cerbos(record: Json) -> Iterator[Json]:
    check = record.get("checkResources", record)
    if record.get("log.kind", dig(record, "log.kind") or "decision") != "decision" or "planResources" in record:
        return
    if len(check.get("inputs", ())) != len(check.get("outputs", ())):
        raise InvalidInput("Its inputs and outputs do not pair up: Cerbos may have cut it as oversized, or failed.")
    for number, (asked, answer) in enumerate(zip(check.get("inputs", ()), check.get("outputs", ()), strict=True)):
        for action, ruling in answer["actions"].items():
            yield {
                "source_id": record.get("callId"),
                "source_time": record.get("timestamp"),
                "axis": "api",
                "decision": ruling["effect"].removeprefix("EFFECT_").replace("NO_MATCH", "DENY"),
                "operation": action,
                "target": f"{asked['resource']['kind']}:{asked['resource'].get('id', '')}",
                "subject": dig(asked, "principal.id"),
                "native_error": ruling.get("policy"),
                "rest": [number, asked, answer, record.get("auditTrail")],
            }


def kubernetes(record: Json) -> Iterator[Json]:
    if record.get("stage", "ResponseComplete") != "ResponseComplete":
        return
    notes, about, code = (
        record.get("annotations") or {},
        record.get("objectRef") or {},
        dig(record, "responseStatus.code"),
    )
    # Admission can refuse what authorization allowed.
    denied = notes.get("authorization.k8s.io/decision") == "forbid" or code in (401, 403)
    denied |= bool(re.search("denied (the )?request", dig(record, "responseStatus.message") or ""))
    parts = (about.get(name) for name in ("namespace", "resource", "name", "subresource"))
    yield {
        "source_id": record["auditID"],
        "source_time": _first(record, "requestReceivedTimestamp", "timestamp", "stageTimestamp"),
        "axis": "api",
        "decision": "deny" if denied else "allow",
        "operation": record.get("verb"),
        "target": "/".join(filter(None, parts)) or record.get("requestURI"),
        "subject": _first(record, "impersonatedUser.username", "user.username"),
        "native_error": (denied and (dig(record, "responseStatus.message") or f"HTTP {code}")) or None,
        "rest": [record.get("requestURI"), dig(record, "user.username"), code],
    }


def cloudtrail(record: Json) -> Iterator[Json]:
    # As EventBridge and `lookup-events` wrap it.
    record = json.loads(record["CloudTrailEvent"]) if "CloudTrailEvent" in record else record.get("detail", record)
    if "insightDetails" in record:
        return
    service, error = record["eventSource"].partition(".")[0], record.get("errorCode")
    yield {
        "source_id": record.get("eventID"),
        "source_time": record.get("eventTime"),
        "axis": "api",
        "decision": "deny" if _AWS_DENIAL.search(error or "") else "allow",
        "operation": f"{service}:{record['eventName']}",
        "target": dig((record.get("resources") or [None])[0], "ARN") or f"{service}:{record.get('awsRegion', '')}",
        "subject": _first(record["userIdentity"], "arn", "invokedBy", "principalId", "type"),
        "native_error": error,
        "rest": record.get("requestParameters"),
    }


def squid(record: Json) -> Iterator[Json]:
    status, unsent = str(record["status"]), record["decision"].startswith("NONE")
    if status == "407" or str(record["url"]).startswith("error:"):  # it only asks for a login, or was no request
        return
    denied = "DENIED" in record["decision"] or (unsent and status == "403")
    yield {
        "source_time": record["ts"],
        "axis": "egress",
        "decision": "deny" if denied else "allow",
        "operation": record["method"],
        "target": record["url"],
        "subject": record.get("client"),
        "native_error": f"{record['decision']}/{record['status']}" if denied else None,
        "rest": record,
    }


READERS: dict[str, Callable[[Json], Iterator[Json]]] = {
    "opa": opa,
    "cerbos": cerbos,
    "kubernetes": kubernetes,
    "cloudtrail": cloudtrail,
    "squid": squid,
}
