"""How many requests a key may make. Each server counts its own. No I/O, and for one thread."""

import math

from counterfoil.ledger.errors import Throttled
from counterfoil.projections.events.authority import Rate


class Quotas:
    """A key has up to its quota's calls in hand, and gets them back evenly over the quota's seconds."""

    def __init__(self) -> None:
        self._full_at: dict[str, float] = {}

    def spend(self, key_id: str, quota: Rate, now: float, calls: int = 1, paid: int = 0) -> None:
        """A batch has ``paid`` for one of its ``calls`` before it is read."""
        if calls > quota.calls:
            raise Throttled(f"This key's quota is {quota}, so a batch of {calls} can never fit. Send smaller ones.")
        each = quota.seconds / quota.calls
        full_at = min(max(self._full_at.get(key_id, now), now), now + quota.seconds) + each * (calls - paid)
        if (wait := full_at - now - quota.seconds) > 1e-6:
            refusal = Throttled(f"This key's quota is {quota}. Try again in {math.ceil(wait):,} s.")
            refusal.seconds = math.ceil(wait)
            raise refusal
        self._full_at[key_id] = full_at
