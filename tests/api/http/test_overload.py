"""Noisy agents, strangers and outages: who is still served, and what the log says afterwards."""

import asyncio
import json
import resource
import selectors
import socket
from collections import Counter
from contextlib import ExitStack

import pytest

from counterfoil.api.http.app import Extras
from counterfoil.api.http.listening import listen
from counterfoil.api.http.server import serving
from counterfoil.api.service import spool as spooling
from counterfoil.api.service.fair_queue import FairQueue
from counterfoil.api.service.spool import Spool
from counterfoil.ledger.errors import Overloaded, Throttled, Unavailable
from counterfoil.ledger.format.entry import Draft
from counterfoil.projections.events.system import DenialSpooled
from tests.support.harness import CALL, eventually

NOISY_CONNECTIONS = 1_400


def send(connection, path, key, body):
    head = f"POST {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {key}\r\nContent-Length: {len(json.dumps(body))}"
    connection.sendall(f"{head}\r\n\r\n{json.dumps(body)}".encode())


def test_shares_shrink_as_callers_come_and_leave_room_for_a_newcomer():
    shares, held = FairQueue(400), Counter()
    for caller in "abc":
        with pytest.raises(Throttled):  # noqa: PT012
            while True:
                shares.take(caller)
                held[caller] += 1
    assert held == {"a": 100, "b": 75, "c": 57}
    for number in range(400 - held.total()):
        shares.take(str(number))
    with pytest.raises(Overloaded, match="Too many"):
        shares.take("late")
    shares.give_back("a")
    shares.take("late")


@pytest.mark.parametrize(
    ("path", "who"), [("/v1/authorize", "agent"), ("/v1/commits", "agent"), ("/v1/authorize", "stranger")]
)
def test_a_flood_is_throttled_while_others_and_a_revocation_get_through(embedded, path, who):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    key, quiet = embedded.populate(), embedded.agent("quiet")
    embedded.task("other", agent_id="quiet")

    async def stuck_on_the_lock():
        begun = asyncio.Event()
        read = Draft("log.read", {"what": "export"})
        embedded.service.sequencer.submit(lambda batch: (begun.set(), batch.append("local:test", read)), id)
        await begun.wait()

    with ExitStack() as stack:
        listener = stack.enter_context(listen("127.0.0.1", 0))
        stack.enter_context(serving(embedded.service, listener, Extras()))  # in process, for its long deadline
        *noisy, other, admin = (
            stack.enter_context(socket.create_connection(listener.getsockname(), timeout=30))
            for _ in range(NOISY_CONNECTIONS + 2)
        )
        admin.sendall(b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n")  # so all have been accepted
        eventually(lambda: b"alive" in admin.recv(4_096))
        with embedded.service.store.locked():  # so that none is answered until all have been read
            embedded.service.sequencer.start(stuck_on_the_lock()).result()
            for connection in noisy:
                send(connection, path, key if who == "agent" else key[:-4] + "AAAA", CALL)
            send(other, "/v1/authorize", quiet, {**CALL, "agent_id": "quiet", "task_id": "other"})
            send(admin, "/v1/agents/bot/revoke", embedded.admin_key, {"reason": "Noisy"})
            with selectors.DefaultSelector() as selector:
                for connection in noisy:
                    selector.register(connection, selectors.EVENT_READ)
                noisy.remove(refused := selector.select(30)[0][0].fileobj)
            refusal = refused.recv(4_096)
        assert (refusal[9:12], b"retry-after: 1" in refusal) == (b"429", True)
        assert b'"decision":"ALLOW"' in other.recv(4_096)
        assert admin.recv(4_096)[9:12] == b"200"
        assert {one.recv(4_096)[9:12] for one in noisy} == {b"429", b"200" if who == "agent" else b"401"}
    assert embedded.service.refusals.totals["throttled"] >= NOISY_CONNECTIONS - 1_024


def test_a_revocation_goes_ahead_of_all_that_is_waiting(embedded):
    sequencer, order = embedded.service.sequencer, []

    async def queue():
        for number in range(5_000):
            sequencer.submit(lambda batch, number=number: order.append(number), lambda outcome: None)
        await sequencer.call_async(lambda batch: order.append("revocation"), urgent=True)

    sequencer.start(queue()).result()
    assert order[0] == "revocation"


@pytest.mark.parametrize("who", ["agent", "stranger"])
def test_whoever_hoards_connections_loses_them_and_a_revocation_gets_in(embedded, serve, who):
    key = embedded.populate()
    server = serve(embedded, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (120, 120)))
    with ExitStack() as stack:
        hoard = []
        for _ in range(200):
            hoard.append(stack.enter_context(socket.create_connection(("127.0.0.1", server.port), timeout=20)))
            if who == "agent":
                send(hoard[-1], "/v1/authorize", key, CALL)
                assert b"ALLOW" in hoard[-1].recv(4_096)
        assert hoard[0].recv(1) == b""
        assert server.post("/v1/agents/bot/revoke", {"reason": "Hoarding"}).status_code == 200


