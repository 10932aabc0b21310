"""The write path when things go wrong: other writers, lost answers, clocks, and a store that lies."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta

import pytest

from counterfoil.api.service.callers import Caller
from counterfoil.api.service.deciding import decisions
from counterfoil.api.service.deciding.asked import asked_in
from counterfoil.api.service.deciding.operations import Authorize
from counterfoil.ledger.errors import (
    InvalidInput,
    Overloaded,
    StoreFailure,
    Tampered,
    TooLarge,
    Unavailable,
    Unsupported,
)
from counterfoil.ledger.fibre import off_loop
from counterfoil.ledger.format.checkpoint import Checkpoint
from counterfoil.ledger.format.entry import Draft
from counterfoil.ledger.format.times import system_clock
from counterfoil.ledger.store.base import Store
from counterfoil.ledger.write import sequencer as sequencing
from counterfoil.ledger.write import writer as writing
from tests.support import forgery
from tests.support.harness import CALL, FakeClock, Log, eventually


def register(agent_id, then=lambda: None):
    def command(batch):
        recorded = batch.append("local:test", Draft("agent.registered", {"agent_id": agent_id}))
        then()
        return recorded.event.seq

    return command


def send(log, command):
    return log.service.sequencer.start(log.service.sequencer.call_async(command))


def blocked(log):
    """Hold the sequencer inside a batch until the returned event is set."""
    inside, release = threading.Event(), threading.Event()
    send(log, lambda batch: (inside.set(), off_loop(release.wait, 30)))
    assert inside.wait(30)
    return release


def fail_next_append(log, *, lands):
    store = log.service.sequencer.writer.follower.store
    lost = []

    def append(commit):
        del store.append
        lost.append(commit)
        if lands:
            store.append(commit)
            if not log.settings.database_url:
                store.rows("COMMIT")
        raise StoreFailure("the connection was lost")

    store.append = append
    return lost


def test_what_waits_is_committed_together_and_in_order(log):
    caller, writer = Caller.with_key(log.populate()), log.service.sequencer.writer

    async def ask_many(release):
        asked = [asyncio.Future() for _ in range(50)]
        for outcome in asked:
            decisions.submit(log.service, caller, lambda: asked_in(Authorize(**CALL)), outcome.set_result)
        release.set()
        return [outcome.unwrap()[0] for outcome in await asyncio.gather(*asked)]

    commits = writer.commits
    assert [answer["seq"] for answer in log.service.sequencer.start(ask_many(blocked(log))).result()] == list(
        range(6, 56)
    )
    assert writer.commits == commits + 1


def test_a_command_that_fails_leaves_nothing_and_spares_its_batch(log):
    writer = log.service._open_writer()
    outcomes = writer.run([register("a"), register("b", lambda: 1 / 0), register("x" * 70_000), register("c")])
    writer.close()
    assert [outcome.value for outcome in outcomes] == [3, None, None, 4]
    assert [type(outcome.error) for outcome in outcomes[1:3]] == [ZeroDivisionError, TooLarge]
    assert list(writer.follower.state.agents) == ["a", "c"]
    assert log.verify(deep=True).status == "intact"


def test_a_stale_server_decides_again_on_what_another_wrote(postgres, tmp_path):
    with postgres.elsewhere(tmp_path / "other") as other:
        other.ask()
        key = postgres.populate()
        assert other.ask(key)["decision"] == "ALLOW"  # a key and a task that it had not seen
        for _ in range(writing.CONTENDED_BATCHES):
            other.ask(key)
        postgres.call("revoke_task", task_id="job", reason="done")
        assert other.ask(key)["code"] == "task_not_active"
    assert postgres.verify(deep=True).status == "intact"


def test_an_allow_that_landed_unanswered_is_recorded_as_undelivered(log):
    log.populate()
    fail_next_append(log, lands=True)
    with pytest.raises(Unavailable):
        log.ask()
    (report,) = eventually(lambda: log.events("answer.undelivered"))
    assert report["data"] == {"seqs": [6]}
    assert log.ask()["seq"] == 8
    assert log.verify(deep=True).status == "intact"


def test_a_checkpoint_that_has_left_the_process_is_the_one_that_takes_its_place(postgres):
    postgres.populate()
    lost = fail_next_append(postgres, lands=False)
    with pytest.raises(Unavailable):
        postgres.ask()
    assert postgres.ask()["seq"] == 8
    assert postgres.service.tree().root_at(7) == lost[0].checkpoint.root
    assert [event["data"] for event in postgres.events("answer.undelivered")] == [{"seqs": [6]}]


def test_a_lost_race_signs_nothing(postgres, tmp_path, monkeypatch):
    postgres.populate()
    signed, sign = [], Checkpoint.sign
    monkeypatch.setattr(Checkpoint, "sign", lambda *about: signed.append(sign(*about)) or signed[-1])
    with postgres.elsewhere(tmp_path / "other") as other, ThreadPoolExecutor(2) as threads:
        for log in [postgres, other] * 3:  # each turn begins with a race that is lost
            for _ in range(writing.CONTENDED_BATCHES + 2):
                log.ask()
        list(threads.map(lambda log: [log.ask() for _ in range(50)], [postgres, other]))
        assert other.service.sequencer.writer.conflicts
    tree = postgres.service.tree()
    assert len(signed) == 160
    assert all(tree.root_at(one.size) == one.root for one in signed)


def test_a_failed_commit_to_the_embedded_store_grants_nothing(embedded):
    embedded.agent()
    fail_next_append(embedded, lands=False)
    with pytest.raises(Unavailable):
        embedded.task()
    assert embedded.ask()["code"] == "task_unknown"
    assert embedded.events("answer.undelivered") == []


def test_an_allow_that_misses_its_deadline_is_recorded_as_undelivered(log):
    log.populate()
    sequencer = log.service.sequencer
    store, answered = sequencer.writer.follower.store, threading.Event()
    append = store.append
    store.append = lambda commit: off_loop(answered.wait, 30) and append(commit)
    sequencer._deadline_seconds = 0.5
    with pytest.raises(Unavailable, match="in time"):
        log.ask()
    answered.set()
    assert eventually(lambda: log.events("answer.undelivered"))[0]["data"] == {"seqs": [6]}


def test_a_full_queue_refuses(embedded, monkeypatch):
    monkeypatch.setattr(sequencing, "MAX_WAITING", 2)
    release = blocked(embedded)
    for name in "ab":
        send(embedded, register(name))
    with pytest.raises(Overloaded):
        embedded.ask()
    release.set()
    assert eventually(lambda: len(embedded.entries()) == 5)


@pytest.mark.parametrize("sideways", [False, True])
def test_a_running_server_signs_nothing_on_a_rewound_log_until_it_is_put_back(log, sideways):
    log.populate()
    log.call("revoke_agent", agent_id="bot", reason="rogue")
    key, genuine = forgery.Key.stolen_from(log), log.entries()
    other = {**log.events()[-1], "type": "agent.registered", "data": {"agent_id": "other"}}
    rewound = forgery.resign(genuine[:-1], [other] * sideways, key)
    forgery.install(log, rewound, key.checkpoint(rewound))
    with pytest.raises(Tampered):
        log.ask()
    assert log.entries() == rewound
    forgery.install(log, genuine, key.checkpoint(genuine))
    eventually(lambda: log.service.sequencer.problem is None)
    assert log.ask()["code"] == "agent_revoked"


def test_a_rewind_to_exactly_where_an_idle_server_stands_is_seen_in_the_home(log, monkeypatch):
    monkeypatch.setattr(sequencing, "IDLE_SECONDS", 600)
    log.populate()
    before = log.entries()
    log.cli("agent", "revoke", "bot", "--reason", "rogue")
    forgery.install(log, before, forgery.Key.stolen_from(log).checkpoint(before))
    with pytest.raises(Tampered):
        log.ask()


def test_an_embedded_store_that_is_replaced_is_not_written_to_in_the_dark(embedded, tmp_path):
    embedded.populate()
    embedded.sql("VACUUM INTO ?", [str(tmp_path / "backup")])
    embedded.ask()
    for path in embedded.settings.home.glob("ledger.sqlite3*"):
        path.unlink()
    (tmp_path / "backup").rename(embedded.settings.home / "ledger.sqlite3")
    with pytest.raises(Tampered, match="restored"):
        embedded.ask()


def test_a_task_written_into_the_table_grants_nothing(log):
    log.populate()
    impostor = forgery.Key(log.events()[0]["log"])
    impostor.id = forgery.Key.stolen_from(log).id
    task = log.events()[-1]
    entries = forgery.resign(log.entries(), [{**task, "data": {**task["data"], "task_id": "planted"}}], impostor)
    forgery.install(log, entries, impostor.checkpoint(entries))
    with pytest.raises(Tampered):
        log.ask(task_id="planted")
    assert "planted" not in log.service.sequencer.writer.follower.state.tasks
    log.close()
    with pytest.raises(Tampered):
        log.ask(task_id="planted")


def test_a_server_that_meets_an_unknown_event_refuses_to_decide(log):
    log.populate()
    forgery.append_signed(log, {"type": "agent.suspended"})
    with pytest.raises(Unsupported, match=r"agent\.suspended"):
        log.ask()


def test_a_server_far_from_the_databases_clock_refuses_to_write(postgres, monkeypatch):
    postgres.populate()
    postgres.close()
    postgres.clock = lambda: system_clock() + timedelta(hours=2)
    monkeypatch.setattr(writing, "system_clock", postgres.clock)
    with pytest.raises(Unavailable, match="ahead of the database"):
        postgres.ask()
    assert len(postgres.entries()) == 6


def test_time_never_goes_back_and_is_not_held_still_for_long(settings):
    clock = FakeClock()
    with Log.create(settings, clock) as log:
        clock.advance(-2)
        log.ask()
        assert len({event["time"] for event in log.events()}) == 1
        clock.advance(-60)
        with pytest.raises(Unavailable, match="before the last event"):
            log.ask()


def test_a_server_without_the_new_key_denies_until_it_has_it(postgres, tmp_path):
    postgres.populate()
    with postgres.elsewhere(tmp_path / "other") as other:
        name = postgres.call("rotate_signing_key")["file"]
        with pytest.raises(Unavailable, match=name):
            other.ask()
        (postgres.settings.home / name).rename(other.settings.home / name)
        (other.settings.home / name).chmod(0o644)
        with pytest.raises(StoreFailure, match="chmod"):  # the server's fault, and no caller's
            other.ask()
        (other.settings.home / name).chmod(0o600)
        assert other.ask()["decision"] == "ALLOW"


def test_another_logs_home_is_a_mistake_and_no_finding(postgres, tmp_path):
    home = tmp_path / "other"
    postgres.cli(
        "init", "--origin", "other.example.com", env={"COUNTERFOIL_HOME": str(home), "COUNTERFOIL_DATABASE_URL": ""}
    )
    with (
        Log(replace(postgres.settings, home=home), postgres.made) as mixed,
        pytest.raises(InvalidInput, match="belongs"),
    ):
        mixed.ask()


class TestSnapshots:
    @pytest.fixture
    def reads(self, log, monkeypatch):
        """A log with a snapshot at size 9 and one entry after it, and the ranges that are read from now on."""
        with monkeypatch.context() as patch:
            patch.setattr(writing, "SNAPSHOT_ON_CLOSE_EVENTS", 1)
            log.populate(3)
            log.close()
        log.call("revoke_task", task_id="job", reason="done")
        log.close()
        ranges, entries = [], Store.entries
        monkeypatch.setattr(Store, "entries", lambda store, *span: ranges.append(span) or entries(store, *span))
        return ranges

    def test_a_start_reads_only_the_tail(self, log, reads):
        assert log.ask()["code"] == "task_not_active"
        assert reads == [(9, 10)]

    @pytest.mark.parametrize("spoil", [lambda data: data.replace(b"repo.read", b"repo.kill"), lambda data: data[:99]])
    def test_a_damaged_one_is_ignored(self, log, reads, spoil):
        path = log.settings.home / "snapshot"
        path.write_bytes(spoil(path.read_bytes()))
        assert log.ask()["code"] == "task_not_active"
        assert reads == [(0, 10)]
