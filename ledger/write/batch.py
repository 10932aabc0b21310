"""A batch in the making: events are chained and folded into state as they come, and signed together."""

from collections.abc import Callable, Sequence
from datetime import datetime
from hashlib import sha256
from typing import Any, Generic, TypeVar

import msgspec

from counterfoil.ledger.errors import Unavailable
from counterfoil.ledger.format.canonical import canonical
from counterfoil.ledger.format.chain import Chain
from counterfoil.ledger.format.checkpoint import Checkpoint
from counterfoil.ledger.format.entry import (
    FORMAT_VERSION,
    KEY_ROTATED,
    LOG_CREATED,
    Draft,
    Event,
    PrivatePart,
    Salted,
    encode_event,
    entries_of,
    messages_of,
)
from counterfoil.ledger.format.merkle import leaf_hashes
from counterfoil.ledger.format.notes import Signer, VerifierKey
from counterfoil.ledger.format.tiles import RunCollector
from counterfoil.ledger.format.times import format_time, seconds_between
from counterfoil.ledger.keys.keyring import Keyring
from counterfoil.ledger.store import AppendBatch
from counterfoil.ledger.store.base import MAX_CLOCK_SKEW_SECONDS
from counterfoil.ledger.write.follower import S

# Events are sent to be signed ahead of their batch once there are this many.
EARLY_FROM_EVENTS = 8

T = TypeVar("T")
Signatures = Callable[[], list[bytes]]  # waits for them
BeginSigning = Callable[[Signer, Sequence[bytes]], Signatures]


class Recorded(msgspec.Struct, gc=False):
    event: Event
    entry: bytes = b""  # a batch is signed at its end, so a command must not read this


class Outcome(msgspec.Struct, frozen=True):
    value: Any = None
    error: Exception | None = None
    must_deliver: Sequence[int] = ()

    def unwrap(self) -> Any:
        if self.error:
            raise self.error
        return self.value


class Batch(Generic[S]):
    """What a command sees: ``state`` with every earlier event in it, the ``time``, and ``append``."""

    def __init__(self, chain: Chain, state: S, keyring: Keyring, elsewhere: BeginSigning | None = None) -> None:
        self.state = state
        self.time = chain.time
        self.chain = chain.copy()  # its tree lacks the events that are not yet signed
        self.recorded: list[Recorded] = []
        self.must_deliver: list[int] = []
        self._base, self._first_seq = chain, chain.size
        self._keyring, self._elsewhere = keyring, elsewhere
        self._unsigned: list[bytes] = []
        self._begun: list[Signatures] = []
        self._sent = 0  # how many of the unsigned those are for
        self._runs = RunCollector()
        self._private_parts: list[PrivatePart] = []
        self._erased: list[int] = []

    @property
    def next_seq(self) -> int:
        return self._first_seq + len(self.recorded)

    def following(self) -> "Batch[S]":
        """The next batch, before this one is signed. It cannot be sealed until it has been told to ``follow``."""
        after = Batch(self.chain, self.state, self._keyring, self._elsewhere)
        after._first_seq, after.time = self.next_seq, self.time
        return after

    def follow(self, chain: Chain) -> None:
        """Stand on the chain that the batch before has left, and fold what was appended meanwhile."""
        self._base, self.chain.tree = chain, chain.copy().tree
        for recorded in self.recorded:
            self.state.apply(recorded.event)

    def set_time(self, now: datetime) -> None:
        time = format_time(now)
        if time >= self.time:
            self.time = time
        # Holding time still would be wrong for longer than a moment: nothing would expire.
        elif seconds_between(time, self.time) > MAX_CLOCK_SKEW_SECONDS:
            raise Unavailable(f"This server's clock reads {time}, before the last event at {self.time}. Correct it.")

    def append(self, actor: str, draft: Draft, first_key: VerifierKey | None = None) -> Recorded:
        """``first_key`` is given for event 0 alone, before which no key is in force."""
        key = first_key or self.chain.key
        private = None if draft.private is None else Salted.of(draft.private)
        recorded = self.append_encoded(actor, draft.type, canonical(draft.data), private, draft.must_deliver, key)
        self._erased += draft.erases
        if draft.type in (LOG_CREATED, KEY_ROTATED):
            self._sign(self._keyring.signer_for(key))  # the next event needs the key that this one names
        return recorded

    def append_encoded(
        self, actor: str, kind: str, data: bytes, private: Salted | None, must_deliver: bool, key: VerifierKey
    ) -> Recorded:
        """For ``data`` that is canonical already, of an event that names no key and erases nothing."""
        chain, seq = self.chain, self._first_seq + len(self.recorded)
        event = Event(
            v=FORMAT_VERSION,
            log=key.name,
            seq=seq,
            prev=chain.prev,
            time=self.time,
            type=kind,
            actor=actor,
            key=key.id,
            data=msgspec.Raw(data),
            private=private.digest if private else None,
        )
        body = encode_event(event)
        self.recorded.append(recorded := Recorded(event))
        self._unsigned.append(body)
        chain.prev = sha256(body).hexdigest()
        self.state.apply(event)  # from the bytes to be signed, so live state is the same fold as a replay
        if private:
            self._private_parts.append(PrivatePart(seq, private.salt, private.part))
        if must_deliver:
            self.must_deliver.append(seq)
        return recorded

    def signer(self) -> Signer:
        return self._keyring.signer_for(self.chain.key)

    def sign_early(self) -> None:
        """If other processes sign, they may begin. What they give is dropped unless this batch is sealed."""
        if self._elsewhere and len(self._unsigned) - self._sent >= EARLY_FROM_EVENTS:
            self._begun.append(self._elsewhere(self.signer(), messages_of(self._unsigned[self._sent :])))
            self._sent = len(self._unsigned)

    def seal(self, server_time: datetime | None) -> AppendBatch:
        lookups = dict(self.state.lookups())  # now, since the next batch may be begun while this is signed
        self._sign(signer := self.signer())
        return AppendBatch(
            base_size=self._base.size,
            base_root=self._base.tree.root(),
            checkpoint=Checkpoint.sign(self.chain.size, self.chain.tree.root(), signer),
            entries=[recorded.entry for recorded in self.recorded],
            runs=self._runs.take(),
            private_parts=self._private_parts,
            lookups=lookups,
            server_time=server_time,
            erased=self._erased,
        )

    def _sign(self, signer: Signer) -> None:
        start, rest = self.chain.size, messages_of(self._unsigned[self._sent :])
        last = self._elsewhere(signer, rest)() if self._elsewhere else signer.sign_all(rest)
        signatures = [signature for wait in self._begun for signature in wait()] + last
        waiting, entries = self.recorded[start - self._base.size :], entries_of(self._unsigned, signatures)
        for recorded, entry in zip(waiting, entries, strict=True):
            recorded.entry = entry
        if entries:  # only the last can name a key
            self._runs.extend(start, self.chain.tree.extend(leaf_hashes(entries[:-1])))
            self.chain.extend(waiting[-1].event, entries[-1], self._runs)
        self._unsigned, self._begun, self._sent = [], [], 0


# A command may run more than once, against newer state, so it must change nothing but its batch.
Command = Callable[[Batch[S]], T]
