"""The servers that this process has started: each is shared, and stopped when idle."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar


class Server(Protocol):
    @property
    def is_alive(self) -> bool: ...

    def stop(self) -> None:
        """Safe to call twice, and from any thread."""


S = TypeVar("S", bound=Server)

# How soon a server is stopped that has lost its lease, or has ended and may have left children.
_LOOK_SECONDS = 0.1


@dataclass(eq=False)
class _Started:
    name: str
    version: str
    server: Any
    idle_seconds: float
    users: int = 1
    last_used: float = field(default_factory=time.monotonic)


class Running:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._starting: dict[tuple[str, str], threading.Lock] = defaultdict(threading.Lock)
        self._started: list[_Started] = []

    @contextmanager
    def use(
        self, name: str, version: str, start: Callable[[], S], idle_seconds: float
    ) -> Iterator[S]:
        """`version` stands for all that it was started with, such as an account's secrets."""
        with self._lock:
            starting = self._starting[name, version]
        with starting:
            if not (started := self._claim(name, version)):
                started = _Started(name, version, start(), idle_seconds)
                with self._lock:
                    self._started.append(started)
                threading.Thread(target=self._watch, args=(started,), daemon=True).start()
        try:
            yield started.server
        finally:
            with self._lock:
                started.users, started.last_used = started.users - 1, time.monotonic()

    def stop(self) -> None:
        with self._lock:
            chosen = list(self._started)
        stoppers = [threading.Thread(target=own.server.stop, daemon=True) for own in chosen]
        for stopper in stoppers:
            try:
                stopper.start()
            except RuntimeError:
                # Python starts no thread while it exits.
                stopper.run()
        for stopper in stoppers:
            if stopper.ident:
                stopper.join()

    def _claim(self, name: str, version: str) -> _Started | None:
        with self._lock:
            for started in self._started:
                if (started.name, started.version) == (name, version) and started.server.is_alive:
                    started.users += 1
                    return started
        return None

    def _watch(self, started: _Started) -> None:
        while True:
            time.sleep(min(_LOOK_SECONDS, started.idle_seconds / 2))
            with self._lock:
                is_idle = time.monotonic() - started.last_used >= started.idle_seconds
                if not started.users and (is_idle or not started.server.is_alive):
                    self._started.remove(started)
                    break
        started.server.stop()
