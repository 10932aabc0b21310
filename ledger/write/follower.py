"""Keeps state folded from the log in step with the store, accepting only what verifies."""

import logging
import threading
from collections.abc import Callable, Mapping
from typing import Generic, Protocol, TypeVar

from counterfoil.ledger.errors import InvalidInput, NotFound, Tampered, Unsupported
from counterfoil.ledger.fibre import off_loop
from counterfoil.ledger.format.chain import Chain, SavedChain
from counterfoil.ledger.format.checkpoint import Checkpoint
from counterfoil.ledger.format.entry import Event
from counterfoil.ledger.format.notes import Signer
from counterfoil.ledger.format.ranges import Base
from counterfoil.ledger.home import Home
from counterfoil.ledger.store import Head, Store
from counterfoil.ledger.store.tree import TreeReader
from counterfoil.ledger.write.snapshot import Snapshot, load_snapshot, save_snapshot

log = logging.getLogger(__name__)


class Projection(Protocol):
    """State that is a fold of events. Changes between ``begin`` and ``commit`` can be rolled back."""

    def apply(self, event: Event) -> None: ...

    def begin(self) -> None: ...

    def lookups(self) -> Mapping[str, bytes]:
        """What has left memory since ``begin``, for the writer to store with the batch."""

    def commit(self) -> None: ...

    def rollback(self) -> None: ...

    def mark(self) -> int: ...

    def rollback_to(self, mark: int) -> None:
        """Undo only what came after ``mark``. ``lookups`` then means nothing until the next ``begin``."""

    def dump(self) -> bytes: ...

    def freeze(self) -> Callable[[], bytes]:
        """``dump`` as of now, for another thread to call later."""

    def restore(self, dumped: bytes) -> bool:
        """Load what ``dump`` gave, or return False, unchanged, if another version wrote it."""


S = TypeVar("S", bound=Projection)


class Follower(Generic[S]):
    """``chain`` and ``state`` always stand at ``checkpoint``, which was verified against every entry."""

    def __init__(self, store: Store, home: Home, state: S, unread: bool = False) -> None:
        """Load the snapshot, if there is one, and verify the rest of the log.

        One that is left ``unread`` has only the snapshot. It serves to recognise callers, and must decide nothing.
        """
        self.store, self.home, self.state = store, home, state
        self.chain = Chain()
        self._saving: threading.Thread | None = None
        trusted = home.trusted_keys()
        if not trusted:
            raise NotFound(f"{home.path} holds no key of this log. Set COUNTERFOIL_HOME to the log's home.")
        snapshot = load_snapshot(home.snapshot_path, None if home.is_mirror else trusted)
        hot, base = 0 if unread else store.first_hot(), None
        if snapshot and snapshot.chain.size >= hot and state.restore(snapshot.state):
            self.chain = Chain.restore(snapshot.chain)
        elif hot and (base := store.cold.base()):
            self.chain = start_from(base, state)
        self.snapshot_size = self.chain.size
        if unread:
            self.checkpoint = Checkpoint(trusted[0].name, self.chain.size, self.chain.tree.root(), "")
            return
        held = home.last_checkpoint.read()
        head = store.head()
        if head.size and (origin := head.checkpoint().origin) != trusted[0].name:
            raise InvalidInput(f"{home.path} belongs to the log {trusted[0].name}, but {store.label} holds {origin}.")
        self.checkpoint = self._fold(self.chain, head, held, base)
        self.chain.require_anchor(trusted)

    def is_at(self, head: Head) -> bool:
        return (head.size, head.root) == (self.checkpoint.size, self.checkpoint.root)

    def catch_up(self, head: Head, held: Checkpoint | None) -> None:
        """Move to ``head``, or raise and stay put. ``held`` must have been read before ``head`` was."""
        if self.is_at(head) and (held is None or held.size < head.size or held.root == head.root):
            return
        chain = self.chain.copy()
        self.state.begin()
        try:
            checkpoint = self._fold(chain, head, held)
            self.home.last_checkpoint.advance(checkpoint)
        except BaseException:
            self.state.rollback()
            raise
        self.state.commit()
        self.chain, self.checkpoint = chain, checkpoint

    def save_snapshot(self, wait: bool = True) -> None:
        """On a thread, while decisions go on. If the last is still being saved, none is begun unless ``wait``."""
        if self._saving and self._saving.is_alive():
            if not wait:
                return
            off_loop(self._saving.join)
        self.snapshot_size = self.chain.size
        if not self.home.signs:
            return
        parts = (
            self.checkpoint.note,
            self.chain.save(),
            self.state.freeze(),
            self.home.keyring.signer_for(self.chain.key),
        )
        self._saving = threading.Thread(target=self._save, args=parts, name="snapshot")
        self._saving.start()
        if wait:
            off_loop(self._saving.join)

    def _save(self, note: str, chain: SavedChain, dump: Callable[[], bytes], signer: Signer) -> None:
        try:
            save_snapshot(self.home.snapshot_path, Snapshot(note, chain, dump()), signer)
        except OSError as error:
            log.warning("No snapshot was saved, so the next start will be slower: %s", error)

    def _fold(self, chain: Chain, head: Head, held: Checkpoint | None, base: Base | None = None) -> Checkpoint:
        seen = max(chain.size, held.size if held else 0)
        if head.size < seen:
            raise Tampered(
                f"The stored log has {head.size} entries, but a checkpoint of {seen} was signed. The database "
                "was restored or lost writes. Nothing is signed until `counterfoil restore` has put them back.",
                head.size,
            )
        checkpoint = head.checkpoint()
        if head.size == chain.size and head.root != chain.tree.root():
            raise _forked(head.size)
        _compare(chain, held)
        if (
            base
            and held
            and 0 < held.size < chain.size
            and TreeReader(self.store, checkpoint).root_at(held.size) != held.root
        ):
            raise _forked(held.size)
        refusal = None
        for entry in self.store.entries(chain.size, head.size):
            event = chain.add(entry)
            _compare(chain, held)
            base = None if base and base.is_named_by(event) else base
            try:
                if refusal is None:
                    self.state.apply(event)
            except Unsupported as error:
                refusal = error  # only a genuine event calls for an upgrade
        chain.confirm(checkpoint)
        if base:
            raise unnamed_base()
        if refusal:
            raise refusal
        return checkpoint


def start_from(base: Base, state: Projection) -> Chain:
    """For a log whose first entries are in the cold tier. The caller must go on to see an event name ``base``."""
    manifest, boundary = base.open()
    if not state.restore(boundary.state):
        raise Unsupported("The cold tier's latest snapshot was written by a later version. Upgrade Counterfoil.")
    return manifest.checked_chain()


def unnamed_base() -> Tampered:
    return Tampered("No event names the database's snapshot of offloaded entries. `counterfoil rebuild` replaces it.")


def _compare(chain: Chain, held: Checkpoint | None) -> None:
    if held and held.size == chain.size and held.root != chain.tree.root():
        raise _forked(held.size)


def _forked(size: int) -> Tampered:
    return Tampered(
        f"The stored log is not the one that was signed at size {size}. "
        "Run `counterfoil verify`; nothing is signed until the database is put right."
    )
