"""People whom an identity provider vouches for.

Each gets a key in the log, named for them, so that their events name them and a deep check can see that they
were entitled. Nobody holds its secret: only a sign-in can use it, and revoking it ends all of theirs.
"""

import secrets
from hashlib import sha256
from typing import Literal

from counterfoil.api.service.callers import Actor, Caller
from counterfoil.api.service.core import Service
from counterfoil.api.service.operation import Change, Name, Resource
from counterfoil.ledger.write.batch import Batch
from counterfoil.projections.events.authority import ApiKeyIssued, ApiKeyRevoked
from counterfoil.projections.events.base import Data
from counterfoil.projections.roles import LOCAL_PREFIX
from counterfoil.projections.state.live import State

PERSON_PREFIX = "sso/"  # no name that an admin gives has a slash


class Person(Change[None]):
    name: Name
    issuer: Resource
    subject: Name
    role: Literal["admin", "auditor"] | None  # None if their groups give them none


def admit(service: Service, person: Person) -> Caller | None:
    """Any key of theirs for another role or name is revoked."""
    name, found = PERSON_PREFIX + person.name, list[str]()
    if service.home.is_mirror:
        return Caller(guest=name) if person.role else None

    # An address can change hands, so a person is their subject. No API key has this form, so none has this hash.
    identity = sha256(f"person\n{person.issuer}\n{person.subject}".encode()).hexdigest()

    def plan(batch: Batch[State], actor: Actor) -> list[Data]:
        held = [key for key in batch.state.keys.values() if key.sha256 == identity and key.revoked_seq is None]
        changed = (key for key in held if (key.role, key.name) != (person.role, name))
        events: list[Data] = [ApiKeyRevoked(key.key_id, "Their role or address has changed") for key in changed]
        found[:] = [key.key_id for key in held if (key.role, key.name) == (person.role, name)]
        if person.role and not found:
            found.append(secrets.token_hex(6))
            events.append(ApiKeyIssued(found[0], person.role, name, identity, person.issuer, person.subject))
        return events

    service.write(Caller(f"{LOCAL_PREFIX}sign-in"), person, plan)
    return Caller(key_id=found[0], vouched=True) if found else None
