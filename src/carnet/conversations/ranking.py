"""Ranking the conversation passages that match a search, by their scores and their context.

A later passage that corrects an earlier one is put before it.
"""

import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property

from carnet.store.archive.episode_search import EpisodeMatch
from carnet.store.archive.search import PassageMatch
from carnet.store.index.scoring import Question, dated, term_weights
from carnet.store.index.search import similarity_of
from carnet.text.dates import named_periods
from carnet.text.terms import spaced_terms

# Weigh the assistant less: it says a lot, and repeats the user's words.
_WEIGHTS = {"user": 1.0, "assistant": 0.7, "tool": 0.6}
_FROM_NEIGHBOUR = 0.3
_FROM_CONVERSATION = 0.3
_FROM_EPISODE = 0.2
# The score factor for a passage whose conversation is already among the results.
_REPEATED_CONVERSATION = 0.7

# Thresholds for deciding that a later passage changes an earlier one.
_NEARLY_AS_GOOD = 0.5
_WORTH_A_LOOK = 0.2
_ALIKE = 0.32
_REWORDED = 0.42
_REMARK_CHARS = 200
_ON_THE_SUBJECT = 0.35
_SHARED = 0.3
_FOCUS_WORDS = 16
_AROUND_WORDS = 7
_NUMBER = re.compile(r"\d+(?:[.,:]\d+)*")
_CHANGE = re.compile(
    r"\b(?:now|instead|no longer|any ?more|actually|new|scratch that|mov(?:ed?|ing)|(?:switch|chang"
    r"|updat|replac|renam|revert|increas|decreas|reduc|extend|rais|lower|reschedul|postpon)\w*)\b",
    re.IGNORECASE,
)


@dataclass(eq=False)
class Ranked:
    heard: PassageMatch
    score: float
    weights: dict[str, float]
    """The question's terms, each with its share of the total weight."""

    @cached_property
    def focus(self) -> tuple[set[str], str, int]:
        """The part of the passage that best matches the question: (terms, text, offset)."""
        words = list(re.finditer(r"\S+", self.heard.said.text))
        held = [self.weights.keys() & spaced_terms(word[0]).split() for word in words]
        windows = {
            n: set[str]().union(*held[n : n + _FOCUS_WORDS]) for n, own in enumerate(held) if own
        }
        if not windows:
            return set(), "", 0
        first = max(windows, key=lambda n: round(self.share(windows[n]), 6))
        last = max(n for n in windows if first <= n < first + _FOCUS_WORDS)
        around = words[max(first - _AROUND_WORDS, 0) : last + _AROUND_WORDS + 1]
        return windows[first], " ".join(word[0] for word in around), around[0].start()

    def share(self, terms: set[str]) -> float:
        return sum(self.weights[term] for term in terms)


def in_context(
    question: Question, found: list[PassageMatch], episodes: list[EpisodeMatch]
) -> list[Ranked]:
    least = min((match.score for match in episodes), default=0)
    weights = term_weights(question)
    own = {
        (h.said.conversation, h.said.position): h.match.score * _WEIGHTS[h.said.kind] for h in found
    }
    covered: dict[str, set[str]] = {}
    for heard in found:
        covered.setdefault(heard.said.conversation, set()).update(weights.keys() & heard.terms)
    periods, scored = named_periods(question.text), []
    for heard in found:
        conversation, position = heard.said.conversation, heard.said.position
        neighbour = max(
            own.get((conversation, position - 1), 0), own.get((conversation, position + 1), 0)
        )
        score = own[conversation, position] + _FROM_NEIGHBOUR * neighbour
        score += _FROM_CONVERSATION * sum(weights[term] for term in covered[conversation])
        around = (match.score for match in episodes if match.episode.has(heard.said))
        score += _FROM_EPISODE * (next(around, least) - least)
        if periods and 0 < heard.said.time < 3e10:
            day = datetime.fromtimestamp(heard.said.time, UTC).isoformat()
            score = dated(score, max(period.fit(day) for period in periods))
        scored.append(Ranked(heard, score, weights))
    return scored


