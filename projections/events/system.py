"""What a log says of itself: its keys, and answers that were not recorded or not delivered."""

from counterfoil.ledger.format.entry import KEY_ROTATED, LOG_CREATED, LOG_SUCCEEDED, UNDELIVERED
from counterfoil.projections.events.base import Data


class LogCreated(Data, frozen=True):
    TYPE = LOG_CREATED
    verifier_key: str


class KeyRotated(LogCreated, frozen=True):
    TYPE = KEY_ROTATED


class LogSucceeded(LogCreated, frozen=True):
    TYPE = LOG_SUCCEEDED
    checkpoint: str
    reason: str
    endorsement: str | None = None


class AnswerUndelivered(Data, frozen=True):
    TYPE, BY_SYSTEM = UNDELIVERED, True
    seqs: list[int]


class DenialSpooled(Data, frozen=True):
    TYPE, BY_SYSTEM = "denial.spooled", True
    agent_id: str
    task_id: str
    action: str
    resource: str
    caller: str
    denied_at: str
    code: str


class SpoolOverflowed(Data, frozen=True):
    TYPE, BY_SYSTEM = "spool.overflowed", True
    count: int


class RequestsRefused(Data, frozen=True):
    TYPE, BY_SYSTEM = "requests.refused", True
    since: str
    until: str
    causes: dict[str, int]
    keys: dict[str, int]
