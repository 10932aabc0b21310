"""Apache Spark, with two executors, gives DuckDB's answers, and reaches nothing but the views."""

import json
import os
import shutil
import socket
import sys
import time
from contextlib import closing

import duckdb
import psutil
import pytest

from counterfoil import Client
from counterfoil.analytics.archive import segments
from counterfoil.analytics.archive.folder import Archive
from counterfoil.analytics.engines.duck import Engine
from counterfoil.analytics.engines.spark import cluster, stored
from counterfoil.analytics.engines.spark.address import Address
from counterfoil.analytics.engines.spark.engine import SparkEngine
from counterfoil.analytics.engines.user_sql import VIEWS
from counterfoil.analytics.questions.filters import Filter
from counterfoil.analytics.questions.incident import incident
from counterfoil.analytics.questions.locked import match_locks
from counterfoil.analytics.reports.standing import REPORTS
from counterfoil.api.service.callers import Caller
from counterfoil.api.service.forensics import worker
from counterfoil.ledger.errors import InvalidInput, NotFound, TooLarge, Unavailable
from tests.support.dialect import EXAMPLES, QUERIES
from tests.support.everything import AWKWARD
from tests.support.harness import checked_call, eventually

MIDWAY = "2026-01-05T17:45:00.5Z"  # between two events, while the delegates are at work
SINCE = "2026-01-05T09:01:00.000001Z"
FILTERS = {
    "all": {},
    "agent": {"agent_id": "deputy", "since": SINCE},
    "delegates": {"agent_id": "chief", "with_delegates": True, "at": MIDWAY},
    "person": {"on_behalf_of": "user:maria", "since": SINCE, "until": MIDWAY},
}
# So that every case has rows. The late ALLOWs are the log's last events.
ALSO = {"quiet-periods": {"gap_seconds": 300}, "late-allows": {"at": None, "until": None}}
LATER = ("workloads", "admissions", "traces", "attestations", "reviews", "review_items", "people", "mappings")
PERIODS = {"all": {}, "period": {"since": "2026-01-05T09:01:30Z"}, "earlier": {"at": 102}}
OTHER_FILTERS = {
    "readers": PERIODS,
    "separation-of-duties": PERIODS,
    "let-through": FILTERS | {"agent": {"agent_id": "intern", "since": SINCE}},
}


@pytest.fixture(scope="module")
def contents(everything):
    contents = Archive(everything.service.store, everything.service.home).update()
    assert len(contents.segments) == 2
    assert contents.tail
    return contents


def offloaded(contents, count):
    """The arguments for an engine whose cluster reads the first ``count`` segments itself."""
    remote = [f"file://{path}" for path in contents.segments[:count]]
    return {"contents": contents._replace(segments=contents.segments[count:]), "remote": remote}


@pytest.fixture
def ask(everything, spark, in_process, monkeypatch):
    """Asks DuckDB or Spark, which reads one segment and is sent the other."""

    def open_spark(contents, at, address, timeout_seconds):
        return SparkEngine(**offloaded(contents, 1), at=at, address=address)

    def call(operation, on_spark=True, **fields):
        fields |= {"engine": spark.address} if on_spark else {}
        return checked_call(everything.service, Caller.local(), operation, {"limit": 10_000, **fields})

    monkeypatch.setattr(worker, "open_spark", open_spark)
    return call


def rows_of(table):
    """Floats can differ in their last digit."""
    return [[float(f"{one:.14g}") if isinstance(one, float) else one for one in row] for row in table.values()]


def without_trust(answer):
    trust, *caveats = answer["caveats"]
    assert trust["code"] == "engine"
    assert "does not check the objects against their digests" in trust["text"]
    return {**answer, "caveats": caveats, "notes": [note for note in answer["notes"] if note != trust["text"]]}


def test_two_executors_share_the_work_and_run_this_python(spark):
    def whereabouts(batches):

        import pyarrow

        for _ in batches:
            yield pyarrow.RecordBatch.from_pylist([{"pid": os.getpid(), "prefix": sys.prefix}])

    with closing(cluster.Cluster(Address.parse(spark.address))) as connected:
        rows = (
            connected.session.range(16, numPartitions=16).mapInArrow(whereabouts, "pid long, prefix string").collect()
        )
        parents = {parent.pid for row in rows for parent in psutil.Process(row.pid).parents()}
    assert len(spark.executors()) == 2
    assert parents >= set(spark.executors())
    assert {row.prefix for row in rows} == {sys.prefix}


