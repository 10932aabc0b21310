"""``python -m benchmarks.leaky ...`` is the ``counterfoil`` command with a leak, for `leaks` to catch."""

from typing import Any

from counterfoil.__main__ import main
from counterfoil.ledger.write.batch import Batch

LEAKED_BYTES = 40  # for each event: one integer, and its place in a list


def plant() -> None:
    append, kept = Batch.append_encoded, []

    def leaking(batch: Batch, *arguments: Any, **named: Any) -> Any:
        kept.append(len(kept))
        return append(batch, *arguments, **named)

    Batch.append_encoded = leaking


if __name__ == "__main__":
    plant()
    main()
