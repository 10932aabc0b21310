"""The command that imports other systems' logs."""

import dataclasses
import json
import sqlite3
import sys
from collections.abc import Callable
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import click

from counterfoil.api.cli import describe, terminal
from counterfoil.api.cli.commands.replicate import stop_on_signals
from counterfoil.api.cli.connections import kafka_of
from counterfoil.api.cli.invocation import BAD_INPUT, Invocation, invoked
from counterfoil.api.importers import ahead
from counterfoil.api.importers.files import BrokenOff, read_file
from counterfoil.api.importers.formats.catalog import FORMATS, PASSED_OVER
from counterfoil.api.importers.pipeline import REMOTE_BATCH_BYTES, Intake, Rejection, Tally, checking_intake
from counterfoil.api.importers.records import Options, Record, assignments
from counterfoil.api.importers.times import DATE_ORDERS
from counterfoil.api.service.ingest.denials import RecordReports
from counterfoil.api.service.ingest.digests import Reports
from counterfoil.api.service.ingest.operations import MAX_PREVIEWED, Added, ReportDenials
from counterfoil.ledger.errors import InvalidInput
from counterfoil.ledger.format.canonical import Json
from counterfoil.ledger.format.checkpoint import Checkpoint
from counterfoil.ledger.verify.verifier import Progress


@click.command("import")
@click.argument("files", nargs=-1, type=Path, metavar="FILE...")
@click.option("--input-format", "kind", type=click.Choice(FORMATS), help="Default: told from each file.")
@click.option(
    "--map", "mapped", multiple=True, metavar="FIELD=COLUMN", help="Where a field is; in JSON, a dotted path."
)
@click.option("--set", "fixed", multiple=True, metavar="FIELD=VALUE", help="For records that lack it.")
@click.option("--zone", metavar="ZONE", help="Of times that name none, such as Europe/Berlin. Default: UTC")
@click.option("--year", type=click.IntRange(1970, 9999), metavar="YEAR", help="Of times that name none.")
@click.option("--date-order", type=click.Choice(DATE_ORDERS), help="Of dates such as 01/06/26.")
@click.option("--preview", is_flag=True, help="Count, show the first few records, and record nothing.")
@click.option("--kafka", envvar="COUNTERFOIL_KAFKA", metavar="HOST:PORT", help="The brokers, for --topic.")
@click.option("--topic", metavar="NAME", help="Follow this Kafka topic, in place of files.")
@click.option("--once", is_flag=True, help="Stop at the topic's end.")
@invoked
def import_logs(
    run: Invocation,
    files: tuple[Path, ...],
    kind: str | None,
    mapped: tuple[str, ...],
    fixed: tuple[str, ...],
    zone: str | None,
    year: int | None,
    date_order: str | None,
    preview: bool,
    kafka: str | None,
    topic: str | None,
    once: bool,
) -> None:
    """Record other systems' allows and denials from their logs.

    It reads OPA, Cerbos, Kubernetes audit, Google Cloud audit, CloudTrail, Squid, auditd,
    transcripts, CSV and JSON Lines, also as syslog, Docker, Fluentd or a cloud wraps them.
    Running it again adds nothing. If a record is rejected or a file holds no decision, the
    rest are still recorded, and the exit status is 2.
    """
    options = Options(kind, assignments(mapped), assignments(fixed), zone, year, date_order)
    rehearsal, outcomes = _Rehearsal(run) if preview else None, dict[str, _Outcome]()
    if bool(files) == bool(topic) or (topic and (preview or not kafka)):
        raise InvalidInput("Name files, or else a --topic and its --kafka. A preview is for files.")
    send = rehearsal or (lambda batch: run.call(ReportDenials, denials=batch))
    record = None if preview or run.settings.url else lambda reports: run.backend.call(RecordReports(reports=reports))

    def make_intake(also: Callable[[Rejection], None] = lambda rejection: None) -> Intake:
        def rejected(rejection: Rejection) -> None:
            terminal.note("{file}:{line}: {cause}".format_map(rejection))
            also(rejection)

        if record:
            return checking_intake(record, options, rejected)
        return Intake(send, options, rejected, REMOTE_BATCH_BYTES if run.settings.url else None)

    if settings := topic and kafka_of(kafka, topic):
        from counterfoil.api.importers.topic import consume

        origin = Checkpoint.parse(run.backend.checkpoint()).origin
        tally = consume(settings, options, make_intake, once, stop_on_signals(), origin)
    else:
        for path in files:
            if not path.exists():
                raise InvalidInput(f"There is no file {path}. Nothing was imported.")
        intake = make_intake()
        with terminal.progress_bar() as progress:
            outcomes = {str(path): _import_file(path, intake, options, progress, record) for path in files}
        tally = intake.tally
    no_decisions = {name: one.why_none for name, one in outcomes.items() if one.why_none}
    for name, why in no_decisions.items():
        terminal.note(f"{name}: {why}")
    formats, previewed = {name: one.kind for name, one in outcomes.items()}, rehearsal.first if rehearsal else []
    document = {**dataclasses.asdict(tally), "formats": formats, "no_decisions": no_decisions}
    run.show(
        document | ({"previewed": previewed} if preview else {}),
        *(f"{name}: {kind}" for name, kind in formats.items()),
        *(line for record in previewed for line in ("", *terminal.indented(terminal.fields(record)))),
        *[""] * bool(previewed),
        *_summary(tally, preview),
    )
    sys.exit(BAD_INPUT if (tally.rejected and files) or any(one.is_amiss for one in outcomes.values()) else 0)


