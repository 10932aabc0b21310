"""``POST /v1/authorize/batch``, on the lean path, on the ordinary route and through a front process."""

import json

import pytest

from counterfoil.api.settings import Settings
from counterfoil.ledger.errors import InvalidInput
from tests.support.harness import CALL, Log, Server, metric

ROUTE = "/v1/authorize/batch"


@pytest.fixture(scope="module", params=["0", "1"], ids=["alone", "workers"])
def server(request, cluster, tmp_path_factory):
    with Log.create(Settings(tmp_path_factory.mktemp("batch") / "home", cluster.new_database())) as log:
        key = log.populate()
        running = Server(log, env={"COUNTERFOIL_WORKERS": request.param})
        running.key = key
        yield running
        running.stop()
        assert running.output.read_text() == ""
        assert log.verify(deep=True).status == "intact"


def batch(server, calls, key=None):
    return server.post(ROUTE, {"requests": [{**CALL, **call} for call in calls]}, key or server.key)


@pytest.mark.parametrize("chunked", [False, True])
def test_a_full_batch_is_answered_in_order_with_an_event_for_each(server, chunked):
    calls = [
        {**CALL, "action": "repo.read" if n % 3 else "repo.write", "nonce": f"{n:016x}", "context": {"n": "x" * 500}}
        for n in range(256)
    ]
    body, before = json.dumps({"requests": calls}).encode(), server.get("/metrics")
    reply = server.request("POST", ROUTE, server.key, content=iter([body]) if chunked else body)
    decisions, entries = reply.raise_for_status().json()["decisions"], server.log.entries()
    assert [one["decision"] for one in decisions] == ["ALLOW" if n % 3 else "DENY" for n in range(256)]
    assert [one["seq"] for one in decisions] == list(range(decisions[0]["seq"], decisions[0]["seq"] + 256))
    for call, one in zip(calls, decisions, strict=True):
        assert one["entry"].encode() == entries[one["seq"]]
        assert json.loads(one["entry"])["event"]["data"]["nonce"] == call["nonce"]
    allowed = 'decisions_total{code="allowed",decision="ALLOW"}'
    assert metric(server.get("/metrics"), allowed) - (metric(before, allowed) or 0) == 170


def test_each_call_sees_what_those_before_it_spent(server):
    server.log.task("thrifty", budget={"usd": 5})
    decisions = batch(server, [{"task_id": "thrifty", "cost": {"usd": cost}} for cost in (3, 3, 2, 1)]).json()
    assert [one["code"] for one in decisions["decisions"]] == ["allowed", "budget_exhausted"] * 2


@pytest.mark.parametrize(
    ("calls", "status", "words"),
    [
        ([], 400, "`requests` should have at least 1"),
        ([{}] * 257, 400, "`requests` should have at most 256"),
        ([{}, {"acton": "x"}], 400, "`requests[1].acton` is an unknown field"),
        ([{}, {}, {"resource": "a\0"}], 400, "`requests[2]`: `resource` holds a NUL"),
        ([{}, {"context": {"a": "x" * 70_000}}], 413, "`requests[1]`: `context` is too large"),
        ([{"context": {"a": "x" * 60_000}}] * 18, 413, "1,048,576 bytes"),
    ],
)
def test_one_bad_call_is_named_and_none_is_recorded(server, calls, status, words):
    assert batch(server, [{}]).is_success  # so that a front knows the key
    recorded, reply = len(server.log.events("decision.made")), batch(server, calls)
    assert (reply.status_code, reply.json()["decision"]) == (status, "DENY")
    assert words in reply.json()["detail"]
    assert len(server.log.events("decision.made")) == recorded


def test_a_confined_key_gets_all_or_nothing(server):
    key = server.log.call("issue_key", role="enforcer", name="narrow", within={"agents": ["bot"]})["api_key"]
    assert batch(server, [{}, {}], key).is_success
    recorded = len(server.log.events("decision.made"))
    assert batch(server, [{}, {"agent_id": "other"}], key).status_code == 403
    assert len(server.log.events("decision.made")) == recorded


def test_a_quota_counts_each_call(server):
    made = server.log.call("issue_key", role="enforcer", name="rationed")
    server.post(f"/v1/api-keys/{made['key_id']}/quota", {"quota": {"calls": 6, "seconds": 3600}}).raise_for_status()
    assert [batch(server, [{}] * size, made["api_key"]).status_code for size in (4, 3)] == [200, 429]
    assert "can never fit" in batch(server, [{}] * 7, made["api_key"]).json()["detail"]


def test_a_credential_in_one_call_denies_only_that_and_is_not_kept(server):
    token = "ghp_" + "A1" * 18
    decisions = batch(server, [{"resource": token}, {"context": {"said": token}}]).json()["decisions"]
    assert [one["code"] for one in decisions] == ["credential_in_request", "allowed"]
    kept = [*server.log.entries(), *(bytes(part) for (part,) in server.log.sql("SELECT part FROM private_parts"))]
    assert not any(token.encode() in one for one in kept)


def test_it_is_an_operation_like_any_other(embedded):
    key = embedded.populate()
    decisions = embedded.call("authorize_batch", key, requests=[CALL, {**CALL, "task_id": "none"}])["decisions"]
    assert [one["code"] for one in decisions] == ["allowed", "task_unknown"]
    with pytest.raises(InvalidInput, match=r"requests\[0\]"):
        embedded.call("authorize_batch", key, requests=[{**CALL, "cost": {"calls": 1}}])
