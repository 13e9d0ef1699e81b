"""Choosing the candidates for a search of passages or of episodes, by keywords and by meaning."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, NamedTuple

from carnet.store.archive.database import Archive
from carnet.store.archive.reading import AMONG, ArchiveFilter
from carnet.store.parallel import in_thread

if TYPE_CHECKING:
    from carnet.store.archive.sketches import Sketches

# FTS5 scores every row that holds any term, so the commonest terms are left out of the look-up.
_MOST_POSTINGS = 3000
# Counting a common term reads all of its postings, and its count matters only roughly.
_COMMON = 200
_MOST_COUNTS = 20_000


class Corpus(NamedTuple):
    """The names of the tables and columns that hold one kind of searchable row."""

    rows: str
    prefix: str
    """What the names of its `words`, `vocabulary`, `vectors` and `sketches` tables begin with."""
    number: str
    """The column of `vectors` that has the row's number."""
    times: tuple[str, str]


PASSAGES = Corpus("passages", "", "passage", ("time", "time"))
EPISODES = Corpus("episodes", "episode_", "episode", ("began", "ended"))


@dataclass
class _Loaded:
    """An in-memory search cache for one corpus, valid until something is deleted from it."""

    corpus: Corpus
    counts: dict[str, tuple[int, int]] = field(default_factory=dict)
    """For each common term: (rows that had it, all rows), as of when it was counted."""

    @cached_property
    def sketches(self) -> "Sketches":
        from carnet.store.archive.sketches import Sketches

        return Sketches(f"{self.corpus.prefix}sketches")


@lru_cache(maxsize=4)
def _loaded(epoch: bytes, corpus: Corpus) -> _Loaded:
    return _Loaded(corpus)


class Lookup:
    """The look-ups of one search, in the part of a corpus that `within` allows."""

    def __init__(self, archive: Archive, corpus: Corpus, within: ArchiveFilter) -> None:
        [(epoch, passages, self.model)] = archive.rows("SELECT epoch, passages, model FROM totals")
        self.total: int = passages
        if corpus != PASSAGES:
            self.total = archive.value(f"SELECT count(*) FROM {corpus.rows}")
        self._archive, self._corpus, self.within = archive, corpus, within
        self._loaded = _loaded(epoch, corpus)

    def begin_by_meaning(
        self, embedded: Callable[[], bytes], most: int
    ) -> Callable[[], tuple[bytes, list[int]]]:
        """Embed a question and scan the sketches on another core, while this one does keywords.

        Return a function that waits for the question's vector and the `most` nearest rows.
        """
        nearest = self._loaded.sketches.scanner(self._archive, self.within, most)
        return in_thread(lambda: (vector := embedded(), nearest(vector)))

    def frequencies(self, terms: Iterable[str]) -> dict[str, int]:
        """Return how many rows have each term."""
        found, counts = {}, self._loaded.counts
        sql = f"SELECT doc FROM {self._corpus.prefix}vocabulary WHERE term = ?"
        for term in terms:
            count, then = counts.get(term, (0, 0))
            if not then <= self.total < then * 1.1:
                count = self._archive.value(sql, (term,)) or 0
                if count >= _COMMON and len(counts) < _MOST_COUNTS:
                    counts[term] = count, self.total
            found[term] = count
        return found

    def by_keyword(self, frequencies: dict[str, int], most: int) -> list[int]:
        waiting = sorted(
            (term for term in frequencies if frequencies[term]), key=frequencies.__getitem__
        )
        inside, parameters = self.within.condition("conversation", *self._corpus.times)
        words = f"{self._corpus.prefix}words"
        # Sort first, so that only the best few rows have to be read to apply the filter.
        sql = (
            f"SELECT n FROM (SELECT rowid AS found FROM {words} WHERE {words} MATCH ?"
            f" ORDER BY {{}} LIMIT -1) CROSS JOIN {self._corpus.rows} ON n = found"
            f" WHERE {inside} LIMIT ?"
        )
        found: list[int] = []
        # The rare terms may all be in other projects, and then the next ones get their turn.
        while waiting and len(found) < most / 2:
            terms = [waiting.pop(0)]
            postings = frequencies[terms[0]]
            if postings > _MOST_POSTINGS:
                # No term is rare, so take the latest rows that have two of them, or else one.
                others = " OR ".join(f'"{term}"' for term in waiting[:3])
                match, order = f'"{terms[0]}"' + f" AND ({others})" * bool(others), "rowid DESC"
            else:
                while (
                    waiting and (postings := postings + frequencies[waiting[0]]) <= _MOST_POSTINGS
                ):
                    terms.append(waiting.pop(0))
                match, order = " OR ".join(f'"{term}"' for term in terms), f"bm25({words})"
            rows = self._archive.rows(sql.format(order), [match, *parameters, most])
            found += [n for (n,) in rows]
        return found

    def vectors(self, numbers: Iterable[int]) -> dict[int, bytes]:
        number, table = self._corpus.number, f"{self._corpus.prefix}vectors"
        sql = f"SELECT {number}, vector FROM {table} WHERE {number} {AMONG}"
        return dict(self._archive.rows(sql, (json.dumps(list(numbers)),)))

    def terms(self, numbers: Iterable[int]) -> dict[int, str]:
        sql = f"SELECT rowid, terms FROM {self._corpus.prefix}words WHERE rowid {AMONG}"
        return dict(self._archive.rows(sql, (json.dumps(list(numbers)),)))
