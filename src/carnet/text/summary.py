"""Shortening a message to the sentences that say most, in its own words and order."""

import math
import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import NamedTuple

from carnet.text.plain import clip, size
from carnet.text.prose import sentences
from carnet.text.sections import HEADING, marked_lines
from carnet.text.terms import spaced_terms, stop_terms

_READ_CHARS = 12_000
_MOST_SENTENCES = 120
_LEAST_BYTES = 40
_FADING = 0.15
_GAP = "…"
_MARKUP = re.compile(r"^(?:[-*+>] |\d+[.)] |[✓✅] ?)+|\*\*|</?pasted>")
_BOLD_HEADING = re.compile(r"\*\*([^*]{1,60})\*\*:?")
_WRAPPED = re.compile(r"(?<=[^\n]{60}[\w,])\n(?=[a-z])")
_ENDED = re.compile(r"[.!?:;。…]\W*$")
_SPECIFIC = re.compile(r"`|\d|\w_\w|[a-z][A-Z]|\w\(")
_RESULT = re.compile(
    r"(?i)\b(?:solution|fix|changes?|decision|decided|result|outcome|conclusion)\b"
)
_LABEL = re.compile(r"\W*(\w+(?: \w+){0,2})\**:")
# What a word is worth: if the reader wants it, otherwise, and once it has been said.
_WANTED, _PLAIN, _REPEATED = 1.0, 0.5, 0.15
# Factors for a sentence's worth.
_IN_RESULT, _AFTER_RESULT = 2.5, 0.6
_IF_SPECIFIC, _IF_LEAD_IN, _IF_QUESTION, _IF_NEXT = 1.2, 0.7, 0.6, 1.3
# Room is left empty rather than filled with sentences below this share of the best one's worth.
_WORTH_SAYING = 0.3


class _Sentence(NamedTuple):
    text: str
    words: list[frozenset[str]]
    """The terms of each word that is no stop word. A path has many, but counts only once."""
    weight: float


def without_code(text: str) -> str:
    """Return a message's prose, or all of it if it has nothing but code."""
    prose = [line for line, in_code in marked_lines(text) if line.strip() and not in_code]
    return "\n".join(prose) or text


def summary(
    texts: Sequence[str],
    most: int,
    wanted: Collection[str] = (),
    known: Collection[str] = (),
    *,
    opening_first: bool = False,
) -> str:
    """Return sentences of the texts on one line, in at most `most` bytes. Later texts count more.

    Sentences with the `wanted` terms are preferred, and those with only `known` ones come last.
    `opening_first` prefers the first few, as for a request that goes on with details.
    """
    found = [
        sentence._replace(weight=sentence.weight * (1 + n / len(texts)))
        for n, text in enumerate(texts)
        for sentence in _sentences(text[:_READ_CHARS])
    ][-_MOST_SENTENCES:]
    said, chosen, room = set(known), dict[int, str](), most
    whole = _joined({n: sentence.text for n, sentence in enumerate(found)})
    if size(whole) <= most:
        return whole

    def worth(n: int) -> float:
        text, words, weight = found[n]
        gain = sum(
            _REPEATED if own <= said else _PLAIN if own.isdisjoint(wanted) else _WANTED
            for own in words
        )
        weight *= _IF_NEXT if n - 1 in chosen else 1
        weight /= 1 + n * _FADING * opening_first
        return weight * gain / math.sqrt(len(text) + _LEAST_BYTES)

    waiting = list(range(len(found)))
    least = _WORTH_SAYING * max(map(worth, waiting), default=0)
    while waiting and room >= _LEAST_BYTES and worth(best := max(waiting, key=worth)) >= least:
        waiting.remove(best)
        # Only the best sentence is cut, as half of another would say less than a whole one.
        text = found[best].text if chosen else clip(found[best].text, room - size(_GAP) - 2)
        if (cost := size(f"{text} {_GAP} ")) <= room:
            chosen[best], room = text, room - cost
            said.update(*found[best].words)
        waiting = [n for n in waiting if len(found[n].text) < room]
    return _joined(chosen)


def _joined(chosen: dict[int, str]) -> str:
    """Join sentences by their positions, and mark where some were left out."""
    text = ""
    for n, sentence in sorted(chosen.items()):
        if text and n - 1 not in chosen:
            text += f" {_GAP}" * (not text.endswith(_GAP))
        elif text and not _ENDED.search(text[-3:]):
            text += ";"
        text = f"{text} {sentence}".lstrip()
    return text


@lru_cache(maxsize=64)
def _sentences(text: str) -> list[_Sentence]:
    found, weight, stop = [], 1.0, stop_terms()
    for line in _WRAPPED.sub(" ", without_code(text)).split("\n"):
        heading = HEADING.fullmatch(line) or _BOLD_HEADING.fullmatch(line.strip())
        # What a report has after its result is how that was tested, and where it was saved.
        if heading:
            is_result = _RESULT.search(heading[heading.lastindex or 0][:80])
            is_part = heading.re is _BOLD_HEADING and weight == _IN_RESULT and "`" in line
            weight = _IN_RESULT if is_result or is_part else _AFTER_RESULT if weight != 1 else 1
            continue
        is_result = (label := _LABEL.match(line)) and _RESULT.search(label[1])
        for sentence in (_MARKUP.sub("", own).strip() for own in sentences(line)):
            if re.search(r"\w", sentence):
                factor = _IF_SPECIFIC if _SPECIFIC.search(sentence) else 1
                factor *= {":": _IF_LEAD_IN, "?": _IF_QUESTION}.get(sentence[-1], 1)
                words = (frozenset(spaced_terms(word).split()) - stop for word in sentence.split())
                factor *= _IN_RESULT if is_result else weight
                found.append(_Sentence(sentence, list(filter(None, words)), factor))
    return found
