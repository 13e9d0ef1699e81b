"""The lock that lets one process at a time change the vaults of a home."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from carnet.errors import CarnetError

if TYPE_CHECKING:
    from filelock import BaseFileLock

_PATIENCE_SECONDS = 120


class Lock:
    """Re-entrant for its holder. The system releases it when the holder dies."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock: BaseFileLock | None = None
        self._descriptor = -1

    @contextmanager
    def held(self, patience: float = _PATIENCE_SECONDS) -> Iterator[None]:
        # Imported late: it is slow to load, and most reads never lock.
        from filelock import FileLock, Timeout

        self._lock = self._lock or FileLock(
            self._path,
            poll_interval=0.003,
            preserve_lock_file=True,
            on_acquired=self._keep,
        )
        try:
            self._lock.acquire(timeout=patience)
        except Timeout as error:
            raise CarnetError(
                "busy",
                f"Another Carnet process has held {self._path} for {patience:.0f} seconds. "
                "Wait for it or stop it, then try again.",
            ) from error
        try:
            yield
        finally:
            self._lock.release()

    def descriptors(self) -> tuple[int, ...]:
        """What a child process inherits to keep the lock held if its parent is killed."""
        return (self._descriptor,) if self._lock and self._lock.is_locked else ()

    def _keep(self, descriptor: int) -> None:
        self._descriptor = descriptor
