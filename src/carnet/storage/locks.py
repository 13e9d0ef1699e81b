"""The file locks of a home. The system releases each when its holder dies."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from carnet.errors import CarnetError
from carnet.system.suspension import suspended_user_of

if TYPE_CHECKING:
    from filelock import BaseFileLock

PATIENCE_SECONDS = 120.0
_TURN_SECONDS = 0.5
"""How long to wait for a lock before looking whether its holder is suspended."""
_QUEUE_SECONDS = 0.1
_POLL_SECONDS = 0.002


class Suspended(CarnetError):
    """A lock's holder is stopped, so waiting for it would not help."""


def wait_for(file: Path, attempt: Callable[[float], bool], patience: float) -> bool:
    """Repeat an attempt to lock a file, given the seconds that it may take. Raises `Suspended`."""
    deadline = time.monotonic() + patience
    while not attempt(max(min(_TURN_SECONDS, deadline - time.monotonic()), 0)):
        if time.monotonic() >= deadline:
            return False
        if pid := suspended_user_of(file):
            raise Suspended(
                "busy",
                f"Process {pid} was suspended while it was changing Carnet's files, so this was "
                f"not done. The user can resume it (`fg`, or `kill -CONT {pid}`) or end it.",
            )
    return True


class Lock:
    """Re-entrant for its holder."""

    def __init__(self, path: Path, queue: "Lock | None" = None) -> None:
        """A waiter holds the `queue`, so that a holder who lets go cannot come straight back."""
        self.path, self._queue = path, queue
        self._lock: BaseFileLock | None = None
        self._descriptor = -1

    @property
    def is_held(self) -> bool:
        return bool(self._lock and self._lock.is_locked)

    def acquire(self, patience: float) -> bool:
        # Imported late: it is slow to load, and most reads never lock.
        from filelock import FileLock, Timeout

        self._lock = self._lock or FileLock(
            self.path, poll_interval=_POLL_SECONDS, preserve_lock_file=True, on_acquired=self._keep
        )
        queue = self._queue if patience and not self.is_held else None
        # Only for a moment, since whoever is first in the queue may be suspended.
        is_first = queue and queue.acquire(min(patience, _QUEUE_SECONDS))
        try:
            self._lock.acquire(timeout=patience)
        except Timeout:
            return False
        finally:
            if queue and is_first:
                queue.release()
        return True

    def release(self) -> None:
        if self._lock:
            self._lock.release()

    @contextmanager
    def held(self, patience: float = PATIENCE_SECONDS) -> Iterator[None]:
        if not wait_for(self.path, self.acquire, patience):
            raise self.busy(patience)
        try:
            yield
        finally:
            self.release()

    def is_taken(self) -> bool:
        """Whether someone else holds it."""
        if is_free := self.acquire(0):
            self.release()
        return not is_free

    def busy(self, patience: float = PATIENCE_SECONDS) -> CarnetError:
        return CarnetError(
            "busy",
            f"Another Carnet process has held {self.path} for {patience:.0f} seconds. "
            "Wait for it or stop it, then try again.",
        )

    def descriptors(self) -> tuple[int, ...]:
        """What a child process inherits to keep the lock held if its parent is killed."""
        return (self._descriptor,) if self.is_held else ()

    def _keep(self, descriptor: int) -> None:
        self._descriptor = descriptor


class HomeLocks:
    """Git is slow in a large vault, so whoever runs it lets others save memories meanwhile."""

    def __init__(self, folder: Path) -> None:
        queue = Lock(folder / "queue.lock")
        self.whole = Lock(folder / "lock", queue)
        """The only one that the first release knows, which takes it for any change."""
        self.files = Lock(folder / "files.lock", queue)
        """For changing memories' files, the journal and the index."""
        self._invitation = Lock(folder / "invitation.lock")
        """Held by a holder of `whole` that is prepared for files to change under it."""

    @contextmanager
    def alone(self) -> Iterator[None]:
        assert self.whole.is_held or not self.files.is_held, "the two would wait for each other"
        with self.whole.held(), self.files.held():
            yield

    @contextmanager
    def inviting(self) -> Iterator[None]:
        """Within `alone`, and no deeper: others may be `saving` until this ends."""
        with self._invitation.held():
            self.files.release()
            try:
                yield
            finally:
                if not self.files.acquire(PATIENCE_SECONDS):
                    raise self.files.busy()

    @contextmanager
    def saving(self) -> Iterator[None]:
        """Alone, or as a guest of whoever is `inviting`. A guest must not run git's writes."""
        is_nested = self.files.is_held

        def enter(seconds: float) -> bool:
            deadline = time.monotonic() + seconds
            while True:
                stack.enter_context(self.files.held())
                if is_alone := not is_nested and self.whole.acquire(0):
                    stack.callback(self.whole.release)
                if is_nested or is_alone or self._invitation.is_taken():
                    return True
                stack.close()
                if time.monotonic() >= deadline:
                    return False
                time.sleep(_POLL_SECONDS)

        with ExitStack() as stack:
            if not wait_for(self.whole.path, enter, PATIENCE_SECONDS):
                raise self.whole.busy()
            yield
