"""Decides recorded requests again under a change, and lists those that flip."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import cast

import msgspec

from counterfoil.analytics.answers import Caveat, Particulars
from counterfoil.analytics.archive.folder import Contents
from counterfoil.analytics.engines.duck import Engine, Point, Select
from counterfoil.analytics.engines.opened import Opened
from counterfoil.analytics.questions import reach, states
from counterfoil.analytics.questions.filters import PERMISSION_ONLY, Filter, Parameters
from counterfoil.analytics.questions.flips import COLUMNS, flips_among
from counterfoil.ledger.format.canonical import Json
from counterfoil.ledger.verify.pool import Pool, count_cores
from counterfoil.projections.history.counterfactual import Change

CAVEAT = (
    "These are the requests that were recorded. What an agent would have done after another answer cannot be known."
)
ONLY_SHORTER = "A lifetime is only ever shortened: a task that expired sooner than that is left as it was."
PART_ENTRIES = 131_072
MAX_SHARES = 4

_Done = tuple[Counter[str], list[Caveat], Path]  # of some of the log: its counts, and a file of its flips


def replay(engine: Engine, change: Change, period: Filter, limit: int | None) -> Counter[str]:
    """Makes the table ``flips``. With a ``limit`` every flip is counted, but only one row more than that is kept."""
    engine.require("agent_id", change.agent_id)
    engine.require("task_id", change.task_id)
    counts = Counter(replayed=0, newly_denied=0, newly_allowed=0, denied_for_another_reason=0)
    flips = (_in_parts if engine.is_lazy else _in_shares)(engine, change, period, limit, counts)
    engine.load("flips", COLUMNS, _first(flips, limit))
    return counts


def what_if(engine: Engine, change: Change, period: Filter, limit: int | None = None) -> Select:
    counts = replay(engine, change, period, limit)
    if (count := counts["newly_allowed"] + counts["let_through_now_allowed"]) and (
        change.allowed_actions or change.scope
    ):
        advice = "To take actions away and add none, use --only-action, or `only_actions`."
        engine.caveat(
            "widens", f"The change is wider than a grant was: it replaces actions or scope whole. {advice}", count
        )
    about: Particulars = {"change": msgspec.to_builtins(change), "filter": period.given(), "summary": {**counts}}
    return Select(
        "FROM flips", about={**about, "notes": [CAVEAT, *[ONLY_SHORTER] * bool(change.ttl_seconds), PERMISSION_ONLY]}
    )


def _first(flips: Iterator[Json], limit: int | None) -> Iterator[Json]:
    """It still goes through them all."""
    return (flip for number, flip in enumerate(flips) if limit is None or number <= limit)


def _replayed(
    engine: Engine, change: Change, period: Filter, counts: Counter[str], span: str = "true"
) -> Iterator[Json]:
    states.index_tasks(engine)
    condition, parameters = _requests_in_reach(engine, change, period)
    wanted = f"SELECT DISTINCT task_id FROM decided WHERE {condition} AND {span} UNION FROM sharing"
    states.need_tasks(engine, wanted, parameters)
    return flips_among(engine, change, f"{condition} AND {span}", parameters, counts)


def _in_shares(
    engine: Engine, change: Change, period: Filter, limit: int | None, counts: Counter[str]
) -> Iterator[Json]:
    """Each core takes a share of a long log. This process takes the last, since it has the tail."""
    if not (cuts := _cuts(engine, change, period, min(count_cores(), MAX_SHARES))):
        yield from _replayed(engine, change, period, counts)
        return
    with closing(Pool()) as pool:
        archived = engine.contents._replace(tail=[])
        jobs = (
            (archived, low, high, engine.point, engine.alike, change, period, limit)
            for low, high in pairwise([0, *cuts])
        )
        waiting = [pool.start(_part, *job) for job in jobs]
        own = _done(engine, change, period, limit, f"seq >= {cuts[-1]:d}")
        yield from _gathered(engine, [*(result() for result in waiting), own], counts)


def _cuts(engine: Engine, change: Change, period: Filter, cores: int) -> list[int]:
    """There are none if the change reaches few calls, or if each share would have to spend for all before it."""
    is_plain = not (change.agent_id or change.task_id or change.sets_limits or period.follows_delegation or engine.cold)
    if not is_plain or cores < 2 or engine.point.seq < 2 * PART_ENTRIES:
        return []
    condition, parameters = period.sql()
    ((first, last, calls),) = engine.rows(
        f"SELECT min(seq), max(seq), count(*) FROM decided WHERE {condition}", parameters
    )
    shares, archived = min(cores, calls // PART_ENTRIES), engine.contents.chain.size - len(engine.contents.tail)
    cuts = (first + (last - first) * share // shares for share in range(1, shares))
    return [cut for cut in cuts if cut <= archived]


def _in_parts(
    engine: Engine, change: Change, period: Filter, limit: int | None, counts: Counter[str]
) -> Iterator[Json]:
    """Ranges of the cold tier are replayed on all cores, each part from the grants that its own requests rest on."""
    cold, contents = cast(Opened, engine.cold), engine.contents
    since, until = period.since or "", period.until or "~"
    spans: list[list[int]] = []
    for one in cold.shelf.ranges:
        if one.until >= since and one.since <= until and one.start <= engine.point.seq:
            if not spans or spans[-1][1] - spans[-1][0] >= PART_ENTRIES:
                spans.append([one.start, one.end])
            spans[-1][1] = one.end
    jobs = [(contents._replace(segments=[], tail=[]), *span) for span in spans]
    jobs += [(contents, cold.shelf.catalog.size, contents.chain.size)] * (cold.shelf.catalog.size <= engine.point.seq)
    with closing(Pool(parallel=len(spans) > 1)) as pool:
        parts = pool.map(_part, ((*job, engine.point, engine.alike, change, period, limit) for job in jobs))
        yield from _gathered(engine, parts, counts)


def _gathered(engine: Engine, parts: Iterable[_Done], counts: Counter[str]) -> Iterator[Json]:
    for counted, caveats, path in parts:
        counts.update(counted)
        for caveat in caveats:
            engine.caveat(**caveat)
        with path.open("rb") as lines:
            yield from map(msgspec.json.decode, lines)
        path.unlink()


def _part(
    contents: Contents,
    low: int,
    high: int,
    point: Point,
    alike: Sequence[str],
    change: Change,
    period: Filter,
    limit: int | None,
) -> _Done:
    span = f"seq >= {low:d} AND seq < {high:d}"
    with closing(Engine(contents, lazy=True)) as engine:
        engine.alike = alike
        engine.pin(point._replace(seq=min(point.seq, high - 1)))
        if cold := engine.cold:
            cold.open(cold.shelf.segments([one for one in cold.shelf.ranges if low <= one.start < high]))
            condition, parameters = period.period().sql()
            reach.calls(
                engine, cold, f"{span} AND {condition}", parameters, low, spending=True, every=change.sets_limits
            )
        if period.follows_delegation:
            engine.index_delegation()
        if period.on_behalf_of:
            engine.merge_alike(period.on_behalf_of)
        return _done(engine, change, period, limit, span)


def _done(engine: Engine, change: Change, period: Filter, limit: int | None, span: str) -> _Done:
    counts = Counter[str]()
    with NamedTemporaryFile(delete=False) as lines:
        flips = _first(_replayed(engine, change, period, counts, span), limit)
        lines.writelines(msgspec.json.encode(flip) + b"\n" for flip in flips)
    return counts, engine.stated()["caveats"], Path(lines.name)


def _requests_in_reach(engine: Engine, change: Change, period: Filter) -> tuple[str, Parameters]:
    """A change reaches the requests of its agent, its tasks, their descendants, and whatever shares their limits.

    The table ``sharing`` has the last. All of their requests are decided again, whenever they were, since each spends.
    """
    if change.revoked_at and not change.alters_grants:
        period = period.but(since=max(change.revoked_at, period.since or ""))
    condition, parameters = period.sql()
    named = Filter(change.agent_id, change.task_id).given()
    picked = "SELECT task_id FROM issued" + "".join(f" WHERE {name} = ${name}" for name in named)
    states.keep_below(engine, "reached", picked, named)
    states.need_tasks(engine, "FROM reached", {})
    limited = "SELECT task_id FROM issued WHERE limited AND task_id IN (FROM needed)"
    states.keep_below(engine, "sharing", limited + " UNION FROM reached" * change.sets_limits)
    if not named:
        return condition, parameters
    own, own_parameters = ("false", {}) if change.task_id else Filter(agent_id=change.agent_id).sql()
    return f"{condition} AND ({own} OR task_id IN (FROM reached UNION FROM sharing))", parameters | own_parameters
