"""Other systems' logs, from files, from OPA itself and from Kafka."""

import gzip
import json
import re
import subprocess
from collections import Counter
from copy import copy

import httpx2
import pytest

from infra import tools
from tests import SHARED
from tests.conftest import require
from tests.support.harness import eventually

SAMPLES = SHARED / "samples"
HEADER = "time,axis,operation,target,decision"
ROWS = ["2026-03-14 09:30:00,egress,GET,caf\u00e9.example,deny", "2026-03-14 09:31:00,api,read,b,allow"]
CSV = "\n".join([HEADER, *ROWS, ""])
RECORD = {"time": "2026-03-14T09:30:00Z", "axis": "api", "operation": "read", "target": "a", "id": "1"}


def imported(log, folder, content, *flags, expect=0):
    path = folder / "input"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return log.cli("import", path, "--json", *flags, expect=expect).json


def counts(answer):
    return [answer[name] for name in ("read", "added", "repeated", "rejected")]


def reported(log, *names):
    events = [event for event in log.events() if event["type"] in ("denial.recorded", "permit.recorded")]
    return [(event["type"] == "denial.recorded", *(event["data"].get(name) for name in names)) for event in events]


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def counted_by_other_means(path):
    """Decisions and denials in a sample, by searching its text."""
    text = (gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()).decode()
    patterns = {
        "kubernetes": (r'"auditID"', r'"code":40[13]'),
        "cerbos": (r'"effect": ?"EFFECT_', r'"effect": ?"EFFECT_DENY'),
        "cloudtrail": (r'"eventID"', r'"errorCode": ?"[\w.]*(AccessDenied|Unauthorized)'),
        "squid": (r"TCP_", r"TCP_DENIED"),
        "opa": (r'"labels": ?\{', r'"result": ?(false|\{"allow": ?false)'),
    }
    if path.parent.name == "auditd":
        return [len(set(re.findall(r"audit\([\d.:]+\)(?=.*(?:avc: +denied|DENIED|syscall=.*code=))", text)))] * 2
    decisions, denials = (len(re.findall(pattern, text)) for pattern in patterns[path.parent.name])
    return decisions, denials + 4 * (path.parent.name == "opa")  # four have no result, which allows nothing


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="Other people's samples are not in this repository.")
@pytest.mark.parametrize("kind", ["kubernetes", "cerbos", "cloudtrail", "squid", "opa", "auditd"])
def test_public_samples_import_whole_and_only_once(embedded, kind):
    for path in sorted((SAMPLES / kind).iterdir()):
        before, (decisions, denials) = len(reported(embedded)), counted_by_other_means(path)
        first, again = (embedded.cli("import", path, "--json").json for _ in range(2))
        assert list(first["formats"].values()) == [kind]
        assert (first["read"], first["rejected"], again["added"]) == (decisions, 0, 0), path
        if not first["repeated"]:  # OPA's two samples hold the same decisions
            assert Counter(reported(embedded)[before:])[(True,)] == denials, path
    assert embedded.verify(deep=True).status == "intact"


def test_a_file_gives_the_same_records_however_it_was_saved(log, tmp_path):
    assert counts(imported(log, tmp_path, CSV, "--preview")) == [2, 2, 0, 0]
    assert counts(imported(log, tmp_path, CSV)) == [2, 2, 0, 0]
    assert reported(log, "source_time", "target") == [
        (True, "2026-03-14T09:30:00.000000Z", "caf\u00e9.example"),
        (False, "2026-03-14T09:31:00.000000Z", "b"),
    ]
    for variant in (
        CSV.replace("\n", "\r\n").encode("utf-8-sig"),
        gzip.compress(CSV.replace(",", "\t").encode("utf-16")),
        "Export of refusals\n\n" + CSV.replace(",", ";").replace("time", " Time "),
        CSV.replace("2026-03-14", "14 Mar 2026"),
    ):
        assert counts(imported(log, tmp_path, variant)) == [2, 0, 2, 0]
    assert log.rows("SELECT count(*) FROM decisions") == [[0]]


