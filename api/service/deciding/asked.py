"""A call that is ready to be decided. Making one needs no order and no state, so any process may do it."""

from typing import Any

import msgspec

from counterfoil.api.service.deciding.operations import Authorize, AuthorizeBatch
from counterfoil.api.service.redaction import holds_credential, private_part
from counterfoil.ledger.format.entry import Salted


class Asked(msgspec.Struct, frozen=True, array_like=True, gc=False):
    agent_id: str
    task_id: str
    action: str
    resource: str
    holds_credential: bool  # in one of those four
    nonce: str | None
    cost: dict[str, int] | None
    observe: bool
    context: Salted | None  # redacted

    @classmethod
    def of(cls, request: Authorize) -> "Asked":
        call = request.agent_id, request.task_id, request.action, request.resource
        part = private_part(context=request.context) if request.context else None
        rest = request.nonce, request.cost or None, request.observe, Salted.of(part) if part else None
        return cls(*call, holds_credential("\n".join(call)), *rest)


def asked_in(request: Authorize | AuthorizeBatch) -> list[Asked]:
    return [Asked.of(request)] if isinstance(request, Authorize) else list(map(Asked.of, request.requests))


def answer_to(kind: type[Authorize | AuthorizeBatch], decisions: list[Any]) -> Any:
    return decisions[0] if kind is Authorize else {"decisions": decisions}
