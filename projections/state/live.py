"""The state that decisions are made against, put together from its parts. No I/O.

Its memory follows what is in force, and not the length of the log.
"""

import heapq
from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar

import msgspec

from counterfoil.ledger.errors import Unsupported
from counterfoil.ledger.format.entry import Event
from counterfoil.ledger.format.lookups import Lookup, attested_lookup
from counterfoil.ledger.format.times import add_seconds
from counterfoil.projections.events import alerts, authority, cases, people, reviews
from counterfoil.projections.events.base import Data, Provenance, data_of, require
from counterfoil.projections.events.catalog import TYPES
from counterfoil.projections.events.deciding import ApprovalAnswered, CommitDecided, DecisionMade
from counterfoil.projections.events.duties import ApprovalRequested, FourEyes
from counterfoil.projections.events.ingest import MappingAdded, MappingRemoved
from counterfoil.projections.events.locks import LockLifted, LockPlaced
from counterfoil.projections.events.oversight import Hold, HoldReleased, PrivateErased
from counterfoil.projections.events.retention import LogExpired, LogOffloaded, RetentionSet
from counterfoil.projections.events.system import CheckpointAttested
from counterfoil.projections.roles import LOCAL_PREFIX
from counterfoil.projections.state import dumps, verdicts
from counterfoil.projections.state.agents import Agents, ApiKeys
from counterfoil.projections.state.alert_rules import RULE_TYPES, AlertRules
from counterfoil.projections.state.alerts import Alerts
from counterfoil.projections.state.cases import Cases
from counterfoil.projections.state.guards import GUARD_FOLDS, GuardState
from counterfoil.projections.state.holds import Holds
from counterfoil.projections.state.idempotency import IDEMPOTENCY_SECONDS, Answered, Answers
from counterfoil.projections.state.journal import Find, Journal, Keep
from counterfoil.projections.state.locks import Locks
from counterfoil.projections.state.mappings import Mappings
from counterfoil.projections.state.passes import Passes
from counterfoil.projections.state.people import People
from counterfoil.projections.state.requests import Requests
from counterfoil.projections.state.retention import Bar, Retention
from counterfoil.projections.state.reviews import Reviews
from counterfoil.projections.state.tasks import Tasks

LATEST_RULES = 2
# Expired tasks leave memory a few at each event, so that many expiring at once stall no batch.
EVICTIONS_PER_EVENT = 8

D = TypeVar("D", bound=Data)


class _Charge(msgspec.Struct, gc=False):
    """All that the fold needs of a decision."""

    rules: int
    cost: authority.Units | None = None
    charged: tuple[str, ...] = ()


