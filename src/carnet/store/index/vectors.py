"""The stored form of a vector, and all of an index's vectors in memory for an exact scan.

A vector is stored as one signed byte for each dimension. It is moved and stretched first, so that
the distance between two gives their *similarity*: the model's cosine on a scale where unrelated
texts have 0 and equal ones 1. So thresholds mean much the same for every model, and comparing two
stored vectors needs no model.
"""

import math
import threading
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import simsimd
from numpy.typing import NDArray

from carnet.store.index.database import DamagedIndex, Database

# The standard deviation of a stored byte. Values beyond six times this are cut off, and are rare.
_SPREAD = 20
_LOADED_AT_ONCE = 4096
_SHORTLIST = 160


class Packing:
    """Turns one model's unit vectors into their stored form, given those of unrelated texts."""

    def __init__(self, unrelated: NDArray[np.float32]) -> None:
        self.width: int = unrelated.shape[1]
        self._centre = unrelated.mean(axis=0)
        # For unit vectors, the total variance is 1 less their mean cosine with each other.
        variance = float(unrelated.var(axis=0, ddof=1).sum())
        self._scale = _SPREAD * math.sqrt(self.width / max(variance, 1e-6))

    def pack(self, vectors: NDArray[np.float32]) -> list[bytes]:
        scaled = ((vectors - self._centre) * self._scale).round().clip(-127, 127)
        return [row.tobytes() for row in scaled.astype(np.int8)]


def similarities(vector: bytes, others: Sequence[bytes]) -> list[float]:
    found: list[float] = _similarities(vector, _unpack(others, len(vector))).tolist()
    return found


def total_similarities(vectors: Sequence[bytes]) -> list[float]:
    """Return for each vector the sum of its similarities to all the others."""
    rows = _unpack(vectors, len(vectors[0])).astype(np.float32)
    rows -= rows.mean(axis=0)
    squares = np.einsum("ij,ij->i", rows, rows)
    distances = len(rows) * squares + squares.sum()
    totals: list[float] = (len(rows) - 1 - distances / _unrelated(rows.shape[1])).tolist()
    return totals


class Scan(NamedTuple):
    """One vector's similarity to every vector in an index, and the rows of the most similar."""

    vectors: "Vectors"
    similarity: NDArray[np.float32]
    closest: NDArray[np.intp]
    wanted: NDArray[np.bool_] | None = None
    """A mask of the rows that the search may return. None allows all."""

    def among(self, sections: list[int]) -> "Scan":
        wanted = self.vectors.rows_of(sections, len(self.similarity))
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
        self._buckets = np.zeros(0, dtype=np.int32)
        self._count = 0

    @property
    def size(self) -> int:
        arrays = self._matrix, self._numbers, self._sections, self._buckets
        return sum(array.nbytes for array in arrays)

    def catch_up(self, database: Database) -> int:
        """Load any new vectors, and return how many rows this connection's snapshot has."""
        sql = "SELECT n, section, bucket, vector FROM vectors WHERE n > ? ORDER BY n LIMIT ?"
        newest = database.value("SELECT max(n) FROM vectors") or 0
        with self._mutex:
            while (last := int(self._numbers[self._count - 1]) if self._count else 0) < newest:
                if not (rows := database.rows(sql, (last, _LOADED_AT_ONCE))):
                    break
                numbers, sections, buckets, blobs = zip(*rows, strict=True)
                start, end = self._count, self._count + len(rows)
                if end > len(self._matrix):
                    self._grow(max(end, database.value("SELECT sections FROM totals")))
                self._matrix[start:end] = _unpack(blobs, self._matrix.shape[1])
                self._numbers[start:end] = numbers
                self._sections[start:end] = sections
                self._buckets[start:end] = buckets
                self._count = end
            return int(np.searchsorted(self._numbers[: self._count], newest, side="right"))

    def scan(self, vector: bytes, count: int) -> Scan:
        similarity = _similarities(vector, self._matrix[:count])
        return Scan(self, similarity, _best(similarity, _SHORTLIST))

    def nearest(self, scan: Scan, buckets: Collection[int], most: int) -> dict[int, float]:
        """Return the `most` sections in these buckets that are nearest to a scan's vector.

        Each comes with its similarity.
        """
        similarity, closest, count = scan.similarity, scan.closest, len(scan.similarity)
        # The closest of all usually hold enough, which saves looking at every row's bucket.
        inside = closest[_is_in(self._buckets[closest], buckets)]
        if len(inside) < most:
            inside = np.flatnonzero(_is_in(self._buckets[:count], buckets))
            inside = inside if scan.wanted is None else inside[scan.wanted[inside]]
        return self._best_of(inside, similarity, most)

    def closest(
        self, vector: bytes, count: int, groups: Sequence[list[int]], most: int, least: float
    ) -> list[dict[int, float]]:
        """For each group of buckets, return the `most` sections closest to a vector.

        Each comes with its similarity, which is at least `least`.
        """
        similarity = _similarities(vector, self._matrix[:count])
        close = np.flatnonzero(similarity >= least)
        return [
            self._best_of(close[_is_in(self._buckets[close], buckets)], similarity, most)
            for buckets in groups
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
            self._buckets[:count][gone] = 0

    def _best_of(
        self, rows: NDArray[np.intp], similarity: NDArray[np.float32], most: int
    ) -> dict[int, float]:
        rows = rows[_best(similarity[rows], most)]
        return dict(zip(self._sections[rows].tolist(), similarity[rows].tolist(), strict=True))

    def _grow(self, needed: int) -> None:
        size = needed + needed // 8 + 64
        self._matrix, self._numbers = _grown(self._matrix, size), _grown(self._numbers, size)
        self._sections, self._buckets = _grown(self._sections, size), _grown(self._buckets, size)


def _similarities(vector: bytes, rows: NDArray[np.int8]) -> NDArray[np.float32]:
    if not len(rows):
        return np.zeros(0, np.float32)
    # Not numpy's product: that wakes OpenBLAS's threads, which then spin on the other cores.
    one = np.frombuffer(vector, np.int8)[None]
    found = np.asarray(simsimd.cdist(one, rows, metric="sqeuclidean", out_dtype="float32"))
    return np.asarray(1 - found.reshape(-1) / _unrelated(len(vector)), np.float32)


def _unrelated(width: int) -> int:
    """Return the squared distance between the stored vectors of two unrelated texts."""
    return 2 * width * _SPREAD**2


def _unpack(blobs: Sequence[bytes], width: int) -> NDArray[np.int8]:
    try:
        return np.frombuffer(b"".join(blobs), dtype=np.int8).reshape(len(blobs), width)
    except (ValueError, TypeError) as error:
        raise DamagedIndex("a vector has the wrong size") from error


def _is_in(values: NDArray[np.int32], wanted: Collection[int]) -> NDArray[np.bool_]:
    """Test small numbers for membership. `np.isin` takes longer than this only to set itself up."""
    table = np.zeros(max(wanted, default=0) + 2, np.bool_)
    table[list(wanted)] = True
    return table.take(values, mode="clip")


def _grown(array: NDArray[Any], size: int) -> NDArray[Any]:
    grown = np.zeros((size, *array.shape[1:]), array.dtype)
    grown[: len(array)] = array
    return grown


def _best(values: NDArray[np.float32], most: int) -> NDArray[np.intp]:
    """Return the indices of the `most` largest values, in no order."""
    return np.argpartition(values, -most)[-most:] if len(values) > most else np.arange(len(values))
