"""Entries leave the database only once the cold tier is proved to have them, and what happens when it does not."""

import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import timedelta

import msgspec
import psycopg
import pytest

from counterfoil.analytics.archive import ranges as writing
from counterfoil.api.background import checking
from counterfoil.api.service.retention import moving, offloading
from counterfoil.api.settings import Settings
from counterfoil.ledger.errors import Conflict, InvalidInput, Tampered, Unavailable
from counterfoil.ledger.format.checkpoint import Checkpoint
from counterfoil.ledger.format.notes import VerifierKey
from counterfoil.ledger.format.quorum import Quorum
from counterfoil.ledger.format.times import parse_time
from counterfoil.ledger.replicate.cosignatures import Collected, write_collected
from counterfoil.ledger.store import partitions
from counterfoil.ledger.store.cold.bucket import Bucket
from counterfoil.ledger.verify import verifier
from counterfoil.ledger.verify.hot import verify_hot
from counterfoil.ledger.verify.sources import StoreSource
from counterfoil.projections.history import ranges as deriving
from counterfoil.projections.history.ranges import RangeFold
from tests import ROOT
from tests.api.service.retention.conftest import objects, write_small
from tests.fixtures.write_fixture import PASSPHRASE
from tests.support.aged import copied, pad, with_cold_tier, write_with_a_false_allow
from tests.support.forgery import Cosigner, Key, unprotect
from tests.support.harness import Log


def stored_bytes(log):
    if log.settings.database_url:
        return log.sql(
            "SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE relname ~ '^entries' AND relkind = 'r'"
        )[0][0]
    log.close()
    return (log.settings.home / "ledger.sqlite3").stat().st_size


def test_it_gives_the_space_back_again_and_again(small, here):
    whole, before = small.entries(), stored_bytes(small)
    assert small.call("offload", keep_events=500)["first_hot"] == 256
    assert small.call("offload", keep_seconds=86_400)["first_hot"] == 768
    assert stored_bytes(small) < before / 4
    assert small.sql("SELECT min(start) FROM tree_hashes WHERE level = 0") == [(768,)]
    pad(small, 1_400)
    done = small.call("offload", keep_events=10)
    assert (done["copied"], done["removed"], done["cold_size"]) == (512, 512, 1_280)
    assert len(small.entries()) == done["size"] - 1_280
    assert list(small.service.store.entries(0, len(whole))) == whole
    assert small.verify(deep=True).status == "intact"
    assert small.call("private", seq=6)["private"] == {"context": {"n": 0}}
    assert b'"n":0' not in b"".join(small.service.store.entries(0, 768))
    with pytest.raises((psycopg.Error, sqlite3.Error)):
        small.sql("DELETE FROM entries")
    assert "fewer than that" in small.call("offload", keep_events=10)["notes"][0]


def test_a_partition_that_mostly_stays_is_not_rewritten(postgres, here, monkeypatch):
    monkeypatch.setattr(partitions, "EAGER_ENTRIES", 0)
    with Log(with_cold_tier(postgres.settings), postgres.made) as log:
        log.populate(), pad(log, 1_100)
        (file,) = log.sql("SELECT relfilenode FROM pg_class WHERE relname = 'entries'")
        assert "stay until" in log.call("offload", keep_events=800)["notes"][0]
        assert log.sql("SELECT relname FROM pg_class WHERE relfilenode = ?", file) == [("entries_before_1101",)]
        pad(log, 1_600)
        assert log.call("offload", keep_events=10)["first_hot"] == 1_536
        assert log.sql("SELECT count(*) FROM pg_inherits WHERE inhrelid::regclass::text ~ '^entries'") == [(1,)]
        assert log.verify().status == "intact"


