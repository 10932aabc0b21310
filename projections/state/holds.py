"""The legal holds in force."""

from counterfoil.ledger.format.entry import Event
from counterfoil.projections.events.base import data_of, require
from counterfoil.projections.events.oversight import Hold, HoldReleased
from counterfoil.projections.state.journal import Journal


class Holds(dict[str, Hold]):
    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    def place(self, event: Event) -> None:
        hold = data_of(event, Hold)
        require(hold.hold_id not in self, event, "places a hold that is already in force")
        self._journal.set(self, hold.hold_id, hold)

    def release(self, event: Event) -> None:
        hold_id = data_of(event, HoldReleased).hold_id
        require(hold_id in self, event, "releases a hold that is not in force")
        self._journal.set(self, hold_id, None)
