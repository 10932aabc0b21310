"""Event times: UTC, RFC 3339, six decimals, ``Z``.

The form has a fixed width, so times are kept as text and compared as text.
"""

import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta

Clock = Callable[[], datetime]

TIME_PATTERN = r"\A[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}\.[0-9]{6}Z\Z"
_has_time_form = re.compile(TIME_PATTERN).match
_DIGITS_TO_ZERO = str.maketrans("123456789", "000000000")


def system_clock() -> datetime:
    return datetime.now(UTC)


def format_time(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat("T", "microseconds")[:-6] + "Z"


def now() -> str:
    return format_time(system_clock())


def parse_time(time: str) -> datetime:
    return datetime.fromisoformat(time)


def add_seconds(time: str, seconds: float) -> str:
    return format_time(parse_time(time) + timedelta(seconds=seconds))


def seconds_between(earlier: str, later: str) -> float:
    return (parse_time(later) - parse_time(earlier)).total_seconds()


def is_time(text: str) -> bool:
    if not _has_time_form(text):
        return False
    try:
        parse_time(text)
    except ValueError:
        return False
    return True


def are_times(texts: Iterable[str]) -> bool:
    distinct = set(texts)
    forms = ",".join(distinct).translate(_DIGITS_TO_ZERO) + ","
    try:
        return forms == "0000-00-00T00:00:00.000000Z," * len(distinct) and all(map(datetime.fromisoformat, distinct))
    except ValueError:
        return False
