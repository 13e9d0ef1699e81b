"""Finding the sections that may answer a question, by keywords and by meaning, and ranking them."""

import heapq
import json
import math
import threading
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from carnet.model.memory import Memory
from carnet.store.index.database import Database
from carnet.store.index.files import Files, Visibility
from carnet.store.index.scoring import Candidate, Match, Question, dated, score, term_weights
from carnet.store.index.sections import StoredEmbedding, backlog
from carnet.store.parallel import in_thread
from carnet.text.dates import named_periods
from carnet.text.sections import split_sections
from carnet.text.terms import query_terms

if TYPE_CHECKING:
    from carnet.store.index.embedder import Embedder
    from carnet.store.index.vectors import Scan, Vectors

_BY_MEANING = 40
_BY_KEYWORD = 20
_NEIGHBOURS = 8
_MOST_TERMS = 64
# FTS5 scores every section that holds any term, so the commonest terms are left out of the
# look-up once the rarer ones reach this many sections. They still count in the ranking.
_MOST_POSTINGS = 2000


class Section(NamedTuple):
    n: int
    terms: str
    file: int
    heading: str
    context: str
    text: str
    vector: bytes | None


class LoadedVectors:
    """A cache of one index's vectors in memory, shared by all the threads of a process."""

    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._vectors: Vectors | None = None

    @property
    def size(self) -> int:
        """The memory that the loaded vectors take, in bytes."""
        return vectors.size if (vectors := self._vectors) else 0

    def of(self, model: str, width: int) -> "Vectors":
        from carnet.store.index.vectors import Vectors

        with self._mutex:
            if not self._vectors or self._vectors.model != model:
                self._vectors = Vectors(model, width)
            return self._vectors

    def unload(self) -> None:
        with self._mutex:
            self._vectors = None


class Lookup:
    """The low-level queries that a search runs on one index: filters, keywords and vectors."""

    def __init__(self, database: Database, loaded: Callable[[], LoadedVectors]) -> None:
        self.database = database
        self._loaded = loaded

    def buckets(self, visibility: Visibility) -> tuple[list[int], list[int]]:
        """Return the buckets that a caller can see: those of current memories, and the others.

        A bucket is the number of one combination of vault, project, machine, type and state.
        """
        sql, parameters = visibility.condition()
        rows = self.database.rows(f"SELECT n, state FROM buckets WHERE {sql}", parameters)
        current = [n for n, state in rows if state == "current"]
        return current, [n for n, state in rows if state != "current"]

    def count(self) -> int:
        return int(self.database.value("SELECT sections FROM totals"))

    def frequency(self, term: str) -> int:
        """Return how many sections contain a term."""
        return int(self.database.value("SELECT doc FROM vocabulary WHERE term = ?", (term,)) or 0)

    def matching(
        self, terms: list[str], buckets: list[int], most: int, only: list[int] | None
    ) -> list[int]:
        """Return the numbers of the sections that contain any of the terms, best first by BM25."""
        # Sorted first, so that only the best few sections have to be read for their bucket.
        rows = self.database.rows(
            "SELECT n FROM (SELECT rowid AS found FROM words WHERE words MATCH ?"
            " ORDER BY bm25(words) LIMIT -1) CROSS JOIN sections ON n = found"
            " WHERE bucket IN (SELECT value FROM json_each(?))"
            " AND (?3 IS NULL OR +n IN (SELECT value FROM json_each(?3))) LIMIT ?4",
            (
                " OR ".join(f'"{term}"' for term in terms),
                json.dumps(buckets),
                None if only is None else json.dumps(only),
                most,
            ),
        )
        return [n for (n,) in rows]

    def sections(self, numbers: Iterable[int]) -> dict[int, Section]:
        if not (own := list(filter(self.database.has_number, numbers))):
            return {}
        rows = self.database.rows(
            "SELECT s.n, terms, file, heading, context, text, vector FROM sections AS s"
            " CROSS JOIN words ON words.rowid = s.n"
            " LEFT JOIN vectors ON vectors.section = s.n"
            " WHERE s.n IN (SELECT value FROM json_each(?))",
            (json.dumps(own),),
        )
        return {row[0]: Section(*row) for row in rows}

    def sections_of(self, files: list[int]) -> list[int]:
        sql = "SELECT n FROM sections WHERE file IN (SELECT value FROM json_each(?))"
        return [n for (n,) in self.database.rows(sql, (json.dumps(files),))]

    def vectors(self, model: str, width: int) -> tuple["Vectors", int]:
        """Return the index's vectors in memory, and how many of them this connection can see."""
        vectors = self._loaded().of(model, width)
        return vectors, vectors.catch_up(self.database)

    def closest_to_each(
        self, wanted: list[tuple[bytes, list[list[int]]]], most: int, least: float
    ) -> list[list[dict[int, float]]]:
        """For each vector, find the `most` closest sections under each of its filters.

        A filter is a list of buckets. Each result maps section numbers to similarities.
        """
        model = self.database.value("SELECT model FROM totals")
        vectors, count = self.vectors(model, len(wanted[0][0]))
        sql = "SELECT section FROM vectors WHERE section IN (SELECT value FROM json_each(?))"
        while True:
            found = [
                vectors.closest(vector, count, groups, most, least) for vector, groups in wanted
            ]
            close = {n for groups in found for group in groups for n in group}
            live = {n for (n,) in self.database.rows(sql, (json.dumps(list(close)),))}
            if not (removed := close - live):
                return found
            vectors.drop_removed(self.database, count, removed)


