"""One set of views over several logs. Each log's are built apart, so that ids in one never join with another's."""

from collections.abc import Sequence

from counterfoil.analytics.archive import segments
from counterfoil.analytics.archive.folder import Contents
from counterfoil.analytics.engines.duck import POSITION, Engine
from counterfoil.analytics.engines.user_sql import VIEWS
from counterfoil.ledger.errors import InvalidInput


def spanning(logs: Sequence[Contents], at: str | None) -> Engine:
    """An engine for users' SQL alone. Every view gains a first column, ``log``, with the origin."""
    origins = [contents.checkpoint.origin for contents in logs]
    if len(set(origins)) < len(origins):
        raise InvalidInput(f"{max(origins, key=origins.count)} is given twice, so its rows would count twice.")
    if at is not None and POSITION.fullmatch(at.strip()):
        raise InvalidInput("A seq is a place in one log. To span several, give --at a time.")
    connection, engines = segments.connect(), []
    for number, contents in enumerate(logs):
        connection.execute(f"CREATE SCHEMA log{number}; USE log{number}")
        engines.append(Engine(contents, at, connection))
    connection.execute("USE main")
    for view in VIEWS:
        parts = (f"SELECT {segments.literal(name)} AS log, * FROM log{n}.{view}" for n, name in enumerate(origins))
        connection.execute(f"CREATE VIEW {view} AS {' UNION ALL '.join(parts)}")
    engines[0].others = engines[1:]
    return engines[0]
