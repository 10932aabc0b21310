"""Which of the cold tier's segments a question needs. Its answer must be the one that the whole log would give.

Whatever is open, an engine has the entries in the database, and every event about agents, keys, locks and settings.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from counterfoil.analytics.engines.duck import Engine
from counterfoil.analytics.engines.opened import Opened
from counterfoil.analytics.questions.filters import Filter, Parameters
from counterfoil.ledger.format.ranges import ColdRange, Segment

# A period of up to this many segments is read whole. In a longer one, a name picks the segments.
SHORT_PERIOD_SEGMENTS = 64
# How many more are read to find out whether an action or a resource that matches nothing is misspelt.
SPELLING_SEGMENTS = 64
RANGES_AT_ONCE = 16

_GRANTS = """
SELECT seq, time, task_id, agent_id, detail ->> 'parent_task_id' AS parent_id, detail ->> 'delegator' AS delegator,
       coalesce(detail -> 'budget', detail -> 'rate') IS NOT NULL AS limited
FROM stored WHERE type = 'task.issued'
"""
_LINEAGE = f"""
WITH RECURSIVE grants AS MATERIALIZED ({_GRANTS}), line(task_id) AS (
    ({{seed}}) UNION SELECT parent_id FROM grants JOIN line USING (task_id) WHERE parent_id IS NOT NULL
) SELECT task_id, max(seq), max(limited) FROM line LEFT JOIN grants USING (task_id) WHERE task_id IS NOT NULL GROUP BY 1
"""
_TREE = f"""
WITH RECURSIVE grants AS MATERIALIZED ({_GRANTS}), tree(task_id, agent_id) AS (
    SELECT task_id, agent_id FROM grants WHERE agent_id = $agent OR task_id = $task OR delegator = $person
    UNION SELECT grants.task_id, grants.agent_id FROM grants JOIN tree ON parent_id = tree.task_id
) FROM tree
"""


def decisions(engine: Engine, cold: Opened, where: Filter, spending: bool = False) -> None:
    """The events that match, and the tasks that they name. With ``spending``, all that their budgets have paid too."""
    ranges = [
        one
        for one in _ranges_to(cold, engine.point.seq)
        if one.until >= (where.since or "") and one.since <= (where.until or "~")
    ]
    is_long = sum(one.end - one.start for one in ranges) > SHORT_PERIOD_SEGMENTS * 16_384 or not where.since
    if where.who().given() and is_long and not spending:
        tree(engine, cold, where)
    else:
        parts = [
            part
            for part in cold.shelf.segments(ranges)
            if part.until >= (where.since or "")
            and part.since <= (where.until or "~")
            and part.start <= engine.point.seq
        ]
        cold.open(parts)
        condition, parameters = where.period().sql()
        calls(engine, cold, condition, parameters, parts[0].start if parts else cold.shelf.catalog.size, spending)
    names(engine, cold, where)


def calls(
    engine: Engine, cold: Opened, condition: str, parameters: Parameters, low: int, spending: bool, every: bool = False
) -> None:
    """For decisions in open segments that begin at ``low``. With ``every``, any of their tasks may have a budget."""
    seed = f"SELECT task_id FROM decided WHERE {condition}"
    lineage = _grants(engine, cold, seed, parameters, low)
    first = min((seq for _, seq, limited in lineage if seq is not None and (limited or every)), default=low)
    if spending and first < low:
        ranges = [one for one in _ranges_to(cold, low - 1) if one.end > first]
        cold.open(part for part in cold.shelf.segments(ranges) if part.end > first and part.start < low)
    if spending:
        cold.whole_from = cold.shelf.catalog.floor  # spending is counted from each task's grant, if that is kept


def tree(engine: Engine, cold: Opened, where: Filter, agents_too: bool = False) -> None:
    """All that names an agent, a task or a person, or a task below them. ``agents_too`` adds what names a delegate."""
    for form in engine.alike if where.on_behalf_of and where.on_behalf_of not in engine.alike else ():
        tree(engine, cold, where.but(on_behalf_of=form), agents_too)
    ranges, searched = _ranges_to(cold, engine.point.seq), set[str]()
    given = {"agent": where.agent_id, "task": where.task_id, "person": where.on_behalf_of}
    wanted, tasks = {f"{kind}:{name}" for kind, name in given.items() if name}, list[Sequence[str]]()
    while wanted := wanted - searched:
        searched |= wanted
        cold.open(cold.shelf.naming(wanted, ranges))
        tasks = list(engine.rows(_TREE, given))
        wanted = {f"task:{task_id}" for task_id, _ in tasks} | {f"agent:{agent}" for _, agent in tasks if agents_too}
    seed = (
        "SELECT task_id FROM stored WHERE agent_id = $agent OR actor = 'agent:' || $agent "
        "UNION SELECT unnest($tasks::VARCHAR[])"
    )
    named = {"agent": where.agent_id, "tasks": [where.task_id, *(task_id for task_id, _ in tasks)]}
    _grants(engine, cold, seed, named, cold.shelf.catalog.size)


def state(engine: Engine, cold: Opened, seq: int) -> None:
    """From the last snapshot before this event up to it, with every task that had not expired."""
    cold.require_kept(seq)
    if one := cold.range_at(seq):
        cold.carry(one.start)
        cold.open(part for part in cold.shelf.manifest(one).segments if part.start <= seq)
        cold.whole_from = one.start


def decision(engine: Engine, cold: Opened, seq: int) -> None:
    """The state that it was made in, its task however long ago that ended, and what was later said of it."""
    state(engine, cold, seq)
    _grants(
        engine, cold, "SELECT task_id FROM stored WHERE seq = $seq", {"seq": seq}, cold.whole_from, has_carried=True
    )
    citing = [one for one in _ranges_to(cold, engine.point.seq) if one.cites <= seq < one.end]
    cold.open(cold.shelf.naming([f"about:{seq}"], citing))


def latest_tasks(engine: Engine, cold: Opened, expired: int) -> None:
    """After ``state``: goes back until the open grants include this many of the last to expire."""
    sql = "SELECT count(*) FROM stored WHERE type = 'task.issued' AND (detail ->> 'expires_at') BETWEEN ? AND ?"
    for one in reversed(_ranges_to(cold, cold.whole_from - 1)):
        if engine.value(sql, [one.until, engine.point.time]) > expired:
            return
        cold.carry(one.start)
        cold.open(cold.shelf.naming(["type:task.issued", "type:task.revoked", "type:task.completed"], [one]))


def types(engine: Engine, cold: Opened, *kinds: str) -> None:
    cold.open(cold.shelf.naming([f"type:{kind}" for kind in kinds], _ranges_to(cold, engine.point.seq)))


def names(engine: Engine, cold: Opened, where: Filter) -> None:
    """Enough to tell whether each name is known, and when an agent was first seen."""
    ranges = _ranges_to(cold, engine.point.seq)
    if where.agent_id:
        _until_seen(
            engine,
            cold,
            Filter(where.agent_id, until=where.until),
            cold.shelf.naming([f"agent:{where.agent_id}"], ranges),
            1,
        )
    if where.task_id:
        _grants(engine, cold, "SELECT $task_id", {"task_id": where.task_id}, cold.whole_from, has_carried=True)
        _until_seen(
            engine, cold, Filter(task_id=where.task_id), cold.shelf.naming([f"task:{where.task_id}"], ranges), 1
        )
    for form in (where.on_behalf_of, *engine.alike) if where.on_behalf_of else ():
        _until_seen(engine, cold, Filter(on_behalf_of=form), cold.shelf.naming([f"person:{form}"], ranges[::-1]), None)
    for spelt in (Filter(action=where.action), Filter(resource=where.resource)):
        newest = (part for one in reversed(ranges) for part in reversed(cold.shelf.manifest(one).segments))
        if spelt.given():
            _until_seen(engine, cold, spelt, islice(newest, SPELLING_SEGMENTS), None)


def _until_seen(engine: Engine, cold: Opened, where: Filter, parts: Iterator[Segment], most: int | None) -> None:
    (condition, parameters), parts = where.sql(), islice(parts, most)
    while not engine.value(f"SELECT 1 FROM stored WHERE {condition} LIMIT 1", parameters):
        if not (some := list(islice(parts, 8))):
            return
        cold.open(some)


def _grants(
    engine: Engine, cold: Opened, seed: str, parameters: Parameters, low: int, has_carried: bool = False
) -> list[Sequence[int]]:
    """Opens the grants and endings before ``low`` of these tasks and those above them, going back from there."""
    sql, searched = _LINEAGE.format(seed=seed), set[str]()
    earlier = _ranges_to(cold, low - 1)[::-1]
    running = _running(engine, cold) if has_carried else set()
    lineage = list(engine.rows(sql, parameters))
    while wanted := _issued_before(lineage, low) - searched - running:
        searched |= wanted
        for first in range(0, len(earlier), RANGES_AT_ONCE):
            some = earlier[first : first + RANGES_AT_ONCE]
            if cold.open(cold.shelf.naming([f"grant:{task_id}" for task_id in wanted], some)):
                lineage = list(engine.rows(sql, parameters))
            if not (wanted := wanted & _issued_before(lineage, some[-1].start)):
                break
    if cold.expiry and (lost := sum(seq is None for _, seq, _ in lineage)):
        text = f"Tasks that are named here and have no grant that is still kept: {lost:,}. {cold.expiry}"
        engine.caveat("expired", text, lost)
    return lineage


def _running(engine: Engine, cold: Opened) -> set[str]:
    """Those that are carried past ``whole_from``, and so have their endings too."""
    since = cold.shelf.ending_at(cold.whole_from).until if cold.whole_from else ""
    sql = "SELECT task_id FROM stored WHERE type = 'task.issued' AND (detail ->> 'expires_at') >= ?"
    return {task_id for (task_id,) in engine.rows(sql, [since])}


def _issued_before(lineage: Iterable[Sequence[object]], low: int) -> set[str]:
    return {str(task_id) for task_id, seq, _ in lineage if not isinstance(seq, int) or seq < low}


def _ranges_to(cold: Opened, seq: int) -> list[ColdRange]:
    return [one for one in cold.shelf.ranges if one.start <= seq]
