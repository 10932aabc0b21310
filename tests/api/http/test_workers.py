"""``serve --workers``: real processes, which are killed and stopped."""

import json
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx2
import psutil
import psycopg
import pytest

from tests.support.harness import CALL, eventually


def workers(server, kind):
    found = []
    for child in psutil.Process(server.process.pid).children():
        with suppress(psutil.NoSuchProcess):
            found += [child] * (f".workers.{kind}" in " ".join(child.cmdline()))
    return found


def callers(process, server):
    return [one for one in process.net_connections() if one.laddr.port == server.port and one.raddr]


def new_client(server, key):
    return httpx2.Client(base_url=server.url, headers={"Authorization": f"Bearer {key}"}, trust_env=False, timeout=30)


def ask_afresh(server, key, calls=1):
    with new_client(server, key) as client:
        return client.post("/v1/authorize/batch", json={"requests": [CALL] * calls}).json()["decisions"]


@pytest.fixture
def server(postgres, serve):
    key, running = postgres.populate(), serve(postgres, env={"COUNTERFOIL_WORKERS": "2"})
    running.key = key
    assert running.ask(key).json()["decision"] == "ALLOW"
    return running


def test_fronts_share_the_connections_and_serve_every_kind_of_request(server):
    clients = [new_client(server, server.key) for _ in range(5)]
    for client in clients * 2:
        assert client.post("/v1/authorize", json=CALL).json()["decision"] == "ALLOW"
    assert [len(callers(front, server)) for front in workers(server, "front")] == [3, 3]
    assert not callers(psutil.Process(server.process.pid), server)

    sql = "SELECT range AS n, repeat('x', 100) AS filler FROM range(50000)"  # more than a socket pair holds
    assert len(server.post("/v1/query", {"sql": sql, "format": "csv"}).text.splitlines()) == 50_001
    assert server.request("HEAD", "/healthz").headers["content-length"] == "18"
    assert "<form" in server.get("/", False, follow_redirects=True).text

    server.post("/v1/tasks/job/revoke", {"reason": "Done"}).raise_for_status()
    assert {client.post("/v1/authorize", json=CALL).json()["code"] for client in clients} == {"task_not_active"}
    server.post(f"/v1/api-keys/{server.key.split('_')[1]}/revoke", {"reason": "Done"}).raise_for_status()
    assert {client.post("/v1/authorize", json=CALL).status_code for client in clients * 2} == {401}
    for client in clients:
        client.close()
    assert server.log.verify(deep=True).status == "intact"


def test_an_allow_whose_front_has_died_is_recorded_as_undelivered_and_the_front_is_replaced(server):
    old, url = workers(server, "front"), server.log.settings.database_url
    with ThreadPoolExecutor() as threads, psycopg.connect(url) as holder:
        holder.execute("SELECT * FROM head FOR UPDATE")
        asked = threads.submit(server.ask, server.key)
        eventually(lambda: server.log.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
        for front in old:
            front.kill()
        assert isinstance(asked.exception(), httpx2.TransportError)
        eventually(lambda: not any(front.is_running() for front in old))
    (undelivered,) = eventually(lambda: server.log.events("answer.undelivered"))
    assert undelivered["data"]["seqs"] == [server.log.events("decision.made")[-1]["seq"]]
    assert ask_afresh(server, server.key)[0]["decision"] == "ALLOW"  # by the server itself, if need be

    def is_back():
        with new_client(server, server.key) as client:
            client.post("/v1/authorize", json=CALL)
            return any(callers(front, server) for front in workers(server, "front"))

    eventually(is_back)
    assert "A front process ended" in server.output.read_text()


def test_a_signer_that_is_stopped_or_killed_denies_nothing(server):
    stopped, killed = workers(server, "signer")
    before = stopped.io_counters().write_chars
    eventually(lambda: ask_afresh(server, server.key, 64) and stopped.io_counters().write_chars - before >= 32 * 64)
    stopped.suspend(), killed.kill()
    assert {one["decision"] for one in ask_afresh(server, server.key, 64)} == {"ALLOW"}
    eventually(lambda: not stopped.is_running() and len(workers(server, "signer")) == 2)
    assert server.log.verify(deep=True).status == "intact"


def test_without_workers_a_signer_is_started_by_the_first_large_batch(embedded, serve):
    key, server = embedded.populate(), serve(embedded)
    assert (server.ask(key).json()["decision"], workers(server, "")) == ("ALLOW", [])
    ask_afresh(server, key, 64)
    (signer,) = eventually(lambda: workers(server, ""))
    eventually(lambda: ask_afresh(server, key, 64) and signer.io_counters().write_chars >= 64 * 64)
    assert embedded.verify(deep=True).status == "intact"


@pytest.mark.parametrize("how", ["terminate", "kill"])
def test_no_worker_outlives_the_server_or_keeps_its_port(server, how):
    children = workers(server, "")
    assert len(children) == 4
    getattr(server.process, how)()
    assert server.process.wait(30) == (0 if how == "terminate" else -9)
    socket.create_server(("127.0.0.1", server.port)).close()
    eventually(lambda: not any(child.is_running() and child.status() != "zombie" for child in children))
    assert server.output.read_text() == ""


def test_an_answer_that_is_owed_is_given_before_stopping(server):
    with ThreadPoolExecutor() as threads:
        with psycopg.connect(server.log.settings.database_url) as holder:
            holder.execute("SELECT * FROM head FOR UPDATE")
            asked = threads.submit(server.ask, server.key)
            eventually(lambda: server.log.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
            server.process.terminate()
        assert json.loads(asked.result().text)["decision"] == "ALLOW"
    assert server.process.wait(30) == 0


def test_fronts_speak_tls_and_demand_the_client_certificate(embedded, serve, authority):
    tls = {"COUNTERFOIL_TLS_CERT": str(authority.issue("server")), "COUNTERFOIL_TLS_CLIENT_CA": str(authority.path)}
    key, context = embedded.populate(), ssl.create_default_context(cafile=authority.path)
    context.load_cert_chain(authority.issue("caller"))
    server = serve(embedded, env=tls | {"COUNTERFOIL_WORKERS": "1"}, verify=context)
    assert [server.ask(key).json()["decision"], server.get("/v1/status").status_code] == ["ALLOW", 200]
    assert callers(*workers(server, "front"), server)
    with pytest.raises(httpx2.TransportError):
        httpx2.get(f"{server.url}/healthz", verify=ssl.create_default_context(cafile=authority.path), trust_env=False)
