"""The queries that a search runs on one index: for shelves (filter groups), words and vectors."""

import json
import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple

from carnet.store.index.database import Database
from carnet.store.index.files import Visibility

if TYPE_CHECKING:
    from carnet.store.index.vectors import Vectors


class Section(NamedTuple):
    n: int
    terms: str
    signs: bytes | None
    file: int
    heading: str
    text: str
    vector: bytes | None


class LoadedVectors:
    """One index's vectors, for all the threads of a process."""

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
    def __init__(self, database: Database, loaded: Callable[[], LoadedVectors]) -> None:
        self.database = database
        self._loaded = loaded

    def shelves(self, visibility: Visibility) -> tuple[list[int], list[int]]:
        """Return the visible shelf numbers: for current memories, and for superseded ones."""
        sql, parameters = visibility.condition()
        rows = self.database.rows(f"SELECT n, state FROM shelves WHERE {sql}", parameters)
        current = [n for n, state in rows if state == "current"]
        return current, [n for n, state in rows if state != "current"]

    def count(self) -> int:
        return int(self.database.value("SELECT sections FROM totals"))

    def frequency(self, term: str) -> int:
        return int(self.database.value("SELECT doc FROM vocabulary WHERE term = ?", (term,)) or 0)

    def matching(
        self, terms: list[str], shelves: list[int], most: int, only: list[int] | None
    ) -> list[int]:
        """The sections that have any of the terms, best first."""
        # Sorted first, so that only the best few sections have to be read for their shelf.
        rows = self.database.rows(
            "SELECT n FROM (SELECT rowid AS found FROM words WHERE words MATCH ?"
            " ORDER BY bm25(words) LIMIT -1) CROSS JOIN sections ON n = found"
            " WHERE shelf IN (SELECT value FROM json_each(?))"
            " AND (?3 IS NULL OR +n IN (SELECT value FROM json_each(?3))) LIMIT ?4",
            (
                " OR ".join(f'"{term}"' for term in terms),
                json.dumps(shelves),
                None if only is None else json.dumps(only),
                most,
            ),
        )
        return [n for (n,) in rows]

    def sections(self, numbers: Iterable[int]) -> dict[int, Section]:
        if not (own := list(filter(self.database.has_number, numbers))):
            return {}
        rows = self.database.rows(
            "SELECT s.n, terms, signs, file, heading, text, vector FROM sections AS s"
            " CROSS JOIN words ON words.rowid = s.n"
            " LEFT JOIN word_vectors ON word_vectors.section = s.n"
            " LEFT JOIN vectors ON vectors.section = s.n"
            " WHERE s.n IN (SELECT value FROM json_each(?))",
            (json.dumps(own),),
        )
        return {row[0]: Section(*row) for row in rows}

    def sections_of(self, files: list[int]) -> list[int]:
        sql = "SELECT n FROM sections WHERE file IN (SELECT value FROM json_each(?))"
        return [n for (n,) in self.database.rows(sql, (json.dumps(files),))]

    def vectors(self, model: str, width: int) -> tuple["Vectors", int]:
        """Return the index's loaded vectors, and how many of them this connection sees."""
        vectors = self._loaded().of(model, width)
        return vectors, vectors.catch_up(self.database)

    def closest_to_each(
        self, wanted: list[tuple[bytes, list[list[int]]]], most: int, least: float
    ) -> list[list[dict[int, float]]]:
        """For each vector, find the `most` closest sections in each group of shelves."""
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