@pytest.mark.parametrize(("remote", "at"), [(0, None), (2, None), (1, MIDWAY), (1, "98")])
def test_every_view(spark, contents, remote, at):
    with (
        closing(Engine(contents, at)) as ours,
        closing(SparkEngine(**offloaded(contents, remote), at=at, address=spark.address)) as theirs,
    ):
        assert theirs.stated()["as_of"] == ours.stated()["as_of"]
        assert (ours.point.seq < contents.chain.size - 1) == bool(at)
        for view in VIEWS:
            expected, found = (engine.table(f"SELECT * FROM {view}") for engine in (ours, theirs))
            rows = sorted(expected.values(), key=repr)
            # The first three are in test_cold_tier.
            is_filled = view not in (
                "retention_periods",
                "offloads",
                "expiries",
                *LATER * bool(at),
            )
            assert rows or not is_filled, view
            assert (found.columns, sorted(found.values(), key=repr)) == (expected.columns, rows), view


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        pytest.param(name, fields | (ALSO.get(name, {}) if fields else {}), id=f"{name}-{label}")
        for name in REPORTS
        for label, fields in OTHER_FILTERS.get(name, FILTERS).items()
    ],
)
def test_every_report(ask, name, fields):
    expected = ask("report", on_spark=False, name=name, **fields)
    assert expected["rows"]
    assert without_trust(ask("report", name=name, **fields)) == expected


def test_a_question_that_is_no_report(spark, contents):
    with closing(Engine(contents)) as ours, closing(SparkEngine(contents, address=spark.address)) as theirs:
        expected, found = (incident(engine, Filter("intern", with_delegates=True), 100) for engine in (ours, theirs))
    assert expected["timeline"]
    assert without_trust(found) == expected


def test_a_mistaken_name_gets_the_same_advice(ask):
    fields = {"name": "denial-bursts", "on_behalf_of": "user:marai' OR '${x}\\"}
    assert without_trust(ask("report", **fields)) == ask("report", on_spark=False, **fields)
    with pytest.raises(NotFound, match="Did you mean deputy"):
        ask("report", name="denial-bursts", agent_id="deputi")


def test_every_rewrite(spark, contents):
    with closing(Engine(contents)) as ours, closing(SparkEngine(contents, address=spark.address)) as theirs:
        for name, sql in QUERIES.items():
            expected, found = ours.table(sql), theirs.table(sql)
            assert (found.columns, rows_of(found)) == (expected.columns, rows_of(expected)), name
        for name, sql in EXAMPLES.items():  # they leave ties, and the order of lists, open
            assert len(rows_of(theirs.table(sql))) == len(rows_of(ours.table(sql))) > 0, name
        counted = "SELECT count(*) FROM decisions WHERE resource = ?"
        assert theirs.value(counted, [AWKWARD]) == ours.value(counted, [AWKWARD]) > 0


@pytest.mark.parametrize("sql", ["FROM tasks ORDER BY issued_seq", "FROM alerts WHERE false", "DESCRIBE decisions"])
def test_every_format(ask, sql):
    for kind in ("csv", "json", "parquet"):
        ours, theirs = (ask("query", on_spark, sql=sql, format=kind) for on_spark in (False, True))
        assert without_trust(theirs.about) == ours.about
        if kind == "parquet":
            expected, found = (duckdb.read_parquet(str(one.path)) for one in (ours, theirs))
            assert (found.description, found.fetchall()) == (expected.description, expected.fetchall())
        else:
            assert theirs.path.read_bytes() == ours.path.read_bytes()
        ours.path.unlink()
        theirs.path.unlink()
    assert without_trust(ask("query", sql=sql, limit=3)) == ask("query", False, sql=sql, limit=3)


@pytest.mark.parametrize(
    ("sql", "said"),
    [
        ("DROP VIEW events", "Only a SELECT"),
        ("FROM read_parquet('{segment}')", "cannot be used"),
        ('FROM parquet."{segment}"', "reads no file"),
        ("FROM unpinned", "unpinned does not exist"),
        ("FROM tail", "none of the views"),
        ("FROM information_schema.tables", "no translation"),
        ("SUMMARIZE decisions", "no translation"),
        ("SELECT reflect('java.lang.Math', 'abs', seq) FROM events", "reflect does not exist"),
        ("SELECT java_method('java.lang.Math', 'abs', seq) FROM events", "java_method does not exist"),
        ("SELECT TRANSFORM(seq) USING 'cat' FROM events", "syntax error"),
        ("SELECT version() FROM events", "no translation to Spark of `VERSION"),
        ("SELECT type::INTEGER FROM events", "Spark cannot run this.*CAST_INVALID_INPUT"),
    ],
)
def test_a_query_is_confined_and_its_errors_are_the_callers(ask, contents, sql, said):
    with pytest.raises(InvalidInput, match=said):
        ask("query", sql=sql.format(segment=contents.segments[0]))