def best_first(scored: list[Ranked], limit: int) -> list[Ranked]:
    """Choose up to `limit` passages: the best of each exchange (a prompt and its replies).

    Any room that is left goes to the other speaker's best passage in each exchange.
    """
    waiting = [ranked for ranked in scored if ranked.heard.match.strength != "none"]
    chosen: list[Ranked] = []
    others: list[Ranked] = []
    while waiting and len(chosen) < limit:
        shown = {ranked.heard.said.conversation for ranked in chosen}
        best = max(
            waiting,
            key=lambda r: (
                r.score * (_REPEATED_CONVERSATION if r.heard.said.conversation in shown else 1),
                _when(r),
            ),
        )
        chosen.append(best)
        passage = best.heard.said
        beside = [r for r in waiting if _exchange(r) == _exchange(best)]
        replies = (r for r in beside if (r.heard.said.kind == "user") != (passage.kind == "user"))
        others += sorted(replies, key=lambda r: -r.score)[:1]
        waiting = [
            r
            for r in waiting
            if _exchange(r) != _exchange(best) and r.heard.said.text != passage.text
        ]
    return (chosen + others)[:limit]


def changes_first(best: list[Ranked], spare: list[Ranked], question: str) -> list[Ranked]:
    """Reorder search results so that a later passage comes before an earlier one that it corrects.

    A passage from `spare` is added if it corrects the top result, and inherits that result's match.
    """
    asked, waiting, ordered = set(_NUMBER.findall(question)), list(best), []

    def place(earlier: Ranked) -> None:
        waiting.remove(earlier)
        while later := next((r for r in waiting if _changes(r, earlier, asked)), None):
            place(later)
        ordered.append(earlier)

    for first in best[:1]:
        changes = (r for r in spare if _changes(r, first, asked))
        if (later := next(changes, None)) and later not in best:
            ordered.append(replace(later, heard=later.heard._replace(match=first.heard.match)))
    while waiting:
        place(waiting[0])
    return ordered


def remarks(scored: list[Ranked]) -> list[Ranked]:
    """The user's short passages that say that something has changed, latest first."""
    short = (
        r for r in scored if r.heard.said.kind == "user" and len(r.heard.said.text) < _REMARK_CHARS
    )
    telling = (r for r in short if r.heard.match.keywords and _CHANGE.search(r.heard.said.text))
    return sorted(telling, key=_when, reverse=True)


def _exchange(ranked: Ranked) -> tuple[str, int]:
    return ranked.heard.said.conversation, ranked.heard.said.exchange


def _when(ranked: Ranked) -> tuple[float, int]:
    return ranked.heard.said.time, ranked.heard.said.n


def _changes(later: Ranked, earlier: Ranked, asked: set[str]) -> bool:
    kinds, merit = (
        (later.heard.said.kind, earlier.heard.said.kind),
        later.score / max(earlier.score, 1e-9),
    )
    likeness = similarity_of(later.heard.vector, earlier.heard.vector) or _ALIKE
    if _when(later) <= _when(earlier) or "tool" in kinds or likeness < _ALIKE:
        return False
    if _exchange(later) == _exchange(earlier):
        return False
    (old_terms, old, _), (new_terms, new, _) = earlier.focus, later.focus
    # A short remark has one subject, so similarity is stronger evidence than for a paragraph.
    are_remarks = kinds[0] == "user" and all(
        len(r.heard.said.text) < _REMARK_CHARS for r in (later, earlier)
    )
    if (
        are_remarks
        and merit >= _NEARLY_AS_GOOD
        and likeness >= _REWORDED
        and old_terms <= new_terms
    ):
        return True
    subject, shared = earlier.share(old_terms), earlier.share(old_terms & new_terms)
    if not shared or (
        not are_remarks and (subject < _ON_THE_SUBJECT or shared < _SHARED * subject)
    ):
        return False
    old_values, new_values = (set(_NUMBER.findall(text)) - asked for text in (old, new))
    is_changed = (old_values and new_values - old_values) or _CHANGE.search(new)
    return bool(is_changed) and merit >= (_WORTH_A_LOOK if are_remarks else _NEARLY_AS_GOOD)
