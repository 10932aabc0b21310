"""Which private parts an erasure picks, and which of them a legal hold keeps."""

from collections.abc import Sequence

from counterfoil.analytics.archive.segments import literal
from counterfoil.analytics.engines.duck import Engine, Select
from counterfoil.analytics.questions.filters import Filter, Parameters
from counterfoil.analytics.questions.states import DESCENDANTS, index_tasks
from counterfoil.projections.events.oversight import Hold

# Events about an API key name the key, and not its agent.
_OWN_KEYS = """seq IN (
    SELECT unnest([issued_seq, revoked_seq]) FROM api_keys WHERE role = 'agent' AND name = $agent_id
)"""


def erasable(engine: Engine, where: Filter, seqs: Sequence[int], holds: Sequence[Hold]) -> Select:
    """Rows of ``seq`` and the id of a hold on it, if any. Every given selector must match."""
    engine.require_agent(where.agent_id)
    index_tasks(engine)
    condition, parameters = _concerning(where, _OWN_KEYS)
    if seqs:
        engine.resolve(str(max(seqs)))
        condition += f" AND seq IN ({', '.join(f'{seq:d}' for seq in seqs)})"
    engine.connection.execute(
        "CREATE TABLE picked AS SELECT seq, time, actor, agent_id, task_id, NULL::VARCHAR AS hold_id "
        f"FROM stored WHERE private IS NOT NULL AND {condition}",
        parameters,
    )
    for hold in holds:  # a hold errs on the side of keeping, so it takes in what the agent delegated
        covered = Filter(agent_id=hold.agent_id, since=hold.since, until=hold.until)
        condition, parameters = _concerning(covered, f"{_OWN_KEYS} OR task_id IN ({DESCENDANTS})")
        engine.connection.execute(
            f"UPDATE picked SET hold_id = {literal(hold.hold_id)} WHERE hold_id IS NULL AND {condition}", parameters
        )
    return Select("SELECT seq, hold_id FROM picked ORDER BY seq", about={"filter": where.given()})


def _concerning(where: Filter, also_the_agents: str) -> tuple[str, Parameters]:
    period, parameters = where.period().sql()
    if where.agent_id is None:
        return period, parameters
    own, agent = Filter(agent_id=where.agent_id).sql()
    return f"{period} AND ({own} OR {also_the_agents})", parameters | agent
