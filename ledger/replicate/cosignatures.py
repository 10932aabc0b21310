"""What the log's witnesses last cosigned. It is kept in the store, so that every server can hand it out."""

from collections.abc import Sequence

import msgspec

from counterfoil.ledger.store import Store

_LOOKUP = "witnesses"


class Collected(msgspec.Struct, frozen=True):
    key: str
    note: str = ""  # a checkpoint with the witness's cosignature
    problem: str | None = None
    tampered: bool = False  # whether the problem is that the witness knows another history


def read_collected(store: Store) -> list[Collected]:
    try:
        return msgspec.json.decode(store.lookup(_LOOKUP) or b"", type=list[Collected])
    except ValueError:
        return []


def write_collected(store: Store, collected: Sequence[Collected]) -> None:
    store.put_lookups({_LOOKUP: msgspec.json.encode(collected)})
