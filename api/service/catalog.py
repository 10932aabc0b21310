"""Every operation that has a route, and running one. Importing this registers what handles each."""

from typing import Any, cast

from counterfoil.api.service.alerts import handling, publishing  # noqa: F401
from counterfoil.api.service.authority import granting, issuing, listing, revoking, signing_keys, workloads  # noqa: F401
from counterfoil.api.service.callers import Caller
from counterfoil.api.service.cases import reading as case_reading  # noqa: F401
from counterfoil.api.service.cases import saved_queries, steps  # noqa: F401
from counterfoil.api.service.controls import four_eyes, locking, versions  # noqa: F401
from counterfoil.api.service.core import Service, handler_of
from counterfoil.api.service.deciding import approvals, committing, contracting, decisions, outcomes, outlook  # noqa: F401
from counterfoil.api.service.doctor import examining  # noqa: F401
from counterfoil.api.service.forensics import (  # noqa: F401
    asking,
    packing,
    reading,
)
from counterfoil.api.service.ingest import denials, mappings, runs  # noqa: F401
from counterfoil.api.service.operation import A, Operation
from counterfoil.api.service.oversight import attesting, retention, status  # noqa: F401
from counterfoil.api.service.privacy import pseudonyms, subjects  # noqa: F401
from counterfoil.api.service.retention import expiring, offloading, periods  # noqa: F401
from counterfoil.api.service.reviews import judging, starting  # noqa: F401
from counterfoil.projections.roles import STAFF


def perform(service: Service, caller: Caller, request: Operation[A]) -> A:
    answer: A = handler_of.dispatch(type(request))(service, caller, request)
    if request.NAMED and (directory := service.names()).names and _is_staff(service, caller):
        return cast(A, directory.named(answer))
    return answer


def _is_staff(service: Service, caller: Caller) -> bool:
    state = service.sequencer.writer.follower.state
    return bool(caller.local_name or (caller.key_id in state.keys and caller.roles(state) & STAFF))


def _below(kind: type[Operation[Any]]) -> list[type[Operation[Any]]]:
    return [one for child in kind.__subclasses__() for one in (child, *_below(child))]


OPERATIONS = {kind.NAME: kind for kind in _below(Operation) if kind.ROUTE}
