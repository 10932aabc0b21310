"""OPA's own uploads of its decision log."""

import io
import logging
import zlib
from itertools import islice

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from counterfoil.api.http import wire
from counterfoil.api.http.admission import Threads
from counterfoil.api.importers.pipeline import Intake, decisions_in
from counterfoil.api.importers.reading import Text
from counterfoil.api.importers.records import Options, assignments
from counterfoil.api.service.callers import Caller
from counterfoil.api.service.core import Service
from counterfoil.api.service.ingest import denials
from counterfoil.api.service.ingest.operations import ReportDenials
from counterfoil.api.service.validation import parse_request
from counterfoil.ledger.errors import InvalidInput, TooLarge
from counterfoil.ledger.text import printable
from counterfoil.projections.roles import REPORTERS

PATH = "/v1/opa/logs"
MAX_UPLOAD_BYTES = 2**20  # OPA sends 32 KB by default
MAX_UNPACKED_BYTES = 32 * 2**20
MAX_RECORDS = 50_000

log = logging.getLogger(__name__)


async def receive(service: Service, threads: Threads, request: Request) -> Response:
    caller = wire.caller_of(request.scope["headers"])
    await threads.run(caller, service.permit, caller, REPORTERS)
    mapped = assignments(tuple(filter(None, request.headers.get("counterfoil-map", "").split(","))))
    body = await wire.read_body(request.receive, MAX_UPLOAD_BYTES)
    return await threads.run(caller, _record, service, caller, body, Options("opa", mapped))


def _record(service: Service, caller: Caller, body: bytes, options: Options) -> Response:
    """A record that is rejected does not fail the upload, or OPA would send it for ever."""
    if body.startswith(b"\x1f\x8b"):
        unpacking = zlib.decompressobj(wbits=31)
        try:
            body = unpacking.decompress(body, MAX_UNPACKED_BYTES)
        except zlib.error:
            raise InvalidInput("The body is not whole gzip.") from None
        if not unpacking.eof:
            raise TooLarge(f"The body is cut short, or unpacks to over {MAX_UNPACKED_BYTES >> 20} MB.")
    if not body.lstrip().startswith(b"["):
        raise InvalidInput("The body is a JSON list of decisions, as OPA sends it.")
    intake = Intake(
        lambda batch: denials.report_denials(service, caller, parse_request(ReportDenials, {"denials": batch})),
        options,
    )
    found = list(islice(decisions_in(Text(io.BytesIO(body)), "opa", options), MAX_RECORDS + 1))
    if len(found) > MAX_RECORDS:
        raise TooLarge(f"The upload has over {MAX_RECORDS:,} records. Lower OPA's upload_size_limit_bytes.")
    intake.take("opa", iter(found), "upload")
    intake.flush()
    if (tally := intake.tally).rejected:
        log.warning("%d of OPA's decisions were rejected. The first: %s", tally.rejected, tally.rejections[0]["cause"])
    if tally.unmatched:
        log.warning("No decision in an upload from OPA had %s, which is mapped.", printable(tally.unmatched[0]))
    return wire.reply(200, msgspec.json.encode(tally))
