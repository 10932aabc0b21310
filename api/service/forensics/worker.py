"""The process that answers one question: a job on standard input, the reply on standard output.

It runs at the lowest priority, under caps on memory and output, and the kernel ends it at its deadline.
Run as a program, this module is the template of which each such process is a fork.
"""

import os
import resource
import signal
import sys
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from functools import partial
from importlib import import_module
from pathlib import Path

import duckdb
import msgspec

from counterfoil.analytics.archive import layout, segments
from counterfoil.analytics.archive.drafts import MAX_DRAFTERS
from counterfoil.analytics.archive.folder import Archive, Contents
from counterfoil.analytics.archive.segments import MEMORY_LIMIT
from counterfoil.analytics.engines.csv_lines import write_csv
from counterfoil.analytics.engines.duck import Engine, Select, with_views
from counterfoil.analytics.engines.span import spanning
from counterfoil.analytics.output import tables
from counterfoil.analytics.output.ocsf import write_ocsf
from counterfoil.analytics.people.names import with_names
from counterfoil.analytics.questions.what_if import MAX_SHARES
from counterfoil.api.service.forensics import oversight, period_close, progress  # noqa: F401
from counterfoil.api.service.forensics.asking import Job, Reply
from counterfoil.api.service.forensics.engines import SPARK_GRACE_SECONDS, open_spark
from counterfoil.api.service.forensics.forking import Template
from counterfoil.api.service.forensics.internal import CheckBundle
from counterfoil.api.service.forensics.operations import (
    ArchiveSize,
    Format,
    Repairs,
    UpdateArchive,
    VerifyArchive,
    WhatIf,
)
from counterfoil.api.service.forensics.questions import QUESTIONS, Context, Written
from counterfoil.api.service.forensics.reach import open_for
from counterfoil.ledger.errors import CounterfoilError, InvalidInput, TooLarge, Unavailable
from counterfoil.ledger.format.canonical import Json
from counterfoil.ledger.format.notes import VerifierKey
from counterfoil.ledger.home import Home
from counterfoil.ledger.store import open_store
from counterfoil.ledger.verify.pool import forked_ahead

# DuckDB's own limit does not count all that it allocates, so the kernel holds a second one.
MAX_DATA_BYTES = 1536 * 2**20
MAX_FILE_BYTES = 16 * 2**30
MAX_REPLY_BYTES = 32 * 2**20

# For the jobs that may share out their work.
_HELPERS = {UpdateArchive.NAME: MAX_DRAFTERS, WhatIf.NAME: MAX_SHARES - 1}
_OUT_OF_MEMORY = f"The question needs more than its {MEMORY_LIMIT} of memory. Narrow it by time, agent or columns."


def main() -> None:
    os.nice(19)
    for limit, amount in (
        (resource.RLIMIT_DATA, MAX_DATA_BYTES),
        (resource.RLIMIT_FSIZE, MAX_FILE_BYTES),
        (resource.RLIMIT_CORE, 0),
    ):
        with suppress(ValueError, OSError):  # already lower, or not on this system
            resource.setrlimit(limit, (amount, amount))
    import_module("counterfoil.ledger.store.postgres" if sys.argv[1:] else "counterfoil.ledger.store.sqlite")
    Template(partial(_work, with_views(segments.connect(threads=False)))).serve()


def _work(blank: segments.Connection) -> None:
    if not (orders := sys.stdin.buffer.read()):  # whoever asked has gone
        return
    job = msgspec.json.decode(orders, type=Job)
    os.environ["TMPDIR"] = tempfile.tempdir = job.folder
    try:
        with forked_ahead(_HELPERS.get(job.name, 0)):
            reply = _reply(job, blank)
    except CounterfoilError as error:
        reply = msgspec.json.encode(Reply(error=error.describe()))
    with suppress(BrokenPipeError), open(1, "wb", closefd=False) as output:
        output.write(reply)


def _reply(job: Job, blank: segments.Connection | None = None) -> bytes:
    try:
        reply = msgspec.json.encode(_run(job, blank))
    except (MemoryError, duckdb.OutOfMemoryException):
        raise TooLarge(_OUT_OF_MEMORY) from None
    except (duckdb.IOException, OSError) as error:
        raise Unavailable(
            f"A file could not be used: {error}. If it is the archive's, run `counterfoil verify`."
        ) from None
    except duckdb.Error as error:
        raise InvalidInput(str(error)[:2_000]) from None
    if len(reply) > MAX_REPLY_BYTES:
        raise TooLarge(f"The answer is over {MAX_REPLY_BYTES >> 20} MB. Narrow the question, or ask for CSV or JSON.")
    return reply


