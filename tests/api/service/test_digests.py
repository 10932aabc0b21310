"""A retry may come after an upgrade, and an imported record years later. The fixture was written by commit 0ba12ef."""

import json

import pytest

from counterfoil.api.service.callers import Caller
from counterfoil.api.service.catalog import OPERATIONS
from counterfoil.api.service.idempotency import Retry
from counterfoil.api.service.validation import parse_request
from tests import ROOT

CASES = [json.loads(line) for line in (ROOT / "tests/fixtures/digests-0ba12ef.jsonl").read_text().splitlines()]


@pytest.mark.parametrize(("name", "fields", "digest"), [case for case in CASES if case[0] != "report_denials"])
def test_a_request_has_the_digest_that_the_release_gave_it(name, fields, digest):
    request = parse_request(OPERATIONS[name], fields)
    assert Retry.of_change(Caller("local:a", idempotency_key="k"), request).request == digest


@pytest.mark.parametrize(("name", "fields", "digest"), [case for case in CASES if case[0] == "report_denials"])
def test_a_reported_record_has_the_digest_that_the_release_gave_it(embedded, name, fields, digest):
    embedded.call(name, **fields)
    assert embedded.events()[-1]["data"]["digest"] == digest
