"""Score texts against a question by meaning and keywords, and say how far each can be trusted.

Memories' sections, conversations' passages and capabilities' actions are all scored here.
Similarity is the cosine, rescaled so that unrelated texts have 0 and equal ones 1 with any model.
docs/benchmarks.md has what each term of the score is worth.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from carnet.store.index.models import ModelTraits
from carnet.text.identifiers import Agreement, agreement, identifiers
from carnet.text.terms import is_unspaced, spaced_terms, symbol_terms

Strength = Literal["strong", "weak", "none"]

# BM25's usual constants.
_SATURATION = 1.2
_LENGTH_WEIGHT = 0.75

_IDENTIFIER_BONUS = 0.2
# A share of the score, so that the right date cannot make up for the wrong subject.
_DATE_BONUS = 0.4
# With fewer candidates than this, the missing ones count as unrelated texts.
_USUAL_CANDIDATES = 40
_MOST_ANSWERS = 10

_COVERAGE_CONFIDENCE = 0.3
_BACKGROUND_WEIGHT = 0.3
# A question that is mostly a ticket which no text has is not answered by one on a similar topic.
_UNKNOWN_IDENTIFIER_MARGIN = 0.4
# Shares of the confidence for a strong match: for a weak one, and for a weak one beside a better.
_WEAK = 0.6
_RUNNER_UP = 0.3
# Thresholds for coverage, the share of the question's keywords that a text holds.
_STRONG_COVERAGE = 0.6
_WEAK_COVERAGE = 0.45
# The share of the best candidate's score that the others need to count as matches.
_TAIL = 0.2


class Weights(NamedTuple):
    """What the terms of a score count for, beside the similarity."""

    coverage: float
    blandness: float


FOR_PROSE = Weights(coverage=1.0, blandness=0.6)
FOR_ACTIONS = Weights(coverage=0.2, blandness=0.0)
"""One API's actions share most of their words, and the right one is usually the plainest."""


@dataclass(frozen=True)
class Question:
    """A search query, with the number of `texts` that are searched and how many hold each term."""

    text: str
    frequencies: dict[str, int]
    texts: int
    vector: bytes | None = None
    traits: ModelTraits | None = None
    """The embedding model's traits, if there is a model. It has no `vector` for some scripts."""


class Candidate(NamedTuple):
    """A text that may match a question. `vector` is None until it is embedded."""

    text: str
    terms: str
    vector: bytes | None


class Match(NamedTuple):
    """How well a text matches a question: overall, and by similarity and BM25 separately."""

    score: float
    strength: Strength
    meaning: float
    keywords: float
    margin: float | None = None
    """How far its confidence is above the threshold for `strong`. None without vectors."""

    def is_clear(self, least_margin: float) -> bool:
        """Whether the match is strong by so much that it can be given without being asked for."""
        return self.strength == "strong" and (self.margin is None or self.margin >= least_margin)


class _Words(NamedTuple):
    """What a candidate's words show."""

    bm25: float
    coverage: float
    quoted: float
    has_symbol: bool
    identifiers: Agreement


def score(
    question: Question, candidates: Sequence[Candidate], weights: Weights = FOR_PROSE
) -> list[Match]:
    """Score each candidate against the question, and return the matches in the same order."""
    if not candidates:
        return []
    words = _compare_words(question, candidates)
    similarity, blandness = _compare_meanings(question, candidates)
    scores, meanings = [], []
    for n, own in enumerate(words):
        # Without a vector, estimate the similarity from the keywords, to rank among the others.
        meanings.append(similarity.get(n, (0.1 + 0.3 * own.bm25) * bool(own.coverage)))
        scores.append(
            meanings[n]
            - weights.blandness * blandness.get(n, 0)
            # Squared, so that one word that is shared by chance counts for little.
            + weights.coverage * own.coverage**2
            + _IDENTIFIER_BONUS * (own.identifiers == "exact")
            + own.quoted
        )
    # A text that the question quotes scores far above 1, and says nothing against the others.
    floor = _TAIL * min(max(scores), 1)
    verdicts = _judge(question, words, similarity)
    return [
        Match(total, strength if total >= floor else "none", meaning, own.bm25, margin)
        for total, meaning, own, (strength, margin) in zip(
            scores, meanings, words, verdicts, strict=True
        )
    ]


def dated(score: float, fit: float) -> float:
    """Return a memory's score, raised by how well its date fits a time that the query names."""
    return score * (1 + _DATE_BONUS * fit)


def term_weights(question: Question) -> dict[str, float]:
    """Return each query term's weight: its inverse document frequency, scaled to a sum of 1."""
    rarities = {}
    for term, frequency in question.frequencies.items():
        # Padded, so that a term in a tiny index is not called common.
        rarity = math.log((max(question.texts, frequency) + 10) / (frequency + 0.5))
        # Most pairs of Chinese characters that appear nowhere straddle two words.
        rarities[term] = rarity / 4 if not frequency and is_unspaced(term) else rarity
    total = sum(rarities.values())
    return {term: rarity / total for term, rarity in rarities.items()}


