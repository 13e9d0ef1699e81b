"""Tracking which files in the vaults differ from the index, for all stores of one process."""

import os
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from carnet.model.layout import kind_of
from carnet.store.index.files import Files
from carnet.store.index.search import LoadedVectors
from carnet.store.vault.files import Vault, is_indexed
from carnet.system.locality import disk_of

# With more suspect paths than this, one scan of the whole vault is quicker than checking each.
_MOST_SUSPECTS = 1000
_FEW_SUSPECTS = 50

WHOLE_VAULT = ""

_MARKER_TRAVEL_SECONDS = 0.0007
_MARKER_WAIT_MILLISECONDS = 20
# The system drops events when its queue is full, and the library does not report that.
_MOST_EVENTS = 1000


class ChangeTrackers:
    """Holds the current index's `ChangeTracker`, and replaces it when the index is replaced."""

    def __init__(self, *, watch: bool) -> None:
        self.watch = watch
        """Whether to use file watchers, which are worth their cost only in a long-lived process."""
        self._mutex = threading.Lock()
        self._index = 0
        self.latest = ChangeTracker(watch=watch)

    def for_index(self, index: int, *, afresh: bool) -> "ChangeTracker":
        """Return the tracker of the index file with this inode, or a new one if `afresh`."""
        with self._mutex:
            earlier = self.latest
            if afresh or index != self._index:
                self._index, self.latest = index, ChangeTracker(watch=self.watch)
            found = self.latest
        if found is not earlier:
            earlier.close()
        return found


class ChangeTracker:
    """Finds the files that changed since they were indexed, and queues them to be read again.

    No method waits for a file lock, so any of them can be called while one is held.
    """

    def __init__(self, *, watch: bool) -> None:
        self.is_complete = False
        """Whether every file has been indexed, apart from changes since the last check."""
        self.vectors = LoadedVectors()
        self._watches = watch
        self._mutex = threading.Lock()
        self._watchers: dict[str, Watcher] = {}
        self._remote: set[str] = set()
        self._suspects: dict[str, set[str]] = defaultdict(set)
        self._unread: dict[str, dict[str, object]] = defaultdict(dict)
        """Each vault's queued paths, with a token that is replaced if the file changes again."""

    def suspect(self, vault: str, paths: list[str]) -> None:
        """Mark paths as possibly changed, so that the next `find_changes` checks them."""
        with self._mutex:
            self._suspects[vault].update(paths)
            self.is_complete = False

    def find_changes(
        self, vault: Vault, files: Files, is_being_written: Callable[[], bool]
    ) -> list[str]:
        """Queue and return the paths that are newly found to differ from the index.

        Deleted files come first, so that a moved file keeps its id.
        """
        with self._mutex:
            suspects = self._suspects[vault.name]
            suspects |= self._touched(vault)
            # Many changes during a write are an import's or a sync's, which indexes them itself.
            if not suspects or (len(suspects) > _FEW_SUSPECTS and is_being_written()):
                return []
            is_many = len(suspects) > _MOST_SUSPECTS or not all(map(str.isprintable, suspects))
            on_disk: dict[str, str] = {}
            indexed: dict[str, str] = {}
            for path in {WHOLE_VAULT} if is_many or WHOLE_VAULT in suspects else suspects:
                indexed |= files.stamps(vault.name, path)
                if (own := vault.spelled(path)) != path:
                    indexed |= files.stamps(vault.name, own)
                on_disk |= vault.scan(own)
            differing = [path for path, stamp in on_disk.items() if indexed.pop(path, "") != stamp]
            differing = [*filter(is_indexed, differing), *indexed]
            differing.sort(key=lambda path: (path in on_disk, kind_of(path) != "project", path))
            self._unread[vault.name] |= dict.fromkeys(differing, object())
            suspects.clear()
            return differing

    def unread(self, vault: str) -> int:
        """Count the changed files that wait to be indexed."""
        return len(self._unread[vault])

    def next_batch(self, vault: str, most: int) -> dict[str, object]:
        """Return up to `most` of the changed paths that wait to be indexed.

        They stay queued until `note_read`, so that other threads can wait for them.
        """
        with self._mutex:
            return dict(islice(self._unread[vault].items(), most))

    def note_read(self, vault: str, batch: dict[str, object]) -> None:
        """Take an indexed batch off the queue, except the files that have changed again."""
        with self._mutex:
            unread = self._unread[vault]
            for path in [path for path, token in batch.items() if unread.get(path) is token]:
                del unread[path]

    def close(self) -> None:
        with self._mutex:
            self._watches = False
            while self._watchers:
                self._watchers.popitem()[1].close()

    def _touched(self, vault: Vault) -> set[str]:
        """Return the paths that the vault's watcher reports, or the whole vault if it has none."""
        if watcher := self._watchers.get(vault.name):
            try:
                return watcher.changes()
            except OSError:
                self._watchers.pop(vault.name).close()
        # A watcher misses other machines' changes, and its marker files would be synced.
        if self._watches and vault.name not in self._remote and disk_of(vault.root) != "local":
            self._remote.add(vault.name)
        if self._watches and vault.name not in self._remote:
            # No folder yet, or the system has run out of watches: looking at every file works too.
            with suppress(OSError):
                self._watchers[vault.name] = Watcher(vault.root, vault.scratch)
        return {WHOLE_VAULT}


class Watcher:
    """A file watcher that reports every change in a vault, or else asks for a full scan.

    Events come through a `watchfiles` thread, which can lag on a busy machine. They come in order,
    so the event for a marker file made just now proves that all earlier ones have arrived.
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
            # `watch` sleeps for two steps before it returns events. Linux delivers them in less
            # than one, so there `changes` does the sleeping.
            step=0 if sys.platform == "linux" else 1,
            rust_timeout=_MARKER_WAIT_MILLISECONDS,
            yield_on_timeout=True,
            force_polling=False,
        )
        self.changes()

    def changes(self) -> set[str]:
        """Return the paths changed since the last call. Raises OSError if the watcher failed."""
        marker = self._scratch / f"marker-{os.urandom(6).hex()}"
        with suppress(OSError):
            marker.touch(exist_ok=False)
            marker.unlink()
        time.sleep(_MARKER_TRAVEL_SECONDS)
        try:
            changes = next(self._steps)
            kinds = {kind.name for kind, path in changes if path.endswith(marker.name)}
            if sys.platform == "linux" and kinds and "deleted" not in kinds:
                # Left for the next call, this event would end its wait before its marker came.
                changes |= next(self._steps)
        except (RuntimeError, StopIteration) as error:
            raise OSError("the watcher stopped") from error
        events = {path for _, path in changes}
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
