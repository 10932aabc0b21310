"""A real server process, over real sockets."""

import json
import re
import socket
import time
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor

import pytest

from counterfoil.api.service.catalog import OPERATIONS
from counterfoil.api.settings import Settings
from counterfoil.ledger.format import merkle, tiles
from counterfoil.ledger.format.checkpoint import Checkpoint, InclusionProof
from counterfoil.ledger.format.notes import VerifierKey
from tests.support.harness import CALL, TASK, Log, Server

ROLES = ("admin", "agent", "enforcer", "auditor", "reporter", "owner", "issuer", "approver", "responder", "privacy")
KEY_TERMS = {"issuer": {"within": {"agents": ["bot"]}}}
DENIAL = {
    "source": "proxy",
    "source_id": "1",
    "source_time": "2026-01-01T01:00:00+01:00",
    "axis": "egress",
    "operation": "GET",
}


@pytest.fixture(scope="module")
def server(cluster, tmp_path_factory):
    with Log.create(Settings(tmp_path_factory.mktemp("http") / "home", cluster.new_database())) as log:
        keys = {"agent": log.populate(300), "revoked agent": log.agent("gone")}
        for role in (role for role in ROLES if role != "agent"):
            keys[role] = log.call("issue_key", role=role, name=role, **KEY_TERMS.get(role, {}))["api_key"]
        log.task("lead", key=keys["issuer"], may_delegate_to=["bot"])
        for task_id in ("torevoke", "tocomplete"):  # below the issuer's task, and the agent's own delegations
            log.task(task_id, key=keys["agent"], parent_task_id="lead", ttl_seconds=1_800)
        old = log.call("issue_key", role="admin", name="old")
        log.call("revoke_key", key_id=old["key_id"], reason="left")
        log.call("revoke_agent", agent_id="gone", reason="rogue")
        running = Server(log, env={"COUNTERFOIL_ARCHIVE_URL": tmp_path_factory.mktemp("cold").as_uri()})
        running.keys = {**keys, "revoked": old["api_key"], "wrong": log.admin_key[:-4] + "AAAA", "none": False}
        yield running
        running.stop()
        assert running.process.returncode == 0
        assert running.output.read_text() == ""
        assert log.verify(deep=True).status == "intact"


def assert_problem(response, status, words=""):
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json()["status"] == status
    assert words in response.json()["detail"]


def test_an_agents_life(server):
    key = server.post("/v1/agents", {"agent_id": "life"}).raise_for_status().json()["api_key"]
    task = server.post("/v1/tasks", {**TASK, "agent_id": "life"}).raise_for_status().json()
    assert json.loads(task["entry"])["event"]["data"]["task_id"] == task["task_id"]
    call = {"agent_id": "life", "task_id": task["task_id"]}
    allowed = server.ask(key, **call).json()
    assert (allowed["decision"], allowed["seq"]) == ("ALLOW", task["seq"] + 1)
    proof = InclusionProof.parse(server.get(f"/v1/events/{allowed['seq']}/proof", key).text)
    proof.verify(allowed["entry"].encode(), [VerifierKey.parse(server.log.vkey)])
    assert server.ask(key, **call, headers=None).status_code == 400
    revocation = server.post("/v1/agents/life/revoke", {"reason": "done"}).json()
    denied = server.ask(key, **call)
    assert (denied.status_code, denied.json()["reason"], denied.json()["seq"]) == (
        200,
        "Agent is revoked",
        revocation["seq"] + 1,
    )
    assert server.get(f"/v1/tasks/{task['task_id']}").json()["status"] == "revoked"


