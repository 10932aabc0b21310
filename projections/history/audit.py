"""Derives every decision again, and checks that each event's actor was entitled to it."""

import msgspec

from counterfoil.ledger.errors import Tampered, Unsupported
from counterfoil.ledger.format.canonical import canonical
from counterfoil.ledger.format.entry import SYSTEM_ACTOR, Event
from counterfoil.projections.events.base import Provenance, data_of
from counterfoil.projections.events.catalog import TYPES
from counterfoil.projections.events.deciding import CommitDecided, DecisionMade
from counterfoil.projections.events.oversight import PrivateErased
from counterfoil.projections.history.holds import Coverage
from counterfoil.projections.roles import LOCAL_PREFIX
from counterfoil.projections.rules.shared.guard import Block
from counterfoil.projections.rules.v1.checks import WORDED_BY_LOOKUP, Question, Ruling
from counterfoil.projections.rules.v1.commits import decide_commit
from counterfoil.projections.rules.versions import RULES
from counterfoil.projections.state.live import State
from counterfoil.projections.state.scratch import ScratchLookups

MAX_WARNINGS = 10


def question_of(event: Event, made: DecisionMade) -> Question:
    return Question(made.agent_id, made.task_id, made.action, made.resource, event.actor, made.redacted)


class Audit:
    """The examiner of a deep verification."""

    def __init__(self) -> None:
        self.warnings: list[str] = []
        self._lookups = ScratchLookups()
        self._state = State(self._lookups.find, self._lookups.keep)
        self._obstacle: Unsupported | None = None
        self._erased = 0
        self._coverage = Coverage()

    def examine(self, event: Event) -> None:
        if self._obstacle:
            return
        made = None
        try:
            if event.type == DecisionMade.TYPE:
                made = _known(event)
                self._compare(event, made, RULES[made.rules](self._state, question_of(event, made), event.time))
            elif event.type == CommitDecided.TYPE:
                self._derive_commit(event)
            elif event.type == PrivateErased.TYPE:
                self._check_erasure(event, data_of(event, PrivateErased).seqs)
            elif event.type not in TYPES:
                self._state.apply(event)
                return  # it is inert, and only a later version knows who may record it
            entitled = self._is_entitled(event, made.via if made else None)
            self._state.apply(event)
            self._coverage.note(event)
        except Unsupported as obstacle:
            self._obstacle = obstacle
        else:
            if not entitled:
                raise Tampered(f"Entry {event.seq} was made by {event.actor!r}, who had no right to.", event.seq)

    def finish(self, missing_private_parts: int = 0) -> None:
        if (unexplained := missing_private_parts - self._erased) > 0:
            self.warnings.append(
                f"{unexplained:,} private part(s) are missing that no erasure accounts for. A restore leaves them out."
            )
        if self._obstacle:
            raise Unsupported(f"The chain and signatures hold, but not every decision was derived. {self._obstacle}")

    def close(self) -> None:
        self._lookups.close()
        self._coverage.close()

    def _check_erasure(self, event: Event, seqs: list[int]) -> None:
        self._erased += len(seqs)
        for seq, (hold_id, plainly) in self._coverage.kept(seqs, self._state.holds.values()).items():
            problem = (
                f"Entry {event.seq} erases the private part of entry {seq}, which was under the legal hold {hold_id}."
            )
            if plainly:
                raise Tampered(problem, event.seq)
            if len(self.warnings) < MAX_WARNINGS:
                self.warnings.append(f"{problem} Holds in release 1 did not keep that part.")

    def _is_entitled(self, event: Event, via: str | None) -> bool:
        kind = TYPES[event.type]
        if (event.actor == SYSTEM_ACTOR and kind.BY_SYSTEM) or event.actor.startswith(LOCAL_PREFIX):
            return True
        key = self._state.keys.get(via or data_of(event, Provenance).via or "")
        return bool(key and key.revoked_seq is None and key.actor == event.actor and key.role in kind.BY)

    def _derive_commit(self, event: Event) -> None:
        made, commit = _known(event), data_of(event, CommitDecided)
        verdict = decide_commit(self._state, commit.proposal, event.actor, event.time, commit.approval_seq)
        self._compare(event, made, verdict.ruling)
        # As bytes, since in Python true equals 1.
        if canonical(msgspec.to_builtins(verdict.guard)) != canonical(msgspec.to_builtins(commit.guard)):
            raise Tampered(f"Entry {event.seq} misstates the facts, the clauses' results or the effect.", event.seq)

    def _compare(self, event: Event, made: DecisionMade, ruling: Ruling | Block) -> None:
        if _states(made, ruling):
            return
        problem = (
            f"Entry {event.seq} records {made.decision} ({made.reason!r}), "
            f"but the rules give {ruling.decision} ({ruling.reason!r})."
        )
        looked_up = ruling in WORDED_BY_LOOKUP and made.task_id not in self._state.tasks
        if not (looked_up and any(_states(made, other) for other in WORDED_BY_LOOKUP)):
            raise Tampered(problem, event.seq)
        if len(self.warnings) < MAX_WARNINGS:
            self.warnings.append(f"{problem} The lookups table had been edited; `counterfoil rebuild` mends it.")


def _known(event: Event) -> DecisionMade:
    made = data_of(event, DecisionMade)
    if made.rules not in RULES:
        raise Unsupported(f"Entry {event.seq} was decided by rules version {made.rules}. Upgrade Counterfoil.")
    return made


def _states(made: DecisionMade, ruling: Ruling | Block) -> bool:
    return (made.decision, made.code, made.reason) == (ruling.decision, ruling.code, ruling.reason)
