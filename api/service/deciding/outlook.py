"""What a task would allow just now. It is no permission, and is not recorded."""

from functools import partial

from counterfoil.api.service.callers import Caller
from counterfoil.api.service.core import Service, handles
from counterfoil.api.service.deciding.operations import (
    Outlook,
    Prospects,
)
from counterfoil.ledger.write.batch import Batch
from counterfoil.projections.rules.branches import Branches, branches_of
from counterfoil.projections.rules.v1.checks import WITHIN_TASK, Question, Ruling
from counterfoil.projections.rules.v2.checks import AnyRuling, Excused, permitted
from counterfoil.projections.rules.v2.observing import excused
from counterfoil.projections.state.live import State
from counterfoil.projections.state.tasks import line_of


@handles(Outlook)
def outlook(service: Service, caller: Caller, request: Outlook) -> Prospects:
    return service.sequencer.call(partial(_look, caller, request))


async def awaited(service: Service, caller: Caller, request: Outlook, party: str) -> Prospects:
    """On the sequencer's loop. The gateway asks before many calls, and a thread would add to each."""
    with service.fair_queue.place(party):
        return await service.sequencer.call_async(partial(_look, caller, request))


def _look(caller: Caller, request: Outlook, batch: Batch[State]) -> Prospects:
    actor = caller.admit(batch, request)

    def ruling(action: str, resource: str, observe: bool = False) -> AnyRuling:
        question = Question(request.agent_id, request.task_id, action, resource, actor.name)
        found = permitted(batch.state, question, batch.time)
        return (excused(batch.state, question, batch.time, found) if observe else found).ruling

    # No grant holds the empty action, so that is where the checks stop if the task is live.
    obstacle, fine = ruling("", ""), {*WITHIN_TASK, *Excused}
    anywhere = fine | {Ruling.RESOURCE_OUT_OF_SCOPE}
    live = obstacle is Ruling.ACTION_NOT_PERMITTED

    def is_locked(action: str | None = None) -> bool:
        """Whatever the resource is."""
        line = line_of(batch.state.tasks.grants_from(request.task_id))
        return not all(lock.placed.observe for lock in batch.state.locks.matching(batch.time, line, action))

    prospects: Prospects = {
        "active": live and not is_locked(),
        "locked": live and is_locked(),
        "possible": [
            ruling(call.action, call.resource or "", request.observe) in (fine if call.resource else anywhere)
            and live
            and not is_locked(call.action)
            for call in request.calls
        ],
    }
    if repository := request.repository:
        branches: Branches = {"granted": "none", "barred": []}
        if any(prospects["possible"]):
            actions = [call.action for call in request.calls]
            branches = branches_of(batch.state, request.task_id, repository, actions, batch.time, request.observe)
        prospects["branches"] = branches
    return prospects