def test_a_servers_role_copies_and_only_the_owner_drops(cluster, tmp_path, here):
    url = cluster.new_database()
    with psycopg.connect(url, autocommit=True) as owner:
        owner.execute("CREATE ROLE retaining LOGIN PASSWORD 'x'")
    with write_small(with_cold_tier(Settings(tmp_path / "home", url)), server_role="retaining") as log:
        as_server = psycopg.conninfo.make_conninfo(url, user="retaining", password="x")
        with Log(replace(log.settings, database_url=as_server), log.made) as limited:
            limited.call("set_retention", hot_seconds=86_400, reason="Policy")
            done = limited.call("apply_retention")
            assert (done["cold_size"], done["first_hot"]) == (768, 0)
            assert "as the database's owner" in done["notes"][0]
            assert "as the database's owner" in limited.call("status")["warnings"][0]
            assert log.call("apply_retention")["first_hot"] == 768
            assert limited.ask(log.key)["seq"] > 800
            assert limited.call("status")["warnings"] == []
            for statement in ("DELETE FROM entries", "DROP TABLE entries CASCADE", "TRUNCATE tree_hashes"):
                with pytest.raises(psycopg.errors.InsufficientPrivilege):
                    limited.sql(statement)


def test_a_long_reader_holds_up_the_offload_and_no_decision(postgres, here, monkeypatch):
    monkeypatch.setattr(partitions, "PATIENCE_SECONDS", 1)
    with Log(with_cold_tier(postgres.settings), postgres.made) as log:
        log.populate(), pad(log, 300)
        with psycopg.connect(log.settings.database_url) as dump:
            dump.execute("SELECT count(*) FROM entries")
            with pytest.raises(Unavailable, match="pg_dump"):
                log.call("offload", keep_events=1)
            assert log.ask()["decision"] == "ALLOW"
        assert log.call("offload", keep_events=1)["first_hot"] == 256


def test_a_home_of_release_1_is_offloaded_and_shrinks(tmp_path):
    home = shutil.copytree(ROOT / "tests/fixtures/v1/home", tmp_path / "home")
    for path in (home / "keys").iterdir():
        path.chmod(0o600)
    made = msgspec.json.decode((ROOT / "tests/fixtures/v1/expected.json").read_bytes())
    with Log(replace(with_cold_tier(Settings(home)), key_passphrase=PASSPHRASE), made) as log:
        pad(log, 800)
        before = stored_bytes(log)
        log.cli("offload", "--keep-events", 5, env={"COUNTERFOIL_KEY_PASSPHRASE": PASSPHRASE})
        assert stored_bytes(log) < before / 4
        assert log.service.store.revision() == "0003"
        assert log.verify(deep=True).status == "intact"
        assert log.ask()["code"] == "agent_revoked"


class Killed(BaseException):
    pass


@pytest.mark.parametrize(
    ("owner", "step", "after"),
    [
        (Bucket, "put", 1),
        (Bucket, "put", 2),
        (offloading.Mover, "_record", 0),
        (moving, "settle", 1),
        (moving, "shed", 0),
    ],
)
def test_it_goes_on_after_being_cut_short(small, here, monkeypatch, owner, step, after):
    whole, real, calls = small.entries(), getattr(owner, step), []

    def dying(*arguments):
        if len(calls) == after:
            raise Killed
        return calls.append(1) or real(*arguments)

    with monkeypatch.context() as patched:
        patched.setattr(owner, step, dying)
        with pytest.raises(Killed):
            small.call("offload", keep_events=1)
    small.close()
    assert small.verify().status == "intact"
    assert small.call("offload", keep_events=1)["first_hot"] == 768
    assert list(small.service.store.entries(0, len(whole))) == whole
    assert len(objects(small, "receipts/*")) == len(objects(small, "entries/*")) == 3
    assert small.verify(deep=True).status == "intact"


def test_nothing_is_dropped_that_is_damaged_here_or_there(small, here):
    small.call("offload", keep_events=10_000)
    (segment := objects(small, "entries/*")[1]).write_bytes(b"rot")
    with pytest.raises(Tampered, match=segment.name):
        small.call("offload", keep_events=1)
    pad(small, 1_100), unprotect(small)
    small.sql("UPDATE entries SET entry = (SELECT entry FROM entries WHERE seq = 901) WHERE seq = 900")
    with pytest.raises(Tampered, match="Entry 900"):
        small.call("offload", keep_events=1)
    assert (small.service.store.first_hot(), small.service.store.cold.size()) == (0, 768)


def test_only_what_the_witnesses_cosigned_is_offloaded(small, here):
    first, second = Cosigner("one.example"), Cosigner("two.example")
    collected = [Collected(first.vkey, first.cosigned(small.checkpoint().note)), Collected(second.vkey)]
    write_collected(small.service.store, collected)
    pad(small, 1_100)
    with pytest.raises(Unavailable, match=r"nothing from two\.example"):
        small.call("offload", keep_events=1)
    done = small.call("offload", keep_events=1, quorum=1)
    assert (done["first_hot"], "cosigned only 768" in done["notes"][0]) == (768, True)