class State:
    def __init__(self, find: Find = lambda name: None, keep: Keep | None = None) -> None:
        self._journal = journal = Journal(find, keep)
        self.activate(1)
        self.four_eyes = FourEyes()
        self.agents = Agents(journal)
        self.keys = ApiKeys(journal, self.agents)
        self.passes = Passes(journal, self.keys)
        self.tasks = Tasks(journal, self.agents)
        self.locks = Locks(journal)
        self.requests = Requests(journal)
        self.answered = Answers(journal)
        self.holds = Holds(journal)
        self.retention = Retention(journal)
        self.guards = GuardState()
        self.alert_rules, self.alerts, self.cases = AlertRules(journal), Alerts(journal), Cases(journal)
        self.people, self.mappings, self.reviews = People(journal), Mappings(journal), Reviews(journal)
        self.saved_queries: dict[str, str] = {}
        self._expiring: dict[str, Tasks | Answers | Locks | Requests | Alerts | Passes] = {
            "pass": self.passes,
            "alert": self.alerts,
            "task": self.tasks,
            "answer": self.answered,
            "lock": self.locks,
            "request": self.requests,
        }

    def activate(self, rules: int) -> None:
        self.rules, self._names_rules = rules, b',"rules":%d,"task_id":"' % rules

    def apply(self, event: Event) -> None:
        journal = self._journal
        if journal.expiries and journal.expiries[0][0] < event.time:
            self._evict(event.time)
        if event.type == DecisionMade.TYPE:
            # The data is canonical, and in a string a quotation mark is escaped. So most need no parsing.
            data = bytes(event.data)
            if self._names_rules not in data or b'"charged":[' in data:
                self._charge(event)
            return
        self.reviews.carry_out(event)
        if event.type in _FOLDS:
            _FOLDS[event.type](self, event)
        elif event.type in GUARD_FOLDS:
            self._read(event, TYPES[event.type])
            GUARD_FOLDS[event.type](self.guards, journal, event)
        elif event.type not in TYPES and not data_of(event, Provenance).inert:
            raise Unsupported(
                f"Entry {event.seq} is of type {event.type!r}, which this version does not know and which "
                "might be a revocation. Upgrade Counterfoil."
            )
        provenance = data_of(event, Provenance)
        if provenance.digest:
            journal.look_up_later(Lookup.SEEN_RECORD + provenance.digest, b"%d" % event.seq)
        if idempotency := provenance.idempotency:
            until = add_seconds(event.time, IDEMPOTENCY_SECONDS)
            self.answered.put(idempotency.key, Answered(idempotency.request, event.seq, idempotency.events, until))

    def _read(self, event: Event, kind: type[D]) -> D:
        data = data_of(event, kind)
        require(data.rules_needed <= self.rules, event, f"needs rules version {data.rules_needed}, not yet in force")
        return data

    def _people(self, event: Event) -> tuple[str, ...]:
        """None under version 1, whose snapshots would lack them."""
        return self.keys.people(event.actor, data_of(event, Provenance).via) if self.rules > 1 else ()

    def _activate(self, event: Event) -> None:
        version = data_of(event, authority.RulesActivated).version
        if version > LATEST_RULES:
            raise Unsupported(f"Entry {event.seq} activates rules version {version}. Upgrade Counterfoil.")
        require(version > self.rules, event, "activates rules that are not later than those in force")
        self._journal.on_rollback(partial(self.activate, self.rules))
        self.activate(version)

    def _charge(self, event: Event) -> None:
        made = data_of(event, _Charge)
        if made.rules > LATEST_RULES:
            raise Unsupported(f"Entry {event.seq} was decided by rules version {made.rules}. Upgrade Counterfoil.")
        require(made.rules <= self.rules, event, f"was decided by rules version {made.rules}, not yet in force")
        self.tasks.charge(made.charged, made.cost, event.time)

    def _commit(self, event: Event) -> None:
        self._charge(event)
        self.guards.commit(self._journal, event, data_of(event, CommitDecided), self._people(event))

    def _issue_key(self, event: Event) -> None:
        authority.require_understood(event)
        data = self._read(event, authority.ApiKeyIssued)
        seen = self.four_eyes.is_on and data.subject is None
        from_home = seen and event.actor.startswith(LOCAL_PREFIX)
        self.keys.issue(event, data, self._people(event) if seen and not from_home else (), from_home)
        self.requests.use(data.approval_seq)

    def _issue_task(self, event: Event) -> None:
        authority.require_understood(event)
        grant = self._read(event, authority.TaskGrant)
        request = self.requests.get(grant.approval_seq or 0)
        self.tasks.issue(event, grant, request.people if request else self._people(event))
        self.requests.use(grant.approval_seq)

    def _revoke_agent(self, event: Event) -> None:
        agent_id = data_of(event, authority.AgentRevoked).agent_id
        self.agents.revoke(agent_id, event)
        self.tasks.end_all(self.tasks.of_agent(agent_id), "revoked", event)

    def _lift(self, event: Event) -> None:
        self.locks.lift(event, lifted := self._read(event, LockLifted))
        self.requests.use(lifted.approval_seq)

    def _set_four_eyes(self, event: Event) -> None:
        self._journal.on_rollback(partial(setattr, self, "four_eyes", self.four_eyes))
        self.four_eyes = self._read(event, FourEyes)
        self.requests.use(self.four_eyes.approval_seq)

    def _ask(self, event: Event) -> None:
        via = data_of(event, Provenance).via
        self.requests.ask(event, self._read(event, ApprovalRequested), via, self._people(event))

    def _answer(self, event: Event) -> None:
        answer = data_of(event, ApprovalAnswered)
        if answer.seq in self.requests:
            self.requests.answer(event, answer)
        else:
            self.guards.answer(self._journal, event, answer)

    def _watch(self, event: Event) -> None:
        self._read(event, TYPES[event.type])
        (self.alert_rules if event.type in RULE_TYPES else self.alerts).apply(event)
        if event.type in alerts.BOOKKEEPING:
            self.alert_rules.note_bookkeeping(event.seq)

    def _step(self, event: Event) -> None:
        self._read(event, cases.CaseStep)
        self.cases.apply(event)

    def _review(self, event: Event) -> None:
        self._read(event, reviews.OfReview)
        self.reviews.apply(event)

    def _give_verdict(self, event: Event) -> None:
        decided = self._read(event, reviews.ReviewDecided)
        one = self.reviews.item(event, decided, decided.item)
        effects = verdicts.effects_of(self, one.access, decided, event.time)
        self.reviews.decide(one, decided.verdict, effects, verdicts.withdrawal(self, one.access, decided))

    def _use_pseudonyms(self, event: Event) -> None:
        self._read(event, people.PseudonymsActivated)
        self.people.activate(event, after_names=bool(self.agents) or len(self.keys) > 1)

    def _erase(self, event: Event) -> None:
        erased = data_of(event, PrivateErased)
        self.requests.use(erased.approval_seq)
        self.people.erase(event, erased.seqs)

    def _save_query(self, event: Event) -> None:
        saved = self._read(event, cases.QuerySaved)
        self._journal.set(self.saved_queries, saved.name, saved.sql)

    def _set_retention(self, event: Event) -> None:
        self.retention.set(event)
        self.requests.use(self.retention.kept.setting.approval_seq)

    def _expire(self, event: Event) -> None:
        self.retention.expire(event, self.holds.values(), self.cases.values())
        self.requests.use(data_of(event, LogExpired).approval_seq)

    def _note_attestation(self, event: Event) -> None:
        said = data_of(event, CheckpointAttested)
        self._journal.look_up_later(attested_lookup(said.size, said.by), b"%d" % event.seq)

    def bars_to_expiry(self, time: str) -> list[Bar]:
        return list(self.retention.bars(time, self.holds.values(), self.cases.values()))

    def _evict(self, time: str) -> None:
        """What leaves, and when, depends on the log alone, so the server that writes an event stores it."""
        evicted, expiries = 0, self._journal.expiries
        while evicted < EVICTIONS_PER_EVENT and expiries and expiries[0][0] < time:
            until, kind, name = heapq.heappop(expiries)
            evicted += self._expiring[kind].evict(name, until)

    # What a follower needs

    def begin(self) -> None:
        self._journal.undo = []

    def lookups(self) -> Mapping[str, bytes]:
        return self._journal.lookups

    def commit(self) -> None:
        self._journal.undo, self._journal.lookups = None, {}

    def rollback(self) -> None:
        steps = self._journal.undo or []
        self.commit()
        for undo in reversed(steps):
            undo()

    def mark(self) -> int:
        return len(self._journal.undo or ())

    def rollback_to(self, mark: int) -> None:
        steps, self._journal.undo = self._journal.undo or [], None
        for undo in reversed(steps[mark:]):
            undo()
        self._journal.undo = steps[:mark]

    def dump(self) -> bytes:
        return self.freeze()()

    def freeze(self) -> Callable[[], bytes]:
        return dumps.freeze(self)

    def restore(self, dumped: bytes) -> bool:
        return dumps.restore(self, dumped)


