"""All section vectors in memory, scanned exactly. It follows the database by appending."""

from collections.abc import Collection, Sequence

import numpy as np
import simsimd
from numpy.typing import NDArray

from carnet.index.database import DamagedIndex, Database

_ROW = np.dtype([("section", "i8"), ("shelf", "i4"), ("scale", "f4")])
_LOADED_AT_ONCE = 4096


class Vectors:
    def __init__(self, model: str, width: int) -> None:
        self.model = model
        self._matrix = np.zeros((0, width), dtype=np.int8)
        self._rows = np.zeros(0, dtype=_ROW)
        self._count = 0
        self._last = 0

    def catch_up(self, database: Database) -> None:
        sql = "SELECT n, section, shelf, vector FROM vectors WHERE n > ? ORDER BY n LIMIT ?"
        while rows := database.rows(sql, (self._last, _LOADED_AT_ONCE)):
            numbers, sections, shelves, blobs = zip(*rows, strict=True)
            start, end = self._count, self._count + len(rows)
            if end > len(self._rows):
                self._grow(max(end, database.value("SELECT sections FROM totals")))
            added = self._matrix[start:end] = self._unpack(blobs)
            self._rows["section"][start:end] = sections
            self._rows["shelf"][start:end] = shelves
            self._rows["scale"][start:end] = _scales(added)
            self._count, self._last = end, numbers[-1]

    def nearest(self, vector: bytes, groups: Sequence[tuple[Collection[int], int]]) -> list[int]:
        """For each group of shelves, so many of its sections that are closest to the vector."""
        if not self._count:
            return []
        rows = self._rows[: self._count]
        closeness = _dots(self._unpack([vector]), self._matrix[: self._count]) * rows["scale"]
        found: list[int] = []
        for shelves, most in groups:
            inside = np.flatnonzero(np.isin(rows["shelf"], list(shelves), kind="table"))
            if len(inside) > most:
                inside = inside[np.argpartition(closeness[inside], -most)[-most:]]
            found += rows["section"][inside].tolist()
        return found

    def cosines(self, vector: bytes, others: Sequence[bytes]) -> list[float]:
        if not others:
            return []
        one, many = self._unpack([vector]), self._unpack(others)
        cosines: list[float] = (_dots(one, many) * _scales(many) * _scales(one)).tolist()
        return cosines

    def drop_removed(self, database: Database, suspects: Collection[int]) -> None:
        """Stop offering sections that were deleted. When many were, look for all of them."""
        sections = self._rows["section"][: self._count]
        if len(suspects) > 10:
            live = [section for (section,) in database.rows("SELECT section FROM vectors")]
            gone = ~np.isin(sections, live)
        else:
            gone = np.isin(sections, list(suspects))
        self._rows["shelf"][: self._count][gone] = 0

    def _grow(self, needed: int) -> None:
        size = needed + needed // 8 + 64
        matrix, rows = np.zeros((size, self._matrix.shape[1]), np.int8), np.zeros(size, _ROW)
        matrix[: self._count] = self._matrix[: self._count]
        rows[: self._count] = self._rows[: self._count]
        self._matrix, self._rows = matrix, rows

    def _unpack(self, blobs: Sequence[bytes]) -> NDArray[np.int8]:
        try:
            flat = np.frombuffer(b"".join(blobs), dtype=np.int8)
            return flat.reshape(len(blobs), self._matrix.shape[1])
        except (ValueError, TypeError) as error:
            raise DamagedIndex("a vector has the wrong size") from error


def cosine(one: bytes, other: bytes) -> float:
    vectors = np.frombuffer(one, dtype=np.int8), np.frombuffer(other, dtype=np.int8)
    return 1 - float(np.asarray(simsimd.cosine(*vectors)))


def _dots(one: NDArray[np.int8], many: NDArray[np.int8]) -> NDArray[np.float32]:
    return np.asarray(simsimd.cdist(one, many, metric="dot"), dtype=np.float32).reshape(-1)


def _scales(vectors: NDArray[np.int8]) -> NDArray[np.float32]:
    squares = np.asarray(simsimd.dot(vectors, vectors), dtype=np.float32).reshape(-1)
    return (1 / np.sqrt(np.maximum(squares, 1))).astype(np.float32)
