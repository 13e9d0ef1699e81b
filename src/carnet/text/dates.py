"""Instants and spans of time: read as people write them, kept in UTC, and written as ISO 8601."""

import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from itertools import islice
from typing import NamedTuple

from carnet.errors import CarnetError

When = str | date | datetime | None


_YEAR_FIRST = re.compile(r"\d{4}")
_last = datetime.min.replace(tzinfo=UTC)

_UNITS = {"h": 1 / 24, "d": 1, "w": 7, "m": 30, "y": 365}
_DURATION = re.compile(r"(\d{1,4}) ?([hdwmy])(?:ours?|ays?|eeks?|onths?|ears?)?(?: ago)?")
_NUMBERS = {"a": 1, "one": 1, "two": 2, "couple of": 2, "three": 3, "few": 4, "four": 4}
_NUMBERS |= {"five": 5, "six": 6, "seven": 7, "ten": 10}
_COUNT = rf"\d{{1,3}}|(?:a )?(?:{'|'.join(_NUMBERS)})"
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_RELATIVE_TIME = re.compile(
    r"(?<![\w./-])(?:(?P<since>since )|(?P<before>before ))?"
    r"(?:(?P<day>(?:the )?day before yesterday|yesterday|last night"
    r"|today|tonight|this (?:morning|afternoon|evening))"
    rf"|(?:the )?(?:(?:last|past) (?P<count>{_COUNT})|past) (?P<units>hour|day|week|month|year)s?"
    r"|(?P<which>this|last) (?P<unit>week|month|year)"
    rf"|(?P<ago>{_COUNT}) (?P<back>day|week|month)s? ago"
    r"|(?:on |(?<=since )|(?<=before ))the (?P<nth>[12]?[1-9]|[123]0|31)(?:st|nd|rd|th)"
    r"(?= *(?:[?.,!]|$)| (?:about|and|did|for|in|with)\b)"
    rf"|(?:on |last )?(?P<weekday>{'|'.join(_WEEKDAYS)}))(?:['’]s)?(?![\w(])",
    re.IGNORECASE,
)
_DAY = timedelta(1)

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH_NAME = (
    "(?P<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|(?-i:May)|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b"
)
_DAY_NUMBER = r"(?P<day>\d\d?)(?:st|nd|rd|th)?\b"
_YEAR_NUMBER = r"(?P<year>(?:19|20)\d\d)\b"
# The fullest patterns come first. Alone, a month may be a person's name and a year any number.
_PERIOD_PATTERNS = (
    rf"{_YEAR_NUMBER}-(?P<month>0[1-9]|1[0-2])(?:-(?P<day>\d\d))?(?!\d)",
    rf"{_DAY_NUMBER} (?:of )?{_MONTH_NAME}(?:,? ?{_YEAR_NUMBER})?",
    rf"{_MONTH_NAME} {_DAY_NUMBER}(?:,? ?{_YEAR_NUMBER})?",
    rf"{_MONTH_NAME},? {_YEAR_NUMBER}",
    rf"(?:in|during|last|this|early|late) {_MONTH_NAME}",
    rf"(?:in|during) {_YEAR_NUMBER}",
)
# Left uncompiled, since every command imports this module and few need the pattern.
_ANY_MONTH_OR_YEAR = rf"(?ia)\b(?:{_MONTH_NAME}|{_YEAR_NUMBER})"
_MAX_PERIODS = 8


def now() -> datetime:
    """Return the current time, later at every call, so that two quick writes keep their order."""
    global _last
    _last = max(datetime.now(UTC), _last + timedelta(microseconds=1))
    return _last


def format_time(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat().replace("+00:00", "Z")


def sortable(moment: datetime | None) -> str | None:
    """Format a time so that it sorts as text: without the Z, which sorts after a fraction."""
    return format_time(moment).rstrip("Z") if moment else None


def parse_time(value: object, zone: tzinfo = UTC) -> datetime:
    """Parse a date or time. Without an offset it is in `zone`: UTC, so that machines agree."""
    text = str(value).strip()
    try:
        if text.isdigit() and len(text) in (10, 13):
            raise ValueError(
                "a count of seconds or milliseconds, whose digits could pass for a date"
            )
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            moment = _parse_free_form(text)
        return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).astimezone(UTC)
    except (ValueError, ArithmeticError, Warning) as error:
        raise CarnetError(
            "invalid", f"{text[:60]!r} is not a date. Write it as YYYY-MM-DD."
        ) from error


