"""Times as people type them. One without a zone is UTC; one that could mean two things is refused."""

import re
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo

from counterfoil.ledger.errors import InvalidInput
from counterfoil.ledger.format.times import format_time

FORMS = "Write 2026-03-14, 2026-03-14 09:30, 2026-03-14T09:30:00+01:00, 14 Mar 2026, yesterday 14:00, or 24h."

_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_AMOUNT = r"([0-9]{1,9}(?:\.[0-9]+)?) ?(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?|w(?:eeks?)?)"
_DURATION = re.compile(rf"(?:{_AMOUNT}(?![a-z]) ?)+")
_CLOCK = re.compile(
    r"(?P<day>.*?)(?:^|(?<=[0-9])t|,? (?:at )?)"
    r"(?P<hour>[0-9]{1,2}):(?P<minute>[0-9]{2})(?::(?P<second>[0-9]{2})(?:[.,](?P<fraction>[0-9]{1,9}))?)?"
    r" ?(?P<half>[ap]m\b)? ?(?P<zone>\S*)",
    re.IGNORECASE,
)
_OFFSET = re.compile(r"(?:utc|gmt)?([+-])([0-9]{1,2})(?::?([0-9]{2}))?")


class Moment(NamedTuple):
    """A day or a whole second runs from ``first`` to ``last``. Times are printed to the second, so it covers them."""

    first: str
    last: str


def parse_duration(text: str) -> float:
    """Seconds, from such as ``90s``, ``30m`` or ``1h30m``."""
    seconds = _seconds(text.strip())
    if seconds is None:
        raise InvalidInput(f"{text!r} is not a length of time. Write it as 90s, 30m, 8h or 2d.")
    return seconds


def parse_moment(text: str, now: datetime) -> Moment:
    words = " ".join(text.split())
    try:
        if words.lower() == "now":
            return _instant(now)
        if (seconds := _seconds(re.sub(r"^-|^last | ago$", "", words))) is not None:
            return _instant(now - timedelta(seconds=seconds))
        if match := _CLOCK.fullmatch(words):
            start = _at_clock_time(match, now, text)
            rest = timedelta(microseconds=999_999 if match["second"] and not match["fraction"] else 0)
            return Moment(format_time(start), format_time(start + rest))
        day = _day(words.lower(), now.date(), text)
        return Moment(*(format_time(datetime.combine(day, edge, UTC)) for edge in (time.min, time.max)))
    except (ValueError, OverflowError) as error:
        raise InvalidInput(f"{text!r} is not a time that exists: {error}.") from None


def _instant(moment: datetime) -> Moment:
    return Moment(format_time(moment), format_time(moment))


def _seconds(text: str) -> float | None:
    if re.fullmatch(r"[0-9]+ ?(M|mo|months?|y|years?)", text):
        raise InvalidInput(f"{text!r} is ambiguous, since months and years vary in length. Use days, as in 30d.")
    if not _DURATION.fullmatch(text.lower()):
        return None
    return float(sum(float(amount) * _UNITS[unit[0]] for amount, unit in re.findall(_AMOUNT, text.lower())))


def _at_clock_time(match: re.Match[str], now: datetime, text: str) -> datetime:
    if not match["day"]:
        raise InvalidInput(f"{text!r} is ambiguous: on which day? Write `today {text}`, or put a date before it.")
    hour = int(match["hour"])
    if match["half"]:
        if not 1 <= hour <= 12:
            raise ValueError("with am or pm the hour is from 1 to 12")
        hour = hour % 12 + (12 if match["half"].lower() == "pm" else 0)
    microsecond = int((match["fraction"] or "").ljust(6, "0")[:6])
    zone = _zone(match["zone"], text)
    day = _day(match["day"].lower(), now.astimezone(zone).date(), text)
    moment = datetime.combine(day, time(hour, int(match["minute"]), int(match["second"] or 0), microsecond), zone)
    if moment.utcoffset() != moment.replace(fold=1).utcoffset():
        raise InvalidInput(f"{text!r} is ambiguous: the clocks changed then. Give an offset, such as +01:00.")
    return moment


def _zone(name: str, text: str) -> tzinfo:
    if name.lower() in ("", "z", "utc", "gmt"):
        return UTC
    if match := _OFFSET.fullmatch(name.lower()):
        offset = timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
        return timezone(-offset if match[1] == "-" else offset)
    if "/" not in name:
        raise InvalidInput(
            f"{text!r} is ambiguous: abbreviations such as {name} name different zones in different places. "
            "Give an offset such as -05:00, or a zone such as America/Chicago."
        )
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise InvalidInput(f"{name!r} is not a known time zone. Give an offset such as -05:00.") from None


def _day(words: str, today: date, text: str) -> date:
    if words in ("today", "yesterday"):
        return today - timedelta(days=words == "yesterday")
    parts = re.split(r"[-/., ]+", re.sub(r"(?<=[0-9])(st|nd|rd|th)\b", "", words))
    numbers = [part for part in parts if part.isascii() and part.isdigit()]
    months = [n for part in parts for n, name in enumerate(_MONTHS, 1) if len(part) >= 3 and name.startswith(part)]
    if len(parts) != 3 or len(numbers) + len(months) != 3 or len(months) > 1:
        raise InvalidInput(f"{text!r} is not a time that Counterfoil reads. {FORMS}")
    if len(numbers[0]) == 4:
        return date(int(numbers[0]), *months, *map(int, numbers[1:]))
    if len(numbers[-1]) != 4:
        raise InvalidInput(f"{text!r} is ambiguous: which part is the year? Write it as 2026-03-14.")
    year, first = int(numbers[-1]), int(numbers[0])
    if months:
        return date(year, months[0], first)
    second = int(numbers[1])
    if first != second and max(first, second) <= 12:
        raise InvalidInput(
            f"{text!r} is ambiguous: it could be {year}-{first:02}-{second:02} or {year}-{second:02}-{first:02}. "
            "Write the one you mean."
        )
    return date(year, min(first, second), max(first, second))


def exact_time(field: str, text: str) -> str:
    try:
        moment = datetime.fromisoformat(text)
        if moment.tzinfo:
            return format_time(moment)
    except (ValueError, OverflowError):
        pass
    raise InvalidInput(f"`{field}` must be an RFC 3339 time with a zone, such as 2026-03-14T09:30:00Z.")
