"""What the active relay says of itself. It goes through the store, so that every server can show the lag."""

from typing import Any

import msgspec

from counterfoil.ledger.format.lookups import Lookup
from counterfoil.ledger.store import Store


class RelayReport(msgspec.Struct, frozen=True):
    topic: str
    size: int  # entries known to be in the topic
    time: str
    problem: str | None = None
    tampered: bool = False
    warnings: list[str] = []

    def changed(self, **members: Any) -> "RelayReport":
        return msgspec.structs.replace(self, **members)


def read_report(store: Store) -> RelayReport | None:
    try:
        return msgspec.json.decode(store.lookup(Lookup.RELAY_REPORT) or b"", type=RelayReport)
    except ValueError:
        return None


def write_report(store: Store, report: RelayReport) -> None:
    store.put_lookups({Lookup.RELAY_REPORT: msgspec.json.encode(report)})
