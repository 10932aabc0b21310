"""Checks every entry's signature, on all cores once the log is long enough to repay starting them."""

from collections import deque
from collections.abc import Callable

from counterfoil.ledger.format.entry import bad_signature, is_signed_by
from counterfoil.ledger.format.notes import VerifierKey
from counterfoil.ledger.verify.pool import Pool

CHUNK_ENTRIES = 512
INLINE_ENTRIES = 4_096


class SignatureChecker:
    """Feed it entries in order, from ``start``. ``add`` or ``finish`` raises Tampered for the first bad signature."""

    def __init__(self, start: int = 0, *, parallel: bool = True) -> None:
        self._inline_until = start + INLINE_ENTRIES
        self._pool = Pool(parallel=parallel)
        self._pending: deque[Callable[[], int | None]] = deque()
        self._chunk: list[bytes] = []
        self._start = start
        self._key: VerifierKey | None = None

    def add(self, entry: bytes, key: VerifierKey) -> None:
        if key is not self._key or len(self._chunk) == CHUNK_ENTRIES:
            self._dispatch()
            self._key = key
            self._collect(keep=self._pool.size)
        self._chunk.append(entry)

    def finish(self) -> None:
        self._dispatch()
        self._collect(keep=0)

    def close(self) -> None:
        self._pool.close()

    def _dispatch(self) -> None:
        chunk, start = self._chunk, self._start
        if chunk and self._key:
            self._chunk, self._start = [], start + len(chunk)
            small = start < self._inline_until or len(chunk) < CHUNK_ENTRIES // 8
            self._pending.append(self._pool.submit(_first_bad, self._key, start, chunk, here=small))

    def _collect(self, keep: int) -> None:
        while len(self._pending) > keep:
            if (bad := self._pending.popleft()()) is not None:
                self._pending.clear()
                self._chunk.clear()
                raise bad_signature(bad)


def _first_bad(key: VerifierKey, start: int, entries: list[bytes]) -> int | None:
    return next((seq for seq, entry in enumerate(entries, start) if not is_signed_by(entry, key)), None)
