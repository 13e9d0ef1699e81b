"""The backend that runs operations in this process: a command, a Python program or the daemon."""

import atexit
import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Self, TypeVar

from carnet.errors import CarnetError, disk_errors
from carnet.model.origin import Origin
from carnet.runtime.dispatch import Work, perform
from carnet.runtime.maintenance import commit_pending
from carnet.runtime.operation import AnyOperation
from carnet.runtime.operations import find
from carnet.runtime.sync_schedule import Schedule
from carnet.runtime.upkeep import BackgroundWorker, TranscriptFollower, catch_up, curate_if_due
from carnet.store import curation
from carnet.store.change_tracker import ChangeTrackers
from carnet.store.config import Home
from carnet.store.home_store import HomeStore
from carnet.store.index.embedder_loader import EmbedderLoader
from carnet.store.programs import RunningServers
from carnet.store.store import Store, surviving_damage
from carnet.sync.stale_saves import merge_stale_save
from carnet.system.environment import using

T = TypeVar("T")

_DEBOUNCE_SECONDS = 0.7
_WARMING_SECONDS = 0.5
_SYNC_AT_CLOSE_SECONDS = 2.0
_MOST_IDLE_STORES = 4
_CURATOR_SECONDS = 300.0

log = logging.getLogger("carnet")


