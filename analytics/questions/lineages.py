"""A question about a few tasks need not read every grant of the log."""

from counterfoil.analytics.engines.duck import Engine

IS_LIMITED = "coalesce(detail -> 'budget', detail -> 'rate') IS NOT NULL"
MAX_TASKS = 256  # with more, it is quicker to read all

_FIND = "INSERT INTO lineages FROM grant_events WHERE seq <= ? AND task_id IN ? RETURNING detail ->> 'parent_task_id'"


def narrow_to(engine: Engine, task_ids: set[str], last_seq: int, spending: bool = False) -> None:
    """From now on the views may know only these tasks and those above them, as granted up to ``last_seq``.

    With ``spending``, not if one has a budget or a rate, since any other task may have drawn on that.
    """
    if not engine.reads_grants_afresh or len(task_ids) > MAX_TASKS:
        return
    connection, sought = engine.connection, set[str]()
    connection.execute("CREATE TABLE lineages AS SELECT seq, task_id, agent_id, detail FROM tail LIMIT 0")
    while task_ids := task_ids - sought:
        sought |= task_ids
        parents = connection.execute(_FIND, [last_seq, sorted(task_ids)]).fetchall()
        task_ids = {parent for (parent,) in parents if parent is not None}
    if not (spending and engine.value(f"SELECT 1 FROM lineages WHERE {IS_LIMITED} LIMIT 1")):
        connection.execute("CREATE OR REPLACE VIEW grant_events AS FROM lineages")
