"""Telling whether a text has the ticket, version, hash or code that a question names, or another.

An embedding model puts PAY-4411 right beside PAY-4412, though they have nothing to do with each
other. So identifiers are compared exactly, apart from letter case, separators and leading zeros.
"""

import re
from functools import lru_cache
from typing import Literal, NamedTuple

from carnet.text.terms import HASH, STOP_WORDS

Agreement = Literal["exact", "other", "silent"]

_HASH = re.compile(rf"(?<![^\W_])(?:{HASH.pattern})(?![^\W_])", re.IGNORECASE)
_DATE_OR_TIME = re.compile(r"(?<![\w-])(?:\d{4}-\d\d-\d\d|\d\d?:\d\d)[\dT:.Z+-]*")
_NUMBER = re.compile(
    r"(?:(?<![A-Za-z])(?P<label>[A-Za-z]{1,40}?)(?P<joint>[-_:@]?|==|:? {1,2}[`'\"(]?))?"
    r"(?P<mark>#|(?<![A-Za-z])[vV])?(?P<number>\d{1,20}(?:[.-]\d{1,20}){0,8})(?P<unit>[A-Za-z%]*)"
)
_YEAR = re.compile(r"(?:19|20)\d\d")
_MONTH = re.compile(r"jan|feb|mar(?:ch)?$|apr|may$|june?$|july?$|aug|sept?|oct|nov|dec(?:ember)?$")
# Words that make an identifier of the plain number after them, grouped by what it identifies.
_KINDS = {
    **dict.fromkeys(["issue", "ticket", "bug", "pr", "mr", "request"], "#"),
    **dict.fromkeys(["error", "code", "status", "http", "errno", "exit"], "code"),
    **dict.fromkeys(["version", "release", "v"], "version"),
    **{word: word for word in ("port", "build", "migration", "incident", "revision", "id")},
}
_DISTINCTIVE_DIGITS = 3


class Identifier(NamedTuple):
    """A hash, or a number with the word before it: ("pay", "4411"), ("python", "3.12")."""

    label: str
    value: str
    is_joined: bool = False
    """Whether the label is part of the identifier, as in PAY-4411, and not only the word before."""
    is_name: bool = True
    """False for a plain number, which may be an amount."""


def identifiers(text: str) -> list[Identifier]:
    """Return the tickets, versions, hashes and codes in a text."""
    return [own for own in _numbers(text) if own.is_name]


def agreement(asked: list[Identifier], text: str) -> Agreement:
    """Say whether a text has an `exact` one of the identifiers, or an `other` in place of one."""
    found = _numbers(text)
    held = [own for own in asked if any(_is_same(own, other) for other in found)]
    # A text on one of two tickets that the question names is no near miss of the second.
    missing = [own for own in asked if not any(_is_same_kind(own, other) for other in held)]
    if any(_is_same_kind(own, other) for own in missing for other in found):
        return "other"
    return "exact" if any(map(_is_distinctive, held)) else "silent"


def name_different_things(one: str, other: str) -> bool:
    """Whether each text has its own ticket, hash or code of one kind, which the other lacks.

    A port or a version is no such thing, but a value that changes.
    """

    def names_a_thing(own: Identifier) -> bool:
        is_name = own.is_joined or own.label in ("#", "hash", "incident", "migration", "code")
        return is_name and _is_distinctive(own) and "." not in own.value

    first, second = (list(filter(names_a_thing, identifiers(text))) for text in (one, other))
    return bool(first and second) and agreement(first, other) == "other" == agreement(second, one)


@lru_cache(maxsize=1024)
def _numbers(text: str) -> tuple[Identifier, ...]:
    found = [Identifier("hash", own.lower().replace("-", "")) for own in _HASH.findall(text)]
    for match in _NUMBER.finditer(_DATE_OR_TIME.sub(" ", _HASH.sub(" ", text))):
        word, joint, mark, number, unit = match.groups("")
        label, is_joined = word.lower(), bool(word) and " " not in joint
        is_version = mark.lower() == "v" or number.count(".") > 1
        is_labelled = label in _KINDS or (
            word != label and label not in STOP_WORDS and not _MONTH.match(label)
        )
        is_long = number.isdigit() and (len(number) > _DISTINCTIVE_DIGITS or number[0] == "0")
        is_plain_name = (is_labelled or (is_long and len(number) > 1)) and not unit
        is_name = is_joined or mark or is_version or (is_plain_name and not _YEAR.fullmatch(number))
        if mark == "#" or label in _KINDS:
            label, is_joined = "#" if mark == "#" else _KINDS[label], False
        elif not is_joined and (not label or label in STOP_WORDS):
            label = "version" if is_version else ""
        value = re.sub(r"(?<!\d)0+(?=\d)", "", number)
        found.append(Identifier(label, value, is_joined, bool(is_name)))
    return tuple(dict.fromkeys(found))


def _is_same(asked: Identifier, found: Identifier) -> bool:
    shorter, longer = sorted((asked.value, found.value), key=len)
    if "hash" in (asked.label, found.label):
        return asked.label == found.label and longer.startswith(shorter)
    # Version 3.12 includes 3.12.4.
    if not f"{longer}.".startswith(f"{shorter}."):
        return False
    is_unmistakable = len(shorter) >= _DISTINCTIVE_DIGITS or "version" in (asked.label, found.label)
    return asked.label == found.label or (
        is_unmistakable and not (asked.is_joined and found.is_joined)
    )


def _is_same_kind(asked: Identifier, found: Identifier) -> bool:
    """Whether one identifier could be taken for the other."""
    if asked.label and asked.label == found.label:
        return True
    if "hash" in (asked.label, found.label):
        return False
    one, other = asked.value, found.value
    if "." in one and "." in other:
        are_full_versions = min(one.count("."), other.count(".")) > 1
        return are_full_versions or one.partition(".")[0] == other.partition(".")[0]
    if len(one) != len(other) or len(one) < _DISTINCTIVE_DIGITS or not found.is_name:
        return False
    return sum(a != b for a, b in zip(one, other, strict=True)) <= 1 or sorted(one) == sorted(other)


def _is_distinctive(identifier: Identifier) -> bool:
    """Whether two texts that have the identifier are about one thing, unlike S3 or HTTP 500."""
    digits = sum(map(str.isdigit, identifier.value))
    is_ticket = identifier.label == "#" or identifier.is_joined
    return identifier.label == "hash" or digits > _DISTINCTIVE_DIGITS - is_ticket
