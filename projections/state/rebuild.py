"""Makes the tables beside the log again, from verified entries."""

from contextlib import closing

from counterfoil.ledger.format.chain import Chain
from counterfoil.ledger.format.tiles import RunCollector
from counterfoil.ledger.home import Home
from counterfoil.ledger.store import Store
from counterfoil.ledger.store.base import PAGE_ROWS
from counterfoil.ledger.verify.verifier import Progress
from counterfoil.projections.state.live import State
from counterfoil.projections.state.scratch import ScratchLookups


def rebuild(store: Store, home: Home, progress: Progress) -> int:
    """Replace tree hashes and lookups in one transaction, during which servers deny. Returns the size."""
    with store.locked() as head:
        checkpoint = head.checkpoint()
        store.clear_derived()
        chain, runs = Chain(), RunCollector()
        state = State(keep=lambda name, value: store.put_lookups({name: value}))
        for entry in store.entries(0, checkpoint.size):
            state.apply(chain.add(entry, runs))
            if chain.size % PAGE_ROWS == 0:
                store.put_runs(runs.take())
                progress("Rebuilding", chain.size, checkpoint.size)
        store.put_runs(runs.take())
        chain.confirm(checkpoint)
        chain.require_anchor(home.trusted_keys())
    home.snapshot_path.unlink(missing_ok=True)
    return checkpoint.size


def refill_lookups(store: Store, home: Home) -> None:
    """Adds those that are missing. It deletes nothing and takes no lock, so other servers go on deciding."""
    chain, checkpoint = Chain(), store.head().checkpoint()
    with closing(ScratchLookups()) as found:
        state = State(keep=found.keep)
        for entry in store.entries(0, checkpoint.size):
            state.apply(chain.add(entry))
        chain.confirm(checkpoint)
        chain.require_anchor(home.trusted_keys())
        for page in found.pages(PAGE_ROWS // 4):
            store.fill_lookups(page)