def test_each_rejection_has_its_line_and_cause_and_the_rest_are_kept(embedded, tmp_path):
    bad = ["01/02/2026 09:00,api,read,b,deny", "2026-03-14 09:31,air,read,b,deny", "2026-03-14 09:31,api,read,b,maybe"]
    answer = imported(embedded, tmp_path, CSV + "\n".join(bad), expect=2)
    assert counts(answer) == [5, 2, 0, 3]
    for rejection, line, words in zip(answer["rejections"], (4, 5, 6), ("01/02/2026", "axis", "maybe"), strict=True):
        assert (rejection["line"], words in rejection["cause"]) == (line, True)
    assert "--map" in imported(embedded, tmp_path, "a,b\n1,2\n", expect=2)["error"]["detail"]


def test_columns_can_be_mapped_and_a_zone_given(embedded, tmp_path):
    flags = ["--map=time=When", "--map=target=Host", "--set=axis=egress", "--set=operation=GET", "--zone=Europe/Paris"]
    imported(embedded, tmp_path, "When,Host\n2026-07-01 12:00,a.example\n", *flags)
    assert reported(embedded, "source_time", "target") == [(True, "2026-07-01T10:00:00.000000Z", "a.example")]


def test_records_that_share_an_id_and_differ_are_all_kept(embedded, tmp_path):
    content = lines(RECORD, RECORD, {**RECORD, "target": "b"}, {**RECORD, "unmapped": 1})
    assert counts(imported(embedded, tmp_path, content, "--preview")) == [4, 3, 1, 0]
    assert counts(imported(embedded, tmp_path, content)) == [4, 3, 1, 0]


