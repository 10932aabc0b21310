"""A large file is read by another process, and must give what reading it here gives."""

import gzip
import json
import subprocess
import sys

import psutil
import pytest

from counterfoil.api.importers import ahead
from counterfoil.api.importers.files import BrokenOff, read_file
from counterfoil.api.importers.pipeline import LOCAL_BATCH_RECORDS, checking_intake
from counterfoil.api.importers.records import Options
from counterfoil.api.service.catalog import OPERATIONS
from counterfoil.api.service.ingest.denials import RecordReports
from counterfoil.ledger.errors import Unavailable
from tests.api.importers.test_import import RECORD, SAMPLES, counts, lines, reported

TOKEN = "ghp_" + "A1" * 18


class Run:
    """What an import of one file sent, and counted."""

    def __init__(self, options):
        self.options, self.sent, self.rejected = options, [], []
        self.intake = checking_intake(self.record, options, self.rejected.append)

    def record(self, reports):
        self.sent += [reports] * bool(reports.drafts)
        return {"seqs": [], "added": len(reports.drafts) - 1, "repeated": 1}

    def read(self, reading, path, *record):
        try:
            ending = reading(path, self.intake, self.options, lambda done, size: None, *record)
        except BrokenOff as error:
            ending = str(error)
        return ending, self.sent, self.rejected, self.intake.tally


def both_ways(path, options):
    here, there = Run(options), Run(options)
    found = there.read(ahead.read_ahead, path, there.record)
    assert found == here.read(read_file, path)
    return found


def many(number, **members):
    return lines(*({**RECORD, "id": str(one), **members} for one in range(number)))


@pytest.mark.parametrize("kind", ["kubernetes", "cerbos", "cloudtrail"])
def test_public_samples(kind):
    assert both_ways(min((SAMPLES / kind).glob("*.*")), Options())[0].used == kind


def test_batches_rejections_and_mapped_paths(tmp_path):
    (path := tmp_path / "input").write_text(many(2_500, who="a") + "{broken\n" + lines({**RECORD, "axis": "sideways"}))
    _, sent, rejected, tally = both_ways(path, Options(mapped={"subject": "who"}))
    assert [len(one.drafts) for one in sent] == [LOCAL_BATCH_RECORDS, LOCAL_BATCH_RECORDS, 500]
    assert ([one["line"] for one in rejected], tally.read, tally.unmatched) == ([2_501, 2_502], 2_502, [])


def test_what_came_before_the_damage_is_sent(tmp_path):
    (path := tmp_path / "input").write_bytes(gzip.compress(many(5_000).encode())[:-2_000])
    ending, _, _, tally = both_ways(path, Options())
    assert "cut short" in ending
    assert 1_000 < tally.read < 5_000


def test_a_reader_that_dies_is_not_taken_for_the_end_and_a_failed_commit_leaves_none_running(tmp_path):
    (path := tmp_path / "input").write_text(many(30_000))
    run, before = Run(Options()), set(psutil.Process().children())

    def killing(reports):
        for reader in set(psutil.Process().children()) - before if reports.drafts else ():
            reader.kill()
        return run.record(reports)

    def failing(reports):
        raise Unavailable("No database.")

    for record, said in ((killing, "died"), (failing, "No database")):
        with pytest.raises(Unavailable, match=said):
            run.read(ahead.read_ahead, path, record)
        assert set(psutil.Process().children()) <= before


def test_the_command_adds_a_large_file_once_with_no_secret_even_from_standard_input(log, tmp_path):
    records = many(2_100, padding="x" * 2_000, error=f"refused {TOKEN}")
    (path := tmp_path / "input").write_text(records + many(1, padding="x" * 2_000, error=f"refused {TOKEN}"))
    assert ahead.is_worth_it(path)
    assert counts(log.cli("import", path, "--json").json) == [2_101, 2_100, 1, 0]
    assert reported(log, "source_id", "native_error") == [(True, str(n), "refused [redacted]") for n in range(2_100)]
    where = [
        "--home",
        log.settings.home,
        *["--database-url", log.settings.database_url] * bool(log.settings.database_url),
    ]
    with path.open() as file:
        command = [sys.executable, "-m", "counterfoil", "import", "/dev/stdin", "--json", *where]
        assert counts(json.loads(subprocess.check_output(command, stdin=file))) == [2_101, 0, 2_101, 0]


def test_no_caller_can_send_records_as_already_checked():
    assert RecordReports not in OPERATIONS.values()
