"""Decisions that match a filter."""

from counterfoil.analytics.answers import Particulars
from counterfoil.analytics.engines.duck import Select
from counterfoil.analytics.questions.filters import PERMISSION_ONLY, Filter


def history(where: Filter, after: int | None, newest_first: bool, limit: int | None) -> Select:
    """``after`` is the last seq of the page before, in the order asked for."""
    condition, parameters = where.sql()
    if after is not None:
        condition += f" AND seq {'<' if newest_first else '>'} {after:d}"
    order = "ORDER BY seq DESC" if newest_first else "ORDER BY seq"
    about: Particulars = {"filter": where.given(), "notes": [PERMISSION_ONLY]}
    if limit:
        page = f"SELECT seq FROM decided WHERE {condition} {order} LIMIT {limit + 1:d}"
        return Select(f"FROM decisions WHERE seq IN ({page}) {order}", parameters, about, paged_by_seq=True)
    sql = f"FROM decisions WHERE seq >= $low AND seq < $high AND {condition} {order}"
    return Select(sql, parameters, about, stretches=-1 if newest_first else 1)
