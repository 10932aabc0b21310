import io
import sys

import duckdb
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from counterfoil.analytics.engines import csv_lines
from counterfoil.analytics.engines.duck import Select
from counterfoil.analytics.output import tables
from counterfoil.analytics.people.names import with_names
from counterfoil.analytics.questions.filters import Filter
from counterfoil.analytics.questions.history import history

KNOWN, UNKNOWN = "person-" + "a" * 16, "person-" + "b" * 16
NAMES = {KNOWN: '=cmd, "Dr" person-1;'}
PIECES = [*"=+-@'\",;\t\r\n\0 #\\a\u00e9\u00a0\uff1d\U0001f600", KNOWN, UNKNOWN, "person-", "person-141;"]


@pytest.fixture
def engine(tangle, engine_on):
    with engine_on(tangle) as opened:
        yield opened


def require_same(engine, select, names=None, quickly=True):
    plain, quick, names = io.BytesIO(), io.BytesIO(), names or {}
    count = tables.write_csv(with_names(engine.table_of(select), names), plain)
    write = csv_lines._write_lines if quickly else csv_lines.write_csv
    assert write(engine, select, names, quick) == count
    assert quick.getvalue() == plain.getvalue()
    return count


@pytest.mark.parametrize("newest_first", [False, True])
def test_history_is_the_same_in_either_order(engine, monkeypatch, newest_first):
    monkeypatch.setattr("counterfoil.analytics.engines.duck.STRETCH_ENTRIES", 100)
    assert require_same(engine, history(Filter(decision="DENY"), None, newest_first, None)) > 100


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], deadline=None, max_examples=60)
@given(
    st.lists(st.none() | st.lists(st.sampled_from(PIECES), max_size=4).map("".join), max_size=30),
    st.sampled_from([{}, NAMES]),
)
def test_awkward_text_is_the_same(engine, texts, names):
    sql = "SELECT text AS actor, text AS resource, text COLLATE nocase FROM unnest($texts::VARCHAR[]) given(text)"
    require_same(engine, Select(sql, {"texts": texts}), names)


def test_every_character_is_the_same_alone_and_before_a_formula(engine):
    assert not any(chr(point).isspace() for point in range(0x10000, sys.maxunicode + 1))
    characters = "SELECT chr(n::INTEGER) AS one FROM range(65536) t(n) WHERE n NOT BETWEEN 55296 AND 57343"
    for cells in ("one, 'a'", "'a', one || '=1'", "'a' || one || 'a', 'a'"):
        require_same(engine, Select(f"SELECT {cells} FROM ({characters})"))


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT -1 AS a, true AS a, NULL::BIGINT AS \"=b\", -(2::HUGEINT << 100), NULL::TIMESTAMPTZ, '' -- the end",
        "SELECT n, md5(n::VARCHAR) AS hashed FROM range(300000) t(n) ORDER BY hashed DESC",
        "SELECT TIMESTAMPTZ '1969-12-31 23:59:59.5+02', TIMESTAMPTZ '2026-01-01'",
        "WITH answer AS (FROM decisions) FROM answer WHERE false",
    ],
)
def test_other_columns_and_orders_are_the_same(engine, sql):
    require_same(engine, Select(sql))


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT unnest(['', NULL, 'a'])",
        "SELECT -1.5, [1], {'a': 1}, '\"=1\"'::JSON",
        "SELECT n, if(n = 299999, 'infinity', '2026-01-01')::TIMESTAMPTZ FROM range(300000) t(n)",
        "SELECT 1, TIMESTAMPTZ '0099-01-01'",
        "DESCRIBE decisions",
    ],
)
def test_what_has_no_short_cut_is_written_in_the_plain_way(engine, sql):
    require_same(engine, Select(sql), quickly=False)


def test_an_error_quotes_the_query_as_it_was_typed(engine):
    with pytest.raises(duckdb.Error, match="LINE 1: SELECT 1, nothing"):
        csv_lines.write_csv(engine, Select("SELECT 1, nothing FROM decisions"), {}, io.BytesIO())
