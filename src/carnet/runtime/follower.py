"""The thread that keeps the archive of conversations up to date, and stands aside for hooks."""

import math
import threading
import time
from collections.abc import Callable

from carnet.domain.origin import Origin
from carnet.runtime.upkeep import Upkeep
from carnet.storage.environment import variables
from carnet.storage.store import Store

_ACTOR = "process:conversations"
_STEP_SECONDS = 0.5
_LULL_SECONDS = 0.5
# The clients' folders are looked through this often while agents are at work, and otherwise.
_BUSY_SECONDS = 5.0
_QUIET_SECONDS = 60.0
_EXPIRY_SECONDS = 600.0
_LONGEST_PAUSE_SECONDS = 1.0


class Follower:
    def __init__(self, with_store: Callable[[Callable[[Store], bool]], bool]) -> None:
        self.is_busy = False
        self.no_hook = threading.Event()
        """Cleared while a hook is being answered."""
        self.no_hook.set()
        self._upkeep = Upkeep(self._guarded(with_store), self._seconds_to_wait, _LULL_SECONDS)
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
        store.complete(_STEP_SECONDS)
        if store.config.conversations.follow:
            self._take_in(store, named)
        else:
            self._files = []
        if self._files or not store.archive.open():
            # Whoever waits for the archive's lock gets a turn.
            time.sleep(0.01)
            return bool(self._files)
        return self._finish(store)

    def _take_in(self, store: Store, named: list[str]) -> None:
        from carnet.features.conversations.following import recent_transcripts, take_in
        from carnet.features.projects.locate import locate

        caller = locate(store, Origin(actor=_ACTOR, environment=variables()))
        is_due = not self._files and time.monotonic() >= self._scanned + _BUSY_SECONDS
        self._scanned = time.monotonic() if is_due else self._scanned
        self._files += recent_transcripts(caller, named, everywhere=is_due, pause=self._pause)
        take_in(caller, self._files, _STEP_SECONDS, pause=self._pause)

    def _finish(self, store: Store) -> bool:
        from carnet.features.conversations.forgetting import expire
        from carnet.features.conversations.repeated import embed_statements, note_statements
        from carnet.features.conversations.scrubbing import scrub
        from carnet.storage.archive.embedding import backlog, embed_for

        archive = store.archive
        if time.monotonic() > self._expired + _EXPIRY_SECONDS and archive.writers.acquire(0):
            try:
                self._expired = time.monotonic()
                scrub(store)
                expire(store)
            finally:
                archive.writers.release()
        self._pause()
        if note_statements(store, 0.01) or embed_statements(store, 0.01):
            return True
        embedder = store.embedder() if backlog(archive, 1) else None
        return bool(embedder and embed_for(archive, embedder, _STEP_SECONDS, self._pause))

    def _pause(self) -> None:
        if not self.no_hook.is_set():
            self.no_hook.wait(_LONGEST_PAUSE_SECONDS)
