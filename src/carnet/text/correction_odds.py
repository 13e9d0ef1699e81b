"""How likely it is that a newer text corrects an older one: a logistic model on how they differ.

Similarity cannot tell a correction from a neighbouring fact, but the differences can: a correction
keeps the subject and changes a value, and a neighbour changes the subject or adds a case.
`benchmarks/fit_corrections.py` fits the weights.
"""

import math
import re
from difflib import SequenceMatcher
from functools import lru_cache
from typing import NamedTuple

from carnet.text.identifiers import name_different_things
from carnet.text.terms import STOP_WORDS, spaced_terms

LONGEST = 600
"""The most characters in a text that is compared. A longer one says too many things."""
SURE = 0.7
"""The probability of a correction at or above which the older memory is flagged."""
LIKELY = 0.5
"""The probability of a correction at or above which a new memory's author is asked."""

WEIGHTS = {
    "always": -7.96,
    "closeness": 5.36,
    "shared words": 4.89,
    "words in common": 4.08,
    "one word for another": 0.83,
    "a value for another": 4.43,
    "a number for another": -1.15,
    "only numbers differ": 4.34,
    "the subject differs": -1.5,
    "several places differ": -1.39,
    "it only adds": -2.09,
    "it tells of change": 3.96,
    "it tells of more": -3.19,
    "it denies the same words": 1.16,
    "a rule of the same form": -1.55,
    "both forbid": -1.46,
    "another label": -2.18,
}