ADMIN, READERS = {"admin"}, {"admin", "auditor"}
OWNERS, REPORTERS = {"admin", "enforcer", "owner"}, {"admin", "enforcer", "reporter"}
ISSUERS, APPROVERS = {"admin", "issuer"}, {"admin", "approver"}
RESPONDERS, PRIVACY = {"admin", "responder"}, {"admin", "privacy"}
INVESTIGATORS, STAFF = READERS | RESPONDERS, READERS | ISSUERS | APPROVERS | RESPONDERS | PRIVACY
REASON = {"reason": "r"}
MINTED = {"agent_id": "bot", "task_id": "job", "provider": "p", "grant": "g", "expires_at": "2030-01-01T00:00:00Z"}
# Requests that are well formed, so that only the key can be the reason for a 401 or a 403.
ACCESS = [
    ("POST /v1/authorize", CALL, {"admin", "agent", "enforcer", "revoked agent"}),
    ("POST /v1/agents", {"agent_id": "bot"}, ADMIN),
    ("POST /v1/agents/{gone}/revoke", REASON, RESPONDERS),
    ("POST /v1/tasks", TASK, ISSUERS),
    ("POST /v1/tasks", {**TASK, "parent_task_id": "lead", "ttl_seconds": 60}, {*ISSUERS, "agent"}),
    ("POST /v1/task-requests", {**TASK, **REASON}, {*ISSUERS, "agent"}),
    ("POST /v1/tasks/{none}/revoke", REASON, RESPONDERS),
    ("POST /v1/tasks/{none}/complete", {}, ADMIN),
    ("POST /v1/tasks/{torevoke}/revoke", REASON, {*ISSUERS, *RESPONDERS, "agent"}),
    ("POST /v1/tasks/{tocomplete}/complete", {}, {*ISSUERS, "agent"}),
    ("POST /v1/revocations", {**REASON, "preview": True, "agents": ["*"]}, RESPONDERS),
    ("POST /v1/revocations", {**REASON, "preview": False, "agents": ["none-*"]}, RESPONDERS),
    ("POST /v1/api-keys", {"role": "auditor", "name": "a"}, ADMIN),
    ("POST /v1/api-keys/{none}/revoke", REASON, RESPONDERS),
    ("POST /v1/api-keys/{none}/rotate", {}, ADMIN),
    ("POST /v1/api-keys/{none}/quota", {}, ADMIN),
    ("POST /v1/workloads", {"name": "bot", "issuer": "https://id.example", "audience": "a", "subject": "s"}, ADMIN),
    ("GET /v1/events/{6}/attestations", None, STAFF),
    ("GET /v1/doctor", None, READERS),
    ("POST /v1/rules/activate", {"version": 2}, ADMIN),
    ("GET /v1/rules", None, set(ROLES)),
    ("POST /v1/locks", {**REASON, "agent_id": "gone"}, RESPONDERS),
    ("POST /v1/locks/{none}/lift", REASON, RESPONDERS),
    ("POST /v1/four-eyes", {**REASON, "on": False}, ADMIN),
    ("POST /v1/signing-keys", {}, ADMIN),
    ("POST /v1/signing-keys/rotate", {"verifier_key": "OWN"}, ADMIN),
    ("POST /v1/denials", {"denials": [{**DENIAL, "target": "a"}]}, REPORTERS),
    ("POST /v1/opa/logs", [], REPORTERS),
    ("POST /v1/runs", {"run": "r", "level": "high", "agent_id": "bot", "program": "sh", "job": "j"}, REPORTERS),
    ("POST /v1/runs/{r}/probes", {"probes": {}}, REPORTERS),
    ("POST /v1/runs/{r}/end", {"exit_status": 0, "duration_seconds": 1, "trace_complete": True}, REPORTERS),
    ("POST /v1/runs/{r}/score", {"cost": 1}, REPORTERS),
    ("GET /v1/events/{6}/proof", None, set(ROLES)),
    ("GET /v1/consistency/{6}", None, set(ROLES)),
    ("GET /openapi.json", None, set(ROLES)),
    ("POST /v1/erasures", {**REASON, "preview": True, "seqs": [6]}, PRIVACY),
    ("POST /v1/holds", REASON, PRIVACY),
    ("POST /v1/holds/{none}/release", REASON, PRIVACY),
    ("GET /v1/holds", None, STAFF),
    *((f"GET /v1/{path}", None, STAFF) for path in ("pseudonyms", "mappings", "reviews")),
    *((f"POST /v1/subjects/{path}", {"who": ["nobody"]}, READERS | PRIVACY) for path in ("find", "export")),
    ("POST /v1/subjects/hold", {**REASON, "who": ["someone"]}, PRIVACY),
    ("POST /v1/subjects/erase", {**REASON, "who": ["nobody"], "preview": True}, PRIVACY),
    ("POST /v1/subjects/certificates/{6}", {}, READERS | PRIVACY),
    ("POST /v1/erasures/again", {}, PRIVACY),
    ("POST /v1/mappings", {"agent_id": "none", "subject": "s"}, ADMIN),
    ("POST /v1/mappings/remove", {"subject": "s"}, ADMIN),
    ("POST /v1/reviews", {"since": "1d", "agent_id": "none"}, ADMIN),
    ("POST /v1/reviews/{none}/items", {}, STAFF),
    ("POST /v1/reviews/{none}/assign", {"items": [1], "reviewer": "none"}, ADMIN),
    ("POST /v1/reviews/{none}/decide", {**REASON, "items": [1], "verdict": "keep"}, STAFF),
    ("POST /v1/reviews/{none}/sign-off", {"statement": "s"}, READERS),
    ("POST /v1/reviews/{none}/cancel", REASON, ADMIN),
    ("POST /v1/reviews/{none}/restore", {**REASON, "item": 1}, ADMIN),
    ("POST /v1/audit-packs", {"since": "1d", "until": "now"}, READERS),
    ("GET /v1/retention", None, STAFF),
    ("POST /v1/retention", {**REASON, "clear": ["hot"]}, ADMIN),
    ("POST /v1/retention/apply", {}, ADMIN),
    ("POST /v1/offload", {"keep_events": 1_000_000}, ADMIN),
    ("POST /v1/expiries", {**REASON, "preview": True, "before": "2001-01-01"}, ADMIN),
    ("POST /v1/expiries", {**REASON, "preview": False, "before": "2001-01-01"}, ADMIN),
    ("GET /log/expired", None, READERS),
    ("POST /v1/explain", {"seq": 6}, INVESTIGATORS),
    ("POST /v1/diff", {"first": 1, "second": 6}, INVESTIGATORS),
    ("POST /v1/task-suggestions", {"agent_id": "bot"}, INVESTIGATORS),
    ("POST /v1/who-can", {"action": "a", "resource": "b"}, INVESTIGATORS),
    ("POST /v1/incident", {"agent_id": "bot"}, INVESTIGATORS),
    ("POST /v1/report", {"name": "readers"}, INVESTIGATORS),
    *((f"POST /v1/{path}", {}, INVESTIGATORS) for path in ("history", "what-if", "replay")),
    ("POST /v1/query", {"sql": "SELECT 1"}, INVESTIGATORS),
    ("POST /v1/alert-rules", {"rule_id": "deep", "builtin": "deep-delegation"}, ADMIN),
    ("POST /v1/alert-rules/recommended", {}, ADMIN),
    ("POST /v1/alert-rules/{none}/disable", REASON, ADMIN),
    ("POST /v1/alert-rules/test", {"rule_id": "none"}, INVESTIGATORS),
    ("POST /v1/alerts/verify", {}, INVESTIGATORS),
    ("POST /v1/alerts/{6}/ack", {}, RESPONDERS),
    ("POST /v1/alerts/{6}/resolve", REASON, RESPONDERS),
    ("POST /v1/cases", {"agent_id": "bot"}, INVESTIGATORS),
    ("POST /v1/cases/{none}/assign", {"assignee": "a"}, INVESTIGATORS),
    ("POST /v1/cases/{none}/add", {"seqs": [6]}, INVESTIGATORS),
    ("POST /v1/cases/{none}/note", {"note": "n"}, INVESTIGATORS),
    ("POST /v1/cases/{none}/close", {"finding": "f"}, INVESTIGATORS),
    ("POST /v1/cases/{none}/reopen", REASON, INVESTIGATORS),
    ("POST /v1/cases/{none}/export", {}, READERS),
    ("POST /v1/saved-queries", {"name": "one", "sql": "SELECT 1"}, INVESTIGATORS),
    ("POST /v1/saved-queries/remove", {"name": "none"}, INVESTIGATORS),
    *(
        (f"GET /v1/{path}", None, INVESTIGATORS)
        for path in ("alert-rules", "alerts", "alerts/{6}", "cases", "cases/{none}", "saved-queries")
    ),
    ("GET /v1/status", None, STAFF),
    ("POST /v1/authorize/batch", {"requests": [CALL]}, {"admin", "agent", "enforcer", "revoked agent"}),
    ("POST /v1/commits", CALL, {"admin", "agent", "enforcer", "owner", "revoked agent"}),
    ("POST /v1/commits", {**CALL, "facts": {"a": 1}}, OWNERS),
    ("GET /v1/commits/{6}", None, {"admin", "agent", "approver", "auditor", "enforcer", "owner"}),
    ("POST /v1/observations", CALL, {*OWNERS, "agent"}),
    ("GET /v1/approvals", None, STAFF),
    ("POST /v1/approvals/{6}", {**REASON, "approved": True}, APPROVERS),
    ("POST /v1/contracts", {"terms": {"action": "a", "clauses": [{"name": "a", "when": "true"}]}}, ADMIN),
    ("POST /v1/contracts/withdraw", {**REASON, "action": "b"}, ADMIN),
    ("GET /v1/contracts", None, set(ROLES)),
    ("POST /v1/facts", {"resource": "a", "facts": {"b": 1}}, OWNERS),
    ("GET /v1/facts?resource=a", None, OWNERS | READERS),
    ("GET /v1/identity", None, {*ROLES, "revoked agent"}),
    ("POST /v1/outlook", {"agent_id": "bot", "task_id": "job"}, {"admin", "agent", "enforcer", "revoked agent"}),
    ("POST /v1/outcomes", {"seq": 6, "outcome": "done"}, {*OWNERS, "agent"}),
    ("POST /v1/credentials", MINTED, {"admin", "enforcer"}),
    ("POST /v1/credentials/revoked", {**REASON, "seq": 6}, {"admin", "enforcer"}),
    *((f"POST /v1/{path}", {}, READERS) for path in ("evidence", "exports", "archive/update", "archive/verify")),
    *((f"GET /v1/{path}", None, STAFF) for path in ("agents", "tasks", "api-keys", "locks", "four-eyes")),
    ("GET /v1/tasks/{job}", None, {*STAFF, "agent"}),
    ("GET /v1/tasks/{none}", None, STAFF),
    ("GET /v1/events/{6}", None, INVESTIGATORS),
    *(
        (f"GET {path}", None, READERS)
        for path in ("/v1/signing-keys", "/v1/events/{6}/private", "/metrics", "/log/tile/entries/000")
    ),
    ("POST /v1/pseudonyms", {}, ADMIN),
]