def _check_bundle(request: CheckBundle) -> Reply:
    from counterfoil.api.service.forensics.verifying import verify_evidence

    signal.setitimer(signal.ITIMER_REAL, request.timeout_seconds)
    return Reply(verify_evidence(Path(request.path), [VerifierKey.parse(key) for key in request.keys], deep=True))


def _run(job: Job, blank: segments.Connection | None) -> Reply:
    if job.name == CheckBundle.NAME:
        return _check_bundle(msgspec.json.decode(job.request, type=CheckBundle))
    (home, database_url), *further = ((Home(Path(path)), url) for path, url in job.logs)
    place = database_url, home.embedded_store_path, job.archive_url
    with closing(open_store(*place)) as store, closing(Archive(store, home, place)) as archive, ExitStack() as sessions:
        if job.name == VerifyArchive.NAME:
            return Reply(Repairs(rebuilt=archive.repair()))
        contents = archive.update()
        if job.name == UpdateArchive.NAME:
            size, whole = contents.chain.size, sum(path.suffix == layout.SEGMENT for path in contents.segments)
            return Reply(ArchiveSize(segments=whole, archived=size - len(contents.tail), size=size))
        kind, answer = QUESTIONS[job.name]
        request = msgspec.json.decode(job.request, type=kind)
        at = None if request.at is None else str(request.at)
        others = [_contents_of(*log, job.archive_url, sessions) for log in further]
        if address := getattr(request, "engine", None):
            signal.setitimer(signal.ITIMER_REAL, request.timeout_seconds + SPARK_GRACE_SECONDS)
            engine = sessions.enter_context(closing(open_spark(contents, at, address, request.timeout_seconds)))
            _tell_of_people(engine, job)
            open_for(request, engine)
        else:
            engine = spanning([contents, *others], at) if others else Engine(contents, at, lazy=True, blank=blank)
            _tell_of_people(engine, job)
            open_for(request, engine)
            signal.setitimer(signal.ITIMER_REAL, request.timeout_seconds)
        context = Context(engine, store, Path(job.folder, "answer"), job.names, progress.teller(Path(job.folder)))
        result = answer(context, request)
        if isinstance(result, Select):
            result = _rows(context, result, request.format, request.limit, job.names if request.NAMED else {})
    said, kept_as = (result.about, result.format) if isinstance(result, Written) else (result, None)
    return Reply({**said, **engine.stated(said.get("notes", ()))}, kept_as)


def _tell_of_people(engine: Engine, job: Job) -> None:
    engine.alike = job.alike
    has_any = job.caveats and engine.value("SELECT 1 FROM stored WHERE type = 'person.named' LIMIT 1")
    for caveat in job.caveats if has_any else ():
        engine.caveat(**caveat)


def _contents_of(home: Home, database_url: str | None, archive_url: str | None, sessions: ExitStack) -> Contents:
    with closing(open_store(database_url, home.embedded_store_path, archive_url)) as store:
        return sessions.enter_context(closing(Archive(store, home))).update()


def _rows(context: Context, select: Select, kind: Format, limit: int, names: Mapping[str, str]) -> Json | Written:
    engine, output, about = context.engine, context.output, dict(select.about)
    if kind == "parquet":
        if names:
            engine.caveat("pseudonyms", "In Parquet, people stand as pseudonyms. The view `people` has their names.")
        return Written(kind, about | {"rows": engine.write_parquet(select, output)})
    if kind == "page":
        page = tables.page_of(engine.first_rows(select, limit + 1), limit)
        if select.paged_by_seq:
            page["next"] = page["rows"][-1][0] if page["truncated"] else None
        return {**page, **select.about}
    with output.open("wb") as file:
        if kind == "csv":
            count = write_csv(engine, select, names, file)
        elif kind == "ocsf":
            count = write_ocsf(with_names(engine.table_of(select), names), file, engine.contents.checkpoint.origin)
        else:
            count = tables.write_json(with_names(engine.table_of(select), names), file)
    return Written(kind, about | {"rows": count})


if __name__ == "__main__":
    main()
