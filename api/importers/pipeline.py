"""From a file's text to its decisions, and sending those to the log in batches."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, TypedDict

from counterfoil.api.importers.formats import auditd, gcp, plain, squid, transcript
from counterfoil.api.importers.formats.catalog import READERS, form_of
from counterfoil.api.importers.reading import Found, Text, Unreadable, column_name
from counterfoil.api.importers.records import Options, denial_of, dig, record_of
from counterfoil.api.importers.unwrapping import Unwrapper
from counterfoil.api.service.ingest.digests import Reports, reports_of
from counterfoil.api.service.ingest.operations import MAX_DENIALS, Added
from counterfoil.ledger.errors import InvalidInput
from counterfoil.ledger.format.canonical import Json
from counterfoil.ledger.text import MAX_COMPARED, did_you_mean, near, printable

MAX_LISTED_REJECTIONS = 1_000
MAX_HELD_BACK = 10_000
LOCAL_BATCH_RECORDS = 1_000
REMOTE_BATCH_BYTES = 56_000  # a server takes 65,536


class Rejection(TypedDict):
    file: str
    line: int
    cause: str


@dataclass
class Tally:
    """``read`` is the sum of the next three. ``passed_over`` counts records that hold no decision.

    ``corrected`` counts those of the added that put an earlier import's verdict right.
    """

    read: int = 0
    added: int = 0
    repeated: int = 0
    rejected: int = 0
    passed_over: int = 0
    corrected: int = 0
    rejections: list[Rejection] = field(default_factory=list)
    unmatched: list[str] = field(default_factory=list)  # mapped paths that no record has had


class Intake:
    """``send`` is given a batch, and says how many were ``added`` and ``repeated``. ``make`` makes its items."""

    def __init__(
        self,
        send: Callable[[list[Any]], Added],
        options: Options,
        on_rejection: Callable[[Rejection], None] = lambda rejection: None,
        batch_bytes: int | None = None,
        batch_records: int = MAX_DENIALS,
        make: Callable[[Json, Options], Any] = record_of,
    ) -> None:
        self.tally = Tally()
        self._send, self._options, self._on_rejection, self._room = send, options, on_rejection, batch_bytes
        self.mapped: set[str] | None = None  # the mapped fields that some record has had, once there is a record
        self._most, self._make = batch_records, make
        self._batch: list[Any] = []
        self._bytes = 0

    def take(self, kind: str, found: Found, file: str) -> None:
        options = self._options._replace(
            fixed={"source": kind if kind not in ("csv", "jsonl") else "import", **self._options.fixed}
        )
        for line, decisions in found:
            if isinstance(decisions, Unreadable):
                self.reject(file, line, decisions.cause)
                continue
            self.tally.passed_over += not decisions
            for fields in decisions:
                if options.mapped:
                    self.note_mapped(fields.pop("mapped", ()))
                try:
                    record = self._make(fields, options)
                except InvalidInput as error:
                    self.reject(file, line, str(error))
                except RecursionError:
                    self.reject(file, line, "It is nested too deep.")
                except UnicodeEncodeError:
                    self.reject(file, line, "It holds a lone surrogate, which is not Unicode text.")
                else:
                    self._queue(record)

    def flush(self) -> None:
        if self._batch:
            self.count(self._send(self._batch), len(self._batch))
            self._batch, self._bytes = [], 0

    def count(self, answer: Added, sent: int) -> None:
        self.tally.read += sent
        self.tally.added += answer["added"]
        self.tally.repeated += answer["repeated"]
        self.tally.corrected += answer.get("corrected", 0)

    def note_mapped(self, names: Iterable[str]) -> None:
        self.mapped = {*(self.mapped or ()), *names}
        self.tally.unmatched = [path for name, path in self._options.mapped.items() if name not in self.mapped]

    def _queue(self, record: Any) -> None:
        size = len(ascii(record)) if self._room else 0
        if len(self._batch) == self._most or (self._room and self._bytes + size > self._room):
            self.flush()
        self._batch.append(record)
        self._bytes += size

    def reject(self, file: str, line: int, cause: str) -> None:
        self.tally.read += 1
        self.tally.rejected += 1
        self._on_rejection(rejection := Rejection(file=file, line=line, cause=printable(cause)))
        self.tally.rejections += [rejection] * (self.tally.rejected <= MAX_LISTED_REJECTIONS)


def checking_intake(
    record: Callable[[Reports], Added], options: Options, on_rejection: Callable[[Rejection], None]
) -> Intake:
    """For a log that this machine opens itself: what is checked here is not checked again."""
    return Intake(lambda batch: record(reports_of(batch)), options, on_rejection, None, LOCAL_BATCH_RECORDS, denial_of)


def decisions_in(text: Text, kind: str, options: Options, whole: bool = False) -> Found:
    """``whole`` says that this is all of a file, and not one of many small uploads."""
    if options.mapped and kind in ("auditd", "transcript"):
        raise InvalidInput(f"The {kind} format has no named fields, so --map would do nothing. Use --set.")
    if kind == "transcript":
        return transcript.read(text.lines())
    if kind != "csv":
        values = Unwrapper(form_of(kind, options)).all_of(text.values())
        if kind == "auditd":
            return auditd.read(values, options)
        return from_values(_with_every_path(values, options) if whole and options.mapped else values, kind, options)
    mapped = {name: column_name(column) for name, column in options.mapped.items()}
    needed = {*mapped.values(), *({"operation", "target"} - mapped.keys() - options.fixed.keys())}
    return from_values(text.rows(needed), kind, options._replace(mapped=mapped))


def _with_every_path(values: Iterable[tuple[int, Any]], options: Options) -> Iterator[tuple[int, Any]]:
    """Records are held back until each mapped path has been seen, since what is recorded cannot be put right."""
    missing, held, known = set(options.mapped.values()), deque[tuple[int, Any]](), set[str]()
    for line, value in values:
        if missing and isinstance(record := _fields_of(value), dict):
            missing -= {path for path in missing if dig(record, path) is not None}
            known.update(islice(_paths_in(record), MAX_COMPARED - len(known)))
        held.append((line, value))
        while held and (not missing or len(held) > MAX_HELD_BACK):
            yield held.popleft()
    if missing and known:
        raise InvalidInput(f"--map names {min(missing)}, which no record has.{did_you_mean(near(min(missing), known))}")
    yield from held


def _paths_in(record: Any, depth: int = 6) -> Iterator[str]:
    for name, value in record.items() if depth and isinstance(record, dict) else ():
        yield name
        yield from (f"{name}.{path}" for path in _paths_in(value, depth - 1))


def from_values(values: Iterable[tuple[int, Any]], kind: str, options: Options) -> Found:
    """``values`` are as an ``Unwrapper`` gives them."""
    for line, value in values:
        if value is None or isinstance(value, Unreadable):
            yield line, value or []
            continue
        try:
            yield line, _decisions(_fields_of(value), kind, options)
        except InvalidInput as error:
            yield line, Unreadable(str(error))
        except (LookupError, TypeError, AttributeError, ValueError, OverflowError, RecursionError) as error:
            lack = f": it has no {error}" if isinstance(error, KeyError) else ""
            yield line, Unreadable(f"It is not in the form of a {kind} record{lack}.")


def _fields_of(value: Any) -> Any:
    return squid.fields_of(value) if isinstance(value, str) else value


def _decisions(record: Json, kind: str, options: Options) -> list[Json]:
    if kind == "kubernetes" and gcp.is_record(record):  # GKE's, which is one record under either name
        decisions = [{"source": options.fixed.get("source", "gcp"), **fields} for fields in gcp.read(record)]
    else:
        decisions = list(READERS.get(kind, plain.read)(record))
    if options.mapped:
        decisions = [_remapped(fields, record, options, kind) for fields in decisions]
    return decisions if kind in READERS else [plain.with_decision(fields, options) for fields in decisions]


def _remapped(fields: Json, record: Json, options: Options, kind: str) -> Json:
    taken = {name: dig(record, path) for name, path in options.mapped.items()}
    if "decision" in taken and taken["decision"] in (None, "") and kind != "opa":
        raise InvalidInput(f"It has no decision in {options.mapped['decision']}.")
    if kind in ("csv", "jsonl"):
        fields["rest"] = {name: value for name, value in fields["rest"].items() if name not in options.mapped.values()}
    found = {name: value for name, value in taken.items() if value is not None}
    if "earlier" in fields:
        fields["earlier"] = {name: value for name, value in fields["earlier"].items() if name not in found}
    return fields | found | {"mapped": found.keys()}