_Best = dict[int, tuple[Section, Match]]
"""The best section of each file, with its match, by file number."""
_Buckets = dict[Lookup, list[int]]
_Scans = dict[Lookup, "Scan"]


class TextToCompare(NamedTuple):
    text: str
    project: str | None
    vector: bytes | None


@dataclass(frozen=True)
class Hit:
    """A memory that matches a question, with its best section's heading, text and vector."""

    memory: Memory
    heading: str
    text: str
    match: Match
    vector: bytes | None = None


def similarity_of(one: bytes | None, other: bytes | None) -> float | None:
    """Return two stored vectors' similarity, or None if one is missing or their sizes differ."""
    if not one or not other or len(one) != len(other):
        return None
    from carnet.store.index import vectors

    return vectors.similarities(one, [other])[0]


class Search:
    """A search over one or more indexes, which it ranks as one by summing word statistics."""

    def __init__(self, database: Database, files: Files, lookups: Sequence[Lookup]) -> None:
        self._database = database
        self._files = files
        self.lookups = lookups

    def within(self, parts: Sequence[Database]) -> "Search":
        """Return a search over only these indexes."""
        lookups = [own for own in self.lookups if own.database in parts]
        return Search(self._database, self._files, lookups)

    def rank(
        self,
        query: str,
        visibility: Visibility,
        embedder: "Embedder | None",
        limit: int,
        *,
        past: bool,
        among: list[int] | None = None,
    ) -> list[Hit]:
        """Return the memories that match a query, best first, each with its best section.

        Superseded memories have their own quota, small unless `past` is set, so that they cannot
        crowd out current ones. `among` has the row numbers of the only files to consider.
        """
        depth = max(1, limit / 20)
        current, outdated = self._buckets(visibility)
        groups = [(current, depth), (outdated, depth if past else depth / 4)]
        # Search by meaning on another core, while this one looks up the keywords.
        by_meaning = self._begin_by_meaning(embedder, query)
        asked = self._question(query)
        only = None if among is None else [n for o in self.lookups for n in o.sections_of(among)]
        rows: dict[int, Section] = {}
        for buckets, share in groups:
            rows |= self._by_keyword(asked, buckets, int(_BY_KEYWORD * share), only)
        vector, scans = by_meaning() if by_meaning else (None, {})
        question = replace(asked, vector=vector, traits=embedder.traits if embedder else None)
        if scans:
            wanted = [(buckets, int(_BY_MEANING * share)) for buckets, share in groups]
            scans = scans if only is None else {own: s.among(only) for own, s in scans.items()}
            self._by_meaning(scans, wanted, rows)
        found = [rows[n] for n in sorted(rows, reverse=True)]
        matches = score(question, [Candidate(r.context + r.text, r.terms, r.vector) for r in found])
        best: _Best = {}
        for match, row in zip(matches, found, strict=True):
            if row.file not in best or _preference(match) > _preference(best[row.file][1]):
                best[row.file] = (row, match)
        best = _in_order(best | self._by_date(query, best))
        kept = {file: found for file, found in best.items() if found[1].strength != "none"}
        memories = self._files.numbered(kept)
        return [
            Hit(
                memories[file], row.heading, row.text or _opening(memories[file]), match, row.vector
            )
            for file, (row, match) in kept.items()
            if file in memories
        ]

    def neighbours(
        self, text: str, visibility: Visibility, stored: StoredEmbedding | None, most: int
    ) -> list[tuple[Memory, float | None]]:
        """The current memories that are most like a text, each with its similarity if known."""
        current, _ = self._buckets(visibility)
        # Keywords are slow for a whole text, and needed only where embeddings could miss a match.
        needs_keywords = not (stored and text.isascii()) or backlog(self._database)
        rows = self._by_keyword(self._question(text), current, most) if needs_keywords else {}
        similarities = {}
        if stored and self.lookups:
            loaded = {own: own.vectors(stored.model, len(stored.vector)) for own in self.lookups}
            self._by_meaning(_scans(loaded, stored.vector), [(current, most)], rows)
            similarities = _similarities(stored.vector, rows)
        closest: dict[int, float | None] = {}
        for n in sorted(rows, key=lambda n: (-similarities.get(n, 0), -n)):
            closest.setdefault(rows[n].file, similarities.get(n))
        memories = self._files.numbered(closest)
        return [
            (memories[file], similarity) for file, similarity in closest.items() if file in memories
        ]

    def closest_to_each(
        self, texts: Sequence[TextToCompare], least: float, *, by_meaning: bool
    ) -> list[dict[int, float | None]]:
        """For each text, find a few similar sections in any project, as {number: similarity}.

        Similarities are at least `least`, or None in a search that is not `by_meaning`.
        """
        everywhere = self._buckets(Visibility(None, None))[0]
        groups = {}
        for project in {text.project for text in texts}:
            # A text's own project gets its own quota, which copies in other projects cannot fill.
            near = self._buckets(Visibility(None, frozenset(filter(None, [project]))))[0]
            groups[project] = [near] + [everywhere] * (near != everywhere)
        found: list[dict[int, float | None]] = [{} for _ in texts]
        if not by_meaning:
            for close, text in zip(found, texts, strict=True):
                asked = self._question(text.text)
                for buckets in groups[text.project]:
                    close |= dict.fromkeys(self._by_keyword(asked, buckets, _NEIGHBOURS))
            return found
        embedded = [(c, t.vector, t.project) for c, t in zip(found, texts, strict=True) if t.vector]
        of_each_index = [
            own.closest_to_each(
                [(v, [buckets.get(own, []) for buckets in groups[p]]) for _, v, p in embedded],
                _NEIGHBOURS,
                least,
            )
            for own in (everywhere if embedded else ())
        ]
        for (close, *_), *answers in zip(embedded, *of_each_index, strict=True):
            for group in zip(*answers, strict=True):
                close |= _closest(group, _NEIGHBOURS)
        return found

    def _buckets(self, visibility: Visibility) -> tuple[_Buckets, _Buckets]:
        found = [(own, *own.buckets(visibility)) for own in self.lookups]
        current = {own: buckets for own, buckets, _ in found if buckets}
        return current, {own: buckets for own, _, buckets in found if buckets}

    def _question(self, text: str) -> Question:
        frequencies = {
            term: sum(own.frequency(term) for own in self.lookups)
            for term in query_terms(text)[:_MOST_TERMS]
        }
        return Question(text, frequencies, sum(own.count() for own in self.lookups))

    def _by_keyword(
        self, question: Question, buckets: _Buckets, most: int, only: list[int] | None = None
    ) -> dict[int, Section]:
        frequencies = question.frequencies
        places: dict[int, int] = {}
        waiting = sorted((t for t in frequencies if frequencies[t]), key=frequencies.__getitem__)
        # The rare terms may all belong to other projects, and then the next ones get their turn.
        while waiting and buckets and not places:
            terms = [waiting.pop(0)]
            postings = frequencies[terms[0]]
            while waiting and (postings := postings + frequencies[waiting[0]]) <= _MOST_POSTINGS:
                terms.append(waiting.pop(0))
            for own, numbers in buckets.items():
                found = own.matching(terms, numbers, most, only)
                places |= {n: place for place, n in enumerate(found)}
        rows = self._sections(places)
        if len(rows) <= most:
            return rows
        # Each index scores by its own statistics, so their scores cannot be compared.
        weights = term_weights(question)

        def missing_weight(n: int) -> tuple[float, int]:
            held = weights.keys() & rows[n].terms.split()
            return -math.fsum(weights[term] for term in held), places[n]

        return {n: rows[n] for n in sorted(rows, key=missing_weight)[:most]}

    def _begin_by_meaning(
        self, embedder: "Embedder | None", query: str
    ) -> Callable[[], tuple[bytes, _Scans]] | None:
        if not (embedder and embedder.can_read(query)):
            return None
        embedded = embedder.begin_query(query)
        loaded = {own: own.vectors(embedder.identity, embedder.width) for own in self.lookups}
        return in_thread(lambda: (vector := embedded(), _scans(loaded, vector)))

    def _by_meaning(
        self, scans: _Scans, groups: list[tuple[_Buckets, int]], rows: dict[int, Section]
    ) -> None:
        """Add to `rows` the sections that are nearest to the scans' vector."""
        while True:
            nearest: set[int] = set()
            for buckets, most in groups:
                found = (
                    scans[o].vectors.nearest(scans[o], own, most) for o, own in buckets.items()
                )
                nearest.update(_closest(found, most))
            rows |= self._sections(nearest - rows.keys())
            if not (removed := {n for n in nearest if n not in rows or not rows[n].vector}):
                return
            for own, scan in scans.items():
                scan.vectors.drop_removed(own.database, len(scan.similarity), removed)

    def _by_date(self, query: str, best: _Best) -> _Best:
        """Return raised scores for the matches that date from a time that the query names."""
        if not (periods := named_periods(query)):
            return {}
        sql = "SELECT n, date FROM files WHERE n IN (SELECT value FROM json_each(?))"
        return {
            file: (best[file][0], best[file][1]._replace(score=dated(best[file][1].score, fit)))
            for file, date in self._database.rows(sql, (json.dumps(list(best)),))
            if date and (fit := max(period.fit(date) for period in periods))
        }

    def _sections(self, numbers: Collection[int]) -> dict[int, Section]:
        return {n: row for own in self.lookups for n, row in own.sections(numbers).items()}


def _closest(of_each_index: Iterable[dict[int, float]], most: int) -> dict[int, float]:
    pairs = (pair for close in of_each_index for pair in close.items())
    return dict(heapq.nlargest(most, pairs, key=lambda pair: pair[1]))


def _similarities(vector: bytes, rows: dict[int, Section]) -> dict[int, float]:
    from carnet.store.index.vectors import similarities

    stored = {n: row.vector for n, row in rows.items() if row.vector}
    return dict(zip(stored, similarities(vector, list(stored.values())), strict=True))


def _scans(loaded: dict[Lookup, tuple["Vectors", int]], vector: bytes) -> _Scans:
    return {own: vectors.scan(vector, count) for own, (vectors, count) in loaded.items()}


def _opening(memory: Memory) -> str:
    return split_sections(memory.content)[0].text


def _preference(match: Match) -> tuple[bool, float]:
    return match.strength != "none", match.score


def _in_order(best: _Best) -> _Best:
    return dict(sorted(best.items(), key=lambda item: -item[1][1].score))
