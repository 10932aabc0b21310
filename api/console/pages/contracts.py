"""Contracts, commits that wait for a person, and how other controllers would have done."""

from starlette.responses import Response

from counterfoil.api.console.visit import Visit, redirect
from counterfoil.api.service.forensics.asking import Download
from counterfoil.projections.state.views import Json


def listing(visit: Visit) -> Response:
    return visit.render("contracts", **visit.call("list_contracts"), **visit.call("list_approvals"))


def answer(visit: Visit, seq: int) -> Response:
    with visit.trying():
        made = visit.call("answer_approval", seq=seq, **visit.given("approved", "reason"))
        return redirect(f"/events/{(made['commit'] or made)['seq']}")
    return listing(visit)


def controllers(visit: Visit) -> Response:
    found = None
    with visit.trying():
        found = visit.call("what_if", **_experiment(visit))
    return visit.render("controllers", answer=found)


def download(visit: Visit) -> Download:
    return visit.download("controllers", "what_if", **_experiment(visit), format="csv")


def _experiment(visit: Visit) -> Json:
    given = visit.given("agent_id", "since", "until", "at", "threshold")
    return given | {"controllers": ["all"], "costs": visit.given("unsafe", "benign_block")}
