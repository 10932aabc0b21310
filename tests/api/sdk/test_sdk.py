"""The Python client, against a real server and against servers that misbehave."""

import asyncio
import json
import subprocess
import sys
import time

import pytest

from counterfoil import AsyncClient, Client, CounterfoilError, Denied
from infra.receiver import as_json
from infra.tools import free_port
from tests.support.forgery import Key, resign
from tests.support.harness import CALL, ORIGIN, cli


def test_importing_it_loads_no_server():
    script = "from counterfoil import Client, AsyncClient; import sys; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "httpx2" in loaded
    assert not loaded & {
        "duckdb",
        "kafka",
        "psycopg",
        "starlette",
        "uvicorn",
        "pydantic",
        "counterfoil.api.service.core",
    }


def test_its_calls_are_typed(tmp_path):
    (tmp_path / "use.py").write_text(
        "from counterfoil import AsyncClient, Client\n"
        "key: str = Client().register_agent('a', note='n')['api_key']\n"
        "async def f() -> int: return (await AsyncClient().revoke_task('t', 'why'))['seq']\n"
        "Client().history(agnt_id='a')\n"
        "Client().issue_task('a', ['x'], {'rep': 'r'})\n"
    )
    command = [sys.executable, "-m", "mypy", "--strict", "--config-file=", tmp_path / "use.py"]
    said = subprocess.run(command, capture_output=True, text=True).stdout
    assert [line.split(":")[1] for line in said.splitlines() if ": error" in line] == ["4", "5"], said


@pytest.mark.parametrize("kind", [Client, AsyncClient])
def test_an_agents_life_and_every_other_call(embedded, serve, kind, tmp_path):
    url = serve(embedded).url
    with asyncio.Runner() as runner:
        done = runner.run if kind is AsyncClient else lambda value: value
        admin = kind(url, embedded.admin_key)
        key = done(admin.register_agent("bot", idempotency_key="once"))["api_key"]
        assert done(admin.register_agent("bot", idempotency_key="once"))["api_key"] == key
        for name in ("job", "second", "third"):
            done(admin.issue_task("bot", ["repo.read"], {"repo": "acme/api"}, task_id=name, ttl_seconds=600))
        agent = kind(url, key, verifier_key=embedded.vkey)
        allowed = done(agent.authorize(**CALL, context={"why": "test"}))
        assert (bool(allowed), allowed.verified, allowed.entry.encode()) == (True, True, embedded.entries()[-1])
        done(agent.report_outcome(allowed, "done", status=200))
        for _ in range(3):
            embedded.call("rotate_signing_key")
        assert done(agent.require(**CALL)).verified
        assert done(admin.revoke_many("Why", preview=True, agents=["b*"]))["also_ends"] == ["job", "second", "third"]
        assert done(admin.who_can("repo.read", "repo:acme/api"))["tasks"]
        assert done(admin.complete_task("second"))["changed"] == done(admin.revoke_task("third", "Why"))["changed"]
        assert [task["task_id"] for task in done(admin.list_tasks("bot", limit=5))["tasks"]] == ["job"]
        done(admin.revoke_agent("bot", "Rogue", note="More"))
        with pytest.raises(Denied, match="Agent is revoked") as raised:
            done(agent.require(**CALL))
        with pytest.raises(CounterfoilError, match="is a denial"):
            done(admin.report_outcome(raised.value.decision, "done"))
        done(admin.revoke_key(done(admin.issue_key("ann", "auditor"))["key_id"], "Left"))
        assert len(done(admin.list_keys())["api_keys"]) == 3
        assert done(admin.list_agents())["agents"][0]["status"] == done(admin.get_task("job"))["status"] == "revoked"
        assert done(admin.query("SELECT seq, outcome FROM outcomes"))["rows"] == [[allowed.seq, "done"]]
        assert "reported the outcome as done" in done(admin.explain(allowed.seq))["notes"][0]
        assert len(done(admin.history(decision="ALLOW"))["rows"]) == 2
        assert done(admin.event(allowed.seq))["entry"] == allowed.entry
        assert done(admin.replay(allowed.seq))["agents"][0]["status"] == "active"
        assert done(admin.incident("bot"))["summary"]["calls_after_revocation"] == 1
        assert done(admin.report("late-allows"))["rows"] == done(admin.status())["findings"] == []
        (tmp_path / "bundle.zip").write_bytes(done(admin.evidence(agent_id="bot", complete=True)))
        for client in (admin, agent):
            done(client.aclose() if kind is AsyncClient else client.close())
    cli("verify", tmp_path / "bundle.zip", "--deep", "--key", embedded.vkey)