class _Outcome(NamedTuple):
    kind: str
    why_none: str | None = None  # if the file yielded no decision
    is_amiss: bool = False


def _summary(tally: Tally, preview: bool) -> list[str]:
    added = f"{'would add' if preview else 'added'} {tally.added:,}"
    counts = f"Read {tally.read:,}: {added}, repeated {tally.repeated:,}, rejected {tally.rejected:,}."
    others = f" {describe.count(tally.passed_over, 'other record')} held no decision." * bool(tally.passed_over)
    return [
        counts + others,
        *[f"Corrections of an earlier import's verdict, among those: {tally.corrected:,}."] * bool(tally.corrected),
        *(f"No record had a value at {path}, which --map names." for path in tally.unmatched),
    ]


def _import_file(
    path: Path, intake: Intake, options: Options, progress: Progress, record: Callable[[Reports], Added] | None = None
) -> _Outcome:
    before, tally, shown = dataclasses.replace(intake.tally), intake.tally, partial(progress, path.name)
    try:
        if record and ahead.is_worth_it(path):
            kind, detected = ahead.read_ahead(path, intake, options, shown, record)
        else:
            kind, detected = read_file(path, intake, options, shown)
    except BrokenOff as error:
        raise InvalidInput(f"{path}: {error} Until then, {tally.added:,} were added.") from None
    if tally.added + tally.repeated > before.added + before.repeated:
        return _Outcome(kind)
    return _without_decisions(kind, detected, tally.rejected - before.rejected, tally.passed_over - before.passed_over)


def _without_decisions(kind: str, detected: str, rejected: int, passed_over: int) -> _Outcome:
    """An empty file, or a transcript with no refusal in it, is no mistake."""
    if not (rejected or passed_over):
        return _Outcome(kind, "It yields no decision, because it holds no records.")
    causes = [f"rejects {rejected:,}"] * bool(rejected)
    causes += [f"passes over {passed_over:,}: it skips {PASSED_OVER[kind]}"] if passed_over else []
    advice = f" It looks like the format {detected}." * (detected not in (kind, "csv", "jsonl"))
    why = f"It yields no decision. Of its records, the format {kind} {' and '.join(causes)}.{advice}"
    return _Outcome(kind, why, is_amiss=kind != "transcript")


class _Rehearsal:
    """Asks the log which records it lacks, and remembers on disk those that this run would have added."""

    def __init__(self, run: Invocation) -> None:
        self._run, self._seen = run, sqlite3.connect("")
        self.first: list[Json] = []
        self._seen.execute("CREATE TABLE seen (digest BLOB PRIMARY KEY) WITHOUT ROWID")

    def __call__(self, batch: list[Record]) -> Added:
        insert = "INSERT OR IGNORE INTO seen VALUES (?)"
        digests = (sha256(json.dumps(record, sort_keys=True).encode()).digest() for record in batch)
        new = [one for one, digest in zip(batch, digests, strict=True) if self._seen.execute(insert, [digest]).rowcount]
        if not new:
            return {"seqs": [], "added": 0, "repeated": len(batch)}
        answer = self._run.call(ReportDenials, denials=new, preview=True)
        self.first = [*self.first, *answer.get("previewed", ())][:MAX_PREVIEWED]
        answer["repeated"] = len(batch) - answer["added"]
        return answer