def test_an_import_that_broke_off_is_finished_by_running_it_again(embedded, serve, tmp_path):
    whole = gzip.compress(lines(*({**RECORD, "id": f"{n * 7919**5:x}"} for n in range(3_000))).encode())
    assert "cut short" in imported(embedded, tmp_path, whole[: len(whole) // 2], expect=2)["error"]["detail"]
    assert 0 < (before := len(reported(embedded))) < 3_000
    embedded.cli("rebuild")
    (tmp_path / "input").write_bytes(whole)
    assert counts(serve(embedded).cli("import", tmp_path / "input", "--json").json) == [
        3_000,
        3_000 - before,
        before,
        0,
    ]


def test_secrets_in_source_records_are_dropped(embedded, tmp_path):
    token = "ghp_" + "A1" * 18
    record = {
        **RECORD,
        "target": "https://u:hunter2@a.example/x?sig=hunter2",
        "error": f"bad {token}",
        "body": "hunter2",
    }
    other = {**RECORD, "axis": "egress", "target": "u:hunter2@db:5432", "error": "403 for https://a/?sig=hunter2 again"}
    imported(embedded, tmp_path, lines(record, other))
    assert reported(embedded, "target", "native_error") == [
        (True, "https://a.example/x", "bad [redacted]"),
        (True, "db:5432", "403 for https://a/ again"),
    ]
    assert not re.search(b"hunter2|ghp_", b"".join(embedded.entries()))


def test_a_transcript_gives_inferred_denials_and_none_of_its_words(embedded, tmp_path):
    said = {"tool": "/bin/sh: 1: cannot create app.conf: Read-only file system", "user": "If permission denied, stop."}
    messages = [{"role": role, "timestamp": RECORD["time"], "content": text} for role, text in said.items()]
    assert imported(embedded, tmp_path, lines(*messages), "--set=run=r1")["passed_over"] == 1
    assert reported(embedded, "evidence", "axis", "target", "native_error", "run") == [
        (True, "transcript", "filesystem", "app.conf", "EROFS", "r1")
    ]
    assert b"cannot create" not in b"".join(embedded.entries())


def test_the_real_opa_uploads_its_decisions(embedded, serve, tmp_path):
    require("OPA", opa := tools.find("opa"))
    key = embedded.call("issue_key", role="reporter", name="opa")["api_key"]
    service = {"url": serve(embedded).url, "credentials": {"bearer": {"token": key}}}
    logs = {
        "service": "ledger",
        "resource": "/v1/opa/logs",
        "reporting": {"min_delay_seconds": 1, "max_delay_seconds": 1},
    }
    (tmp_path / "opa.json").write_text(json.dumps({"services": {"ledger": service}, "decision_logs": logs}))
    (tmp_path / "p.rego").write_text('package p\ndefault allow := false\nallow if input.action == "read"\n')
    address = f"127.0.0.1:{tools.free_port()}"
    command = [opa, "run", "--server", "--skip-version-check", "--addr", address, "-c", "opa.json", "p.rego"]
    transport = httpx2.HTTPTransport(retries=6)
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as process:
        try:
            with httpx2.Client(transport=transport, trust_env=False) as http:
                asked = [{"action": action, "resource": "doc", "password": "hunter2"} for action in ("read", "drop")]
                answers = [http.post(f"http://{address}/v1/data/p/allow", json={"input": one}).json() for one in asked]
            eventually(lambda: len(reported(embedded)) == 2)
        finally:
            process.terminate()
    assert reported(embedded, "operation", "source_id") == [
        (False, "read", answers[0]["decision_id"]),
        (True, "drop", answers[1]["decision_id"]),
    ]
    assert b"hunter2" not in b"".join(embedded.entries())


def test_a_topics_offset_moves_only_after_the_append_and_bad_records_are_set_aside(embedded, serve, kafka):
    kafka.create().send([json.dumps(RECORD).encode(), b"not json", json.dumps({**RECORD, "id": "2"}).encode()])
    following = ["import", "--kafka", kafka.address, "--topic", kafka.topic, "--once", "--json"]
    server = serve(embedded)
    server.cli(*following, key=embedded.call("issue_key", role="auditor", name="a")["api_key"], expect=2)
    assert counts(server.cli(*following).json) == [3, 2, 0, 1]
    reporter = embedded.call("issue_key", role="reporter", name="r")["api_key"]
    assert counts(server.cli(*following, key=reporter).json) == [0, 0, 0, 0]
    dead = copy(kafka)
    dead.topic += ".dead"
    assert {(one.value, dict(one.headers)["from"]) for one in dead.records()} == {
        (b"not json", f"{kafka.topic}/0/1".encode())
    }


TIME = RECORD["time"]
AWS = {"eventSource": "s3.amazonaws.com", "eventName": "Get", "eventTime": TIME, "userIdentity": {}, "eventID": "1"}
KUBE = {"auditID": "1", "verb": "create", "requestURI": "/api", "timestamp": TIME}
OPA = {"decision_id": "1", "timestamp": TIME, "path": "authz/deny"}
SQUID = "1773480600.000 0 10.0.0.1 {} 0 CONNECT {} - HIER_NONE/- -\n"


@pytest.mark.parametrize(
    ("content", "denied"),
    [
        (lines(*({**AWS, "errorCode": code} for code in ("AccessDenied", "ExpiredToken", "NoSuchKey"))), [1, 1, 0]),
        (json.dumps({"detail": {**AWS, "errorCode": "VpceAccessDenied"}}, indent=2), [1]),
        (json.dumps({"Events": [{"CloudTrailEvent": json.dumps(AWS)}]}, indent=2), [0]),
        (lines({**KUBE, "responseStatus": {"code": 400, "message": 'admission webhook "a" denied the request'}}), [1]),
        (
            json.dumps(
                {"items": [KUBE, {**KUBE, "annotations": {"authorization.k8s.io/decision": "forbid"}}]}, indent=1
            ),
            [0, 1],
        ),
        (lines(*({**OPA, "result": result} for result in (True, ["why"], []))), [1, 1, 0]),
        (
            "".join(
                SQUID.format(*one)
                for one in (("NONE_NONE/403", "a:443"), ("NONE_NONE/000", "error:x"), ("TCP_TUNNEL/200", "b:443"))
            ),
            [1, 0],
        ),
        (lines({**RECORD, "Decision": "allow"}), [0]),
    ],
    ids=["aws", "eventbridge", "lookup-events", "admission", "event list", "deny rule", "squid", "capitals"],
)
def test_each_formats_refusals_are_told_from_its_allows(embedded, tmp_path, content, denied):
    imported(embedded, tmp_path, content)
    assert reported(embedded) == [(bool(one),) for one in denied]


def test_a_decision_is_not_guessed(embedded, tmp_path):
    assert counts(imported(embedded, tmp_path, f"{HEADER}\n{TIME},api,a,b,\n{TIME},api,a,c\n", expect=2)) == [
        2,
        0,
        0,
        2,
    ]
    answer = imported(embedded, tmp_path, lines({**RECORD, "Result": "allowed"}), expect=2)
    assert "--map decision=Result" in answer["rejections"][0]["cause"]


def test_an_upload_of_too_many_records_is_refused_whole(embedded, serve):
    answer = serve(embedded).request("POST", "/v1/opa/logs", content=b"[{}" + b",1" * 50_000 + b"]")
    assert (answer.status_code, "50,000 records" in answer.text) == (413, True)
