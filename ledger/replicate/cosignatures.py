"""What the log's witnesses last cosigned. It is kept in the store, so that every server can hand it out."""

from collections.abc import Sequence

import msgspec

from counterfoil.ledger.format.lookups import Lookup
from counterfoil.ledger.store import Store


class Collected(msgspec.Struct, frozen=True):
    key: str
    note: str = ""  # a checkpoint with the witness's cosignature
    problem: str | None = None
    tampered: bool = False  # whether the problem is that the witness knows another history


def read_collected(store: Store) -> list[Collected]:
    try:
        return msgspec.json.decode(store.lookup(Lookup.COSIGNATURES) or b"", type=list[Collected])
    except ValueError:
        return []


def write_collected(store: Store, collected: Sequence[Collected]) -> None:
    store.put_lookups({Lookup.COSIGNATURES: msgspec.json.encode(collected)})
