import json
import shutil

import duckdb
import pytest

from counterfoil.analytics.archive.folder import Archive
from counterfoil.api.demo.player import play
from counterfoil.api.settings import Settings
from counterfoil.ledger.errors import Tampered
from tests.support import forgery
from tests.support.aged import pad, with_cold_tier
from tests.support.harness import FakeClock, Log

COUNT = "SELECT decision, count(*) FROM decisions GROUP BY ALL ORDER BY ALL"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    home = tmp_path_factory.mktemp("archive") / "home"
    return home, play(Settings(home), 2_300)


@pytest.fixture
def archive(log):
    return Archive(log.service.store, log.service.home)


def edit(path, select):
    """As someone careful would: the seal is made to fit the new file."""
    duckdb.execute(f"COPY (SELECT {select} FROM '{path}') TO '{path}.new' (FORMAT parquet)")
    path.with_name(f"{path.name}.new").replace(path)
    seal = json.loads(path.with_suffix(".seal").read_text())
    seal |= {"sha256": forgery.sha(path.read_bytes()).hex(), "stamp": [path.stat().st_size, path.stat().st_mtime_ns]}
    path.with_suffix(".seal").write_text(json.dumps(seal))


def test_segments_are_plain_parquet_that_hashes_to_the_root_and_are_written_once(log, archive):
    contents = archive.update()
    assert (len(contents.segments), len(contents.tail)) == (2, 2_300 - 2_048)
    stored = [
        entry.encode()
        for (entry,) in duckdb.sql(f"SELECT entry FROM '{archive.folder}/*.parquet' ORDER BY seq").fetchall()
    ]
    assert forgery.root(stored + contents.tail) == log.checkpoint().root
    stamps = [path.stat().st_mtime_ns for path in contents.segments]
    log.ask()
    assert [path.stat().st_mtime_ns for path in archive.update().segments] == stamps
    assert archive.repair() == []


def test_an_edit_to_any_column_is_found_and_mended(archive):
    path = archive.update().segments[1]
    genuine = path.read_bytes()
    columns = duckdb.sql(f"DESCRIBE FROM '{path}'").fetchall()
    assert len(columns) == 15
    other = {"seq": "-1", "time": "now()"}
    edits = [f"* REPLACE (if(seq = 1500, {other.get(name, repr('x'))}, {name}) AS {name})" for name, *_ in columns]
    for select in [*edits, "* EXCLUDE (code)", "*, 1 AS extra", "* REPLACE (seq::DOUBLE AS seq)"]:
        edit(path, select)
        assert archive.repair() == [path.name], select
        assert path.read_bytes() == genuine


def test_an_edited_segment_misleads_no_answer_and_verify_warns_of_it_once(log, archive):
    truth = log.rows(COUNT)
    path = archive.update().segments[0]
    edit(path, "* REPLACE ('ALLOW' AS decision)")
    assert log.rows(COUNT) == truth
    assert path.with_suffix(".damaged").exists()
    assert [path.name in str(log.cli("verify", "--json").json["warnings"]) for _ in range(2)] == [True, False]


def test_a_sealed_file_stands_for_no_other_span_with_the_same_end(tmp_path, in_process):
    with Log.create(with_cold_tier(Settings(tmp_path / "home")), FakeClock()) as log:
        log.populate(), pad(log, 1_100)
        truth, folder = log.rows(COUNT), log.service.home.archive_path / "v1"
        kept = {suffix: (folder / f"{0:016d}{suffix}").read_bytes() for suffix in (".parquet", ".seal")}
        assert log.call("offload", keep_events=500)["first_hot"] == 512
        assert log.rows(COUNT) == truth
        for suffix, content in kept.items():
            path = folder / f"{512:016d}{suffix}"
            assert path.exists()
            path.write_bytes(content)
        assert log.rows(COUNT) == truth


def test_a_segment_with_release_1s_seal_is_kept(log, archive):
    path = archive.update().segments[0]
    seal, inode = json.loads(path.with_suffix(".seal").read_text()), path.stat().st_ino
    del seal["mac"]
    path.with_suffix(".seal").write_text(json.dumps(seal | {"stamp": seal["stamp"][:2]}))
    assert (archive.update().segments[0].stat().st_ino, archive.repair()) == (inode, [])


@pytest.mark.parametrize("harm", ["cut", "delete", "delete the seal", "delete all"])
def test_a_query_mends_what_it_can_see_is_wrong(log, archive, harm):
    truth = log.rows(COUNT)
    path = archive.update().segments[0]
    {
        "cut": lambda: path.write_bytes(path.read_bytes()[:500]),
        "delete": path.unlink,
        "delete the seal": path.with_suffix(".seal").unlink,
        "delete all": lambda: shutil.rmtree(log.settings.home / "archive"),
    }[harm]()
    assert log.rows(COUNT) == truth
    assert archive.repair() == [path.name] * (harm == "cut")


@pytest.mark.parametrize("seq", [1_500, 2_200], ids=["in a segment", "in the tail"])
def test_nothing_is_archived_or_answered_from_a_damaged_store(log, archive, seq):
    entries = log.entries()
    forgery.unprotect(log)
    log.sql("UPDATE entries SET entry = ? WHERE seq = ?", [entries[seq][:-90] + entries[0][-90:], seq])
    with pytest.raises(Tampered):
        archive.update()
    assert len(list(archive.folder.glob("*.parquet"))) == (1 if seq < 2_048 else 2)
