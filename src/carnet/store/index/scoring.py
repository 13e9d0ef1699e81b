"""Rank candidate sections by meaning and keywords, and say how far each can be trusted."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from carnet.store.index.models import ModelTraits
from carnet.text.terms import identifier_terms, is_unspaced, name_terms, terms

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from carnet.store.index.embedder import QueryEmbedding

Strength = Literal["strong", "weak", "none"]

# BM25's usual constants.
_SATURATION = 1.2
_LENGTH_WEIGHT = 0.75

# Any two texts on a topic align this well, so only the excess tells them apart.
_CHANCE_ALIGNMENT = 0.35
_ALIGNMENT_WEIGHT = 2.0
_BLANDNESS_WEIGHT = 0.5
_KEYWORD_WEIGHT = 0.5
# A share of the score, so that the right date cannot make up for the wrong subject.
_DATE_BONUS = 0.4
# This many sections' words fit the processor's cache, and are too few for BLAS to start threads.
_ALIGNED_AT_ONCE = 12

# A question that names something no section mentions is probably about something else.
_UNKNOWN_NAME_MARGIN = 0.15
# Thresholds for coverage, the share of the question's keywords that a section holds.
_STRONG_COVERAGE = 0.6
_WEAK_COVERAGE = 0.45
# Shares of the best candidate's closeness and score that the others need to count as matches.
_RUNNER_UP = 0.55
_TAIL = 0.25


@dataclass(frozen=True)
class Question:
    """A search query, with the index's number of `sections` and how many contain each term."""

    text: str
    frequencies: dict[str, int]
    sections: int
    embedding: QueryEmbedding | None

    @property
    def is_multilingual(self) -> bool:
        return bool(self.embedding and self.embedding.traits.is_multilingual)

    @cached_property
    def word_rarities(self) -> NDArray[np.float32]:
        """The inverse document frequency of each word in the query's embedding."""
        import numpy as np

        words = self.embedding.words if self.embedding else []
        return np.array(
            [_rarity(_document_frequency(w, self), self.sections) for w in words], np.float32
        )


@dataclass(frozen=True)
class Candidate:
    """A section that may match a query. `cosine` and `tokens` are None until it is embedded."""

    terms: list[str]
    cosine: float | None
    tokens: bytes | None
    focused: float | None = None
    """The cosine with the query's rare words weighted most. It affects rank, but not strength."""
    whole: float | None = None
    """The cosine with the whole query, stop words included, which finds paraphrases."""
    blandness: float = 0.0
    """How much more than average the section resembles the other candidates. It lowers the rank.

    Such a generic section would be close to any query on the topic.
    """


@dataclass(frozen=True)
class Match:
    """How well a section matches a query: overall, and by meaning and keywords separately."""

    score: float
    strength: Strength
    meaning: float
    keywords: float


@dataclass(frozen=True)
class _Evidence:
    score: float
    meaning: float
    keywords: float
    coverage: float
    closeness: float | None
    has_identifier: bool
    is_illegible: bool


def score(question: Question, candidates: Sequence[Candidate]) -> list[Match]:
    """Score each candidate section against the query, and return the matches in the same order."""
    if not candidates:
        return []
    evidence = _evidence_for(question, candidates)
    strong, weak = _closeness_thresholds(question)
    closest = max(item.closeness or 0.0 for item in evidence)
    if closest >= weak:
        weak = _RUNNER_UP * min(closest, strong)
    # In another language all words are unknown, and German gives every noun a capital.
    is_foreign = question.is_multilingual and 2 * sum(
        map(bool, question.frequencies.values())
    ) < len(question.frequencies)
    if not is_foreign and any(
        question.frequencies.get(name) == 0 for name in name_terms(question.text)
    ):
        strong += _UNKNOWN_NAME_MARGIN
    floor = _TAIL * max(item.score for item in evidence)
    return [
        Match(
            item.score,
            _strength(item, strong, weak) if item.score >= floor else "none",
            item.meaning,
            item.keywords,
        )
        for item in evidence
    ]


def dated(score: float, fit: float) -> float:
    """Return a memory's score, raised by how well its date fits a time that the query names."""
    return score * (1 + _DATE_BONUS * fit)


def _closeness_thresholds(question: Question) -> tuple[float, float]:
    """Return the least similarity for a strong and for a weak match.

    Both rise with the size of the index, since a larger one has closer matches by chance.
    """
    traits = question.embedding.traits if question.embedding else ModelTraits()
    decades = math.log10(max(question.sections, 1) / 100)
    # That rise is steep over the first few sections, then flattens.
    rises = (0.03, 0.06) if decades < 0 else (0.02, 0.02)
    return traits.strong + rises[0] * decades, traits.weak + rises[1] * decades


def _strength(item: _Evidence, strong: float, weak: float) -> Strength:
    # In a language that the model cannot read, words are all that there is to go by.
    enough = _WEAK_COVERAGE if item.is_illegible else _STRONG_COVERAGE
    if item.has_identifier or item.coverage >= enough:
        return "strong"
    if item.closeness is None:
        # With no meaning to say otherwise, any shared keyword is worth showing.
        return "weak" if item.coverage > 0 else "none"
    if item.closeness >= strong:
        return "strong"
    return "weak" if item.closeness >= weak or item.coverage >= _WEAK_COVERAGE else "none"


