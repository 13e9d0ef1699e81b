"""All section vectors in memory, scanned exactly, and kept current by appending new rows."""

import threading
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import simsimd
from numpy.typing import NDArray

from carnet.store.index.database import DamagedIndex, Database

_LOADED_AT_ONCE = 4096
_SHORTLIST = 160


class Scan(NamedTuple):
    """One vector's similarity to every vector in an index, and the rows of the most similar."""

    vectors: "Vectors"
    vector: bytes
    closeness: NDArray[np.float32]
    closest: NDArray[np.intp]
    wanted: NDArray[np.bool_] | None = None
    """A mask of the rows that the search may return. None allows all."""

    def among(self, sections: list[int]) -> "Scan":
        wanted = self.vectors.rows_of(sections, len(self.closeness))
        return self._replace(closest=self.closest[wanted[self.closest]], wanted=wanted)


class Vectors:
    """An index's vectors in memory, shared between threads.

    Rows are only appended, and each thread reads the first `count`, which its SQLite snapshot has.
    """

    def __init__(self, model: str, width: int) -> None:
        self.model = model
        self._mutex = threading.Lock()
        self._matrix = np.zeros((0, width), dtype=np.int8)
        self._numbers = np.zeros(0, dtype=np.int64)
        self._sections = np.zeros(0, dtype=np.int64)
        self._shelves = np.zeros(0, dtype=np.int32)
        self._scales = np.zeros(0, dtype=np.float32)
        self._count = 0

    @property
    def size(self) -> int:
        arrays = self._matrix, self._numbers, self._sections, self._shelves, self._scales
        return sum(array.nbytes for array in arrays)

    def catch_up(self, database: Database) -> int:
        """Load any new vectors, and return how many rows this connection's snapshot has."""
        sql = "SELECT n, section, shelf, vector FROM vectors WHERE n > ? ORDER BY n LIMIT ?"
        newest = database.value("SELECT max(n) FROM vectors") or 0
        with self._mutex:
            while (last := int(self._numbers[self._count - 1]) if self._count else 0) < newest:
                if not (rows := database.rows(sql, (last, _LOADED_AT_ONCE))):
                    break
                numbers, sections, shelves, blobs = zip(*rows, strict=True)
                start, end = self._count, self._count + len(rows)
                if end > len(self._matrix):
                    self._grow(max(end, database.value("SELECT sections FROM totals")))
                added = self._matrix[start:end] = _unpack(blobs, self._matrix.shape[1])
                self._numbers[start:end] = numbers
                self._sections[start:end] = sections
                self._shelves[start:end] = shelves
                self._scales[start:end] = _scales(added)
                self._count = end
            return int(np.searchsorted(self._numbers[: self._count], newest, side="right"))

    def scan(self, vector: bytes, count: int) -> Scan:
        if not count:
            return Scan(self, vector, self._scales[:0], self._sections[:0])
        closeness = _dots(_unpack([vector], len(vector)), self._matrix[:count])
        closeness *= self._scales[:count]
        return Scan(self, vector, closeness, _best(closeness, _SHORTLIST))

    def nearest(self, scan: Scan, shelves: Collection[int], most: int) -> dict[int, float]:
        """Return the `most` sections nearest to a scan's vector, each with its similarity.

        Only sections whose row in the `shelves` table is listed are considered.
        """
        closeness, closest, count = scan.closeness, scan.closest, len(scan.closeness)
        # The closest of all usually hold enough, which saves looking at every row's shelf.
        inside = closest[np.isin(self._shelves[closest], list(shelves), kind="table")]
        if len(inside) < most:
            inside = np.flatnonzero(np.isin(self._shelves[:count], list(shelves), kind="table"))
            inside = inside if scan.wanted is None else inside[scan.wanted[inside]]
        return self._best_of(inside, closeness, most)

    def closest(
        self, vector: bytes, count: int, groups: Sequence[list[int]], most: int, least: float
    ) -> list[dict[int, float]]:
        """Return the `most` sections closest to a vector, with cosines, for each of `groups`.

        A group is a filter: a list of row numbers in the `shelves` table.
        """
        if not count:
            return [{} for _ in groups]
        one = _unpack([vector], len(vector))
        closeness = _dots(one, self._matrix[:count]) * self._scales[:count] * _scales(one)
        close = np.flatnonzero(closeness >= least)
        return [
            self._best_of(close[np.isin(self._shelves[close], shelves)], closeness, most)
            for shelves in groups
        ]

    def rows_of(self, sections: list[int], count: int) -> NDArray[np.bool_]:
        return np.isin(self._sections[:count], sections)

    def drop_removed(self, database: Database, count: int, suspects: Collection[int]) -> None:
        """Exclude deleted sections from searches. Given many `suspects`, check every section."""
        sections = self._sections[:count]
        if len(suspects) > 10:
            live = [section for (section,) in database.rows("SELECT section FROM vectors")]
            gone = ~np.isin(sections, live)
        else:
            gone = np.isin(sections, list(suspects))
        with self._mutex:
            self._shelves[:count][gone] = 0

    def _best_of(
        self, rows: NDArray[np.intp], closeness: NDArray[np.float32], most: int
    ) -> dict[int, float]:
        rows = rows[_best(closeness[rows], most)]
        return dict(zip(self._sections[rows].tolist(), closeness[rows].tolist(), strict=True))

    def _grow(self, needed: int) -> None:
        size = needed + needed // 8 + 64
        self._matrix, self._scales = _grown(self._matrix, size), _grown(self._scales, size)
        self._sections, self._shelves = _grown(self._sections, size), _grown(self._shelves, size)
        self._numbers = _grown(self._numbers, size)


