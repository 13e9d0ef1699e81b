"""Which files of the vaults differ from the index. The stores of one process share this."""

import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from itertools import islice

from carnet.domain.layout import kind_of
from carnet.storage.index.files import Files
from carnet.storage.index.search import LoadedVectors
from carnet.storage.parallel import forked
from carnet.storage.vault.files import Vault, is_indexed
from carnet.storage.vault.watch import Watcher

WHOLE_VAULT = ""

# Past this, a look at every file is quicker than a look at each of them.
_MOST_SUSPECTS = 1000
_FEW_SUSPECTS = 50


class Lookout:
    """No method waits for a file lock, so one can be called with such a lock held."""

    def __init__(self, *, watch: bool) -> None:
        self.watches = watch
        """Whether the process lasts long enough for a watcher to pay."""
        self.is_complete = False
        """Whether the index has had every file, apart from changes that nobody has looked for."""
        self.vectors = LoadedVectors()
        self._mutex = threading.RLock()
        self._index = 0
        self._watchers: dict[str, Watcher] = {}
        self._scans: dict[str, Callable[[], dict[str, str]]] = {}
        self._suspects: dict[str, set[str]] = defaultdict(set)
        self._unread: dict[str, dict[str, object]] = defaultdict(dict)
        """Each path has a token, which is replaced when the file is seen to change again."""

    def follow(self, index: int, *, afresh: bool) -> None:
        """Nothing that was known of one index holds for another."""
        with self._mutex:
            if afresh or index != self._index:
                self._index, self.vectors = index, LoadedVectors()
                self.close()

    def look_ahead(self, vault: Vault) -> None:
        """Begin the look at every file that the next `look` needs."""
        self._scans[vault.name] = forked(vault.scan)

    def suspect(self, vault: str, paths: list[str]) -> None:
        with self._mutex:
            self._suspects[vault].update(paths)
            self.is_complete = False

    def look(self, vault: Vault, files: Files, is_being_written: Callable[[], bool]) -> list[str]:
        """The files newly found to differ. Deleted ones first, so that a moved one keeps its id."""
        with self._mutex:
            suspects = self._suspects[vault.name]
            suspects |= self._touched(vault)
            # An import's or a sync's own, which it indexes itself.
            if not suspects or (len(suspects) > _FEW_SUSPECTS and is_being_written()):
                return []
            is_many = len(suspects) > _MOST_SUSPECTS or not all(map(str.isprintable, suspects))
            on_disk: dict[str, str] = {}
            indexed: dict[str, str] = {}
            for path in {WHOLE_VAULT} if is_many or WHOLE_VAULT in suspects else suspects:
                indexed |= files.stamps(vault.name, path)
                begun = None if path else self._scans.pop(vault.name, None)
                on_disk |= begun() if begun else vault.scan(path)
            differing = [path for path, stamp in on_disk.items() if indexed.pop(path, "") != stamp]
            differing = [*filter(is_indexed, differing), *indexed]
            differing.sort(key=lambda path: (path in on_disk, kind_of(path) != "project", path))
            self._unread[vault.name] |= dict.fromkeys(differing, object())
            suspects.clear()
            return differing

    def unread(self, vault: str) -> int:
        return len(self._unread[vault])

    def next_batch(self, vault: str, most: int) -> dict[str, object]:
        """They stay unread until `note_read`, so that no other thread answers without them."""
        with self._mutex:
            return dict(islice(self._unread[vault].items(), most))

    def note_read(self, vault: str, batch: dict[str, object]) -> None:
        with self._mutex:
            unread = self._unread[vault]
            for path in [path for path, token in batch.items() if unread.get(path) is token]:
                del unread[path]

    def close(self) -> None:
        with self._mutex:
            self.is_complete = False
            while self._watchers:
                self._watchers.popitem()[1].close()

    def _touched(self, vault: Vault) -> set[str]:
        if watcher := self._watchers.get(vault.name):
            try:
                return watcher.changes()
            except OSError:
                self._watchers.pop(vault.name).close()
        if self.watches:
            # No folder yet, or the system has run out of watches: looking at every file works too.
            with suppress(OSError):
                self._watchers[vault.name] = Watcher(vault.root)
        return {WHOLE_VAULT}
