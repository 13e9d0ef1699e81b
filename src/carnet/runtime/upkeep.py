"""Background work in a long-lived process: indexing, embedding and archiving new conversations."""

import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from carnet.errors import CarnetError, disk_errors
from carnet.model.origin import Origin
from carnet.store import curation
from carnet.store.index import action_vectors
from carnet.store.index.sections import backlog
from carnet.store.sessions import drop_old
from carnet.store.store import Store
from carnet.system.environment import login_name, variables

_STEP_SECONDS = 0.25
_LONGEST_DEBOUNCE_SECONDS = 5.0
_AFTER_FAILURE_SECONDS = 2.0

log = logging.getLogger("carnet")

_ACTOR = "process:conversations"
_READING_SECONDS = 0.5
_DEBOUNCE_SECONDS = 0.5
# How often the clients' folders are scanned: while agents are active, and while they are not.
_BUSY_SECONDS = 5.0
_QUIET_SECONDS = 60.0
_EXPIRY_SECONDS = 600.0
_LONGEST_PAUSE_SECONDS = 1.0


def catch_up(store: Store) -> bool:
    """Do one short step of background indexing, embedding or cleanup. Return True if not done."""
    if not store.complete(_STEP_SECONDS * 4):
        return True
    if store.loader.is_missing:
        store.embedder()
    waiting = backlog(store.database)
    if waiting and 0 < store.embed_backlog(_STEP_SECONDS) != waiting:
        return True
    if (texts := action_vectors.waiting(store.database)) and (embedder := store.embedder()):
        action_vectors.embed(store.database, embedder, texts, _STEP_SECONDS)
        return True
    drop_old(store.home)
    return store.relate(_STEP_SECONDS)


class BackgroundWorker:
    """A background thread that repeats `step` for as long as it returns True."""

    def __init__(
        self, step: Callable[[], bool], pause: Callable[[], float], debounce: float
    ) -> None:
        """Set up the thread, which the first `wake` starts.

        An idle worker runs again after `pause()` seconds, or `debounce` seconds after the last
        `wake`.
        """
        self._step, self._pause, self._debounce = step, pause, debounce
        self._woken, self._closing = threading.Event(), threading.Event()
        self._starting = threading.Lock()
        self._thread = threading.Thread(target=self._run, name="carnet", daemon=True)

    def wake(self) -> None:
        self._woken.set()
        with self._starting:
            if not self._thread.ident and not self._closing.is_set():
                self._thread.start()

    def stop(self) -> bool:
        """Stop the thread, and return False if it is still busy after five seconds.

        Such work, a download for example, is safe to abandon.
        """
        with self._starting:
            self._closing.set()
        self._woken.set()
        if self._thread.ident:
            self._thread.join(timeout=5)
        return not self._thread.is_alive()

    def _run(self) -> None:
        while not self._closing.is_set():
            self._woken.wait(self._pause())
            self._await_quiet()
            while not self._closing.is_set() and self._guarded_step():
                pass

    def _await_quiet(self) -> None:
        """Wait until the wake-ups stop, so that writes that come close together share a commit."""
        latest = time.monotonic() + _LONGEST_DEBOUNCE_SECONDS
        while self._woken.is_set() and time.monotonic() < latest:
            self._woken.clear()
            if self._closing.wait(self._debounce):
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


class TranscriptFollower:
    def __init__(self, with_store: Callable[[Callable[[Store], bool]], bool]) -> None:
        self.is_busy = False
        self.no_hook = threading.Event()
        """An event that is cleared while a hook is being answered."""
        self.no_hook.set()
        self._upkeep = BackgroundWorker(
            self._guarded(with_store), self._seconds_to_wait, _DEBOUNCE_SECONDS
        )
        self._named: set[str] = set()
        self._files: list[str] = []
        self._woken = self._scanned = self._expired = -math.inf

    def wake(self, transcript: str | None = None) -> None:
        if transcript:
            self._named.add(transcript)
        self._woken = time.monotonic()
        self._upkeep.wake()

    def stop(self) -> None:
        self._upkeep.stop()

    def _seconds_to_wait(self) -> float:
        # A client writes its last reply after its last hook.
        return _BUSY_SECONDS if time.monotonic() < self._woken + _QUIET_SECONDS else _QUIET_SECONDS

    def _guarded(self, with_store: Callable[[Callable[[Store], bool]], bool]) -> Callable[[], bool]:
        def step() -> bool:
            try:
                self.is_busy = with_store(self._step)
            except BaseException:
                self.is_busy = False
                raise
            return self.is_busy

        return step

    def _step(self, store: Store) -> bool:
        named = [self._named.pop() for _ in range(len(self._named))]
        if not (store.config.conversations.follow or store.archive.open()):
            return False
        store.complete(_READING_SECONDS)
        if store.config.conversations.follow:
            self._take_in(store, named)
        else:
            self._files = []
        if self._files or not store.archive.open():
            # Pause, so that anyone waiting for the archive's lock can take it.
            time.sleep(0.01)
            return bool(self._files)
        return self._finish(store)

    def _take_in(self, store: Store, named: list[str]) -> None:
        from carnet.conversations.followed import archive_files, recent_transcripts
        from carnet.projects.locate import locate

        caller = locate(store, Origin(actor=_ACTOR, environment=variables()))
        is_due = not self._files and time.monotonic() >= self._scanned + _BUSY_SECONDS
        self._scanned = time.monotonic() if is_due else self._scanned
        self._files += recent_transcripts(caller, named, everywhere=is_due, pause=self._pause)
        archive_files(caller, self._files, _READING_SECONDS, pause=self._pause)

    def _finish(self, store: Store) -> bool:
        from carnet.conversations.episodes import cut_for
        from carnet.conversations.forgetting import expire
        from carnet.conversations.scrubbing import scrub
        from carnet.store.archive.embedding import backlog, embed_for

        archive = store.archive
        if time.monotonic() > self._expired + _EXPIRY_SECONDS and archive.writers.acquire(0):
            try:
                self._expired = time.monotonic()
                scrub(store)
                expire(store)
            finally:
                archive.writers.release()
        self._pause()
        if cut_for(archive, _READING_SECONDS, self._pause):
            return True
        embedder = store.embedder() if backlog(archive, 1) else None
        return bool(embedder and embed_for(archive, embedder, _READING_SECONDS, self._pause))

    def _pause(self) -> None:
        if not self.no_hook.is_set():
            self.no_hook.wait(_LONGEST_PAUSE_SECONDS)


def curate_if_due(store: Store, is_closing: Callable[[], bool] = lambda: False) -> bool:
    """Run the curator, if a person has let the daemon do so. There is never more to do at once."""
    if curation.consent(store.home) and store.complete(_READING_SECONDS):
        from carnet.curator.running import is_due, run_unasked
        from carnet.projects.locate import locate

        if is_due(store):
            # It covers all projects, as the person who agreed to it would.
            origin = Origin(actor=f"human:{login_name()}", environment=variables())
            # The run's record has the reason, for `tidy log` and `doctor`.
            with suppress(CarnetError):
                run_unasked(locate(store, origin), is_closing)
    return False
