"""Learning what changed in a vault from the operating system, without looking at every file."""

import os
from pathlib import Path


class Watcher:
    def __init__(self, root: Path) -> None:
        from watchfiles import watch

        self._inode = root.stat().st_ino
        self._root = os.path.realpath(root)
        # With these waits, each step returns what has happened so far instead of blocking.
        self._steps = watch(
            self._root,
            watch_filter=None,
            debounce=1,
            step=1,
            rust_timeout=1,
            yield_on_timeout=True,
            force_polling=False,
        )
        self.changes()

    def changes(self) -> set[str]:
        """The files and folders touched since the last call. Raises OSError if it lost track."""
        try:
            events = next(self._steps)
        except (RuntimeError, StopIteration) as error:
            raise OSError("the watcher stopped") from error
        if os.stat(self._root).st_ino != self._inode or any(p == self._root for _, p in events):
            raise OSError("the vault's folder was replaced")
        paths = (path[len(self._root) + 1 :].replace(os.sep, "/") for _, path in events)
        return {path for path in paths if not path.startswith(".") and "/." not in path}

    def close(self) -> None:
        self._steps.close()