def test_the_table_of_access_names_every_operation():
    def shape(route):
        return re.sub(r"\{\w+\}", "{}", route.partition("?")[0])

    unlisted = {shape(one.ROUTE) for one in OPERATIONS.values()} - {shape(row[0]) for row in ACCESS}
    assert unlisted == {one.ROUTE for one in OPERATIONS.values() if not one.ROLES} == {"POST /v1/workloads/keys"}


@pytest.mark.parametrize(("route", "body", "allowed"), ACCESS, ids=[row[0] for row in ACCESS])
def test_each_route_admits_only_its_roles(server, route, body, allowed):
    method, path = re.sub("[{}]", "", route).split()
    body = body and json.loads(json.dumps(body).replace("OWN", server.log.vkey))
    for holder, key in server.keys.items():
        response = server.request(method, path, key, json=body)
        if holder in allowed:
            assert response.status_code in (200, 201, 404, 409), (holder, response.text)
        elif holder in ("revoked", "wrong", "none"):
            assert_problem(response, 401)
            assert response.headers["www-authenticate"] == "Bearer"
        else:
            assert_problem(response, 403)


def test_a_stranger_learns_nothing_from_a_bad_body(server):
    for path in ("/v1/tasks", "/v1/authorize"):
        assert_problem(server.post(path, {}, server.keys["wrong"]), 401)