def test_bad_settings_are_named(aged, cold, tmp_path):
    assert "COUNTERFOIL_ARCHIVE_URL" in aged.cli("offload", "--keep", "1d", expect=2).stderr
    for url in ("/srv/cold", "file://srv/cold", "s3://", "https://a.example/b", "s3://id:hunter2@bucket"):
        said = cold.cli("status", "--archive-url", url, expect=2).stderr
        assert "archive URL" in said
        assert "hunter2" not in said
    with pytest.raises(InvalidInput, match="--keep"):
        cold.call("offload")
    with Log.create(replace(cold.settings, home=tmp_path / "namesake")) as other:
        pad(other, 300)
        with pytest.raises(Conflict, match="another log of the same origin"):
            other.call("offload", keep_events=1)


@pytest.mark.parametrize(
    "pattern", ["entries/*", "tile/0/*", "ranges/*.manifest", "ranges/*.names", "ranges/*.lookups"]
)
def test_a_missing_or_altered_object_is_named(cold, pattern, in_process):
    path = objects(cold, pattern)[3]
    for damage, word in ((lambda: path.write_bytes(path.read_bytes()[::-1]), "altered"), (path.unlink, "missing")):
        damage(), cold.close()
        verdict = cold.verify()
        assert verdict.status == "tampered"
        assert path.name in verdict.problem
        assert word in verdict.problem
        if pattern == "entries/*":
            with pytest.raises(Tampered, match=path.name):
                cold.rows("SELECT count(*) FROM decisions")


@pytest.mark.parametrize("lie", ["snapshot", "names", "carried", "lookups", "columns"])
def test_a_deep_check_trusts_nothing_that_the_key_signed_for_a_range(aged, tmp_path, here, monkeypatch, lie):
    finish, cut, parquet = RangeFold.finish, RangeFold.cut, writing.segments.sql_file

    def lying(fold):
        if lie == "snapshot" and fold.chain.size > 1_000:
            fold.state.agents.pop("rare", None)
        if lie == "lookups":
            fold.state._journal.look_up_later("task:invented", b"[]")
        return finish(fold)

    with copied(aged, tmp_path) as log:
        with monkeypatch.context() as patched:
            patched.setattr(RangeFold, "finish", lying)
            if lie == "names":
                patched.setattr(RangeFold, "cut", lambda fold: cut(fold)._replace(names=[]))
            if lie == "carried":
                patched.setattr(deriving, "LASTING", deriving.LASTING - {"lock.placed"})
            if lie == "columns":
                patched.setattr(
                    writing.segments, "sql_file", lambda name: parquet(name).replace("e.data.code,", "'x' AS code,")
                )
            log.call("offload", keep_events=100)
        assert log.verify().status == "intact"
        verdict = log.verify(deep=True)
        assert verdict.status == "tampered"
        assert {"columns": "entries/"}.get(lie, f".{lie}") in verdict.problem


def test_an_edited_catalog_misleads_nobody_and_is_rebuilt(cold, in_process):
    count = cold.rows("SELECT count(*) FROM decisions")
    cold.sql("DELETE FROM lookups WHERE name = ?", [b"range:%016d" % cold.service.store.cold.catalog()[2].range.end])
    with pytest.raises(Tampered, match="rebuild"):
        cold.rows("SELECT count(*) FROM decisions")
    assert cold.verify().status == "tampered"
    cold.sql("DELETE FROM lookups"), cold.close()
    cold.cli("rebuild")
    assert cold.rows("SELECT count(*) FROM decisions") == count
    assert cold.ask(agent_id="rare", task_id="once")["code"] == "task_not_active"
    assert cold.verify(deep=True).status == "intact"


def test_a_forged_snapshot_in_the_database_starts_no_server(cold):
    older = cold.service.store.cold.objects.base(cold.service.store.cold.catalog()[-1].range)
    forged = msgspec.json.decode(older.manifest) | {"grants": 0}
    base = msgspec.msgpack.encode(msgspec.structs.replace(older, manifest=msgspec.json.encode(forged)))
    cold.close(), cold.sql("UPDATE lookups SET value = ? WHERE name = ?", [base, b"base"])
    (cold.settings.home / "snapshot").unlink(missing_ok=True)
    with pytest.raises(Tampered, match="No event names"):
        cold.ask()


