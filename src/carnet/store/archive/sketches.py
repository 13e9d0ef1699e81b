"""Sketches: embeddings cut to one bit per dimension, for fast search in memory.

A sketch is an eighth of the size of its vector.
"""

import struct
import threading
from collections.abc import Callable

import numpy as np
import simsimd
from numpy.typing import NDArray

from carnet.store.archive.database import Archive
from carnet.store.archive.reading import ArchiveFilter

_LABEL = struct.Struct("<4q")
_PASSAGE, _PLACE, _CONVERSATION, _TIME = range(4)
_LOADED_AT_ONCE = 8192


def sketch(passage: int, place: int, conversation: int, time: float, vector: bytes) -> bytes:
    return _LABEL.pack(passage, place, conversation, int(time)) + _bits(vector).tobytes()


def moved(drawn: bytes, place: int) -> bytes:
    passage, _, conversation, time = _LABEL.unpack_from(drawn)
    return _LABEL.pack(passage, place, conversation, time) + drawn[_LABEL.size :]


class Sketches:
    """An in-memory copy of one of the archive's tables of sketches, for nearest-neighbour search.

    It is thread-safe, and is kept current by appending new rows.
    """

    def __init__(self, table: str) -> None:
        self._table, self._mutex = table, threading.Lock()
        self._last = self._count = 0
        self._labels = np.zeros((4, 0), np.int64)
        self._bits = np.zeros((0, 0), np.uint8)

    def scanner(
        self, archive: Archive, within: ArchiveFilter, most: int
    ) -> Callable[[bytes], list[int]]:
        """Return a function from a query vector to the numbers of the `most` nearest rows.

        Only rows that match `within` count. Any thread can call the function.
        """
        with self._mutex:
            self._catch_up(archive)
            labels, bits = self._labels[:, : self._count], self._bits[: self._count]

        def nearest(vector: bytes) -> list[int]:
            if not len(bits):
                return []
            distances = np.asarray(
                simsimd.cdist(
                    _bits(vector)[None], bits, metric="hamming", dtype="bin8", out_dtype="float32"
                )
            ).reshape(-1)
            inside = _inside(labels, within)
            rows = (
                _least(distances, most)
                if inside is None
                else inside[_least(distances[inside], most)]
            )
            found: list[int] = labels[_PASSAGE, rows].tolist()
            return found

        return nearest

    def _catch_up(self, archive: Archive) -> None:
        sql = f"SELECT n, sketch FROM {self._table} WHERE n > ? ORDER BY n LIMIT ?"
        while rows := archive.rows(sql, (self._last, _LOADED_AT_ONCE)):
            added = np.frombuffer(b"".join([row[1] for row in rows]), np.uint8).reshape(
                len(rows), -1
            )
            start, end = self._count, self._count + len(rows)
            if end > len(self._bits):
                labels = np.zeros((4, 2 * end), np.int64)
                bits = np.zeros((2 * end, added.shape[1] - _LABEL.size), np.uint8)
                if start:
                    labels[:, :start], bits[:start] = self._labels[:, :start], self._bits[:start]
                self._labels, self._bits = labels, bits
            self._labels[:, start:end] = added[:, : _LABEL.size].copy().view("<i8").T
            self._bits[start:end] = added[:, _LABEL.size :]
            self._last, self._count = rows[-1][0], end


def _bits(vector: bytes) -> NDArray[np.uint8]:
    return np.packbits(np.frombuffer(vector, np.int8) > 0)


def _inside(labels: NDArray[np.int64], within: ArchiveFilter) -> NDArray[np.intp] | None:
    """The indexes of the sketches that pass the filter `within`, or None if it filters nothing."""
    start, end = within.span.seconds
    masks = [(labels[_TIME] >= int(start)) & (labels[_TIME] < end)] if within.span else []
    for column, wanted in ((_PLACE, within.places), (_CONVERSATION, within.conversations)):
        if wanted is not None:
            masks.append(np.isin(labels[column], np.array(list(wanted), np.int64), kind="table"))
    if within.hidden:
        masks.append(~np.isin(labels[_CONVERSATION], np.array(list(within.hidden), np.int64)))
    return np.flatnonzero(np.logical_and.reduce(masks)) if masks else None


def _least(values: NDArray[np.float32], most: int) -> NDArray[np.intp]:
    return np.argpartition(values, most)[:most] if len(values) > most else np.arange(len(values))
