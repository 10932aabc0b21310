"""State that lives in another system, with real writers racing the commits."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psycopg
import pytest

from counterfoil import AsyncClient, Client, Denied
from infra.receiver import as_json
from tests.support.harness import eventually

TAKE = {"agent_id": "bot", "task_id": "job", "action": "seat.take", "resource": "show:1"}
TERMS = {
    "action": "seat.take",
    "clauses": [{"name": "on_sale", "when": "facts.open"}, {"name": "enough", "when": "facts.seats >= args.count"}],
    "effect": {"facts": {"seats": "facts.seats - args.count"}},
}
SELECT = "SELECT open, seats FROM shows WHERE id = %s"
UPDATE = "UPDATE shows SET seats = seats - 1, sold_while_shut = sold_while_shut + (NOT open)::int"


def test_locked_rows_are_never_oversold_or_sold_while_shut(embedded, cluster, serve):
    embedded.agent()
    embedded.task(allowed_actions=["seat.take"], scope={"resources": ["show:*"]})
    embedded.call("publish_contract", terms=TERMS)
    url, server, done = cluster.new_database(), serve(embedded), threading.Event()
    key = embedded.call("issue_key", role="owner", name="box-office")["api_key"]
    owner, database = (
        Client(server.url, key, verifier_key=embedded.vkey, timeout=30),
        psycopg.connect(url, autocommit=True),
    )
    database.execute("CREATE TABLE shows AS SELECT 1 AS id, true AS open, 30 AS seats, 0 AS sold_while_shut")

    def meddle():
        with psycopg.connect(url, autocommit=True) as other:
            while not done.wait(0.002):
                other.execute("UPDATE shows SET open = NOT open")

    def sell(_):
        sold, reasons = 0, set()
        with psycopg.connect(url) as connection:
            while "enough" not in reasons:
                try:
                    with owner.locked_commit(connection, SELECT, [1], **TAKE, args={"count": 1}):
                        connection.execute(UPDATE)
                    sold += 1
                except Denied as denial:
                    reasons.update(denial.decision.violated or [denial.decision.code, "enough"])
        return sold, reasons

    with ThreadPoolExecutor(5) as pool:
        pool.submit(meddle)
        try:
            results = list(pool.map(sell, range(4)))
        finally:
            done.set()
    assert (sum(sold for sold, _ in results), set().union(*(why for _, why in results))) == (30, {"enough", "on_sale"})
    assert database.execute("SELECT seats, sold_while_shut FROM shows").fetchall() == [(0, 0)]

    async def abandoned():
        async with AsyncClient(server.url, key) as client, await psycopg.AsyncConnection.connect(url) as connection:
            with suppress(ZeroDivisionError):
                async with client.locked_commit(connection, SELECT, [1], **TAKE, args={"count": 1}):
                    await connection.execute(UPDATE)
                    raise ZeroDivisionError

    database.execute("UPDATE shows SET open = true, seats = 1")
    asyncio.run(abandoned())
    assert [one["data"]["outcome"] for one in embedded.events("call.reported")] == ["done"] * 30 + ["failed"]
    embedded.call("publish_contract", terms=TERMS | {"approval": "true"})

    def last_seat():
        with owner.locked_commit(database, SELECT, [1], **TAKE, args={"count": 1}) as made:
            return made.values["facts"]["seats"]

    with pytest.raises(Denied, match="must approve") as waiting:
        last_seat()
    assert (
        embedded.call("answer_approval", seq=waiting.value.decision.seq, approved=True, reason="Yes")["commit"] is None
    )
    assert last_seat() == 1
    with pytest.raises(Denied, match="must approve"):
        last_seat()
    database.close()
    assert embedded.verify(deep=True).status == "intact"


def test_if_match_holds_the_upstream_to_the_version_that_was_judged(gateway, receiver, embedded):
    show, turn, conflicts = {"open": True, "seats": 12, "version": 0, "restless": False}, threading.Lock(), []

    def upstream(request):
        with turn:
            tag = f'"{show["version"]}"'
            if request.method == "GET":
                shown = as_json(200, show, etag=tag)
                show["version"] += show["restless"]
                return shown
            if request.headers["if-match"] != tag:
                conflicts.append(tag)
                return 412, b""
            show.update(seats=show["seats"] - json.loads(request.body)["count"], version=show["version"] + 1)
            return 200, b""

    receiver.answer = upstream
    route = 'action = "seat.take"\nresource = "show:{id}"\nmethod = "POST"\n'
    tables = f"""
[http.shows]
url = "{receiver.url}"
[[http.shows.routes]]
{route}path = "/{{id}}/seats"
guard = {{ read = "/{{id}}", facts = ["open", "seats"], args = ["count"] }}
[[http.shows.routes]]
{route}path = "/{{id}}/unguarded"
"""
    running = gateway(tables, ["seat.take"], {"resources": ["show:1"]})
    embedded.call("publish_contract", terms=TERMS)
    assert running.http.post("/shows/1/unguarded").json()["code"] == "commit_required"
    assert running.http.post("/shows/2/seats", json={"count": 1}).json()["code"] == "resource_out_of_scope"
    assert receiver.requests == []
    show["restless"] = True
    assert (running.http.post("/shows/1/seats", json={"count": 1}).status_code, len(conflicts)) == (412, 4)
    show["restless"] = False

    def buy(_):
        bought = 0
        while (answer := running.http.post("/shows/1/seats", json={"count": 1})).status_code in (200, 412):
            bought += answer.status_code == 200
        assert (answer.json()["violated"], answer.json()["values"]["facts"]["seats"]) == (["enough"], 0)
        return bought

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(buy, range(4))) == 12
    assert (show["seats"], len(conflicts) > 4) == (0, True)
    eventually(lambda: [one["data"]["outcome"] for one in embedded.events("call.reported")].count("done") == 12)
    assert embedded.verify(deep=True).status == "intact"