_LEAST_SHARED, _NEARLY_THE_SAME = 0.2, 0.75
_TOKEN = re.compile(
    r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+(?:[-./:@'’][a-zA-Z0-9]+)*"
)
_CHANGE = re.compile(
    r"\b(?:now|no longer|any ?more|(?<!but )instead(?! of)|these days|(?<!\w )actually"
    r"|(?<!are )(?<!is )(?<!for )(?<!the )(?<!any )(?<!all )(?:mov|switch|chang"
    r"|replac|migrat|renam|dropp|stopp|rais|lower|reduc|increas|extend)ed|taken over)\b"
    r"|теперь|больше не|ahora|ya no|jetzt|désormais|改为|不再|现在",
    re.IGNORECASE,
)
# Lasting preferences use these phrases too, so they signal a change only to what they reject.
_TURNED_DOWN = re.compile(r"\b(?:instead of|rather than|вместо|en lugar de)\b", re.IGNORECASE)
_ADDITION = re.compile(
    r"\b(?:also|too|as well|another|except|unless)\b|также|también|也", re.IGNORECASE
)
_DENIAL = re.compile(
    r"\b(?:not|no(?! longer)|never|avoid|не|никогда|nunca|nicht)\b|n['’]t\b|不", re.IGNORECASE
)
_ORDER = re.compile(
    r"\W*(?:always|never|do not|don.t|avoid|use|run|prefer|keep|add|no)\b", re.IGNORECASE
)
# Words of change that report none: in a condition, in what always happens, or with no new value.
_NO_REPORT = re.compile(
    r"\b(?:if|when|whenever|unless)\b[^,.;:]*|\b(?:is|are|be|gets?) \w+ly \w+"
    r"|(?<!\bwe )(?<!\bI )(?<!\bha[sd] )(?<!\bhave )(?<!\bwas )changed(?![^.;]* (?:to|from) )",
    re.IGNORECASE,
)
_PACKAGE = re.compile(
    r"(?:(?<![\w@])@[\w-]+/|\b(?:packages|apps|crates|libs|services|modules|plugins)/"
    r"|(?:--(?:filter|workspace|package|project|prefix)|(?<!\S)-[FpwC]|\bcd)[ =](?![@.]|\w+/)"
    r"|^\W*(?:[Ii]n|[Ff]or|[Ii]nside|[Uu]nder) (?:the )?`?(?=[\w-]+/?`?(?: \w+)?[,:])"
    r"|\bthe `?(?=[\w-]+`? (?:package|app|crate|module|workspace)\b))([\w-]+)"
)
_LABEL = re.compile(r"^\W*((?:[^\s:]+ ){0,4}[^\s:]+?)\W{0,2}:\W{0,2} ")
_COUNTS = frozenset(spaced_terms("one two three four five six ten twelve").split())
_LINKS = frozenset(["is", "are", "on", "in", "at", "to", "with", "as", "by", "uses", "has", "是"])


class TextAnalysis(NamedTuple):
    words: tuple[str, ...]
    """The text's words, as written."""
    stems: tuple[str, ...]
    keywords: frozenset[str]
    """The stems of the content words: no stop words, and no words of change or negation."""
    reports_change: bool
    denies: bool


@lru_cache(maxsize=4096)
def analyse(text: str) -> TextAnalysis:
    words = tuple(_TOKEN.findall(text := text[:LONGEST]))
    stems = tuple(spaced_terms(word).partition(" ")[0] for word in words)
    keywords = frozenset(
        stem
        for word, stem in zip(words, stems, strict=True)
        if word.lower() not in STOP_WORDS and not (_CHANGE.fullmatch(word) or _DENIAL.search(word))
    )
    reports_change = bool(_CHANGE.search(text) and _CHANGE.search(_NO_REPORT.sub("", text)))
    return TextAnalysis(words, stems, keywords, reports_change, bool(_DENIAL.search(text)))


def overlap(old: TextAnalysis, new: TextAnalysis) -> float:
    return 2 * len(old.keywords & new.keywords) / (len(old.keywords) + len(new.keywords) or 1)


def odds_of_correction(older: str, newer: str, similarity: float | None) -> float:
    old, new = analyse(older), analyse(newer)
    if max(len(older), len(newer)) > LONGEST or overlap(old, new) < _LEAST_SHARED:
        return 0.0
    if old.keywords == new.keywords and _denied(older) == _denied(newer) and not new.reports_change:
        return 0.0
    if are_parallel(older, newer):
        return 0.0
    found = features(older, newer, similarity)
    return 1 / (1 + math.exp(-sum(WEIGHTS[name] * value for name, value in found.items())))


def is_reversal(older: str, newer: str) -> bool:
    """Whether one text denies what the other says in nearly the same words.

    Short rules share too few words for their odds to show it.
    """
    found = _differences(older, newer)
    return bool(found["it denies the same words"]) and found["shared words"] >= _NEARLY_THE_SAME


def are_parallel(older: str, newer: str) -> bool:
    """Whether two texts are about different packages, tickets or commits, and so both hold.

    A text that reports a change is not, nor one that ends in a new value: "It is in packages/b".
    """
    if not (_names_others(_PACKAGE, older, newer) or name_different_things(older, newer)):
        return False
    found = _differences(older, newer)
    ends_in_value = found["a value for another"] and older.split()[-1] != newer.split()[-1]
    return not (found["it tells of change"] or ends_in_value)


def trusted(similarity: float | None, text: str) -> float | None:
    """Return a similarity unchanged, or None if the text is largely non-ASCII.

    An English embedding model finds all such texts alike, so their similarity means nothing.
    """
    return similarity if 2 * len(text.encode(errors="replace")) < 3 * len(text) else None


def features(older: str, newer: str, similarity: float | None) -> dict[str, float]:
    """Return the value of each feature that `WEIGHTS` names."""
    found = _differences(older, newer)
    if (similarity := trusted(similarity, older)) is None:
        similarity = 0.25 + 0.7 * found["shared words"]
    return {"always": 1, "closeness": similarity, **found}


# One `remember` asks about each of its neighbours several times.
@lru_cache(maxsize=64)
def _differences(older: str, newer: str) -> dict[str, float]:
    old, new = analyse(older), analyse(newer)
    gone, come = old.keywords - new.keywords, new.keywords - old.keywords
    places = [
        (start, end, first, last)
        for tag, start, end, first, last in SequenceMatcher(
            None, old.stems, new.stems, False
        ).get_opcodes()
        if tag != "equal"
        and (gone.intersection(old.stems[start:end]) or come.intersection(new.stems[first:last]))
    ]
    swaps = [place for place in places if place[0] < place[1] and place[2] < place[3]]
    is_one_swap = len(places) == len(swaps) == 1
    start = places[0][0] if places else 0
    in_subject = (
        bool(places) and not any(word.lower() in _LINKS for word in old.words[:start]) and start < 4
    )
    numbers = [
        {stem for stem in side if stem[:1].isdigit() or stem in _COUNTS} for side in (gone, come)
    ]
    announces = (new.reports_change and not old.reports_change) or _turns_down(newer, older)
    is_rule = bool(_ORDER.match(older))
    is_short = is_one_swap and max(swaps[0][1] - start, swaps[0][3] - swaps[0][2]) <= 2
    follows_link = is_short and start > 0 and old.words[start - 1].lower() in _LINKS
    is_turned_round = _denied(older) != _denied(newer) and old.denies and new.denies
    return {
        "shared words": overlap(old, new),
        "words in common": min(len(old.keywords & new.keywords), 12) / 12,
        "one word for another": is_short,
        "a value for another": follows_link and not is_rule,
        "a number for another": all(numbers),
        "only numbers differ": all(numbers)
        and len(gone | come) <= len(numbers[0] | numbers[1]) + 2
        and is_one_swap,
        "the subject differs": in_subject and bool(come) and not announces,
        "several places differ": len(swaps) > 1,
        "it only adds": not gone and bool(come) and not announces,
        "it tells of change": announces,
        "it tells of more": bool(_ADDITION.search(newer)) and not _ADDITION.search(older),
        "it denies the same words": (old.denies != new.denies or is_turned_round)
        and not (gone and come)
        and len(come) < 2,
        "a rule of the same form": is_rule
        and bool(_ORDER.match(newer))
        and bool(gone)
        and not announces,
        "both forbid": old.denies and new.denies and bool(gone),
        "another label": _names_others(_LABEL, older, newer) and not announces,
    }


def _names_others(pattern: re.Pattern[str], older: str, newer: str) -> bool:
    """Whether a pattern finds names in both texts, and the newer lacks one of the older's."""
    return bool((new := _names(pattern, newer)) and _names(pattern, older) - new)


@lru_cache(maxsize=1024)
def _names(pattern: re.Pattern[str], text: str) -> frozenset[str]:
    return frozenset(spaced_terms(" ".join(pattern.findall(text[:LONGEST]))).split())


def _turns_down(newer: str, older: str) -> bool:
    """Whether the newer text rejects, with "instead of" or the like, what the older asks for."""
    if not (found := _TURNED_DOWN.search(newer)) or analyse(older).denies:
        return False
    wanted, refused = analyse(newer[: found.start()]), analyse(newer[found.end() :])
    first = next((stem for stem in refused.stems if stem in refused.keywords - wanted.keywords), "")
    return first in analyse(_TURNED_DOWN.split(older)[0]).keywords


def _denied(text: str) -> frozenset[str]:
    return analyse(text[found.end() :]).keywords if (found := _DENIAL.search(text)) else frozenset()
