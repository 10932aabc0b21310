"""One open log, and the three ways to use it: read live state, write events, read the store."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import closing, suppress
from functools import cached_property, singledispatch
from typing import TYPE_CHECKING, Any, Self, TypeVar

from counterfoil.api.service import seconding
from counterfoil.api.service.addresses import warnings_of
from counterfoil.api.service.callers import Actor, Caller
from counterfoil.api.service.children import Workers
from counterfoil.api.service.directory import Directory
from counterfoil.api.service.fair_queue import FairQueue
from counterfoil.api.service.idempotency import Retry
from counterfoil.api.service.operation import Change, Operation, Signed
from counterfoil.api.service.quotas import Quotas
from counterfoil.api.service.recent_lookups import RecentLookups
from counterfoil.api.service.redaction import private_part as private_part
from counterfoil.api.service.refusals import Refusals
from counterfoil.api.service.spool import Spool
from counterfoil.api.settings import Settings
from counterfoil.ledger.errors import (
    ApprovalRequired,
    CounterfoilError,
    NotFound,
    StoreAway,
    Tampered,
    Unavailable,
)
from counterfoil.ledger.fibre import off_loop
from counterfoil.ledger.format.chain import Chain
from counterfoil.ledger.format.entry import bad_signature, is_signed_by, parse_entry
from counterfoil.ledger.format.lookups import Lookup
from counterfoil.ledger.format.notes import Signer, VerifierKey
from counterfoil.ledger.format.times import Clock, system_clock
from counterfoil.ledger.keys.folder import PURPOSES
from counterfoil.ledger.store import Store, open_store
from counterfoil.ledger.store.tree import TreeReader
from counterfoil.ledger.write.batch import Batch, Recorded
from counterfoil.ledger.write.follower import Follower
from counterfoil.ledger.write.outgoing import outgoing_tree
from counterfoil.ledger.write.roll import object_if_ahead
from counterfoil.ledger.write.sequencer import DEADLINE_SECONDS, Sequencer
from counterfoil.ledger.write.writer import Writer
from counterfoil.projections.events.base import Data
from counterfoil.projections.roles import RESPONDERS, Role
from counterfoil.projections.rules.v2.duties import breach_by
from counterfoil.projections.state.agents import ApiKey
from counterfoil.projections.state.idempotency import Answered
from counterfoil.projections.state.live import State
from counterfoil.projections.state.people import People
from counterfoil.projections.state.rebuild import refill_lookups

MAX_ANALYSES = 4

if TYPE_CHECKING:
    from counterfoil.api.service.authority.issuers import Issuers

T = TypeVar("T")
Plan = Callable[[Batch[State], Actor], Sequence[Data]]
Handler = Callable[["Service", Caller, Any], T]

log = logging.getLogger(__name__)


class Service:
    """The sequencer starts on first use, so a damaged log can still be verified and exported.

    With ``on_return``, it starts even while the database is away, and refuses everything. That is called when the
    database is back, before the log is read.
    """

    def __init__(
        self,
        settings: Settings,
        *,
        deadline_seconds: float = DEADLINE_SECONDS,
        clock: Clock = system_clock,
        ask_passphrase: Callable[[], str] | None = None,
        on_return: Callable[[], object] | None = None,
    ) -> None:
        self.settings = settings
        self.home = settings.open_home(ask_passphrase)
        self.store = self.open_store()
        self.home.keyring.shared = self._shared_key
        self.is_serving = on_return is not None
        self.decisions: Counter[tuple[str, str]] = Counter()  # by decision and code, since this process started
        self.spool, self.refusals = Spool(self.home.spool_path), Refusals()
        self.fair_queue, self.quotas = FairQueue(), Quotas()  # used only on the sequencer's loop
        self.directory = Directory(lambda: self.sequencer.writer.follower.store)
        self.bundle_readers: dict[str, float] = {}  # API key id -> when its reading was last recorded
        self.analyses = threading.BoundedSemaphore(MAX_ANALYSES)
        self.workers = Workers(postgres=bool(settings.database_url))
        self.progress: Callable[[str, int, int | None], None] | None = None  # of an offload or a long question
        self._deadline_seconds, self._clock = deadline_seconds, clock
        self._sequencer: Sequencer[State] | None = None
        self._starting, self.refilling = threading.Lock(), threading.Lock()
        self._on_return = on_return if self.home.has_log() else None
        try:
            self.store.require_current_schema()
        except StoreAway:
            if not self._on_return:
                raise
        except BaseException as error:
            self.store.close()
            if isinstance(error, NotFound) and self.home.has_log():
                raise NotFound(
                    f"{self.home.path} belongs to a log, but there is no log in {self.store.label}. Check "
                    "COUNTERFOIL_DATABASE_URL. If the database was lost, `counterfoil restore` refills it."
                ) from None
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if self._sequencer:
            self._sequencer.close()
        self.workers.close()
        self.spool.close()
        self.store.close()

    @property
    def sequencer(self) -> Sequencer[State]:
        if self._sequencer is None:
            with self._starting:
                self._sequencer = self._sequencer or Sequencer(self._open_writer(), self._deadline_seconds)
        return self._sequencer

    @property
    def chain(self) -> Chain:
        """As of the sequencer's latest batch."""
        return self.sequencer.writer.follower.chain

    @property
    def people(self) -> People:
        """As of the sequencer's latest batch."""
        return self.sequencer.writer.follower.state.people

    def current_people(self) -> People | None:
        """None if the log cannot be followed. A damaged one may still be asked."""
        try:
            return self.sequencer.call(lambda batch: batch.state.people)
        except CounterfoilError:
            return None

    def names(self) -> Directory:
        """The directory, as of that batch. It is empty while nothing has read the log."""
        if self._sequencer and self.people.setting.mark != self.directory.mark:
            with suppress(Unavailable, Tampered):  # then pseudonyms are shown as they are
                self.sequencer.call(lambda batch: self.directory.sync(batch.state))
        return self.directory

    @property
    def first_key(self) -> VerifierKey:
        return periods[0].key if (periods := self.chain.keys) else self.home.trusted_keys()[0]

    @cached_property
    def issuers(self) -> "Issuers":
        from counterfoil.api.service.authority.issuers import Issuers

        return Issuers()

    def spend_quota(self, key: ApiKey | None, calls: int = 1, paid: int = 0) -> None:
        if key and key.quota:
            self.quotas.spend(key.key_id, key.quota, time.monotonic(), calls, paid)

    def signer(self) -> Signer:
        """The key in force."""
        if self.sequencer.writer.reopen:
            raise StoreAway("The database has not answered since this server started.")
        return self.home.keyring.signer_for(self.chain.key)

    def tree(self) -> TreeReader:
        return outgoing_tree(self.store, self.home)

    def last_known(self, caller: Caller) -> ApiKey | None:
        """The caller's key, if it worked when this server last looked. It is a hint, and grants nothing."""
        follower = self.sequencer.writer.follower
        state, time = follower.state, follower.chain.time
        key = state.keys.get(caller.key_id)
        works = key and key.works_at(time) and caller.matches(state)
        return key if works and not (state.passes and caller.lapsed_at(state, time)) else None

    def is_responder(self, caller: Caller) -> bool:
        """A hint too, for letting a revocation or a lock go first."""
        return bool(caller.local_name or ((key := self.last_known(caller)) and key.role in RESPONDERS))

    def refuse(self, cause: str, caller: Caller | None) -> None:
        issued = caller and caller.key_id in self.sequencer.writer.follower.state.keys
        self.refusals.count(cause, caller.key_id if caller and issued else None)

    def permit(self, caller: Caller, roles: Collection[Role]) -> None:
        if not caller.local_name:
            self.sequencer.call(lambda batch: caller.identify(batch, roles))

    def read(self, caller: Caller, request: Operation[Any], look: Callable[[Batch[State]], T]) -> T:
        """Look at live state that holds every event answered so far, by any server."""

        def command(batch: Batch[State]) -> T:
            caller.admit(batch, request)
            return look(batch)

        return self.sequencer.call(command)

    def prepare_to_sign(self, caller: Caller) -> None:
        """Before a write, so that a passphrase is asked for outside any deadline."""
        if caller.local_name:
            caller.signed_as = self.directory.signed if caller.is_a_person else None
            self.signer()

    def write(self, caller: Caller, request: Change[Any], plan: Plan, **also_private: Any) -> list[Recorded]:
        """Record the events that ``plan`` gives, all or nothing. A repeated idempotency key gets the first events."""
        self.home.require_signing()
        self.prepare_to_sign(caller)
        retry = Retry.of_change(caller, request)
        private = private_part(**{name: getattr(request, name) for name in request.PRIVATE}, **also_private)
        breaches: list[str] = []

        def command(batch: Batch[State]) -> list[Recorded] | Answered | ApprovalRequired:
            actor = caller.admit(batch, request)
            if retry and (answered := retry.answered(batch)):
                return answered
            try:
                events = plan(batch, actor)
            except seconding.NeedsSecond as need:
                return seconding.ask(batch, actor, need, private)
            breaches[:] = [breach.act for data in events if (breach := breach_by(batch.state, data, actor))]
            first = [actor.record(batch, data, private, retry and retry.mark(len(events))) for data in events[:1]]
            return first + [actor.record(batch, data) for data in events[1:]]

        result = self.sequencer.call(command, urgent=request.URGENT and self.is_responder(caller))
        if isinstance(result, ApprovalRequired):
            raise result
        for act in breaches:
            log.warning("Four eyes are demanded for %s. `counterfoil report separation-of-duties` lists this.", act)
        if isinstance(result, Answered):
            return self.recorded(result.seq, result.events)
        caller.warnings += warnings_of((one.event for one in result), self.people.is_on)
        return result

    def recorded(self, start: int, count: int = 1) -> list[Recorded]:
        """Entries that live state points to, checked by their signatures."""
        found = []
        for seq, entry in enumerate(self.store.entries(start, start + count), start):
            event = parse_entry(entry, seq)
            if event.seq != seq or not is_signed_by(entry, self.chain.key_of(seq)):
                raise bad_signature(seq)
            found.append(Recorded(event, entry))
        if len(found) < count:
            raise Tampered(f"Entry {start + len(found)} is missing. Run `counterfoil verify`.", start + len(found))
        return found

    def open_store(self) -> Store:
        """Another connection."""
        return open_store(self.settings.database_url, self.home.embedded_store_path, self.settings.archive_url)

    def open_keys(self) -> None:
        """Before serving, so that a log that cannot be opened fails here, and a passphrase is asked for at once."""
        for purpose in PURPOSES:
            self.home.keyring.secret(purpose)
        if not self.sequencer.writer.reopen:
            self.signer()
            return
        for key in self.home.keyring.public_keys():  # which is in force is not yet known
            with suppress(CounterfoilError):
                self.home.keyring.signer_for(key)

    def _shared_key(self, key: VerifierKey) -> bytes | None:
        with closing(self.open_store()) as store:  # the sequencer may ask, and must not wait for a reader
            return store.lookup(Lookup.WRAPPED_KEY + key.id)

    def _open_writer(self) -> Writer[State]:
        store = self.open_store()  # its own connection, so that no reader delays a commit
        try:
            writer = Writer(self._follow(store), self._clock)
            writer.is_staying = self.is_serving
            return writer
        except BaseException as error:
            store.close()
            if not (isinstance(error, StoreAway) and (on_return := self._on_return)):
                raise

        def reopen() -> Follower[State]:
            store.require_current_schema()
            off_loop(on_return)
            return self._follow(store)

        return Writer(Follower(store, self.home, State(store.lookup), True), self._clock, reopen)

    def _follow(self, store: Store) -> Follower[State]:
        recent = RecentLookups(store.lookup)
        try:
            follower = Follower(store, self.home, State(recent.find, recent.forget))
        except Tampered:
            object_if_ahead(store, self.home)
            raise
        if (ended := follower.state.tasks.last_ended) and follower.state.tasks.ending(ended) is None:
            log.warning("The lookups table lacks rows. Filling it again from the log.")
            store.put_lookups({Lookup.ENDED_TASK + ended: b""})  # in case it is there but damaged
            refill_lookups(store, self.home)
            recent.forget(Lookup.ENDED_TASK + ended)
        return follower


@singledispatch
def handler_of(request: object, /, *rest: object) -> Any:
    raise NotImplementedError(f"Nothing handles {type(request).__name__}.")


def handles(kind: type[Operation[T]]) -> Callable[[Handler[T]], Handler[T]]:
    """Decorates the function that answers an operation, and its subclasses that have none of their own."""
    return handler_of.register(kind)


def signed(recorded: Recorded) -> Signed:
    return {"seq": recorded.event.seq, "entry": recorded.entry.decode()}
