"""A read-write lock and a connection pool, for a replica's threads."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, Protocol, TypeVar


class Closable(Protocol):
    def close(self) -> None: ...


K = TypeVar("K")
T = TypeVar("T", bound=Closable)


class ReadWriteLock:
    """A lock for many readers or one writer. It is not re-entrant.

    A waiting writer keeps later readers out, so that they cannot starve it.
    """

    def __init__(self) -> None:
        self._entry = threading.Lock()
        self._reader_left = threading.Condition()
        self._readers = 0

    @contextmanager
    def reading(self) -> Iterator[None]:
        with self._entry, self._reader_left:
            self._readers += 1
        try:
            yield
        finally:
            with self._reader_left:
                self._readers -= 1
                self._reader_left.notify()

    @contextmanager
    def writing(self) -> Iterator[None]:
        with self._entry:
            with self._reader_left:
                self._reader_left.wait_for(lambda: not self._readers)
            yield


class Pool(Generic[K, T]):
    """Idle connections by key. Once their weights exceed `capacity`, the oldest are closed."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._mutex = threading.Lock()
        self._idle: dict[T, tuple[K, int]] = {}
        self._weight = 0

    def take(self, key: K) -> T | None:
        """Remove and return the most recently used connection with this key, if any."""
        with self._mutex:
            found = (item for item, (own, _) in reversed(self._idle.items()) if own == key)
            return item if (item := next(found, None)) is None else self._remove(item)

    def put(self, key: K, item: T, weight: int = 1) -> None:
        """Return a connection to the pool."""
        with self._mutex:
            self._idle[item] = key, weight
            self._weight += weight
            while self._weight > self._capacity:
                self._remove(next(iter(self._idle))).close()

    def close(self, matches: Callable[[K], bool] = lambda _: True) -> None:
        """Close the idle connections whose key matches, by default all of them."""
        with self._mutex:
            for item in [item for item, (key, _) in self._idle.items() if matches(key)]:
                self._remove(item).close()

    def _remove(self, item: T) -> T:
        self._weight -= self._idle.pop(item)[1]
        return item
