"""Finding archived passages by keywords and by meaning, and scoring each one separately."""

from typing import TYPE_CHECKING, NamedTuple

from carnet.store.archive.database import Archive
from carnet.store.archive.lookup import PASSAGES, Lookup
from carnet.store.archive.reading import ArchiveFilter, StoredPassage, numbered
from carnet.store.index.scoring import Candidate, Match, Question, score
from carnet.text.terms import query_terms

if TYPE_CHECKING:
    from carnet.store.index.embedder import Embedder

_BY_KEYWORD = 50
_BY_MEANING = 50
# How many passages are chosen by their sketches, to be compared by their full vectors.
_SHORTLIST = 400
_MOST_TERMS = 32


class PassageMatch(NamedTuple):
    said: StoredPassage
    match: Match
    terms: list[str]
    vector: bytes | None


def candidates(
    archive: Archive, text: str, within: ArchiveFilter, embedder: "Embedder | None", limit: int
) -> tuple[Question, list[PassageMatch]]:
    depth = max(1, limit / 20)
    lookup, by_meaning = Lookup(archive, PASSAGES, within), None
    if embedder and embedder.identity == lookup.model and embedder.can_read(text):
        by_meaning = lookup.begin_by_meaning(embedder.begin_query(text), int(_SHORTLIST * depth))
    frequencies = lookup.frequencies(query_terms(text)[:_MOST_TERMS])
    numbers = set(lookup.by_keyword(frequencies, int(_BY_KEYWORD * depth)))
    vector, shortlist = by_meaning() if by_meaning else (None, [])
    traits = embedder.traits if embedder else None
    question = Question(text, frequencies, lookup.total, vector, traits)
    vectors: dict[int, bytes] = {}
    if vector:
        from carnet.store.index.vectors import similarities

        vectors = lookup.vectors([*numbers, *shortlist])
        nearest = sorted(zip(similarities(vector, list(vectors.values())), vectors, strict=True))
        numbers.update(n for _, n in nearest[-int(_BY_MEANING * depth) :])
    terms = lookup.terms(numbers)
    found = numbered(archive, terms)
    judged = [Candidate(said.text, terms[said.n], vectors.get(said.n)) for said in found]
    return question, [
        PassageMatch(said, match, own.terms.split(), own.vector)
        for said, own, match in zip(found, judged, score(question, judged), strict=True)
    ]