def _parse_free_form(text: str) -> datetime:
    from dateutil import parser

    if len(text) > 100:
        raise ValueError("too long for a date")
    # JavaScript and people mean GMT+2 as ahead of GMT, and dateutil would take it as behind.
    text = re.sub(r"(?i)\b(?:GMT|UTC)(?=[+-]\d)", "", text)
    # Parse with different defaults and day order, to detect missing or ambiguous parts.
    one, other = datetime(2000, 1, 1), datetime(2004, 3, 3)  # noqa: DTZ001
    with warnings.catch_warnings(action="error"):
        month_first = parser.parse(text, default=one)
        if month_first != parser.parse(text, default=other):
            raise ValueError("the year, month or day is missing")
        day_first = parser.parse(text, default=one, dayfirst=True)
    if day_first != month_first and not _YEAR_FIRST.match(text):
        raise CarnetError(
            "invalid",
            f"The date {text!r} can mean {month_first:%Y-%m-%d} or {day_first:%Y-%m-%d}. "
            "Write it as YYYY-MM-DD.",
        )
    return month_first


@dataclass(frozen=True)
class Span:
    start: datetime | None = None
    end: datetime | None = None
    """The first instant after the span."""

    def __bool__(self) -> bool:
        return bool(self.start or self.end)

    def __str__(self) -> str:
        ends = (self.start, self.end and self.end - timedelta(seconds=1))
        return " to ".join(dict.fromkeys(f"{end:%Y-%m-%d}" if end else "…" for end in ends))

    @property
    def seconds(self) -> tuple[float, float]:
        return (
            self.start.timestamp() if self.start else -1e12,
            self.end.timestamp() if self.end else 1e12,
        )

    def within(self, other: "Span") -> "Span":
        return Span(
            max(filter(None, (self.start, other.start)), default=None),
            min(filter(None, (self.end, other.end)), default=None),
        )

    def holds(self, moment: datetime | None) -> bool:
        """Whether a time is within this span.

        Midnight UTC stands for a date with no time, and is read as that day in the span's time
        zone.
        """
        if not (moment and (bound := self.start or self.end)):
            return not self
        if moment.astimezone(UTC).time() == time():
            moment = moment.astimezone(UTC).replace(tzinfo=bound.tzinfo)
        return not (self.start and moment < self.start) and not (self.end and moment >= self.end)


def span_between(since: When, until: When, now: datetime) -> Span:
    """Return the span from `since` to `until`, both inclusive. A day counts to its end."""
    span = Span(
        _parse_bound(since, now).start if since else None,
        _parse_bound(until, now).end if until else None,
    )
    if span.start and span.end and span.start >= span.end:
        raise CarnetError("invalid", "`since` has to be before `until`.")
    return span


def named_span(question: str, now: Callable[[], datetime]) -> tuple[Span, str]:
    """Return the span that a phrase like "last week" names, and the question without it."""
    spans = []
    for found in islice(_RELATIVE_TIME.finditer(question), 4):
        named = {name: value.lower() for name, value in found.groupdict().items() if value}
        span = _relative_span(named, now())
        spans.append(
            Span(span.start)
            if "since" in named
            else Span(end=span.start)
            if "before" in named
            else span
        )
    if not spans:
        return Span(), question
    # Several times, as in "yesterday and today", give one span that covers them all.
    first, last = min(spans, key=lambda s: s.seconds[0]), max(spans, key=lambda s: s.seconds[1])
    return Span(first.start, last.end), _RELATIVE_TIME.sub("", question)


def parse_duration(text: str) -> timedelta | None:
    """Parse a duration such as `7d` or `3 weeks`, or return None."""
    found = _DURATION.fullmatch(text.strip().lower())
    return timedelta(min(int(found[1]) * _UNITS[found[2]], 36500)) if found else None