def _evidence_for(question: Question, candidates: Sequence[Candidate]) -> list[_Evidence]:
    weights = term_weights(question)
    identifiers = set(identifier_terms(question.text))
    phrase = terms(question.text)
    mean_length = sum(len(candidate.terms) for candidate in candidates) / len(candidates) or 1.0
    legibility = question.embedding.legibility if question.embedding else 0.0

    is_illegible = bool(question.embedding) and not legibility and not question.text.isascii()
    evidence = []
    for candidate, alignment in zip(candidates, _alignments(question, candidates), strict=True):
        held = weights.keys() & candidate.terms
        coverage = math.fsum(weights[term] for term in held)
        keywords = math.fsum(
            weights[term] * _saturated(term, candidate.terms, mean_length) for term in held
        )
        closeness = None
        if candidate.cosine is not None and candidate.tokens and legibility:
            meaning = _meaning(candidate.focused or candidate.cosine, alignment)
            closeness = (3 * candidate.cosine + alignment) / 4 * min(1.0, legibility + 0.25)
        else:
            # Estimate the meaning score from the keywords, to rank with the embedded sections.
            meaning = _meaning(0.25 + 0.4 * keywords, 0.25 + 0.5 * keywords) if held else 0.0
        if closeness is not None:
            total = _rank(candidate, alignment) + _KEYWORD_WEIGHT * keywords
        else:
            total = meaning + _KEYWORD_WEIGHT * keywords**2
        total += _quoted_share(phrase, candidate.terms)
        evidence.append(
            _Evidence(
                total,
                meaning,
                keywords,
                coverage,
                closeness,
                bool(held & identifiers),
                is_illegible,
            )
        )
    return evidence


def _rank(candidate: Candidate, alignment: float) -> float:
    cosine = sum(way or candidate.cosine or 0 for way in (candidate.focused, candidate.whole)) / 2
    aligned = max(0.0, alignment - _CHANCE_ALIGNMENT)
    return cosine + aligned - _BLANDNESS_WEIGHT * candidate.blandness


def _meaning(cosine: float, alignment: float) -> float:
    return cosine + _ALIGNMENT_WEIGHT * max(0.0, alignment - _CHANCE_ALIGNMENT)


def _rarity(frequency: int, sections: int) -> float:
    """Inverse document frequency, padded so that a term in a tiny index is not called common."""
    return math.log((max(sections, frequency) + 10) / (frequency + 0.5))


def term_weights(question: Question) -> dict[str, float]:
    """Return each query term's weight: its inverse document frequency, scaled to a sum of 1."""
    rarities = {
        term: _rarity(frequency, question.sections)
        for term, frequency in question.frequencies.items()
    }
    for term, frequency in question.frequencies.items():
        if not frequency and is_unspaced(term):
            # Most pairs of characters that appear nowhere straddle two words.
            rarities[term] /= 4
    total = sum(rarities.values())
    return {term: rarity / total for term, rarity in rarities.items()}


def _saturated(term: str, section: list[str], mean_length: float) -> float:
    """BM25's term frequency: 1 for a single mention in a section of average length."""
    count = section.count(term)
    length = 1 - _LENGTH_WEIGHT + _LENGTH_WEIGHT * len(section) / mean_length
    return count * (_SATURATION + 1) / (count + _SATURATION * length)


def _quoted_share(phrase: list[str], section: list[str]) -> float:
    """Return the share of a section's words that the query quotes, if it has the whole query.

    The words must be in the same order, stop words included. Otherwise the share is 0.
    """
    if phrase and phrase[0] in section and f" {' '.join(phrase)} " in f" {' '.join(section)} ":
        return len(phrase) / len(section)
    return 0.0


def _alignments(question: Question, candidates: Sequence[Candidate]) -> list[float]:
    """Return for each section how well its words match the query's words in meaning.

    Each query word is paired with the section's closest word, and rare words count most.
    """
    embedding = question.embedding
    if embedding is None or not embedding.words:
        return [0.0] * len(candidates)
    import numpy as np
    import simsimd

    rarities = question.word_rarities
    dimensions = embedding.word_vectors.shape[1]
    width = (dimensions + 7) // 8
    # The signs of a unit vector keep sqrt(2 / pi) of its length along itself.
    words = (embedding.word_vectors / math.sqrt(dimensions * 2 / math.pi)).astype(np.float32)
    offsets = words.sum(axis=1)

    closest = np.zeros((len(candidates), len(words)), dtype=np.float32)
    signs = [
        (n, c.tokens) for n, c in enumerate(candidates) if c.tokens and not len(c.tokens) % width
    ]
    for first in range(0, len(signs), _ALIGNED_AT_ONCE):
        rows, blobs = zip(*signs[first : first + _ALIGNED_AT_ONCE], strict=True)
        packed = np.frombuffer(b"".join(blobs), dtype=np.uint8).reshape(-1, width)
        bits = np.unpackbits(packed, axis=1, count=dimensions).astype(np.float32)
        starts = np.cumsum([0, *(len(blob) // width for blob in blobs[:-1])])
        # Not numpy's product: that wakes OpenBLAS's threads, which then spin on the other cores.
        dots = np.asarray(simsimd.cdist(bits, words, metric="dot", out_dtype="float32"))
        closest[list(rows)] = 2 * np.maximum.reduceat(dots, starts) - offsets
    alignments: list[float] = (closest @ rarities / rarities.sum()).tolist()
    return alignments


def _document_frequency(word: str, question: Question) -> int:
    """Return how many sections contain a word of the query, or 0 if that was not looked up."""
    return min((question.frequencies.get(term, 0) for term in terms(word)), default=0)
