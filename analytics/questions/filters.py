"""Which decisions a question is about, as SQL for the archive and as a test for a verifier with no database."""

import re
from typing import Any

import msgspec

from counterfoil.ledger.format.entry import Event
from counterfoil.projections.events.deciding import DecisionMade
from counterfoil.projections.rules.shared.patterns import matches
from counterfoil.projections.rules.shared.scope import grants

PERMISSION_ONLY = "ALLOW shows permission, not execution: it does not say that the call was made."
DECISION_COLUMNS = ("seq", "time", "agent_id", "task_id", "action", "resource", "decision", "code", "reason", "actor")

Parameters = dict[str, Any]

_CONDITIONS = {
    # An agent's decisions include those in which its key asked as another.
    "agent_id": "(agent_id = $agent_id OR actor = 'agent:' || $agent_id)",
    "task_id": "task_id = $task_id",
    "action": "(action = $action OR (ends_with($action, '.*') AND starts_with(action, $action[:-2])))",
    "resource": "regexp_full_match(resource, $resource)",
    "decision": "decision = $decision",
    "code": "code = $code",
    "since": "time >= $since::TIMESTAMPTZ",
    "until": "time <= $until::TIMESTAMPTZ",
}


class Filter(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """``action`` may be a namespace and ``resource`` a pattern. The period is in event times, ends included."""

    agent_id: str | None = None
    task_id: str | None = None
    action: str | None = None
    resource: str | None = None
    decision: str | None = None
    code: str | None = None
    since: str | None = None
    until: str | None = None

    def given(self) -> dict[str, str]:
        return dict(msgspec.to_builtins(self))

    def period(self) -> "Filter":
        return Filter(since=self.since, until=self.until)

    def sql(self) -> tuple[str, Parameters]:
        parameters = self.given()
        if self.resource is not None:
            parameters["resource"] = "(?s)" + re.sub(r"\*+|.", _as_regex, self.resource, flags=re.DOTALL)
        return " AND ".join(_CONDITIONS[name] for name in parameters) or "true", parameters

    def matches(self, event: Event, made: DecisionMade) -> bool:
        return (
            (self.agent_id in (None, made.agent_id) or event.actor == f"agent:{self.agent_id}")
            and self.task_id in (None, made.task_id)
            and (self.action is None or grants([self.action], made.action))
            and (self.resource is None or matches(self.resource, made.resource))
            and self.decision in (None, made.decision)
            and self.code in (None, made.code)
            and (self.since or "") <= event.time <= (self.until or event.time)
        )


def _as_regex(token: re.Match[str]) -> str:
    """DuckDB's regular expressions are RE2's, which also run in linear time."""
    text = token[0]
    return "[^/]*" if text == "*" else ".*" if text[0] == "*" else f"\\x{{{ord(text):x}}}"