def cosines(vector: bytes, others: Sequence[bytes]) -> list[float]:
    if not others:
        return []
    one, many = _unpack([vector], len(vector)), _unpack(others, len(vector))
    found: list[float] = (_dots(one, many) * _scales(many) * _scales(one)).tolist()
    return found


def likenesses(asked: Sequence[NDArray[np.float32]], stored: Sequence[bytes]) -> list[list[float]]:
    """Return for each stored vector its cosine with each of `asked`, and then its blandness.

    Blandness is how much more than average a vector resembles the other stored vectors.
    """
    many = _unpack(stored, len(asked[0]))
    units = many * _scales(many)[:, None]
    columns = units @ np.stack([*asked, units.mean(axis=0)], axis=1)
    # Remove each vector's own share of the mean, which is large when there are few.
    columns[:, -1] -= 1 / len(stored)
    columns[:, -1] -= columns[:, -1].mean()
    found: list[list[float]] = columns.tolist()
    return found


def cosine(one: bytes, other: bytes) -> float:
    vectors = np.frombuffer(one, dtype=np.int8), np.frombuffer(other, dtype=np.int8)
    return 1 - float(np.asarray(simsimd.cosine(*vectors)))


def _unpack(blobs: Sequence[bytes], width: int) -> NDArray[np.int8]:
    try:
        return np.frombuffer(b"".join(blobs), dtype=np.int8).reshape(len(blobs), width)
    except (ValueError, TypeError) as error:
        raise DamagedIndex("a vector has the wrong size") from error


def _grown(array: NDArray[Any], size: int) -> NDArray[Any]:
    grown = np.zeros((size, *array.shape[1:]), array.dtype)
    grown[: len(array)] = array
    return grown


def _best(values: NDArray[np.float32], most: int) -> NDArray[np.intp]:
    """Return the indices of the `most` largest values, in no order."""
    return np.argpartition(values, -most)[-most:] if len(values) > most else np.arange(len(values))


def _dots(one: NDArray[np.int8], many: NDArray[np.int8]) -> NDArray[np.float32]:
    return np.asarray(
        simsimd.cdist(one, many, metric="dot", out_dtype="float32"), dtype=np.float32
    ).reshape(-1)


def _scales(vectors: NDArray[np.int8]) -> NDArray[np.float32]:
    squares = np.asarray(simsimd.dot(vectors, vectors), dtype=np.float32).reshape(-1)
    return (1 / np.sqrt(np.maximum(squares, 1))).astype(np.float32)
