"""The file locks of a home. The system releases each when its holder dies."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from carnet.errors import CarnetError
from carnet.system.processes import suspended_user_of

if TYPE_CHECKING:
    from filelock import BaseFileLock

PATIENCE_SECONDS = 120.0
_TURN_SECONDS = 0.5
"""How long to wait for a lock before looking whether its holder is suspended."""
_QUEUE_SECONDS = 0.1
_POLL_SECONDS = 0.002


class Suspended(CarnetError):
    """The error for a lock whose holder is suspended, as by Ctrl-Z, so that waiting is useless."""


def wait_for(file: Path, attempt: Callable[[float], bool], patience: float) -> bool:
    """Repeat `attempt(timeout)` until it has locked `file`. False after `patience` seconds.

    Raises `Suspended` if a suspended process has the file open.
    """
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
    """A lock between processes or threads, on a file. It is re-entrant for its holder."""

    def __init__(self, path: Path, queue: "Lock | None" = None) -> None:
        """Make a lock on `path`. Waiters hold `queue`, so the last holder cannot overtake them."""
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
        # Wait for the queue only briefly, since whoever is first in it may be suspended.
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
        """Whether another process or thread holds this lock."""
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
        """Return the descriptors for a child to inherit, so the lock outlives a killed parent."""
        return (self._descriptor,) if self.is_held else ()

    def _keep(self, descriptor: int) -> None:
        self._descriptor = descriptor


class HomeLocks:
    """A home's git lock and files lock. Git can be slow, so a save needs only the files lock.

    To rule out a deadlock, nobody waits for the git lock while holding only the files lock.
    """

    def __init__(self, folder: Path) -> None:
        queue = Lock(folder / "queue.lock")
        self.git = Lock(folder / "lock", queue)
        """The lock for changing a repository. Git inherits it, so it outlives a killed Carnet."""
        self.files = Lock(folder / "files.lock", queue)
        """The lock for changing memories' files, the journal and the index."""

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Hold both the git lock and the files lock."""
        assert self.git.is_held or not self.files.is_held, "this order could deadlock"
        with self.git.held(), self.files.held():
            yield

    @contextmanager
    def files_released(self) -> Iterator[None]:
        """Within one `exclusive`, give up the files lock so that others can save while git runs."""
        self.files.release()
        try:
            yield
        finally:
            if not self.files.acquire(PATIENCE_SECONDS):
                raise self.files.busy()

    @contextmanager
    def saving(self, needs_git: Callable[[], bool] = lambda: False) -> Iterator[None]:
        """Hold the files lock, and the git lock too if it is free.

        The git lock lets its holder recover from a crash, and tells readers not to wait for this
        write. It is waited for only if `needs_git()`, which is called with the files lock held.
        """
        with ExitStack() as stack:
            stack.enter_context(self.files.held())
            if self.git.acquire(0):
                stack.callback(self.git.release)
            elif needs_git():
                stack.close()
                stack.enter_context(self.exclusive())
            yield