def test_with_the_cold_tier_away_a_new_server_decides_and_no_question_guesses(cold, tmp_path, serve):
    shutil.move(tmp_path / "cold", tmp_path / "away")
    for name in ("snapshot", "checkpoint"):
        (cold.settings.home / name).unlink(missing_ok=True)
    server = serve(cold)
    assert server.post(
        "/v1/tasks",
        {
            "task_id": "job",
            "agent_id": "a0",
            "allowed_actions": ["repo.read"],
            "scope": {"repo": "acme/api"},
            "ttl_seconds": 60,
        },
    ).is_success
    seq = server.ask(agent_id="a0").json()["seq"]
    assert server.ask(agent_id="rare", task_id="once").json()["code"] == "task_not_active"
    assert server.get(f"/v1/events/{seq}/proof").is_success
    assert server.get("/v1/status").json()["findings"] == []
    assert len(server.get("/v1/identity").json()["key_entries"]) == 2
    for reply in (server.post("/v1/history", {}), server.get("/v1/events/300")):
        assert (reply.status_code, reply.json()["code"]) == (503, "cold_unavailable")
    assert "no cold tier" in cold.cli("verify", expect=3).stdout
    assert "Set COUNTERFOIL_ARCHIVE_URL" in cold.cli("history", env={"COUNTERFOIL_ARCHIVE_URL": ""}, expect=3).stderr
    shutil.move(tmp_path / "away", tmp_path / "cold")
    server.cli("verify", "--deep", "--key", cold.vkey)


def test_homes_keep_no_copy_of_what_is_cold(aged, tmp_path, here):
    with copied(aged, tmp_path) as log:
        assert log.call("update_archive")["segments"] == 2
        log.call("offload", keep_events=100)
        assert log.call("update_archive")["archived"] > 2_500
        assert not list((log.settings.home / "archive").rglob("*.parquet"))


def test_the_scheduled_check_reads_what_is_new_and_goes_round_the_rest(cold, monkeypatch):
    monkeypatch.setattr(checking, "ROTATING_ENTRIES", 1_024)

    def check(was_tampered=False):
        with closing(cold.service.open_store()) as store:
            return checking.check(store, cold.service.home, was_tampered)

    rounds = [check() for _ in range(3)]
    assert [(one["status"], bool(one["whole_since"])) for one in rounds] == [("intact", False)] * 2 + [("intact", True)]
    assert all(one["checked"] < one["size"] / 2 for one in rounds)
    (segment := objects(cold, "entries/*")[-3]).unlink()
    found = [check() for _ in range(4)]
    assert found[0]["status"] == "intact"
    assert segment.name in found[-1]["problem"]
    cold.service.home.check_place_path.unlink()
    assert check(was_tampered=True)["status"] == "tampered"


def test_the_scheduled_check_finds_an_edit_in_the_database(aged, tmp_path, monkeypatch):
    monkeypatch.setattr(checking, "ROTATING_ENTRIES", 2_048)
    with copied(aged, tmp_path) as log:
        assert checking.check(log.service.store, log.service.home, False)["checked"] == log.checkpoint().size
        unprotect(log), log.sql("UPDATE entries SET entry = entry || ' ' WHERE seq = 2100")
        statuses = [checking.check(log.service.store, log.service.home, False) for _ in range(2)]
        assert [one["status"] for one in statuses] == ["intact", "tampered"]
        assert "Entry 2100" in statuses[1]["problem"]


