"""Finding archived passages by keywords and by meaning, and scoring each one separately."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, NamedTuple

from carnet.store.archive.database import Archive
from carnet.store.archive.reading import AMONG, ArchiveFilter, StoredPassage, numbered
from carnet.store.index.scoring import Candidate, Match, Question, score
from carnet.store.parallel import in_thread
from carnet.text.terms import query_terms

if TYPE_CHECKING:
    from carnet.store.archive.sketches import Sketches
    from carnet.store.index.embedder import Embedder

_BY_KEYWORD = 50
_BY_MEANING = 50
# How many passages are chosen by their sketches, to be compared by their full vectors.
_SHORTLIST = 400
_MOST_TERMS = 32
# FTS5 scores every passage that holds any term, so the commonest terms are left out of the look-up.
_MOST_POSTINGS = 3000
# Counting a common term reads all of its postings, and its count matters only roughly.
_COMMON = 200
_MOST_COUNTS = 20_000


class PassageMatch(NamedTuple):
    said: StoredPassage
    match: Match
    terms: list[str]
    vector: bytes | None


@dataclass
class _Loaded:
    """An in-memory search cache for one archive, valid until something is deleted from it."""

    counts: dict[str, tuple[int, int]] = field(default_factory=dict)
    """For each common term: (passages that had it, all passages), as of when it was counted."""

    @cached_property
    def sketches(self) -> "Sketches":
        from carnet.store.archive.sketches import Sketches

        return Sketches()


@lru_cache(maxsize=2)
def _loaded(epoch: bytes) -> _Loaded:
    return _Loaded()


def candidates(
    archive: Archive, text: str, within: ArchiveFilter, embedder: "Embedder | None", limit: int
) -> tuple[Question, list[PassageMatch]]:
    depth = max(1, limit / 20)
    [(epoch, total, model)] = archive.rows("SELECT epoch, passages, model FROM totals")
    loaded, by_meaning = _loaded(epoch), None
    if embedder and embedder.identity == model and embedder.can_read(text):
        # Search by meaning on another core, while this one looks up the keywords.
        scanner = loaded.sketches.scanner(archive, within, int(_SHORTLIST * depth))
        by_meaning = _begin(embedder.begin_query(text), scanner)
    frequencies = {
        t: _passages_with(archive, loaded, t, total) for t in query_terms(text)[:_MOST_TERMS]
    }
    numbers = set(_by_keyword(archive, frequencies, within, int(_BY_KEYWORD * depth)))
    vector, shortlist = by_meaning() if by_meaning else (None, [])
    question = Question(text, frequencies, total, vector, embedder.traits if embedder else None)
    vectors: dict[int, bytes] = {}
    if vector:
        from carnet.store.index.vectors import similarities

        sql = f"SELECT passage, vector FROM vectors WHERE passage {AMONG}"
        vectors = dict(archive.rows(sql, (json.dumps([*numbers, *shortlist]),)))
        nearest = sorted(zip(similarities(vector, list(vectors.values())), vectors, strict=True))
        numbers.update(n for _, n in nearest[-int(_BY_MEANING * depth) :])
    sql = f"SELECT rowid, terms FROM words WHERE rowid {AMONG}"
    terms = dict(archive.rows(sql, (json.dumps(list(numbers)),)))
    found = numbered(archive, terms)
    judged = [Candidate(said.text, terms[said.n], vectors.get(said.n)) for said in found]
    return question, [
        PassageMatch(said, match, own.terms.split(), own.vector)
        for said, own, match in zip(found, judged, score(question, judged), strict=True)
    ]


def _begin(
    embedded: Callable[[], bytes], nearest: Callable[[bytes], list[int]]
) -> Callable[[], tuple[bytes, list[int]]]:
    return in_thread(lambda: (vector := embedded(), nearest(vector)))


def _passages_with(archive: Archive, loaded: _Loaded, term: str, total: int) -> int:
    count, then = loaded.counts.get(term, (0, 0))
    if not then <= total < then * 1.1:
        count = archive.value("SELECT doc FROM vocabulary WHERE term = ?", (term,)) or 0
        if count >= _COMMON and len(loaded.counts) < _MOST_COUNTS:
            loaded.counts[term] = count, total
    return count


def _by_keyword(
    archive: Archive, frequencies: dict[str, int], within: ArchiveFilter, most: int
) -> list[int]:
    waiting = sorted(
        (term for term in frequencies if frequencies[term]), key=frequencies.__getitem__
    )
    inside, parameters = within.condition("conversation", "time", "time")
    # Sort first, so that only the best few passages have to be read to apply the filter.
    sql = (
        "SELECT n FROM (SELECT rowid AS found FROM words WHERE words MATCH ? ORDER BY {} LIMIT -1)"
        f" CROSS JOIN passages ON n = found WHERE {inside} LIMIT ?"
    )
    found: list[int] = []
    # The rare terms may all be in other projects, and then the next ones get their turn.
    while waiting and len(found) < most / 2:
        terms = [waiting.pop(0)]
        postings = frequencies[terms[0]]
        if postings > _MOST_POSTINGS:
            # No term is rare, so take the latest passages that have two of them, or else one.
            others = " OR ".join(f'"{term}"' for term in waiting[:3])
            match, order = f'"{terms[0]}"' + f" AND ({others})" * bool(others), "rowid DESC"
        else:
            while waiting and (postings := postings + frequencies[waiting[0]]) <= _MOST_POSTINGS:
                terms.append(waiting.pop(0))
            match, order = " OR ".join(f'"{term}"' for term in terms), "bm25(words)"
        found += [n for (n,) in archive.rows(sql.format(order), [match, *parameters, most])]
    return found
