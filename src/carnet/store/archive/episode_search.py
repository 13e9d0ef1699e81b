"""Finding the episodes that a task or a question is about, and saying how sure that is.

Unlike a passage, an episode is compared with a whole prompt, which may have two words or five
hundred. Its score is the mean similarity of its task and its outcome to the prompt, plus BM25 over
those, the user's other words and its files' names. docs/benchmarks.md says how it was weighted.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from carnet.store.archive import episodes
from carnet.store.archive.database import Archive
from carnet.store.archive.episodes import StoredEpisode
from carnet.store.archive.lookup import EPISODES, Lookup
from carnet.store.archive.reading import ArchiveFilter
from carnet.store.index.scoring import saturated
from carnet.text.terms import query_terms, stop_terms, symbol_terms

if TYPE_CHECKING:
    from carnet.store.index.embedder import Embedder

_BY_KEYWORD = 15
_BY_MEANING = 25
_SHORTLIST = 150
_MOST_TERMS = 160
# As if every question had this many more rare words that match nothing. Otherwise any episode with
# the words "add" and "docstring" would be a perfect match for "add a docstring".
_PADDING = 5
# A function or a file that so few episodes have is a strong sign, unless it is one of a traceback's
# many names.
_RARE, _FEW_NAMES, _NAME_BONUS = 2, 3, 0.2
# The background is the mean score at these ranks: close, but too many to be the same task.
_BACKGROUND = slice(4, 20)
# What a rank counts for that a small archive cannot fill.
_USUAL_SCORE = 0.2


class _Weights(NamedTuple):
    """What keywords count for beside the similarity, and what the background takes off."""

    keywords: float
    background: float


_FOR_A_TEXT = _Weights(keywords=1.4, background=0.7)
_FOR_AN_EPISODE = _Weights(keywords=2, background=1)

_ByMeaning = Callable[[], tuple[bytes, list[int]]]


class EpisodeMatch(NamedTuple):
    episode: StoredEpisode
    score: float
    confidence: float
    """The score, less a share of what other episodes score too."""
    vector: bytes | None
    terms: str


def matches(
    archive: Archive, text: str, within: ArchiveFilter, embedder: "Embedder | None"
) -> list[EpisodeMatch]:
    """Return the episodes that are closest to a text, the best first."""
    lookup, by_meaning = Lookup(archive, EPISODES, within), None
    if lookup.total and embedder and embedder.identity == lookup.model and embedder.can_read(text):
        embedded = embedder.begin_query(text)
        # Doubled, its similarity to an episode is the mean of those to the task and the outcome.
        by_meaning = lookup.begin_by_meaning(lambda: embedded() * 2, _SHORTLIST)
    return _ranked(archive, lookup, query_terms(text), by_meaning, _FOR_A_TEXT, symbol_terms(text))


def alike(archive: Archive, match: EpisodeMatch, within: ArchiveFilter) -> list[EpisodeMatch]:
    """Return the episodes that are closest to another one, the best first."""
    lookup, vector = Lookup(archive, EPISODES, within), match.vector
    by_meaning = lookup.begin_by_meaning(lambda: vector, _SHORTLIST) if vector else None
    counts = Counter(term for term in match.terms.split() if term not in stop_terms())
    terms = [term for term, _ in counts.most_common()]
    found = _ranked(archive, lookup, terms, by_meaning, _FOR_AN_EPISODE)
    return [other for other in found if other.episode != match.episode]


def _ranked(
    archive: Archive,
    lookup: Lookup,
    asked: list[str],
    by_meaning: _ByMeaning | None,
    weights: _Weights,
    symbols: Sequence[str] = (),
) -> list[EpisodeMatch]:
    frequencies = lookup.frequencies(asked[:_MOST_TERMS])
    numbers = lookup.by_keyword(frequencies, _BY_KEYWORD)
    terms, vectors, meanings = lookup.terms(numbers), {}, {}
    if by_meaning:
        from carnet.store.index.vectors import similarities

        vector, shortlist = by_meaning()
        vectors = lookup.vectors([*numbers, *shortlist])
        meanings = dict(zip(vectors, similarities(vector, list(vectors.values())), strict=True))
        terms |= lookup.terms(sorted(meanings, key=meanings.__getitem__)[-_BY_MEANING:])
    found = episodes.latest(archive, lookup.within, among=terms)
    by_keywords = _bm25(frequencies, lookup.total, [terms[own.n] for own in found])
    rare = {f" {term} " for term in symbols if 0 < frequencies.get(term, 0) <= _RARE}

    def named(text: str) -> float:
        shared = sum(term in f" {text} " for term in rare)
        return _NAME_BONUS * min(shared * _FEW_NAMES / len({*symbols}), 1) if shared else 0

    scores = [
        meanings.get(own.n, 0) + weights.keywords * bm25 + named(terms[own.n])
        for own, bm25 in zip(found, by_keywords, strict=True)
    ]
    others = [*sorted(scores, reverse=True), *[_USUAL_SCORE] * _BACKGROUND.stop][_BACKGROUND]
    background = weights.background * sum(others) / len(others)
    judged = (
        EpisodeMatch(own, score, score - background, vectors.get(own.n), terms[own.n])
        for own, score in zip(found, scores, strict=True)
    )
    return sorted(judged, key=lambda match: -match.score)


def _bm25(frequencies: dict[str, int], total: int, texts: list[str]) -> list[float]:
    """BM25, on a scale where a text that has each of a long question's terms once scores 1."""
    rarest = math.log((total + 10) / 0.5)
    rarities = {
        term: math.log((max(total, count) + 10) / (count + 0.5)) / rarest
        for term, count in frequencies.items()
    }
    split, whole = [text.split() for text in texts], sum(rarities.values()) + _PADDING
    mean_length = sum(map(len, split)) / max(len(split), 1) or 1.0
    return [
        sum(
            rarities[term] * saturated(count, len(terms) / mean_length)
            for term, count in Counter(filter(rarities.__contains__, terms)).items()
        )
        / whole
        for terms in split
    ]
