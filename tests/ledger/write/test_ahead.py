"""Calls that are decided while the batch before them is still being stored."""

import asyncio
import threading
import time
from contextlib import contextmanager

import pytest

from counterfoil.api.service.callers import Caller
from counterfoil.api.service.deciding import decisions
from counterfoil.api.service.deciding.operations import Authorize, AuthorizeBatch, BatchedCall
from counterfoil.ledger.errors import StoreFailure, Unavailable
from counterfoil.ledger.fibre import off_loop
from counterfoil.ledger.format.entry import Draft
from tests.support.harness import CALL, eventually

REVOCATION = Draft("task.revoked", {"task_id": "job", "agent_id": "bot", "reason": "Done"})


def ask(log, *task_ids):
    calls = [BatchedCall(**CALL | {"task_id": task_id}) for task_id in task_ids]
    request = AuthorizeBatch(requests=calls) if calls else Authorize(**CALL)
    return log.service.sequencer.start(decisions.submitted(log.service, Caller.with_key(log.admin_key), request))


@contextmanager
def storing(log, first, then=lambda append, batch: append(batch)):
    """Holds the batch that ``first`` begins just before it is stored. Gives its answer, as a future."""
    store, inside, release = log.service.sequencer.writer.follower.store, threading.Event(), threading.Event()

    def append(batch):
        del store.append
        inside.set(), off_loop(release.wait, 30)
        return then(store.append, batch)

    store.append = append
    answer = first()
    assert inside.wait(30)
    yield answer
    release.set()


def begun(log, count):
    return eventually(lambda: len(log.service.sequencer.writer.ahead.commands) == count)


@pytest.fixture
def thrifty(log):
    log.agent()
    log.task(budget={"calls": 3})
    yield log
    assert log.verify(deep=True).status == "intact"


def test_they_are_decided_once_and_see_what_it_spent(thrifty, monkeypatch):
    decided, decide = [], decisions.decide
    monkeypatch.setattr(decisions, "decide", lambda *arguments: decided.append(1) or decide(*arguments))
    with storing(thrifty, lambda: ask(thrifty)) as first:
        later = [ask(thrifty) for _ in range(3)]
        begun(thrifty, 3)
        assert not any(one.done() for one in later)
    assert [one.result()["code"] for one in (first, *later)] == ["allowed"] * 3 + ["budget_exhausted"]
    assert len(decided) == 4
    assert thrifty.service.sequencer.writer.follower.state.tasks.meters["job"].spent == {"calls": 3}


def test_a_batch_that_is_refused_takes_them_down_with_it(thrifty):
    with storing(thrifty, lambda: ask(thrifty, "job", "job", "job"), then=lambda append, batch: False) as first:
        later = ask(thrifty)
        begun(thrifty, 1)
    assert isinstance(first.exception(), Unavailable)
    assert later.result()["code"] == "allowed"  # since what was refused spent nothing


def test_after_a_commit_in_doubt_its_undelivered_allows_are_listed_first(postgres):
    def lose(append, batch):
        append(batch)
        raise StoreFailure("the connection was lost")

    postgres.populate()
    with storing(postgres, lambda: ask(postgres), then=lose):
        later = ask(postgres)
        begun(postgres, 1)
    assert later.result()["decision"] == "ALLOW"
    assert [one["type"] for one in postgres.events()[-3:]] == ["decision.made", "answer.undelivered", "decision.made"]
    assert postgres.verify(deep=True).status == "intact"


def test_a_revocation_still_goes_first(thrifty):
    sequencer = thrifty.service.sequencer
    with storing(thrifty, lambda: ask(thrifty)):
        later = ask(thrifty)
        begun(thrifty, 1)
        sequencer.start(sequencer.call_async(lambda batch: batch.append("local:test", REVOCATION), urgent=True))
        sequencer.start(asyncio.sleep(0)).result()
    assert later.result()["code"] == "task_not_active"


def test_they_see_a_revocation_that_another_server_commits_in_between(postgres, tmp_path):
    postgres.populate()
    with postgres.elsewhere(tmp_path / "other") as other:

        def overtaken(append, batch):
            return append(batch) and bool(off_loop(lambda: other.call("revoke_task", task_id="job", reason="Done")))

        with storing(postgres, lambda: ask(postgres), then=overtaken) as first:
            later = ask(postgres)
            begun(postgres, 1)
        assert [first.result()["code"], later.result()["code"]] == ["allowed", "task_not_active"]
    assert postgres.verify(deep=True).status == "intact"


@pytest.mark.parametrize("task_ids", [["none"], ["job", "none"]])
def test_one_that_needs_the_database_waits_its_turn(thrifty, task_ids):
    with storing(thrifty, lambda: ask(thrifty)):
        later = [ask(thrifty, "job"), ask(thrifty, *task_ids)]
        eventually(lambda: not thrifty.service.sequencer.writer.ahead.is_open)
    codes = [made["code"] for one in later for made in one.result()["decisions"]]
    assert codes == ["allowed"] * len(task_ids) + ["task_unknown"]


def test_a_call_is_never_decided_as_of_a_time_before_it_came(log):
    log.populate()
    log.task("brief", ttl_seconds=1)
    with storing(log, lambda: ask(log)):
        early = ask(log)
        begun(log, 1)
        time.sleep(1.05)
        late = ask(log, "brief")
        begun(log, 2)
    assert [early.result()["code"], late.result()["decisions"][0]["code"]] == ["allowed", "task_expired"]
    assert log.verify(deep=True).status == "intact"