def saturated(count: int, length: float) -> float:
    """BM25's weight for a term that is `count` times in a text of `length` times the mean."""
    damping = _SATURATION * (1 - _LENGTH_WEIGHT + _LENGTH_WEIGHT * length)
    return count * (_SATURATION + 1) / (count + damping)


def _compare_words(question: Question, candidates: Sequence[Candidate]) -> list[_Words]:
    weights, symbols = term_weights(question), set(symbol_terms(question.text))
    phrase, asked = spaced_terms(question.text).split(), identifiers(question.text)
    texts = [candidate.terms.split() for candidate in candidates]
    mean_length = sum(map(len, texts)) / len(texts) or 1.0
    found = []
    for candidate, text in zip(candidates, texts, strict=True):
        held = weights.keys() & text
        bm25 = coverage = 0.0
        for term in sorted(held):
            bm25 += weights[term] * saturated(text.count(term), len(text) / mean_length)
            coverage += weights[term]
        quoted = _quoted_share(phrase, text) if len(held) == len(weights) else 0.0
        named = agreement(asked, candidate.text) if asked else "silent"
        found.append(_Words(bm25, coverage, quoted, not symbols.isdisjoint(held), named))
    return found


def _quoted_share(phrase: list[str], text: list[str]) -> float:
    """Return the share of a text's words that the question quotes, if it has the whole question.

    The words must be in the same order, stop words included. Otherwise the share is 0.
    """
    is_quoted = phrase and f" {' '.join(phrase)} " in f" {' '.join(text)} "
    return len(phrase) / len(text) if is_quoted else 0.0


def _compare_meanings(
    question: Question, candidates: Sequence[Candidate]
) -> tuple[dict[int, float], dict[int, float]]:
    """Return, by position, each embedded candidate's similarity to the question and its blandness.

    Blandness is how much more than average a candidate resembles the other candidates. Such a text
    is close to any question on their topic.
    """
    embedded = {n: own.vector for n, own in enumerate(candidates) if own.vector}
    if not (question.vector and embedded):
        return {}, {}
    from carnet.store.index.vectors import similarities, total_similarities

    vectors = list(embedded.values())
    similarity = dict(zip(embedded, similarities(question.vector, vectors), strict=True))
    totals, others = total_similarities(vectors), max(len(vectors), _USUAL_CANDIDATES) - 1
    mean = sum(totals) / len(totals)
    return similarity, {n: (own - mean) / others for n, own in zip(embedded, totals, strict=True)}


def _judge(
    question: Question, words: list[_Words], similarity: dict[int, float]
) -> list[tuple[Strength, float | None]]:
    """Judge each candidate by its confidence: similarity and coverage, less the background.

    The background is the similarity of the texts that are close but are too many to be answers.
    It is higher in a large index, where something is close to any question.
    """
    also_close = sorted(similarity.values(), reverse=True)[_MOST_ANSWERS:_USUAL_CANDIDATES]
    background = sum(max(own, 0) for own in also_close) / (_USUAL_CANDIDATES - _MOST_ANSWERS)
    confidence = {
        n: own
        + _COVERAGE_CONFIDENCE * words[n].coverage ** 2
        + _IDENTIFIER_BONUS * (words[n].identifiers == "exact" or words[n].has_symbol)
        - _BACKGROUND_WEIGHT * background
        for n, own in similarity.items()
    }
    strong = (question.traits or ModelTraits()).strong
    weak = strong * (_RUNNER_UP if max(confidence.values(), default=0) >= _WEAK * strong else _WEAK)
    strong += _UNKNOWN_IDENTIFIER_MARGIN * _unknown_identifiers(question)
    # In a script that the model cannot read, words are all that there is to go by.
    is_illegible = question.traits and not question.vector
    enough = _WEAK_COVERAGE if is_illegible else _STRONG_COVERAGE

    def strength(own: _Words, confidence: float | None) -> Strength:
        is_named = own.has_symbol or own.identifiers == "exact" or own.coverage >= enough
        if is_named or (confidence is not None and confidence >= strong):
            return "weak" if own.identifiers == "other" else "strong"
        if confidence is None:
            # With no meaning to say otherwise, any shared keyword is worth showing.
            return "weak" if own.coverage else "none"
        return "weak" if confidence >= weak or own.coverage >= _WEAK_COVERAGE else "none"

    margins = {n: own - strong for n, own in confidence.items()}
    return [(strength(own, confidence.get(n)), margins.get(n)) for n, own in enumerate(words)]


def _unknown_identifiers(question: Question) -> float:
    """Return the share of a question's keywords, by weight, that are identifiers no text has."""
    if not identifiers(question.text):
        return 0.0
    return sum(
        weight
        for term, weight in term_weights(question).items()
        if not question.frequencies[term] and any(map(str.isdigit, term))
    )