def test_a_guarded_tool_runs_only_when_allowed_and_its_outcome_is_recorded(embedded, serve):
    key, url, ran = embedded.populate(), serve(embedded).url, []
    client, fields = Client(url, key), {"agent_id": "bot", "task_id": lambda *_, **__: "job"}

    @client.guard("repo.read", "repo:{repo}@{branch}", **fields)
    def read(repo, branch="main"):
        ran.append(repo)
        return {"main": "text"}[branch]

    assert read("acme/api") == "text"
    with pytest.raises(KeyError):
        read("acme/api", branch="gone")
    with pytest.raises(Denied):
        read(repo="acme/payments")

    async def later():
        async with AsyncClient(url, key) as awaited:
            return await awaited.guard("repo.read", "repo:{result}", **fields)(asyncio.sleep)(0, "acme/api")

    assert asyncio.run(later()) == "acme/api"
    assert ran == ["acme/api"] * 2
    assert [one["data"]["outcome"] for one in embedded.events("call.reported")] == ["done", "failed", "done"]
    with pytest.raises(TypeError, match="AsyncClient"):
        client.guard("a", "b", **fields)(later)
    assert embedded.verify(deep=True).status == "intact"


@pytest.mark.parametrize("kind", [Client, AsyncClient])
def test_nothing_but_a_fresh_signed_allow_for_this_request_is_taken_for_one(embedded, serve, receiver, kind):
    key, server = embedded.populate(), serve(embedded)
    old, retired = server.ask(key, nonce="0" * 32).json(), Key.stolen_from(embedded)

    def relayed(request, **changes):
        body = request.body and json.loads(request.body) | changes
        return server.request(request.method, request.path, key, json=body or None).json()

    def forged(request, signer):
        event = json.loads(relayed(request)["entry"])["event"]
        event["data"] |= {"decision": "ALLOW"}
        return {"decision": "ALLOW", "entry": resign([b"x"], [event], signer)[1].decode()}

    async def awaited():
        async with AsyncClient(receiver.url, key, verifier_key=embedded.vkey, timeout=2) as client:
            return await client.authorize(**call)

    blocking, call = Client(receiver.url, key, verifier_key=embedded.vkey, timeout=2), {**CALL, "action": "repo.write"}
    ask = (lambda: blocking.authorize(**call)) if kind is Client else (lambda: asyncio.run(awaited()))
    for answer, code in (
        (lambda request: as_json(200, old), "tampered"),
        (lambda request: as_json(200, relayed(request, action="repo.read")), "tampered"),
        (lambda request: as_json(200, relayed(request) | {"decision": "ALLOW"}), "action_not_permitted"),
        (lambda request: as_json(200, {"entry": relayed(request)["entry"].replace("DENY", "ALLOW")}), "tampered"),
        (
            lambda request: as_json(200, forged(request, Key(ORIGIN)) if request.body else relayed(request)),
            "unknown_key",
        ),
        (lambda request: as_json(200, {"decision": "ALLOW"}), "bad_reply"),
        (lambda request: (200, b"<html>"), "unavailable"),
        (lambda request: (302, b"", {"location": server.url}), "unavailable"),
        (lambda request: time.sleep(2.5) or as_json(200, old), "unavailable"),
    ):
        receiver.answer = answer
        decision = ask()
        assert (bool(decision), decision.code) == (False, code)
    embedded.call("rotate_signing_key")
    receiver.answer = lambda request: as_json(200, relayed(request))
    assert blocking.authorize(**CALL)
    receiver.answer = lambda request: as_json(200, forged(request, retired) if request.body else relayed(request))
    assert blocking.authorize(**call).code == "unknown_key"
    assert blocking.authorize(**CALL, context={"x": object()}).code == "invalid_input"
    assert Client(f"http://127.0.0.1:{free_port()}", key).authorize(**CALL).code == "unavailable"