def test_health_the_checkpoint_and_hash_tiles_need_no_key(server):
    assert [server.get(path, False).status_code for path in ("/healthz", "/readyz")] == [200, 200]
    response = server.get("/log/checkpoint", False)
    assert (response.headers["content-type"], response.headers["cache-control"]) == (
        "text/plain; charset=utf-8",
        "no-cache",
    )
    checkpoint = Checkpoint.parse(response.text)

    def fetch(tile):
        response = server.get(f"/log/tile/{tile.path}", False)
        assert "immutable" in response.headers["cache-control"]
        return response.content

    assert merkle.range_root(0, checkpoint.size, tiles.subtree_reader(checkpoint.size, fetch)) == checkpoint.root
    bundle = server.get("/log/tile/entries/000")
    assert b"".join(map(merkle.leaf_hash, tiles.unpack_bundle(bundle.content))) == fetch(tiles.Tile(0, 0))
    assert bundle.headers["cache-control"].startswith("private")
    assert fetch(tiles.Tile(0, 0, 7)) == fetch(tiles.Tile(0, 0))[: 7 * 32]
    for path in ("0/009", "0/001.p/255", "2/000.p/1", "0/0"):
        assert_problem(server.get(f"/log/tile/{path}", False), 404)


def test_a_consistency_proof_joins_two_checkpoints(server):
    old = Checkpoint.parse(server.get("/log/checkpoint").text)
    server.ask()
    answer = server.get(f"/v1/consistency/{old.size}").json()
    new = Checkpoint.parse(answer["checkpoint"])
    assert new.size > old.size
    merkle.check_consistency(old.size, old.root, new.size, new.root, [b64decode(one) for one in answer["proof"]])


