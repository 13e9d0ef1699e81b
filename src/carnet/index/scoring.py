"""Rank candidate sections by meaning and keywords, and say how far each can be trusted."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from carnet.index.embedder import QueryEmbedding

Strength = Literal["strong", "weak", "none"]


@dataclass(frozen=True)
class Question:
    """A query, with how many of the index's `sections` hold each of its terms."""

    text: str
    frequencies: dict[str, int]
    sections: int
    embedding: QueryEmbedding | None


@dataclass(frozen=True)
class Candidate:
    """A section that might answer. `cosine` and `tokens` are None until it is embedded."""

    terms: list[str]
    cosine: float | None
    tokens: bytes | None


@dataclass(frozen=True)
class Match:
    """A candidate's score, and the two kinds of evidence behind it."""

    score: float
    strength: Strength
    meaning: float
    keywords: float


def score(question: Question, candidates: Sequence[Candidate]) -> list[Match]:
    """Judge each candidate, in the order given."""
    weights = {
        term: math.log((question.sections + 1) / (count + 0.5))
        for term, count in question.frequencies.items()
    }
    total = sum(weights.values()) or 1.0
    matches = []
    for candidate in candidates:
        keywords = sum(weights[term] for term in weights.keys() & candidate.terms) / total
        meaning = keywords if candidate.cosine is None else candidate.cosine
        value = meaning + 0.3 * keywords
        strength: Strength = "strong" if value > 0.4 else "weak" if value > 0.15 else "none"
        matches.append(Match(value, strength, meaning, keywords))
    return matches
