"""A record's time. What the text leaves open is settled by a flag, and never guessed."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime

from counterfoil.analytics.moments import parse_moment
from counterfoil.api.service.redaction import redact_text
from counterfoil.ledger.errors import InvalidInput
from counterfoil.ledger.format.times import format_time, is_time, system_clock

DATE_ORDERS = ("dmy", "mdy", "ymd")
MAX_CHARACTERS = 100

_EPOCH = re.compile(r"([0-9]{9,10})(?:[.,]([0-9]+))?|([0-9]{10})([0-9]{3}|[0-9]{6}|[0-9]{9})")
_WEB_LOG = re.compile(r"^\[?([0-9]{1,2}/[A-Za-z]{3}/[0-9]{4}):([^]]+)\]?$")
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ", re.IGNORECASE)
_CLOCK = r"(?=(?:,? (?:at )?|T)[0-9]{1,2}:)"
_NUMBERS = re.compile(rf"([0-9]{{1,4}})[-/. ]([0-9]{{1,2}})(?:[-/. ]([0-9]{{1,4}}))?\.?{_CLOCK}")
_DAY_AND_MONTH = re.compile(rf"(?:[A-Za-z]{{3,9}} [0-9]{{1,2}}|[0-9]{{1,2}}[ -][A-Za-z]{{3,9}}){_CLOCK}")
_YEAR_LAST = re.compile(r"^([A-Za-z]{3} [0-9]{1,2}) ([0-9:.]+) ([0-9]{4})$")
_ZONE = re.compile(r"(?i)[0-9] ?(?![ap]m$)([a-z][\w/+-]*|[+-][0-9:]+)$|[ap]m \S+$")


def time_of(value: object, zone: str | None, year: int | None, order: str | None) -> str:
    text = str(value).strip()
    if is_time(text):
        return text
    if epoch := _EPOCH.fullmatch(text):
        micros = int(((epoch[2] or epoch[4] or "") + "000000")[:6])
        return format_time(datetime.fromtimestamp(int(epoch[1] or epoch[3]), UTC).replace(microsecond=micros))
    with suppress(ValueError, OverflowError):
        if (moment := datetime.fromisoformat(text)).tzinfo:
            return format_time(moment)
    if len(text) <= MAX_CHARACTERS:
        text = _with_whole_date(" ".join(text.split()), year, order)
    if len(text) > MAX_CHARACTERS or not re.search("[0-9]{4}", text) or ":" not in text:
        raise InvalidInput(f"The time `{redact_text(text)[:40]}` needs a date with its year, and a time of day.")
    is_zoneless = zone and not _ZONE.search(text.partition(":")[2])
    return parse_moment(f"{text} {zone}" if is_zoneless else text, system_clock()).first


def _with_whole_date(text: str, year: int | None, order: str | None) -> str:
    text = _YEAR_LAST.sub(r"\1 \3 \2", _WEB_LOG.sub(r"\1 \2", _WEEKDAY.sub("", text)))
    named, numbers = _DAY_AND_MONTH.match(text), _NUMBERS.match(text)
    if (named or (numbers and not numbers[3])) and not year:
        raise InvalidInput(f"The time `{redact_text(text)[:40]}` has no year. Give it with --year.")
    if named:
        return f"{named[0]} {year}{text[named.end() :]}"
    if not numbers or len(numbers[1]) == 4:
        return text
    orders = [order] if order else DATE_ORDERS
    days = {day: one for one in orders if (day := _day(numbers, one, year))}
    if not days:
        raise InvalidInput(f"The date `{numbers[0]}` does not exist{f' in the order {order}' * bool(order)}.")
    if len(days) > 1:
        choices = " or ".join(f"--date-order {one} for {day}" for day, one in days.items())
        raise InvalidInput(f"The date `{numbers[0]}` is ambiguous. Pass {choices}.")
    return f"{min(days)}{text[numbers.end() :]}"


def _day(numbers: re.Match[str], order: str, year: int | None) -> date | None:
    letters = order if numbers[3] else order.replace("y", "")
    parts = {"y": str(year)} | dict(zip(letters, numbers.groups(), strict=False))
    if len(parts["y"]) not in (2, 4):
        return None
    try:
        return date(int(parts["y"]) + 2_000 * (len(parts["y"]) == 2), int(parts["m"]), int(parts["d"]))
    except ValueError:
        return None