def test_rows_that_are_missing_or_repeated_are_no_answer(spark, contents, tmp_path):
    first, second = contents.segments
    again = shutil.copy(first, tmp_path / "again [1].parquet")
    size, tail_only = contents.chain.size, contents._replace(segments=[])
    for files, said in (
        ([first], f"sees {size - 1024:,} rows"),
        ([first, again], f"sees {size:,} rows with {size - 1024:,} different"),
        ([first, second, again], f"sees {size + 1024:,} rows with {size:,} different"),
        ([first, tmp_path / "gone.parquet"], "PATH_NOT_FOUND"),
    ):
        with pytest.raises(Unavailable, match=said):
            SparkEngine(tail_only, address=spark.address, remote=[f"file://{path}" for path in files])


def test_there_may_be_no_rows_to_send(spark, contents, tmp_path):
    with closing(segments.connect()) as connection:
        segments.write_segment(connection, contents.tail, last := tmp_path / "last.parquet")
    remote = [f"file://{path}" for path in (*contents.segments, last)]
    with closing(
        SparkEngine(contents._replace(segments=[], tail=[]), "60", address=spark.address, remote=remote)
    ) as engine:
        assert engine.value("SELECT count(*) FROM locks") == 0
        match_locks(engine, "FROM decided", {})
        assert engine.value("SELECT count(*) FROM lock_matches") == 0


def test_only_so_many_rows_are_sent(spark, contents, monkeypatch):
    monkeypatch.setattr(stored, "MAX_SENT_ROWS", contents.chain.size - 1)
    with pytest.raises(TooLarge, match="Run `counterfoil offload` first"):
        SparkEngine(contents, address=spark.address)
    SparkEngine(**offloaded(contents, 1), address=spark.address).close()


@pytest.mark.parametrize("listening", [False, True])
def test_a_cluster_that_does_not_answer_is_unavailable_in_time(contents, monkeypatch, listening):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 1)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listening:
            silent.listen()
        began = time.monotonic()
        with pytest.raises(Unavailable, match="No Spark Connect server answered") as raised:
            SparkEngine(contents, address=f"sc://127.0.0.1:{silent.getsockname()[1]}/;token=hush")
    assert time.monotonic() - began < 5
    assert "hush" not in str(raised.value)


def test_the_command_works_within_a_workers_limits(spark, everything):
    arguments = ("report", "late-allows", "--format", "csv", "--timeout", "200s")
    ours, theirs = (everything.cli(*arguments, *engine, expect=1) for engine in ((), ("--engine", spark.address)))
    assert theirs.stdout == ours.stdout
    assert [line for line in theirs.stderr.splitlines() if line not in ours.stderr] == [
        line for line in theirs.stderr.splitlines() if f"trusts Spark at {spark.address}" in line
    ]


def test_through_a_server_whose_token_goes_nowhere(spark, embedded, serve):
    embedded.populate(3)
    address = spark.address.replace("127.0.0.1", "localhost")  # the one name for which a token needs no TLS
    server = serve(embedded, env={"COUNTERFOIL_SPARK_URL": f"{address}/;token=hush"})
    with Client(server.url, embedded.admin_key, verifier_key=embedded.vkey) as client:
        answer = client.query("SELECT count(*) FROM decisions", engine=f"{address}/;token=hush")
        assert (answer["rows"], answer["caveats"][0]["code"]) == ([[3]], "engine")
        assert client.report("readers", engine=address)["caveats"][0]["code"] == "engine"
    refused = server.post("/v1/query", {"sql": "SELECT 1", "engine": spark.address})
    failed = server.post("/v1/query", {"sql": "SELECT type::INTEGER FROM events", "engine": address})
    assert (refused.status_code, failed.json()["code"]) == (403, InvalidInput.code)
    parts = [embedded.call("private", seq=event["seq"]) for event in embedded.events("log.read")]
    told = json.dumps([answer, refused.text, failed.text, parts, embedded.events(), server.output.read_text()])
    assert "hush" not in told
    assert "CAST_INVALID_INPUT" not in server.output.read_text()


def test_a_job_ends_with_its_question(spark, everything):
    executors = spark.executors()

    def idle():
        return sum(psutil.Process(pid).cpu_percent(0.5) for pid in executors) < 20

    endless = "SELECT sum(len(md5(a.seq || '-' || b.seq || c.agent_id))) FROM events a, events b, agents c"
    said = everything.cli("query", endless, "--engine", spark.address, "--timeout", "15s", expect=2).stderr
    assert "deadline of 15 s" in said
    eventually(idle)
    assert spark.executors() == executors
