import re
from datetime import UTC, datetime

import pytest

from counterfoil.analytics.moments import parse_duration, parse_moment
from counterfoil.ledger.errors import InvalidInput

NOW = datetime(2026, 3, 15, 10, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2026-03-14T09:30:00Z", "2026-03-14T09:30:00.000000Z"),
        ("2026-03-14t09:30:00.123456789z", "2026-03-14T09:30:00.123456Z"),
        (" 2026-03-14  9:30 ", "2026-03-14T09:30:00.000000Z"),
        ("2026-03-14 09:30+05:30", "2026-03-14T04:00:00.000000Z"),
        ("2026-03-14 09:30:00-08", "2026-03-14T17:30:00.000000Z"),
        ("2026-07-01 09:30 Europe/Paris", "2026-07-01T07:30:00.000000Z"),
        ("2026-07-01 09:30 America/Chicago", "2026-07-01T14:30:00.000000Z"),
        ("March 14, 2026 at 12:05 AM UTC", "2026-03-14T00:05:00.000000Z"),
        ("yesterday 2:00pm", "2026-03-14T14:00:00.000000Z"),
        ("today 08:00 -11:00", "2026-03-14T19:00:00.000000Z"),
        ("24h", "2026-03-14T10:30:00.000000Z"),
        ("1h30m", "2026-03-15T09:00:00.000000Z"),
        ("2 days ago", "2026-03-13T10:30:00.000000Z"),
        ("Now", "2026-03-15T10:30:00.000000Z"),
    ],
)
def test_instants(text, expected):
    whole_second = re.search(r":\d\d:\d\d(?![.,\d])", text)
    assert parse_moment(text, NOW) == (expected, expected.replace(".000000", ".999999") if whole_second else expected)


@pytest.mark.parametrize(
    "text", ["2026-03-14", "2026/3/14", "14.03.2026", "3/14/2026", "14 Mar 2026", "March 14th, 2026", "Yesterday"]
)
def test_a_day_runs_from_its_first_microsecond_to_its_last(text):
    assert parse_moment(text, NOW) == ("2026-03-14T00:00:00.000000Z", "2026-03-14T23:59:59.999999Z")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("01/02/2026", "2026-01-02 or 2026-02-01"),
        ("14/03/26", "which part is the year"),
        ("14:00", "on which day"),
        ("2026-03-14 09:30 CST", "different zones"),
        ("2026-10-25 02:30 Europe/Paris", "clocks changed"),
        ("2026-03-29 02:30 Europe/Paris", "clocks changed"),
        ("2026-03-14 09:30 Mars/Olympus", "not a known time zone"),
        ("1M", "vary in length"),
        ("2026-02-30", "not a time that exists"),
        ("2026-03-14 25:00", "not a time that exists"),
        ("999999999w", "not a time that exists"),
        ("last tuesday", "Write 2026-03-14"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_refused_with_the_reason(text, words):
    with pytest.raises(InvalidInput, match=words):
        parse_moment(text, NOW)


def test_durations():
    assert [parse_duration(text) for text in ("90s", "1.5h", "2 days")] == [90, 5_400, 172_800]
    with pytest.raises(InvalidInput):
        parse_duration("5ms")
