"""Background work in a long-lived process: a server, the daemon or a hub."""

import logging
import threading
import time
from collections.abc import Callable

from carnet.errors import CarnetError, disk_errors
from carnet.storage.index import action_vectors
from carnet.storage.index.sections import backlog
from carnet.storage.store import Store

_STEP_SECONDS = 0.25
_LONGEST_LULL_WAIT_SECONDS = 5.0
_AFTER_FAILURE_SECONDS = 2.0

log = logging.getLogger("carnet")


def catch_up(store: Store) -> bool:
    """Index and embed a little, and say whether there is more to do."""
    if not store.complete(_STEP_SECONDS * 4):
        return True
    waiting = backlog(store.database)
    if waiting and 0 < store.embed_backlog(_STEP_SECONDS) != waiting:
        return True
    if (texts := action_vectors.waiting(store.database)) and (embedder := store.embedder()):
        action_vectors.embed(store.database, embedder, texts, _STEP_SECONDS)
        return True
    return store.relate(_STEP_SECONDS)


class Upkeep:
    """A background thread that repeats `step` for as long as it returns True."""

    def __init__(self, step: Callable[[], bool], pause: Callable[[], float], lull: float) -> None:
        """Work resumes after `pause()` seconds, or `lull` seconds after the last `wake`."""
        self._step, self._pause, self._lull = step, pause, lull
        self._woken, self._closing = threading.Event(), threading.Event()
        self._starting = threading.Lock()
        self._thread = threading.Thread(target=self._run, name="carnet", daemon=True)

    def wake(self) -> None:
        self._woken.set()
        with self._starting:
            if not self._thread.ident and not self._closing.is_set():
                self._thread.start()

    def stop(self) -> bool:
        """Stop the thread. False if it is still busy, as with a download, which is safe to drop."""
        with self._starting:
            self._closing.set()
        self._woken.set()
        if self._thread.ident:
            self._thread.join(timeout=5)
        return not self._thread.is_alive()

    def _run(self) -> None:
        while not self._closing.is_set():
            self._woken.wait(self._pause())
            self._await_lull()
            while not self._closing.is_set() and self._guarded_step():
                pass

    def _await_lull(self) -> None:
        """Wait until the wake-ups stop, so that writes that come close together share a commit."""
        latest = time.monotonic() + _LONGEST_LULL_WAIT_SECONDS
        while self._woken.is_set() and time.monotonic() < latest:
            self._woken.clear()
            if self._closing.wait(self._lull):
                return

    def _guarded_step(self) -> bool:
        try:
            with disk_errors():
                return self._step()
        except CarnetError as error:
            log.warning("Upkeep failed, and will be tried again. %s", error)
        except Exception:
            log.exception("Upkeep failed, and will be tried again.")
        # An immediate retry would fail too, and fill the log of a disk that may be full already.
        self._closing.wait(_AFTER_FAILURE_SECONDS)
        return False