def test_on_s3_with_object_lock(s3, tmp_path, monkeypatch):
    for name, value in s3.environment.items():
        monkeypatch.setenv(name, value)
    bucket = s3.new_bucket(object_lock=True)
    with write_small(Settings(tmp_path / "home", archive_url=f"s3://{bucket}/logs")) as log:
        log.call("set_retention", minimum_seconds=40 * 86_400, reason="Policy")
        assert log.cli("offload", "--keep", "1d", "--json").json["notes"] == []
        keys = [one["Key"] for one in s3.client.list_objects_v2(Bucket=bucket)["Contents"]]
        locks = {key: s3.client.head_object(Bucket=bucket, Key=key) for key in keys}
        assert {one["ObjectLockMode"] for one in locks.values()} == {"COMPLIANCE"}
        segment = min(key for key in keys if "/entries/" in key)
        promised = parse_time(log.call("event", seq=255)["event"]["time"]) + timedelta(days=40)
        assert promised <= locks[segment]["ObjectLockRetainUntilDate"] < promised + timedelta(minutes=1)
        with pytest.raises(s3.client.exceptions.ClientError):
            s3.client.delete_object(Bucket=bucket, Key=segment, VersionId=locks[segment]["VersionId"])
        assert log.rows("SELECT count(*) FROM decisions") == [[794]]
        log.cli("verify", "--deep")
        s3.client.put_object(Bucket=bucket, Key=segment, Body=b"other")
        assert f"{segment} has been altered" in log.cli("verify", expect=1).stdout


def test_on_s3_without_it_and_when_it_fails(s3, tmp_path, monkeypatch, here):
    for name, value in s3.environment.items():
        monkeypatch.setenv(name, value)
    bucket = s3.new_bucket()
    with write_small(Settings(tmp_path / "home", archive_url=f"s3://{bucket}")) as log:
        log.call("set_retention", entries_seconds=28.5 * 86_400, reason="Policy")
        assert "no Object Lock" in log.call("offload", keep_events=1)["notes"][0]
        log.rows("SELECT count(*) FROM decisions")
        assert log.call("apply_retention")["expired_entries"] == 256
        assert len(list(log.settings.home.glob("archive/cold/entries/*"))) == 2
        assert sum("/entries/" in one["Key"] for one in s3.client.list_objects_v2(Bucket=bucket)["Contents"]) == 2
        said = log.cli("event", 300, env={"AWS_SECRET_ACCESS_KEY": "wrong"}, expect=3).stderr
        assert said.endswith("cannot be used: SignatureDoesNotMatch.\n")


def test_a_deep_check_by_ranges_finds_a_signed_decision_that_the_rules_do_not_give(tmp_path, here):
    with write_with_a_false_allow(with_cold_tier(Settings(tmp_path / "home"))) as log:
        assert log.verify().status == "intact"
        verdict = log.verify(deep=True)
    assert (verdict.status, verdict.first_bad_seq) == ("tampered", 300)


def test_an_engine_checks_only_a_cold_tier_deeply_and_directly(small, serve):
    engine = ("--engine", "sc://127.0.0.1:1")
    assert "goes with --deep" in small.cli("verify", *engine, expect=2).stderr
    assert "this log has none" in small.cli("verify", "--deep", *engine, expect=2).stderr
    assert "direct access" in serve(small).cli("verify", "--deep", *engine, expect=2).stderr


def test_a_round_of_the_scheduled_check_ends_though_the_log_grows_faster(tmp_path, here, monkeypatch):
    monkeypatch.setattr(checking, "ROTATING_ENTRIES", 256)
    with write_small(with_cold_tier(Settings(tmp_path / "home"))) as log:
        log.call("offload", keep_events=1)
        rounds = []
        for size in (1_100, 1_400, 1_700):
            pad(log, size)
            rounds.append(checking.check(log.service.store, log.service.home, False)["whole_since"])
    assert [bool(one) for one in rounds] == [False, False, True]


def test_the_check_beside_a_cluster_counts_witnesses_as_the_whole_check_does(tmp_path, here):
    witness = Cosigner("one.example")
    quorum = Quorum([VerifierKey.parse(witness.vkey)], 1)
    with write_small(with_cold_tier(Settings(tmp_path / "home"))) as log:
        stale = Checkpoint.parse(witness.cosigned(Key.stolen_from(log).checkpoint(log.entries()[:300])))
        log.call("offload", keep_events=1)
        recent = Checkpoint.parse(witness.cosigned(log.checkpoint().note))
        pad(log, 900)
        store, keys, head = log.service.store, [VerifierKey.parse(log.vkey)], log.checkpoint()
        found = verify_hot(store, head, keys, [recent], quorum)
        assert found.witnessed_size == recent.size
        assert found == verifier.verify(StoreSource(store), keys, [recent], quorum=quorum)
        for held, said in (([], "nothing from one.example"), ([stale], "went on without it")):
            with pytest.raises(Unavailable, match=said):
                verify_hot(store, head, keys, held, quorum)
