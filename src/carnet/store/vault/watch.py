"""Learning what changed in a vault from the operating system, without looking at every file."""

import os
from contextlib import suppress
from pathlib import Path

WHOLE_VAULT = ""

_MARKER_WAIT_MILLISECONDS = 20
# The system drops events when its queue is full, and the library does not report that.
_MOST_EVENTS = 1000


class Watcher:
    """Reports every change that was made before the call, or asks for a scan of the whole vault.

    Events come through a thread of the library's, which can lag on a busy machine. They come in
    order, so the event for a marker file made just now proves that all earlier ones have arrived.
    """

    def __init__(self, root: Path, scratch: Path) -> None:
        """Start watching `root`. `scratch` is a hidden folder below it, for marker files."""
        from watchfiles import watch

        self._inode = root.stat().st_ino
        self._root, self._scratch = os.path.realpath(root), scratch
        self._new_folders: set[str] = set()
        self._steps = watch(
            self._root,
            watch_filter=None,
            debounce=1,
            step=1,
            rust_timeout=_MARKER_WAIT_MILLISECONDS,
            yield_on_timeout=True,
            force_polling=False,
        )
        self.changes()

    def changes(self) -> set[str]:
        """The files and folders touched since the last call. Raises OSError if it lost track."""
        marker = self._scratch / f"marker-{os.urandom(6).hex()}"
        with suppress(OSError):
            marker.touch(exist_ok=False)
            marker.unlink()
        try:
            events = {path for _, path in next(self._steps)}
        except (RuntimeError, StopIteration) as error:
            raise OSError("the watcher stopped") from error
        if os.stat(self._root).st_ino != self._inode or self._root in events:
            raise OSError("the vault's folder was replaced")
        paths = (path[len(self._root) + 1 :].replace(os.sep, "/") for path in events)
        touched = {path for path in paths if not path.startswith(".") and "/." not in path}
        # A new folder is watched only after it was reported, so it gets a second look.
        folders = {path for path in touched if os.path.isdir(f"{self._root}/{path}")}
        if len(events) > _MOST_EVENTS or not any(path.endswith(marker.name) for path in events):
            self._new_folders |= folders
            return {WHOLE_VAULT}
        touched, self._new_folders = touched | self._new_folders, folders
        return touched

    def close(self) -> None:
        self._steps.close()
