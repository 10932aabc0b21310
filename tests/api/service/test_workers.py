"""Every question has a process of its own, though all are forks of one template."""

import os
import resource
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from counterfoil.api.service.forensics import asking, worker
from counterfoil.ledger.errors import TooLarge, Unavailable
from tests.support.harness import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It reads other processes' limits")

ENDLESS = "SELECT count(*) FROM range(1000000000000000) t(n) WHERE md5(n::VARCHAR) = 'x'"


def template_of(log):
    log.rows("SELECT 1")
    template = psutil.Process(log.service.workers._template._process.pid)
    eventually(lambda: not template.children(), 30)
    return template


def busy_workers(template, count=1):
    """They have begun once they have threads."""
    eventually(lambda: sum(one.num_threads() > 1 for one in template.children()) == count, 30)
    return template.children()


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.fixture
def threads(embedded):
    with ThreadPoolExecutor() as pool:
        yield pool
        embedded.service.workers.close()


def test_each_worker_is_apart_limited_and_without_secrets(embedded, threads, monkeypatch):
    monkeypatch.setenv("COUNTERFOIL_API_KEY", "hush")
    template = template_of(embedded)
    asked = [threads.submit(embedded.rows, ENDLESS) for _ in range(2)]
    first, second = busy_workers(template, 2)
    assert template.num_threads() == 1  # or forking it would not be safe
    for one in (first, second):
        assert (one.nice(), one.rlimit(resource.RLIMIT_DATA)[1]) == (19, worker.MAX_DATA_BYTES)
        assert "hush" not in one.environ().values()
        assert {link.fd for link in one.net_connections("unix")} <= {0, 1}  # not another's, nor the orders
    first.kill()
    eventually(lambda: any(one.done() for one in asked), 30)
    with pytest.raises(Unavailable, match=r"died \(status -9\)"):
        next(one for one in asked if one.done()).result()
    assert not has_ended(second)
    assert embedded.rows("SELECT 1") == [[1]]


def test_nothing_of_one_question_is_left_for_the_next(embedded):
    embedded.populate()
    sql = "SELECT (SELECT count(*) FROM events), (SELECT count(*) FROM as_of), random()"
    pinned = embedded.call("query", sql=sql, at=1)["rows"][0]
    (first,), (second,) = embedded.rows(sql), embedded.rows(sql)
    assert (pinned[:2], second[:2]) == ([2, 1], [first[0] + 1, 1])
    assert len({pinned[2], first[2], second[2]}) == 3


def test_a_worker_ends_at_its_deadline_or_when_no_one_waits_for_it(embedded, monkeypatch):
    template = template_of(embedded)
    with pytest.raises(TooLarge, match="deadline"):
        embedded.call("query", sql=ENDLESS, timeout_seconds=0.2)
    monkeypatch.setattr(asking.ops, "ARCHIVE_SECONDS", -599)
    with pytest.raises(Unavailable, match="catching up"):
        embedded.call("query", sql=ENDLESS, timeout_seconds=600)
    eventually(lambda: not template.children(), 30)
    assert not has_ended(template)


def test_a_template_that_dies_is_replaced(embedded, threads):
    (template := template_of(embedded)).kill()
    eventually(lambda: has_ended(template), 30)
    template = template_of(embedded)
    asked = threads.submit(embedded.call, "query", sql=ENDLESS, timeout_seconds=3)
    busy_workers(template)
    template.kill()
    with pytest.raises(Unavailable, match="died"):
        asked.result()
    assert embedded.rows("SELECT 1") == [[1]]


def test_closing_ends_the_template_and_its_workers(embedded, threads):
    template = template_of(embedded)
    asked = threads.submit(embedded.rows, ENDLESS)
    (busy,) = busy_workers(template)
    embedded.service.workers.close()
    with pytest.raises(Unavailable, match="died"):
        asked.result()
    eventually(lambda: has_ended(template) and has_ended(busy), 30)


def test_none_outlives_a_parent_that_is_killed(embedded):
    command = [sys.executable, "-m", "counterfoil", "query", ENDLESS, "--home", str(embedded.settings.home)]
    with subprocess.Popen(command) as parent:
        try:
            eventually(lambda: psutil.Process(parent.pid).children(), 30)
            (template,) = psutil.Process(parent.pid).children()
            (busy,) = busy_workers(template)
        finally:
            os.kill(parent.pid, signal.SIGKILL)
    eventually(lambda: has_ended(template) and has_ended(busy), 30)
