"""A short text read as a statement: its subject, its values, what it denies. No grammar is used."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

from carnet.features.recall.sameness import UNSPACED, tokens
from carnet.storage.index.terms import STOP_WORDS, terms

Kind = Literal["filler", "plain", "name", "number"]

LONGEST = 600
"""So many characters are read. A longer text says too many things to be judged as one."""


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_BE = _set("is are was were be been am")
_AUXILIARIES = _BE | _set("has have had must should can may will does do = は が 是")
_NEGATIONS = _set("not no never avoid stop stopped nobody 不 没 别 勿")
# Words that fit almost any fact, so that rewordings exchange them freely.
_LIGHT = _set(
    """use uses used using run runs live lives keep keeps kept stored set go goes get gets got
    every per always still currently please s"""
)
_FILLERS = (STOP_WORDS | _LIGHT | _NEGATIONS) - _set("before after over must should")
_MEANINGFUL_MARKS = _set("< > ≤ ≥ + # % $ € £")
_COUNTING = "zero one two three four five six seven eight nine ten eleven twelve"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_NUMBERS = (
    {word: str(n) for n, word in enumerate(_COUNTING.split())}
    | {word: str(10 * n) for n, word in enumerate(_TENS.split(), 2)}
    | {"once": "1", "single": "1", "twice": "2", "fifteen": "15", "percent": "%"}
)
_UNITS = re.compile(
    r"(?:second|minute|hour|day|week|month|year)s?|(?:hour|dai|night|week|month|quarter|year)ly"
    r"|[kmgt]i?b|ms|[ap]m|[%$€£<>≤≥]"
)
_CHANGE = re.compile(
    r"\b(?:now(?:adays)?|no longer|any ?more|instead|these days|going forward|as of|henceforth"
    r"|from (?:\w+ ){1,2}on(?:wards?)?(?=,)|(?<!is )(?<!are )used to|formerly|previously|actually"
    r"|correction|update(?=:)|t(?:aken|ook|akes) over|(?:pushed|cut) (?:back )?to"
    r"|(?<!are )(?:mov|switch|chang|replac|migrat|renam|relocat|swapp|upgrad|downgrad|dropp"
    r"|stopp|retir|deprecat|rais|lower|increas|decreas|reduc|bump|extend|shorten|postpon|revert"
    r"|reschedul|abandon|discontinu|supersed)ed)\b|改为|改成|改用|不再|现在|迁移|変更|移行",
    re.IGNORECASE,
)
_ADDITION = re.compile(
    r"\b(?:also|too(?=[.,]|$)|as well|in addition|additionally|another|except|exceptions?(?= and"
    r"|[,.:]| to\b| is\b)|unless)\b|也|还",
    re.IGNORECASE,
)
_ROLE = re.compile(
    r" (?:is (?:the|our|my|used|responsible|in charge)|owns|leads|maintains|manages|heads|chairs"
    r"|handles|runs the|hosts) "
)
_REASON = re.compile(r",? (?:because|since|so that|due to|otherwise)\b|, (?:so|as|which)\b")
_IS_UNSPACED = re.compile(f"[{UNSPACED}]")


class Word(NamedTuple):
    stem: str
    kind: Kind
    written: str


@dataclass(frozen=True)
class Statement:
    words: tuple[Word, ...]
    """Of the claim itself, without the reason given for it."""
    verb: int
    """Where its subject seems to end."""
    claim: frozenset[str]
    content: frozenset[str]
    """The stems that carry meaning, in the claim or its reason."""
    denied: frozenset[str]
    names_role: bool
    tells_change: bool
    tells_addition: bool
    is_unspaced: bool


@lru_cache(maxsize=2048)
def read(text: str) -> Statement:
    """Give it at most `LONGEST` characters."""
    reason = _REASON.search(text, 12)
    end = reason.start() if reason else len(text)
    words = _words(text[:end])
    claim = frozenset(word.stem for word in words if word.kind != "filler")
    return Statement(
        words=words,
        verb=_verb(words),
        claim=claim,
        content=claim | {word.stem for word in _words(text[end:]) if word.kind != "filler"},
        denied=_denied(words),
        names_role=bool(_ROLE.search(text)),
        tells_change=bool(_CHANGE.search(text)),
        tells_addition=bool(_ADDITION.search(text)),
        is_unspaced=bool(_IS_UNSPACED.search(text)),
    )


def _words(text: str) -> tuple[Word, ...]:
    written = [token for token in tokens(text) if token not in "-'\""]
    if written[-1:] == ["."]:
        written.pop()
    around = zip([".", *written], written, [*written[1:], ""], strict=False)
    return tuple(
        _word(token, before in ".:!?" and not after[:1].isupper(), not after)
        for before, token, after in around
        if token.lower() not in ("a", "an", "the") or (token == "A" and before.isalnum())
    )


@lru_cache(maxsize=8192)
def _word(token: str, opens: bool, closes: bool) -> Word:
    """The capital of a word that `opens` a sentence says nothing."""
    word = token.casefold()
    word = _NUMBERS.get(word, word)
    if word.lstrip("-")[:1].isdigit() or _UNITS.fullmatch(word):
        return Word(word.removesuffix("s") if word.isalpha() else word, "number", token)
    is_mark = len(word) == 1 and not word.isalnum() and word not in _MEANINGFUL_MARKS
    is_filler = word in _FILLERS and not (closes and word == "on") and (opens or token == word)
    if is_mark or is_filler or word == "longer" or _CHANGE.fullmatch(word):
        return Word("be" if word in _BE else word, "filler", token)
    if not word.isalpha():
        return Word(word.rstrip("/"), "name", token)
    is_name = not token[1:].islower() and len(token) > 1 if opens else token != token.lower()
    return Word(next(iter(terms(word)), word), "name" if is_name else "plain", token)


def _verb(words: tuple[Word, ...]) -> int:
    written = [word.written for word in words[:14]]
    if written and written[0].lower() in ("we", "i", "use", "always", "never", "do", "prefer"):
        return 0
    for n, word in enumerate(written):
        if word in _AUXILIARIES:
            return n
        if word in ("when", "that", "which", "if", "and", ";", "."):
            break
    inflected = (
        n for n, word in enumerate(written) if n and re.fullmatch("[a-z]+[^su]s|uses", word)
    )
    return next(inflected, 1)


def _denied(words: tuple[Word, ...]) -> frozenset[str]:
    denied, denying = set(), False
    for word in words:
        if word.written.lower() in _NEGATIONS:
            denying = True
        elif word.written in (",", ";", ".", ":", "but", "，", "。"):
            denying = False
        elif denying and word.kind != "filler":
            denied.add(word.stem)
    return frozenset(denied)