def _parse_bound(when: When, now: datetime) -> Span:
    text = str(when).strip()
    if (length := parse_duration(text)) is not None:
        return Span(now - length, now - length)
    if _RELATIVE_TIME.fullmatch(text):
        span = named_span(text, lambda: now)[0]
        return Span(span.start, span.end or now)
    moment = parse_time(text, now.tzinfo or UTC).astimezone(now.tzinfo)
    if not 1970 < moment.year < 9000:
        raise CarnetError("invalid", f"{text[:60]!r} is too far off. Write it as YYYY-MM-DD.")
    is_day = ":" not in text and moment.time() == time()
    return Span(moment, moment + (_DAY if is_day else timedelta(microseconds=1)))


def _relative_span(named: dict[str, str], now: datetime) -> Span:
    today = now.date()
    if day := named.get("day"):
        back = 2 if "before" in day else 1 if day in ("yesterday", "last night") else 0
        # An evening's work goes on past midnight.
        after = timedelta(hours=6 * (day == "last night"))
        return Span(
            _midnight(today - back * _DAY, now), _midnight(today + (1 - back) * _DAY, now) + after
        )
    if units := named.get("units"):
        return Span(now - timedelta(_count(named.get("count", "1")) * _UNITS[units[0]]))
    if nth := named.get("nth"):
        days = (today - back * _DAY for back in range(62))
        return calendar_span("day", next(day for day in days if day.day == int(nth)), now)
    if weekday := named.get("weekday"):
        return calendar_span(
            "day", today - ((today.weekday() - _WEEKDAYS.index(weekday)) % 7 or 7) * _DAY, now
        )
    unit = named.get("unit") or named["back"]
    span = calendar_span(unit, today, now)
    for _ in range(_count(named["ago"]) if "ago" in named else named["which"] == "last"):
        span = calendar_span(unit, (span.start or now).date() - _DAY, now)
    return span


def calendar_span(unit: str, day: date, now: datetime) -> Span:
    """The day, week (from Monday), month or year that a day is in."""
    first, days = {
        "day": (day, 1),
        "week": (day - day.weekday() * _DAY, 7),
        "month": (day.replace(day=1), 31),
        "year": (day.replace(month=1, day=1), 366),
    }[unit]
    after = first + days * _DAY
    return Span(_midnight(first, now), _midnight(after.replace(day=1) if days > 7 else after, now))


def _midnight(day: date, now: datetime) -> datetime:
    return datetime.combine(day, time(), now.tzinfo)


def _count(text: str) -> int:
    return int(text) if text.isdigit() else _NUMBERS[text.removeprefix("a ")]


class Period(NamedTuple):
    """A year, month or day that a question names. An unspecified part is 0."""

    year: int
    month: int
    day: int

    def fit(self, date: str) -> float:
        """Score an ISO date against this period, from 0 (no match) to 2.

        A date in a named month or year gets 1. For a named day, that day gets 2 and its month 0.5.
        """
        year, month, day = map(int, date[:10].split("-"))
        if self.year not in (0, year) or self.month not in (0, month):
            return 0.0
        if not self.day:
            return 1.0
        return 2.0 if self.day == day else 0.5


def named_periods(question: str) -> list[Period]:
    """Return the days, months and years that a question names, in English or as ISO 8601."""
    if not re.search(_ANY_MONTH_OR_YEAR, question):
        return []
    periods = []
    for spelling in _PERIOD_PATTERNS:
        pattern = re.compile(rf"\b{spelling}", re.IGNORECASE | re.ASCII)
        periods += [_period(**found.groupdict("0")) for found in pattern.finditer(question)]
        question = pattern.sub("|", question)
    return periods[:_MAX_PERIODS]


def _period(year: str = "0", month: str = "0", day: str = "0") -> Period:
    number = int(month) if month.isdigit() else _MONTHS.index(month[:3].lower()) + 1
    return Period(int(year), number, int(day))


def without_periods(question: str) -> str:
    for spelling in _PERIOD_PATTERNS if re.search(_ANY_MONTH_OR_YEAR, question) else ():
        question = re.sub(rf"\b{spelling}", "", question, flags=re.IGNORECASE | re.ASCII)
    return question
