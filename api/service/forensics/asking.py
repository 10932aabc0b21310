"""Questions about the past. Each runs in a process of its own, so none can slow or crash the one that decides."""

import os
import signal
import subprocess
import tempfile
import zipfile
from pathlib import Path
from typing import NamedTuple, cast

import msgspec

from counterfoil.analytics.evidence import manifest
from counterfoil.api.service import requests
from counterfoil.api.service.callers import Caller
from counterfoil.api.service.children import Workers
from counterfoil.api.service.core import MAX_ANALYSES, Service
from counterfoil.api.service.forensics import operations, reading
from counterfoil.ledger.errors import Overloaded, TooLarge, Unavailable, error_from
from counterfoil.ledger.format.notes import VerifierKey, sign_note
from counterfoil.projections.roles import READERS
from counterfoil.projections.state.views import Json

# The first question put to a long log waits for the archive. What was written by then is kept.
ARCHIVE_SECONDS = 3_600

MEDIA_TYPES = {
    "csv": "text/csv; charset=utf-8",
    "json": "application/json",
    "ocsf": "application/x-ndjson",
    "parquet": "application/vnd.apache.parquet",
    "zip": "application/zip",
}


class Download(NamedTuple):
    """A complete answer in a temporary file, which whoever receives this must delete."""

    path: Path
    format: str
    about: Json
    name: str = "answer"  # for a browser to save it under


class Job(msgspec.Struct):
    name: str
    request: msgspec.Raw
    home: str
    database_url: str | None
    folder: str  # for the answer and for scratch files; it is removed however the job ends
    others: list[tuple[str, str | None]] = []  # the home and database of each further log to span


def ask(name: str, service: Service, caller: Caller, request: operations.Analysis) -> Json | Download:
    for settings in service.settings.others:
        with Service(settings) as other:
            reading.record_reading(other, caller, name, msgspec.to_builtins(request))
    reading.record_reading(service, caller, name, msgspec.to_builtins(request))
    return run_job(name, service, request)


def evidence(service: Service, caller: Caller, request: operations.Evidence) -> Download:
    reading.record_reading(service, caller, "evidence", msgspec.to_builtins(request))
    service.signer()
    bundle = download("evidence", service, request)
    try:
        signer = service.home.keyring.signer_for(VerifierKey.parse(bundle.about["verifier_key"]))
        with zipfile.ZipFile(bundle.path, "a") as files:
            files.writestr(manifest.SIGNATURE, sign_note(manifest.statement(files.read(manifest.MANIFEST)), signer))
    except BaseException:
        bundle.path.unlink()
        raise
    return bundle


def answer(name: str, service: Service, request: operations.Analysis) -> Json:
    return cast(Json, run_job(name, service, request))


def download(name: str, service: Service, request: operations.Analysis) -> Download:
    return cast(Download, run_job(name, service, request))


def update_archive(service: Service, caller: Caller, request: requests.Nothing) -> Json | Download:
    service.permit(caller, READERS)
    return run_job("update_archive", service, request)


def verify_archive(service: Service, caller: Caller, request: requests.Nothing) -> Json | Download:
    service.permit(caller, READERS)
    return run_job("verify_archive", service, request) if service.home.archive_path.exists() else {"rebuilt": []}


def run_job(name: str, service: Service, request: requests.Request) -> Json | Download:
    if not service.analyses.acquire(blocking=False):
        raise Overloaded(f"{MAX_ANALYSES} questions are already being answered. Try again shortly.")
    try:
        with tempfile.TemporaryDirectory(prefix="counterfoil-") as folder:
            settings = service.settings
            job = Job(
                name,
                msgspec.Raw(msgspec.json.encode(request)),
                str(settings.home),
                settings.database_url,
                folder,
                [(str(other.home), other.database_url) for other in settings.others],
            )
            reply = _run_worker(service.workers, job, getattr(request, "timeout_seconds", 0))
            if "error" in reply:
                raise error_from(**reply["error"])
            if "format" not in reply:
                return dict(reply["answer"])
            descriptor, kept = tempfile.mkstemp(prefix="counterfoil-")
            os.close(descriptor)
            return Download(Path(folder, "answer").replace(kept), reply["format"], reply["answer"])
    finally:
        service.analyses.release()


def _run_worker(workers: Workers, job: Job, timeout_seconds: float) -> Json:
    with workers.take() as finished:
        try:
            output, _ = finished.communicate(msgspec.json.encode(job), ARCHIVE_SECONDS + timeout_seconds)
        except subprocess.TimeoutExpired:
            raise Unavailable("The archive is still catching up with the log. Ask again to carry on.") from None
        finally:
            finished.kill()
    workers.refill()
    if finished.returncode == -signal.SIGALRM:
        raise TooLarge(
            f"The question was stopped at its deadline of {timeout_seconds:g} s. Narrow it, or allow it longer."
        )
    if finished.returncode:
        raise Unavailable(
            f"The process answering the question died (status {finished.returncode}), perhaps for memory."
        )
    reply: Json = msgspec.json.decode(output)
    return reply