def test_refused_credentials_are_one_event_that_holds_nothing_a_stranger_wrote(embedded, serve):
    old = embedded.call("issue_key", role="enforcer", name="old")
    embedded.call("revoke_key", key_id=old["key_id"], reason="Left")
    server, size = serve(embedded), len(embedded.entries())
    for key in [old["api_key"], "cf_abcdefabcdef_" + "A" * 43, False] * 20:
        assert (server.ask(key).status_code, server.get("/v1/agents", key).status_code) == (401, 401)
    server.stop()
    (tally,) = embedded.events()[size:]
    assert (tally["data"]["causes"], tally["data"]["keys"]) == ({"unauthenticated": 120}, {old["key_id"]: 40})
    assert embedded.verify(deep=True).status == "intact"


def test_denials_of_an_outage_outlive_the_server_that_gave_them(postgres, serve):
    key = postgres.populate()
    server = serve(postgres)
    postgres.sql("ALTER TABLE head RENAME TO away")
    evaluation = {"subject": {"type": "a", "id": "bot"}, "action": {"name": "x"}, "resource": {"type": "b", "id": "c"}}
    assert server.ask(key, resource="https://a.example/?token=hunter2").status_code == 503
    assert server.post("/v1/commits", CALL, key).status_code == 503
    assert server.post("/access/v1/evaluation", evaluation, key).status_code == 500
    assert server.ask(key[:-4] + "AAAA").status_code == 503
    server.process.kill()
    postgres.sql("ALTER TABLE away RENAME TO head")
    serve(postgres)
    eventually(lambda: not list((postgres.settings.home / "spool").iterdir()))
    assert postgres.rows("SELECT resource, caller FROM spooled ORDER BY denied_at") == [
        [resource, "agent:bot"] for resource in ("https://a.example/?[redacted]", CALL["resource"], "b:c")
    ]
    assert postgres.verify(deep=True).status == "intact"


def test_a_spool_counts_what_does_not_fit_and_repeats_only_under_the_same_digest(tmp_path, monkeypatch):
    monkeypatch.setattr(spooling, "MAX_SPOOLED", 3)
    spool, offered = Spool(tmp_path), []
    for number in range(8):
        spool.add(
            DenialSpooled("bot", "job", "a", str(number), "agent:bot", "2026-01-01T00:00:00.000000Z", "unavailable")
        )
    assert list(Spool.abandoned(tmp_path)) == []

    def fail(drafts):
        offered.extend(drafts)
        raise Unavailable()

    with pytest.raises(Unavailable):
        spool.drain(fail)
    spool.close()
    (found,) = Spool.abandoned(tmp_path)
    found.drain(offered.extend)
    assert offered[:3] == offered[3:6]
    assert [one.data.get("resource", one.data.get("count")) for one in offered[3:]] == ["0", "1", "2", 5]
    assert list(tmp_path.iterdir()) == []
