"""Which files of the vaults differ from the index. The stores of one process share this."""

import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from itertools import islice

from carnet.domain.layout import kind_of
from carnet.storage.index.files import Files
from carnet.storage.index.lookup import LoadedVectors
from carnet.storage.vault.files import Vault, is_indexed
from carnet.storage.vault.watch import WHOLE_VAULT, Watcher
from carnet.system.disks import disk_of

# Past this, a look at every file is quicker than a look at each of them.
_MOST_SUSPECTS = 1000
_FEW_SUSPECTS = 50


class Lookouts:
    """Nothing that is known of one index holds for another, so each has a lookout of its own."""

    def __init__(self, *, watch: bool) -> None:
        self.watch = watch
        """Whether the process lasts long enough for a watcher to pay."""
        self._mutex = threading.Lock()
        self._index = 0
        self.latest = Lookout(watch=watch)

    def of(self, index: int, *, afresh: bool) -> "Lookout":
        with self._mutex:
            earlier = self.latest
            if afresh or index != self._index:
                self._index, self.latest = index, Lookout(watch=self.watch)
            found = self.latest
        if found is not earlier:
            earlier.close()
        return found


class Lookout:
    """No method waits for a file lock, so one can be called with such a lock held."""

    def __init__(self, *, watch: bool) -> None:
        self.is_complete = False
        """Whether the index has had every file, apart from changes that nobody has looked for."""
        self.vectors = LoadedVectors()
        self._watches = watch
        self._mutex = threading.Lock()
        self._watchers: dict[str, Watcher] = {}
        self._remote: set[str] = set()
        self._suspects: dict[str, set[str]] = defaultdict(set)
        self._unread: dict[str, dict[str, object]] = defaultdict(dict)
        """Each path has a token, which is replaced when the file is seen to change again."""

    def suspect(self, vault: str, paths: list[str]) -> None:
        with self._mutex:
            self._suspects[vault].update(paths)
            self.is_complete = False

    def look(
        self,
        vault: Vault,
        files: Files,
        is_being_written: Callable[[], bool],
        scan_all: Callable[[], dict[str, str]],
    ) -> list[str]:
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
                if (own := vault.spelled(path)) != path:
                    indexed |= files.stamps(vault.name, own)
                on_disk |= vault.scan(own) if path else scan_all()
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
            self._watches = False
            while self._watchers:
                self._watchers.popitem()[1].close()

    def _touched(self, vault: Vault) -> set[str]:
        if watcher := self._watchers.get(vault.name):
            try:
                return watcher.changes()
            except OSError:
                self._watchers.pop(vault.name).close()
        # A watcher hears nothing of other machines' changes, and its markers would be synced.
        if self._watches and vault.name not in self._remote and disk_of(vault.root) != "local":
            self._remote.add(vault.name)
        if self._watches and vault.name not in self._remote:
            # No folder yet, or the system has run out of watches: looking at every file works too.
            with suppress(OSError):
                self._watchers[vault.name] = Watcher(vault.root, vault.scratch)
        return {WHOLE_VAULT}
