"""Spark, on the archive's Parquet files alone, gets the figures that the product's reports get from DuckDB."""

import os
from pathlib import Path

import pytest
from pyspark.sql import SparkSession

from counterfoil.api.demo.player import play
from counterfoil.api.settings import Settings
from counterfoil.ledger.format.times import parse_time
from infra.broker import find_java
from tests import ROOT
from tests.support.forgery import Key, resign
from tests.support.harness import Log, cli

EVENTS = 97_000  # with those added below, just over six full segments
QUERIES = ROOT / "infra/spark"


@pytest.fixture(scope="module")
def spark():
    os.environ["JAVA_HOME"] = str(Path(find_java()).resolve().parents[1])
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    builder = SparkSession.builder.master("local[2]")
    for name, value in (("ui.enabled", "false"), ("sql.session.timeZone", "UTC"), ("sql.shuffle.partitions", "4")):
        builder = builder.config(f"spark.{name}", value)
    with builder.getOrCreate() as session:
        yield session


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    """The demo's week, ending in what no server would write, so that `late-allows` has something to find."""
    folder = tmp_path_factory.mktemp("scale")
    facts = play(settings := Settings(folder / "demo"), EVENTS)
    with Log(settings, facts) as demo:
        for what in ("first", "second"):
            demo.call("query", sql=f"SELECT '{what}'")
        events, key = demo.events(), Key.stolen_from(demo, demo.call("signing_keys")["keys"][-1]["verifier_key"])
        decisions = [event for event in events if event["type"] == "decision.made"]
        late = [{**event, "time": events[-1]["time"]} for event in decisions[::40]]
        entries = resign(demo.entries(), late, key)
    (folder / "log.jsonl").write_bytes(b"\n".join(entries))
    (folder / "log.jsonl.checkpoint").write_text(key.checkpoint(entries))
    cli("mirror", folder / "log.jsonl", "--once", "--key", key.vkey, "--home", folder / "copy")
    with Log(Settings(folder / "copy"), facts) as copy:
        copy.last = copy.call("update_archive")["archived"] - 1
        assert copy.last > len(events)
        yield copy


ASKED = {
    "decisions": ("query", {"sql": "SELECT agent_id, code, count(*) AS calls FROM decisions GROUP BY ALL"}),
    "tasks": ("query", {"sql": "SELECT agent_id, status, count(*) AS tasks FROM tasks GROUP BY ALL"}),
    **{
        name: ("report", {"name": name})
        for name in ("late-allows", "denial-bursts", "access-review", "quiet-periods", "readers")
    },
}


def comparable(value):
    if isinstance(value, str) and value.endswith("Z") and value[:2] == "20":
        value = parse_time(value)
    return repr(round(value.timestamp(), 6) if hasattr(value, "timestamp") else value)


@pytest.mark.parametrize("name", ASKED)
def test_spark_agrees(spark, log, name):
    spark.read.parquet(*map(str, log.settings.home.glob("archive/v1/*.parquet"))).createOrReplaceTempView("stored")
    for statement in (QUERIES / "views.sql").read_text().split(";")[:-1]:
        spark.sql(statement)
    theirs = spark.sql((QUERIES / f"{name}.sql").read_text())
    operation, fields = ASKED[name]
    ours = log.call(operation, at=log.last, limit=10_000, **fields)
    names = [column["name"] for column in ours["columns"]]
    assert ours["rows"]
    assert not ours["truncated"]
    expected = sorted([comparable(row[names.index(column)]) for column in theirs.columns] for row in ours["rows"])
    assert sorted([comparable(value) for value in row] for row in theirs.collect()) == expected
