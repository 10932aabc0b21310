"""Publishing contracts and reporting facts."""

import msgspec

from counterfoil.api.service import requests
from counterfoil.api.service.authority.issuing import recorded_as
from counterfoil.api.service.callers import Actor, Caller
from counterfoil.api.service.core import Service
from counterfoil.api.service.deciding import operations
from counterfoil.api.service.redaction import redact_text
from counterfoil.ledger.errors import Conflict, NotFound
from counterfoil.ledger.format.entry import Draft
from counterfoil.ledger.write.batch import Batch
from counterfoil.projections.events.base import data_of
from counterfoil.projections.events.deciding import Contract, ContractWithdrawn, FactsReported
from counterfoil.projections.roles import ADMINS, EVERYONE, OWNERS, READERS
from counterfoil.projections.rules.shared.contracts import Values, check_terms, plain_values
from counterfoil.projections.state.guards import changed
from counterfoil.projections.state.live import State
from counterfoil.projections.state.views import Json

MAX_CONTRACTS = 1_000
MAX_RESOURCES = 250_000  # with facts, all of which every server holds in memory


def publish_contract(service: Service, caller: Caller, request: operations.PublishContract) -> Json:
    service.permit(caller, ADMINS)
    terms = request.terms
    answer = {"action": terms.action, "warnings": check_terms(terms)}
    if request.preview:
        return answer
    standing: list[int] = []

    def plan(batch: Batch[State], actor: Actor) -> list[Draft]:
        guards = batch.state.guards
        standing[:] = [version := guards.versions.get(terms.action, 0)]
        if guards.contracts.get(terms.action) == Contract(version, terms):
            return []
        if terms.action not in guards.contracts and len(guards.contracts) >= MAX_CONTRACTS:
            raise Conflict(f"There are already {MAX_CONTRACTS:,} contracts. Withdraw one.")
        return [Draft(Contract.TYPE, msgspec.to_builtins(Contract(version + 1, terms)))]

    if not (recorded := service.write(caller, ADMINS, request, plan)):
        return {**answer, "changed": False, "version": standing[0]}
    version = data_of(recorded[0].event, Contract).version
    return {**answer, "changed": True, "version": version, **recorded_as(recorded[0])}


def withdraw_contract(service: Service, caller: Caller, request: operations.WithdrawContract) -> Json:
    def plan(batch: Batch[State], actor: Actor) -> list[Draft]:
        if request.action not in batch.state.guards.contracts:
            raise NotFound(f"The action {request.action} has no contract.")
        return [Draft(ContractWithdrawn.TYPE, {"action": request.action, "reason": redact_text(request.reason)})]

    return recorded_as(service.write(caller, ADMINS, request, plan)[0])


def list_contracts(service: Service, caller: Caller, request: requests.Nothing) -> Json:
    contracts = service.read(caller, EVERYONE, lambda batch: sorted(batch.state.guards.contracts.items()))
    return {"contracts": [{"version": one.version, **msgspec.to_builtins(one.terms)} for _, one in contracts]}


def report_facts(service: Service, caller: Caller, request: operations.ReportFacts) -> Json:
    def plan(batch: Batch[State], actor: Actor) -> list[Draft]:
        version = batch.state.guards.facts_of(request.resource).version
        if request.if_version not in (None, version):
            raise Conflict(f"The facts of {request.resource} are at version {version}. Read them again.")
        return [facts_draft(batch.state, request.resource, request.facts)]

    (recorded,) = service.write(caller, OWNERS, request, plan)
    return {"version": data_of(recorded.event, FactsReported).version, **recorded_as(recorded)}


def show_facts(service: Service, caller: Caller, request: operations.OneResource) -> Json:
    facts = service.read(caller, OWNERS | READERS, lambda batch: batch.state.guards.facts_of(request.resource))
    return {"resource": facts.resource, "version": facts.version, "facts": facts.values}


def require_room_for(state: State, resource: str) -> None:
    if resource not in state.guards.facts and len(state.guards.facts) >= MAX_RESOURCES:
        raise Conflict(f"This log already has facts about {MAX_RESOURCES:,} resources. Start another for new ones.")


def facts_draft(state: State, resource: str, changes: Values) -> Draft:
    require_room_for(state, resource)
    before = state.guards.facts_of(resource)
    after = changed(before, changes := plain_values(changes, "facts"))
    plain_values(after.values, "facts")
    return Draft(FactsReported.TYPE, {"resource": resource, "version": after.version, "facts": changes})