_FOLDS: dict[str, Callable[[State, Event], None]] = {
    authority.RulesActivated.TYPE: State._activate,
    authority.AgentRegistered.TYPE: lambda state, event: state.agents.register(event),
    authority.AgentRevoked.TYPE: State._revoke_agent,
    authority.ApiKeyIssued.TYPE: State._issue_key,
    authority.ApiKeyRevoked.TYPE: lambda state, event: state.keys.revoke(event),
    authority.ApiKeyLimited.TYPE: lambda state, event: state.keys.limit(
        event, state._read(event, authority.ApiKeyLimited)
    ),
    authority.WorkloadAdmitted.TYPE: lambda state, event: state.passes.admit(
        event, state._read(event, authority.WorkloadAdmitted)
    ),
    authority.TaskGrant.TYPE: State._issue_task,
    authority.TaskRevoked.TYPE: lambda state, event: state.tasks.finish("revoked", event),
    authority.TaskCompleted.TYPE: lambda state, event: state.tasks.finish("completed", event),
    CommitDecided.TYPE: State._commit,
    LockPlaced.TYPE: lambda state, event: state.locks.place(event, state._read(event, LockPlaced)),
    LockLifted.TYPE: State._lift,
    FourEyes.TYPE: State._set_four_eyes,
    ApprovalRequested.TYPE: State._ask,
    ApprovalAnswered.TYPE: State._answer,
    PrivateErased.TYPE: State._erase,
    people.PseudonymsActivated.TYPE: State._use_pseudonyms,
    people.PersonNamed.TYPE: lambda state, event: state.people.name(event, state._read(event, people.PersonNamed)),
    MappingAdded.TYPE: lambda state, event: state.mappings.add(event, state._read(event, MappingAdded)),
    MappingRemoved.TYPE: lambda state, event: state.mappings.remove(event, data_of(event, MappingRemoved)),
    authority.ApiKeyShortened.TYPE: lambda state, event: state.keys.shorten(
        event, state._read(event, authority.ApiKeyShortened)
    ),
    **{name: State._review for name in TYPES if name.startswith("review.")},
    reviews.ReviewDecided.TYPE: State._give_verdict,
    Hold.TYPE: lambda state, event: state.holds.place(event),
    HoldReleased.TYPE: lambda state, event: state.holds.release(event),
    RetentionSet.TYPE: State._set_retention,
    LogOffloaded.TYPE: lambda state, event: state.retention.offload(event),
    LogExpired.TYPE: State._expire,
    CheckpointAttested.TYPE: State._note_attestation,
    **{name: State._watch for name in TYPES if name.startswith("alert")},
    **dict.fromkeys(cases.STEPS, State._step),
    cases.QuerySaved.TYPE: State._save_query,
}
# Types that change nothing that a decision depends on, but for what an ALLOW spends.
_OF_OVERSIGHT = ("alert", "case.", "mapping.", "person.", "pseudonyms.", "query.", "review.")
STATELESS = (TYPES.keys() - GUARD_FOLDS.keys() - {name for name in _FOLDS if not name.startswith(_OF_OVERSIGHT)}) | {
    LogOffloaded.TYPE,
    authority.WorkloadAdmitted.TYPE,
    CheckpointAttested.TYPE,
}