class LocalBackend:
    """The backend that runs operations in this process.

    Concurrent calls each get their own `Store`. The stores share the embedding model, the vectors
    and the file watchers.
    """

    def __init__(self, home: Home, *, lasting: bool, is_server: bool = False) -> None:
        """Open a Carnet home. A `lasting` backend commits and embeds in background threads.

        Every backend commits when it is closed. A server also downloads the embedding model in
        the background if the home has memories, and answers by keywords meanwhile.
        """
        self._home, self._lasting, self._is_server = home, lasting, is_server
        home.pin()
        self._loader, self._trackers = EmbedderLoader(home.cache), ChangeTrackers(watch=lasting)
        self._schedule, self._running = Schedule(), RunningServers()
        self._upkeep = BackgroundWorker(
            self._keep_up, self._schedule.seconds_to_wait, _DEBOUNCE_SECONDS
        )
        self._follower = TranscriptFollower(lambda step: self._in_background(step, self._follow))
        self._curator = BackgroundWorker(self._curate, lambda: _CURATOR_SECONDS, _DEBOUNCE_SECONDS)
        self._is_curating = False
        self._state_changed = threading.Condition()
        self._calls: list[AnyOperation] = []
        """The operations that are running now."""
        self._is_closed = False
        self._environment: Mapping[str, str] | None = None
        """The latest caller's environment, which background work runs in."""
        with disk_errors():
            self._idle = [self._new_store()]
        if lasting:
            self._schedule.want()
        atexit.register(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def call(self, operation: str, arguments: Mapping[str, Any], origin: Origin) -> object:
        found = find(operation)
        with self._tracking_call(found, origin.environment):
            # The model runs on another core while this one brings the index up to date.
            self._loader.anticipate(arguments.get("query"), is_query=True)
            if operation == "remember":
                self._loader.anticipate(arguments.get("text"), is_query=False)
            if found.rules.is_hook:
                self._follow(origin.transcript)
            return perform(found, arguments, origin, lambda work: self._run(found, work))

    @property
    def is_busy(self) -> bool:
        """Whether there are conversations left to read or embed, or the curator is at work."""
        return self._follower.is_busy or self._is_curating

    @property
    def lacks_embedder(self) -> bool:
        return self._loader.is_missing

    @property
    def has_home(self) -> bool:
        """Whether Carnet's home folder still exists. Background work must not recreate it."""
        return self._home.state.is_dir() and not self._home.has_moved

    def load(self) -> None:
        """Load the embedding model ahead of the first call, if it needs no download."""
        self._loader.load(self._home.config().embedding_model, download=False)

    def warm_up(self, environment: Mapping[str, str]) -> None:
        """Prepare for a new agent: refresh the index, start a sync and load the model."""

        def work(store: Store) -> None:
            store.refresh(_WARMING_SECONDS, to_read=True)
            self._schedule.want()
            self._schedule.tick(store)
            self._loader.load(store.config.embedding_model)

        # Any error is reported to the agent at its first call.
        with suppress(CarnetError):
            self.resume(environment)
            with using(environment), self._store() as store:
                surviving_damage(store, work)

    def resume(self, environment: Mapping[str, str]) -> None:
        """Resume archiving and embedding conversations in the background, in this environment."""
        self._note_caller(environment)
        self._follow()
        if self._is_server:
            self._curator.wake()

    def wait_until_idle(self) -> None:
        with self._state_changed:
            self._state_changed.wait_for(lambda: not self._calls)

    def close(self) -> None:
        with self._state_changed:
            if self._is_closed:
                return
            self._is_closed = True
        self.wait_until_idle()
        atexit.unregister(self.close)
        self._running.stop()
        self._upkeep.stop()
        self._follower.stop()
        self._curator.stop()
        if self._environment is not None and self.has_home:
            with using(self._environment), self._store() as store:
                if not store.unread:
                    _logging_failure(store, commit_pending)
                    self._schedule.tick(store, last_chance=True)
        self._trackers.latest.close()
        while self._idle:
            self._idle.pop().close()
        if self._lasting:
            self._schedule.wait(_SYNC_AT_CLOSE_SECONDS)

    def _run(self, operation: AnyOperation, work: Work) -> object:
        def refreshed(store: HomeStore) -> object:
            store.changes.begin()
            store.refresh(operation.rules.index_seconds, to_read=not operation.rules.writes)
            if store.has_lost_many and not store.unread:
                # Commit now, so that this reply can warn of a mass deletion that awaits
                # confirmation.
                store.has_lost_many = False
                _logging_failure(store, HomeStore.commit)
            if self._is_server and not operation.rules.in_own_process and store.lookup.count():
                store.may_download = False
            return work(store)

        with self._store() as store:
            store.may_download = operation.rules.may_download
            try:
                return surviving_damage(store, refreshed)
            finally:
                if self._is_server and self._loader.is_missing:
                    self._wake()

    @contextmanager
    def _tracking_call(
        self, operation: AnyOperation, environment: Mapping[str, str]
    ) -> Iterator[None]:
        with self._state_changed:
            self._note_caller(environment)
            self._calls.append(operation)
            if operation.rules.is_hook:
                self._follower.no_hook.clear()
        try:
            yield
        finally:
            if operation.rules.syncs:
                self._schedule.note_sync()
            with self._state_changed:
                self._calls.remove(operation)
                if not any(call.rules.is_hook for call in self._calls):
                    self._follower.no_hook.set()
                self._state_changed.notify_all()

    def _note_caller(self, environment: Mapping[str, str]) -> None:
        if self._is_closed:
            raise CarnetError("closed", "This Carnet has been closed. Open a new one.")
        self._environment = environment
        if self._schedule.note_caller(environment):
            self._wake()

    @contextmanager
    def _store(self) -> Iterator[HomeStore]:
        self._home.pin()
        self._home.require_unmoved()
        with self._state_changed:
            store = self._idle.pop() if self._idle else None
        with disk_errors():
            store = store or self._new_store()
        try:
            yield store
        finally:
            with self._state_changed:
                self._idle.append(store)
                if len(self._idle) > _MOST_IDLE_STORES:
                    self._idle.pop(0).close()

    def _new_store(self) -> HomeStore:
        store = HomeStore(self._home, self._loader, self._trackers, on_change=self._wake)
        store.on_commit = self._want_sync
        store.on_conversations, store.running = self._follow, self._running
        store.is_syncing, store.on_hand_edit = self._schedule.is_running, merge_stale_save
        return store

    def _wake(self) -> None:
        if self._lasting:
            self._upkeep.wake()

    def _follow(self, transcript: str | None = None) -> None:
        if self._lasting:
            self._follower.wake(transcript)

    def _want_sync(self) -> None:
        self._schedule.want()
        self._wake()

    def _keep_up(self) -> bool:
        def step(store: HomeStore) -> bool:
            if store.complete(_WARMING_SECONDS):
                _logging_failure(store, commit_pending)
            self._schedule.tick(store)
            return catch_up(store)

        return self._in_background(step, self._wake)

    def _curate(self) -> bool:
        self._is_curating = bool(curation.consent(self._home))
        try:
            step = partial(curate_if_due, is_closing=lambda: self._is_closed)
            return self._is_curating and self._in_background(step, self._curator.wake)
        finally:
            self._is_curating = False

    def _in_background(
        self, step: Callable[[HomeStore], bool], postpone: Callable[[], None]
    ) -> bool:
        if not self.has_home:
            return False
        # Postpone background work while a long operation, such as an import, is running.
        if any(operation.rules.in_own_process for operation in list(self._calls)):
            postpone()
            return False
        with using(self._environment or {}), self._store() as store:
            store.config, store.may_download = self._home.config(), True
            return surviving_damage(store, step)


def _logging_failure(store: HomeStore, work: Callable[[HomeStore], object]) -> None:
    """Run `work`, which makes a git commit, and log a failure instead of raising it.

    The memories are safe in their files, and the next command tries the commit again.
    """
    try:
        surviving_damage(store, work)
    except CarnetError as error:
        log.warning("What is saved could not be committed yet. %s", error)