def body_with(member):
    return json.dumps(CALL)[:-1].encode() + b"," + member + b"}"


BAD_BODIES = [
    (b"", 400, "empty"),
    (b"{", 400, "not acceptable JSON"),
    (b"[]", 400, "it should be an object"),
    (b"\xff\xfe{}", 400, "not UTF-8"),
    (b"{}", 400, "agent_id"),
    (b"[" * 60_000, 400, "nested"),
    (body_with(b'"context":' + b'{"a":' * 40 + b"1" + b"}" * 40), 400, "nested"),
    (body_with(b'"context":{"a":"' + b"x" * 70_000 + b'"}'), 413, "65,536"),
    (body_with(b'"context":{"a":"\\ud800"}'), 400, "surrogate"),
    (body_with(b'"context":{"\\udc00":1}'), 400, "surrogate"),
    (body_with(b'"context":{"a":NaN}'), 400, "NaN"),
    (body_with(b'"context":{"a":1e999}'), 400, "too large"),
    (body_with(b'"context":{"a":9007199254740992}'), 400, "too large"),
    (body_with(b'"context":{"a":' + b"9" * 9_000 + b"}"), 400, "not acceptable JSON"),
    (body_with(b'"context":[]'), 400, "context"),
    (body_with(b'"resource":"repo:acme/other"'), 400, "duplicate"),
    (body_with(b'"decision":"ALLOW"'), 400, "`decision` is an unknown field"),
    (json.dumps({**CALL, "resource": "repo:acme/api@\0"}).encode(), 400, "`resource` holds a NUL"),
    (json.dumps({**CALL, "action": "repo.read\n"}).encode(), 400, "U+000A"),
    (json.dumps({**CALL, "agent_id": "\ud800"}).encode(), 400, "surrogate"),
    (json.dumps({**CALL, "resource": "x" * 2_049}).encode(), 400, "resource"),
    (json.dumps({**CALL, "task_id": 7}).encode(), 400, "task_id"),
]


