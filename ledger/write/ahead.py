"""Deciding the next batch while this one is signed and stored.

It is only a head start. Nothing here is stored or answered, and state forgets it before the batch under it ends. The
writer takes it up only if that batch was committed, nothing else has been, and the same commands come next.
"""

from collections.abc import Callable, Sequence
from operator import is_
from typing import Any, Generic

from counterfoil.ledger.errors import CounterfoilError
from counterfoil.ledger.fibre import never_waiting
from counterfoil.ledger.format.chain import Chain
from counterfoil.ledger.format.times import system_clock
from counterfoil.ledger.write.batch import Batch, Command, Outcome
from counterfoil.ledger.write.follower import S


class Ahead(Generic[S]):
    def __init__(self, under: Batch[S], run_one: Callable[[Command[S, Any], Batch[S]], Outcome]) -> None:
        self.commands: list[Command[S, Any]] = []
        self.is_open = True
        self._under, self._run_one, self._mark = under, run_one, under.state.mark()
        self._batch = under.following()
        self._outcomes: list[Outcome] = []

    def run(self, commands: Sequence[Command[S, Any]]) -> None:
        """From the event loop. It closes at a command that needs the database, which the batch under it is using."""
        batch = self._batch
        size = len(batch.recorded)
        try:
            with never_waiting():
                batch.set_time(system_clock())
                for command in commands:
                    if (outcome := self._run_one(command, batch)).error and len(batch.recorded) > size:
                        break
                    self.commands.append(command)
                    self._outcomes.append(outcome)
                    size = len(batch.recorded)
                batch.sign_early()
        except CounterfoilError:
            self.is_open = False
        if len(batch.recorded) > size:  # one stopped half way
            self.commands, self.is_open = [], False

    def close(self) -> None:
        self.is_open = False
        self._under.state.rollback_to(self._mark)

    def taken_up(self, chain: Chain, commands: Sequence[Command[S, Any]]) -> tuple[Batch[S], list[Outcome]] | None:
        """The batch, folded into state again, and the outcomes of as many of ``commands`` as it has run."""
        mine = self.commands
        if not (chain is self._under.chain and 0 < len(mine) <= len(commands) and all(map(is_, mine, commands))):
            return None
        self._batch.follow(chain)
        return self._batch, self._outcomes
