"""Questions about the past. Each runs in a process of its own, so none can slow or crash the one that decides."""

import os
import signal
import tempfile
import zipfile
from pathlib import Path
from typing import Any, cast

import msgspec

from counterfoil.analytics.answers import Caveat
from counterfoil.analytics.evidence import manifest
from counterfoil.api.service.callers import Caller
from counterfoil.api.service.core import MAX_ANALYSES, Service, handles
from counterfoil.api.service.forensics import engines, people, progress, reading
from counterfoil.api.service.forensics import operations as ops
from counterfoil.api.service.operation import A, Download, Operation
from counterfoil.ledger.errors import Overloaded, TooLarge, Unavailable, error_from
from counterfoil.ledger.format.notes import VerifierKey, sign_note


class Job(msgspec.Struct):
    name: str
    request: msgspec.Raw
    logs: list[tuple[str, str | None]]  # the home and database of this log, and of any that the question also spans
    folder: str  # for the answer and for scratch files; it is removed however the job ends
    archive_url: str | None = None
    names: dict[str, str] = {}  # by pseudonym, for a question that shows or seeks them
    alike: list[str] = []  # other forms of the person that it asks about
    caveats: list[Caveat] = []


class Reply(msgspec.Struct):
    answer: Any = None
    format: str | None = None  # of the file that has the answer, if one does
    error: dict[str, str] | None = None


@handles(ops.Analysis)
def ask(service: Service, caller: Caller, request: ops.Analysis[A]) -> A:
    asked = engines.without_token(request)
    for settings in service.settings.others:
        with Service(settings) as other:
            reading.record_reading(other, caller, request.NAME, asked)
    if getattr(request, "context", None):
        reading.record_reading(service, caller, "private", asked)
    reading.record_reading(service, caller, request.NAME, asked, roles=request.ROLES)
    return run_job(service, engines.permitted(service.settings, caller, request))


@handles(ops.Evidence)
def evidence(service: Service, caller: Caller, request: ops.Evidence) -> Download:
    reading.record_reading(service, caller, request.NAME, request.given())
    if request.private or request.with_private or request.with_names:
        reading.record_reading(service, caller, "private", request.given())
    return make_bundle(service, request)


def make_bundle(service: Service, request: Operation[Download]) -> Download:
    service.signer()
    bundle = run_job(service, request)
    try:
        signer = service.home.keyring.signer_for(VerifierKey.parse(bundle.about["verifier_key"]))
        with zipfile.ZipFile(bundle.path, "a") as files:
            files.writestr(manifest.SIGNATURE, sign_note(manifest.statement(files.read(manifest.MANIFEST)), signer))
    except BaseException:
        bundle.path.unlink()
        raise
    return bundle


@handles(ops.UpdateArchive)
def update_archive(service: Service, caller: Caller, request: ops.UpdateArchive) -> ops.ArchiveSize:
    service.permit(caller, request.ROLES)
    return run_job(service, request)


@handles(ops.VerifyArchive)
def verify_archive(service: Service, caller: Caller, request: ops.VerifyArchive) -> ops.Repairs:
    service.permit(caller, request.ROLES)
    return run_job(service, request) if service.home.archive_path.exists() else {"rebuilt": []}


def run_job(service: Service, request: Operation[A]) -> A:
    if not service.analyses.acquire(blocking=False):
        raise Overloaded(f"{MAX_ANALYSES} questions are already being answered. Try again shortly.")
    try:
        return answer_job(service, request)
    finally:
        service.analyses.release()


def answer_job(service: Service, request: Operation[A]) -> A:
    """It takes none of the places that users' questions have."""
    with tempfile.TemporaryDirectory(prefix="counterfoil-") as folder:
        logs = [(str(one.home), one.database_url) for one in (service.settings, *service.settings.others)]
        request, *of_people = people.for_worker(service, request)
        encoded = msgspec.Raw(msgspec.json.encode(request))
        job = Job(request.NAME, encoded, logs, folder, service.settings.archive_url, *of_people)  # type: ignore[arg-type]
        reply = _run_worker(service, job, getattr(request, "timeout_seconds", 0))
        if reply.error:
            raise error_from(**reply.error)
        if not reply.format:
            return cast(A, reply.answer)
        descriptor, kept = tempfile.mkstemp(prefix="counterfoil-")
        os.close(descriptor)
        return cast(A, Download(Path(folder, "answer").replace(kept), reply.format, reply.answer))


def _run_worker(service: Service, job: Job, timeout_seconds: float) -> Reply:
    with progress.passed_on(Path(job.folder), service.progress):
        try:
            status, output = service.workers.run(msgspec.json.encode(job), ops.ARCHIVE_SECONDS + timeout_seconds)
        except TimeoutError:
            raise Unavailable("The archive is still catching up with the log. Ask again to carry on.") from None
    if status == -signal.SIGALRM:
        raise TooLarge(
            f"The question was stopped at its deadline of {timeout_seconds:g} s. Narrow it, or allow it longer."
        )
    if status:
        raise Unavailable(f"The process answering the question died (status {status}), perhaps for memory.")
    return msgspec.json.decode(output, type=Reply)