def test_bad_bodies_are_refused_by_cause_and_disturb_no_other_request(server):
    def bad(case):
        body, status, words = case
        response = server.request("POST", "/v1/authorize", content=body)
        assert_problem(response, status, words)
        assert response.json()["decision"] == "DENY"
        assert server.request("POST", "/v1/tasks", content=body).status_code == status
        in_chunks = server.request("POST", "/v1/authorize", content=iter([body]))  # which goes through FastAPI
        assert not body or in_chunks.json() == response.json()

    with ThreadPoolExecutor(8) as pool:
        pairs = [(pool.submit(bad, case), pool.submit(server.ask)) for case in BAD_BODIES * 3]
        assert {(refusal.result(), good.result().json()["decision"]) for refusal, good in pairs} == {(None, "ALLOW")}


def test_odd_text_is_recorded_as_it_came(server):
    resource, context = "repo:acme/api@'\"<b>\\\u202e\U0001f600", {"nul": "\0", "n": 1.5}
    answer = server.ask(resource=resource, context=context).json()
    assert server.get(f"/v1/events/{answer['seq']}").json()["event"]["data"]["resource"] == resource
    assert server.get(f"/v1/events/{answer['seq']}/private").json()["private"] == {"context": context}
    assert "nul" not in answer["entry"]
    assert server.post("/v1/query", {"sql": f"SELECT resource FROM decisions WHERE seq = {answer['seq']}"}).json()[
        "rows"
    ] == [[resource]]


def test_endless_headers_and_bodies_are_cut_off(server):
    trailers = b"POST /v1/authorize HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n"
    for start in (b"GET /healthz HTTP/1.1\r\n", trailers):
        with socket.create_connection(("127.0.0.1", server.port), timeout=20) as connection:
            connection.sendall(start + b"X: " + b"x" * 70_000)
            assert b"headers are over" in b"".join(iter(lambda connection=connection: connection.recv(1_000), b""))
    chunks = (b" " * 10_000 for _ in range(10))
    assert_problem(server.request("POST", "/v1/authorize", content=chunks), 413)


def test_other_mistakes_get_problem_documents(server):
    assert_problem(server.get("/nowhere"), 404)
    assert_problem(response := server.request("DELETE", "/v1/agents"), 405)
    assert response.headers["allow"] == "GET, HEAD, POST"
    for path in (
        "/v1/events/x/proof",
        "/v1/events/-1",
        f"/v1/events/{10**30}",
        "/v1/agents?limit=0",
        "/v1/agents?limt=1",
    ):
        assert_problem(server.get(path), 400)
    assert_problem(server.get("/v1/events/99999999/proof"), 404, "no event")
    assert_problem(server.get("/v1/tasks/a%00b"), 404)
    assert_problem(server.post("/v1/agents/bot/revoke", {"reason": "r", "agent_id": "other"}), 400, "differs")
    assert_problem(server.post("/v1/agents/bot/revoke"), 400, "reason")
    assert_problem(server.post("/v1/api-keys", {"role": "boss", "name": "a"}), 400, "`role` should be 'admin', 'agent'")


def test_listings_are_paged(server):
    everything, paged, after = server.get("/v1/api-keys").json()["api_keys"], [], {}
    while True:
        page = server.get("/v1/api-keys", params={"limit": 2, **after}).json()
        paged += page["api_keys"]
        if not page["next"]:
            break
        after = {"after": page["next"]}
    assert len(paged) > 4
    assert paged == everything


