"""The roles that an API key can have, in the groups that operations and events name."""

from typing import Literal

Role = Literal["admin", "agent", "enforcer", "auditor", "reporter", "owner"]
Roles = frozenset[Role]

ADMINS: Roles = frozenset({"admin"})
ASKERS: Roles = frozenset({"admin", "agent", "enforcer"})
ENFORCERS: Roles = frozenset({"admin", "enforcer"})
READERS: Roles = frozenset({"admin", "auditor"})
REPORTERS: Roles = frozenset({"admin", "enforcer", "reporter"})
OWNERS: Roles = frozenset({"admin", "enforcer", "owner"})  # who may say what is true of a resource
COMMITTERS = ASKERS | OWNERS
EVERYONE = COMMITTERS | READERS | REPORTERS

# Someone at the command line with the signing key itself, who needs no API key.
LOCAL_PREFIX = "local:"
