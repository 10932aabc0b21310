"""After any derived file or table is edited or deleted, an answer is right or refused."""

import hashlib
import json
import os
import shutil
from contextlib import suppress

import duckdb
import msgspec
import pytest

from counterfoil.analytics.archive.folder import Archive
from counterfoil.ledger.errors import Conflict, Tampered, Unavailable
from counterfoil.ledger.format.chain import SavedChain
from tests.analytics.model.naive import CALLS, IMPORTS, Model
from tests.analytics.model.test_answers import check_history, subjects

RECORD = ("source", "source_id", "source_time", "axis", "operation", "target", "agent_id", "task_id")


def edit_segments(home):
    """Every event is made out to be another agent's, under no task. The files keep their times."""
    for path in (home / "archive").rglob("*.parquet"):
        before, connection = path.stat(), duckdb.connect()
        connection.execute(
            f"CREATE TABLE t AS SELECT * REPLACE ('x' AS agent_id, 'x' AS task_id, 'x' AS actor) FROM '{path}'"
        )
        connection.execute(f"COPY t TO '{path}' (FORMAT parquet)")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def edit_segments_and_seals(home):
    edit_segments(home)
    for path in (home / "archive").rglob("*.parquet"):
        seal, status = json.loads(path.with_suffix(".seal").read_text()), path.stat()
        seal |= {"sha256": hashlib.sha256(path.read_bytes()).hexdigest()}
        seal |= {"stamp": [status.st_size, status.st_ino, status.st_ctime_ns]}
        path.with_suffix(".seal").write_text(json.dumps(seal))


def each(pattern, change):
    def damage(home):
        paths = list(home.rglob(pattern))
        assert paths
        for path in paths:
            change(path)

    return damage


FILES = {
    "segments edited": edit_segments,
    "segments and seals edited": edit_segments_and_seals,
    "segments cut": each("*.parquet", lambda path: path.write_bytes(path.read_bytes()[:-9])),
    "segments deleted": each("*.parquet", os.unlink),
    "seals garbled": each("*.seal", lambda path: path.write_text("{")),
    "seals deleted": each("*.seal", os.unlink),
    "secret deleted": each("archive.secret", os.unlink),
    "archive deleted": each("archive", shutil.rmtree),
    "snapshot garbled": each("snapshot", lambda path: path.write_bytes(path.read_bytes().replace(b"a0", b"a9"))),
    "snapshot deleted": each("snapshot", os.unlink),
}
TABLES = {
    "lookups deleted": "DELETE FROM lookups",
    "lookups emptied": "UPDATE lookups SET value = x''",
    "lookups edited": "UPDATE lookups SET value = CAST('3' AS BLOB)",
    "hashes deleted": "DELETE FROM tree_hashes",
    "hashes edited": "UPDATE tree_hashes SET hashes = zeroblob(length(hashes))",
}


@pytest.mark.parametrize("damage", [*FILES, *TABLES])
def test_answers_and_erasures_are_right_or_refused(history, damage):
    model = Model(history.events())
    agent = subjects(model)[0]
    history.call("place_hold", **agent, reason="r")
    history.call("update_archive")
    history.service.sequencer.call(lambda batch: history.service.sequencer.writer.follower.save_snapshot())
    history.close()
    if damage in FILES:
        FILES[damage](history.settings.home)
    else:
        for (name,) in history.sql(
            "SELECT name FROM sqlite_master WHERE type = 'trigger' AND tbl_name = 'tree_hashes'"
        ):
            history.sql(f"DROP TRIGGER {name}")
        history.sql(TABLES[damage])
    with suppress(*[Tampered] * damage.startswith("hashes")):  # only without the tree may it refuse
        for whose in (agent, {**agent, "with_delegates": True}, subjects(model)[2]):
            check_history(history, model, whose)
        totals = model.incident(**agent)[1]
        assert history.call("incident", since="2000-01-01", **agent)["summary"].items() >= totals.items()
        assert history.call("erase", before="now", reason="r", preview=False)["parts"] > 0
    assert model.held(**agent) <= {seq for (seq,) in history.sql("SELECT seq FROM private_parts")}
    new = {name: model.of(*IMPORTS)[0][name] for name in RECORD} | {"source_id": "new"}
    assert history.call("report_denials", denials=[new])["added"] == 1


def test_an_erasure_does_not_believe_even_a_sealed_segment(history):
    model, home = Model(history.events()), history.settings.home
    agent = subjects(model)[0]
    history.call("place_hold", **agent, reason="r")
    history.call("update_archive")
    edit_segments(home)
    archive = Archive(history.service.store, history.service.home)
    for path in (home / "archive").rglob("*.parquet"):
        archive._seal(path, hashlib.sha256(path.read_bytes()).hexdigest(), _saved_chain(path))
    assert history.rows("SELECT agent_id FROM events WHERE seq = 9") == [["x"]]
    with pytest.raises(Unavailable, match="misstates"):
        history.call("erase", agent_id="x", reason="r", preview=False)
    held = [one["seq"] for one in model.picked(CALLS, **agent, with_delegates=True)]
    with pytest.raises(Conflict, match="legal hold"):
        history.call("erase", seqs=held, reason="r", preview=False)
    assert len(history.sql("SELECT seq FROM private_parts")) >= sum("private" in one for one in model.events)


def _saved_chain(path):
    return msgspec.convert(json.loads(path.with_suffix(".seal").read_text())["chain"], SavedChain)
