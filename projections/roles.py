"""Which roles may cause which events. The service enforces it, and a deep verification checks it."""

from counterfoil.projections import events
from counterfoil.projections.events import Role

ADMINS: frozenset[Role] = frozenset({"admin"})
ASKERS: frozenset[Role] = frozenset({"admin", "agent", "enforcer"})
ENFORCERS: frozenset[Role] = frozenset({"admin", "enforcer"})
READERS: frozenset[Role] = frozenset({"admin", "auditor"})
REPORTERS: frozenset[Role] = frozenset({"admin", "enforcer", "reporter"})
OWNERS: frozenset[Role] = frozenset({"admin", "enforcer", "owner"})  # who may say what is true of a resource
COMMITTERS = ASKERS | OWNERS
EVERYONE = COMMITTERS | READERS | REPORTERS

# Someone at the command line with the signing key itself, who needs no API key.
LOCAL_PREFIX = "local:"

_NOT_ONLY_ADMINS = {
    events.DECISION_MADE: ASKERS,
    **dict.fromkeys((*events.REPORTED, *events.RUNS), REPORTERS),
    events.LOG_READ: READERS,
    events.CALL_REPORTED: COMMITTERS,
    events.COMMIT_DECIDED: COMMITTERS,
    events.FACTS_REPORTED: OWNERS,
    events.CREDENTIAL_MINTED: ENFORCERS,
    events.CREDENTIAL_REVOKED: ENFORCERS,
}


def roles_for(event_type: str) -> frozenset[Role]:
    return _NOT_ONLY_ADMINS.get(event_type, ADMINS)
