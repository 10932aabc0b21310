"""Makes the tables beside the log again, from verified entries."""

from counterfoil.ledger.format.chain import Chain
from counterfoil.ledger.format.tiles import RunCollector
from counterfoil.ledger.home import Home
from counterfoil.ledger.store import Store
from counterfoil.ledger.store.base import PAGE_ROWS
from counterfoil.ledger.verify.verifier import Progress
from counterfoil.projections.state.live import State


def rebuild(store: Store, home: Home, progress: Progress, *, lookups_only: bool = False) -> int:
    """Replace tree hashes and lookups in one transaction, during which servers deny. Returns the size.

    With ``lookups_only`` nothing is deleted, so a server's own role can do it.
    """
    with store.locked() as head:
        checkpoint = head.checkpoint()
        if not lookups_only:
            store.clear_derived()
        chain, runs = Chain(), RunCollector()
        state = State(keep=lambda name, value: store.put_lookups({name: value}))
        for entry in store.entries(0, checkpoint.size):
            state.apply(chain.add(entry, None if lookups_only else runs))
            if chain.size % PAGE_ROWS == 0:
                store.put_runs(runs.take())
                progress("Rebuilding", chain.size, checkpoint.size)
        store.put_runs(runs.take())
        chain.confirm(checkpoint)
        chain.require_anchor(home.trusted_keys())
    home.snapshot_path.unlink(missing_ok=True)
    return checkpoint.size
