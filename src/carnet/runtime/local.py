"""A process's use of a home: one request at a time, with the slow work done behind it."""

import atexit
import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from carnet.errors import CarnetError, disk_errors
from carnet.runtime.sync_schedule import Schedule
from carnet.storage.config import Home
from carnet.storage.index.database import DamagedIndex, unusable
from carnet.storage.index.embedder_loader import EmbedderLoader
from carnet.storage.index.sections import backlog
from carnet.storage.store import Store

T = TypeVar("T")

_SETTLE_SECONDS = 0.7
_LONGEST_WAIT_SECONDS = 5.0
_STEP_SECONDS = 0.5
_PARTING_SECONDS = 2.0

log = logging.getLogger("carnet")


class Session:
    def __init__(self, home: Home, *, lasting: bool) -> None:
        """A `lasting` session commits and embeds in the background; any commits as it closes."""
        with disk_errors():
            self._store = Store(home, EmbedderLoader(home.cache))
        self._store.on_change = self.wake
        self._store.has_upkeep = lasting
        self._schedule = Schedule(pull_at_start=lasting)
        self._store.on_commit = self._schedule.note_commit
        self._mutex = threading.RLock()
        self._woken = threading.Event()
        self._closing = threading.Event()
        self._upkeep: threading.Thread | None = None
        self._used = False
        atexit.register(self.close)

    def run(self, work: Callable[[Store], T], reading_seconds: float = math.inf) -> T:
        """Do some work on an index that has had so long to catch up with the files."""

        def refreshed(store: Store) -> T:
            self._used = True
            store.changes.begin()
            store.refresh(reading_seconds)
            if store.has_lost_many and not store.unread:
                # So that this very reply can tell of it.
                store.has_lost_many = False
                _quietly(store, Store.commit)
            if not self._upkeep:
                self.wake()
            return work(store)

        with self._mutex:
            if self._closing.is_set():
                raise CarnetError("closed", "This Carnet has been closed. Open a new one.")
            return surviving_damage(self._store, refreshed)

    def run_sync(self, work: Callable[[Store], T]) -> T:
        """For work that syncs by itself, so that no background attempt has to follow it."""
        try:
            return self.run(work)
        finally:
            self._schedule.note_sync()

    def expect_model(self, question: str = "") -> None:
        """Call it just before a request that will need the model, to give that a head start."""
        if not self._store.has_upkeep:
            self._store.load_while_looking()
        elif question:
            self._store.loader.anticipate(question)

    def wake(self) -> None:
        if self._store.has_upkeep and not self._closing.is_set():
            self._woken.set()
            if not self._upkeep:
                self._upkeep = threading.Thread(target=self._keep_up, name="carnet", daemon=True)
                self._upkeep.start()

    def warm_up(self) -> None:
        """Get the index and the model ready for the first question."""
        with suppress(CarnetError):
            self.run(lambda store: None, reading_seconds=_STEP_SECONDS)
            self._store.loader.load(self._store.config.embedding_model)
            self.wake()

    def close(self) -> None:
        with self._mutex:
            if self._closing.is_set():
                return
            self._closing.set()
            self._woken.set()
            atexit.unregister(self.close)
            if self._upkeep:
                # It may be deep in a download, which is safe to abandon.
                self._upkeep.join(timeout=5)
            if self._used and not self._store.unread:
                _quietly(self._store, _finish_up)
                self._schedule.tick(self._store, last_chance=True)
            self._store.close()
            if self._store.has_upkeep:
                self._schedule.wait(_PARTING_SECONDS)

    def _keep_up(self) -> None:
        """Runs in its own thread with its own store, just as another process would."""
        store = Store(self._store.home, self._store.loader, self._store.config)
        store.on_commit = self._schedule.note_commit
        while not self._closing.is_set():
            self._schedule.tick(store)
            self._woken.wait(self._schedule.seconds_to_wait())
            self._await_lull()
            while not self._closing.is_set() and _quietly(store, self._step):
                self._schedule.tick(store)
        store.close()

    def _await_lull(self) -> None:
        """Writes that come close together share a commit, and a long import is left in peace."""
        latest = time.monotonic() + _LONGEST_WAIT_SECONDS
        while True:
            self._woken.clear()
            if self._closing.wait(_SETTLE_SECONDS):
                return
            is_due = not self._woken.is_set() or time.monotonic() > latest
            if is_due and self._mutex.acquire(timeout=_STEP_SECONDS):
                self._mutex.release()
                return

    def _step(self, store: Store) -> bool:
        """Do a little of what is outstanding, and say whether to go on."""
        store.follow(self._store)
        if not store.complete(_STEP_SECONDS * 4):
            return True
        _finish_up(store)
        waiting = backlog(store.database)
        return bool(waiting) and 0 < store.embed_backlog(_STEP_SECONDS) != waiting


def _finish_up(store: Store) -> None:
    store.commit()
    for vault in store.vaults.values():
        if vault.purge_marker.exists():
            from carnet.features.sync.purge import finish_if_idle

            finish_if_idle(store, vault)


def surviving_damage(store: Store, work: Callable[[Store], T]) -> T:
    with disk_errors():
        try:
            return work(store)
        except DamagedIndex:
            store.database.discard()
        try:
            return work(store)
        except DamagedIndex as error:
            raise unusable(store.database.path, error) from error


def _quietly(store: Store, work: Callable[[Store], T]) -> T | None:
    """For work after the answer: the files are safe, and the next command tries again."""
    try:
        return surviving_damage(store, work)
    except CarnetError as error:
        log.warning("What is saved could not be committed yet. %s", error)
        return None
