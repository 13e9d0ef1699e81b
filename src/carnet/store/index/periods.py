"""The days, months and years that a question names, in English or as ISO 8601."""

import re
from typing import NamedTuple

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    "(?P<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|(?-i:May)|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b"
)
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?\b"
_YEAR = r"(?P<year>(?:19|20)\d\d)\b"
# The fullest patterns come first. Alone, a month may be a person's name and a year any number.
_SPELLINGS = (
    rf"{_YEAR}-(?P<month>0[1-9]|1[0-2])(?:-(?P<day>\d\d))?(?!\d)",
    rf"{_DAY} (?:of )?{_MONTH}(?:,? ?{_YEAR})?",
    rf"{_MONTH} {_DAY}(?:,? ?{_YEAR})?",
    rf"{_MONTH},? {_YEAR}",
    rf"(?:in|during|last|this|early|late) {_MONTH}",
    rf"(?:in|during) {_YEAR}",
)
_ANY_MONTH_OR_YEAR = re.compile(rf"\b(?:{_MONTH}|{_YEAR})", re.IGNORECASE | re.ASCII)
_MOST = 8


class Period(NamedTuple):
    """A year, month or day that a question names. An unspecified part is 0."""

    year: int
    month: int
    day: int

    def fit(self, date: str) -> float:
        """Score a date: 1 in the named month or year, 2 on the named day, 0.5 in its month."""
        year, month, day = map(int, date[:10].split("-"))
        if self.year not in (0, year) or self.month not in (0, month):
            return 0.0
        if not self.day:
            return 1.0
        return 2.0 if self.day == day else 0.5


def named_periods(question: str) -> list[Period]:
    if not _ANY_MONTH_OR_YEAR.search(question):
        return []
    periods = []
    for spelling in _SPELLINGS:
        pattern = re.compile(rf"\b{spelling}", re.IGNORECASE | re.ASCII)
        periods += [_period(**found.groupdict("0")) for found in pattern.finditer(question)]
        question = pattern.sub("|", question)
    return periods[:_MOST]


def _period(year: str = "0", month: str = "0", day: str = "0") -> Period:
    number = int(month) if month.isdigit() else _MONTHS.index(month[:3].lower()) + 1
    return Period(int(year), number, int(day))


def without_periods(question: str) -> str:
    for spelling in _SPELLINGS if _ANY_MONTH_OR_YEAR.search(question) else ():
        question = re.sub(rf"\b{spelling}", "", question, flags=re.IGNORECASE | re.ASCII)
    return question