def test_a_reported_denial_is_not_one_of_our_decisions(server):
    (seq,) = server.post(
        "/v1/denials", {"denials": [{**DENIAL, "target": "https://u:hunter2@a.example"}]}, server.keys["reporter"]
    ).json()["seqs"]
    event = server.get(f"/v1/events/{seq}").json()["event"]
    assert (event["type"], event["actor"]) == ("denial.recorded", "reporter:reporter")
    assert (event["data"]["source_time"], event["data"]["target"]) == (
        "2026-01-01T00:00:00.000000Z",
        "https://[redacted]@a.example",
    )


def test_metrics_count_decisions(server):
    def allowed():
        return float(
            re.search(
                r'counterfoil_decisions_total\{code="allowed",decision="ALLOW"\} (\S+)', server.get("/metrics").text
            )[1]
        )

    before = allowed()
    server.ask()
    assert allowed() == before + 1


def test_a_retry_gets_the_first_answer_from_any_server_and_a_decision_is_made_afresh(server, serve, tmp_path):
    other, retry = serve(server.log.elsewhere(tmp_path / "other")), {"Idempotency-Key": "one"}
    first = server.post("/v1/agents", {"agent_id": "retried"}, headers=retry)
    size = len(server.log.events("agent.registered"))
    assert other.post("/v1/agents", {"agent_id": "retried"}, headers=retry).json() == first.json()
    assert_problem(other.post("/v1/agents", {"agent_id": "another"}, headers=retry), 409, "different request")
    assert_problem(
        other.post("/v1/agents", {"agent_id": "retried"}, server.keys["admin"], headers=retry), 409, "already"
    )
    assert len(server.log.events("agent.registered")) == size
    with ThreadPoolExecutor(8) as pool:
        racing = pool.map(
            lambda one: one.post("/v1/tasks", TASK, headers={"Idempotency-Key": "two"}).json(), [server, other] * 4
        )
    assert len({answer["task_id"] for answer in racing}) == 1
    assert len({server.post("/v1/authorize", CALL, headers=retry).json()["seq"] for _ in range(2)}) == 2


@pytest.mark.parametrize("ending", ["1.0\r\n", "1.1\r\nConnection: close\r\n", "1.0\r\nExpect: 100-continue\r\n"])
def test_a_connection_that_asks_to_close_gets_its_decision_first(server, ending):
    body = json.dumps(CALL)
    head = f"POST /v1/authorize HTTP/{ending}Authorization: Bearer {server.log.admin_key}\r\n"
    with socket.create_connection(("127.0.0.1", server.port), timeout=20) as connection:
        connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        answer = b"".join(iter(lambda: connection.recv(65_536), b""))
    assert b"\r\nconnection: close\r\n" in answer
    assert json.loads(answer.rpartition(b"\r\n\r\n")[2])["decision"] == "ALLOW"


def test_requests_are_answered_in_order_however_they_arrive(server):
    def request(action, extra=""):
        body = json.dumps({**CALL, "action": action})
        head = f"POST /v1/authorize HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {server.log.admin_key}\r\n{extra}"
        return f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode()

    offer = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n"
    health = b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n"
    stream = request("a") + health + request("") + request("b", offer) + request("c", "Connection: close\r\n")
    for piece in (len(stream), len(request("a")), 150, 7):
        with socket.create_connection(("127.0.0.1", server.port), timeout=30) as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for start in range(0, len(stream), piece):
                connection.sendall(stream[start : start + piece])
                time.sleep(0.002)
            answers = b"".join(iter(lambda connection=connection: connection.recv(65_536), b"")).decode()
        assert re.findall(r"HTTP/1.1 (\d+)", answers) == ["200", "200", "400", "200", "200"]
        assert re.findall(r'action\\":\\"(\w)|(alive)', answers) == [("a", ""), ("", "alive"), ("b", ""), ("c", "")]
