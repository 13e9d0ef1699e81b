"""A hub process's mirrors of vaults. Each is a clone and an index, shared by the vault's members.

A mirror is disposable, since no write is acknowledged until it is in the vault's bare repository.
"""

import os
import shutil
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from carnet.errors import CarnetError
from carnet.hub.access import VaultAccess
from carnet.hub.hub import Hub
from carnet.hub.repository import MAIN
from carnet.model.layout import PERSONAL, SETTINGS
from carnet.runtime.upkeep import catch_up
from carnet.store.change_tracker import ChangeTrackers
from carnet.store.config import Config, Home, VaultConfig
from carnet.store.home_store import HomeStore, Hosting
from carnet.store.index.database import NUMBERS, DamagedIndex, WriteMarker
from carnet.store.index.embedder_loader import EmbedderLoader
from carnet.store.index.joint import JointIndex
from carnet.store.store import surviving_damage
from carnet.store.vault import checkout, journal
from carnet.store.vault.git import TRACKING
from carnet.sync.purge import erase_leftovers
from carnet.system.files import raise_open_file_limit
from carnet.text.plain import digest

DISUSED_SECONDS = 30 * 86400
"""How long an unused mirror or user's home is kept."""

# Together enough for some 220 members. A recall that has to reopen one takes about a fifth longer.
MOST_CONNECTIONS = 256
MOST_JOINED = 448
# Each pooled connection or joined index takes up to three files, and sockets need some too.
_OPEN_FILES = 4096
# About 600,000 sections. Beyond it, the vault that was used longest ago is unloaded.
MOST_VECTOR_BYTES = 256 * 2**20
# Small, since many indexes are open at once.
_CACHE_KILOBYTES = 1000


class Closable(Protocol):
    def close(self) -> None: ...


K = TypeVar("K")
T = TypeVar("T", bound=Closable)


class ReadWriteLock:
    """A lock for many readers or one writer. It is not re-entrant.

    A waiting writer keeps later readers out, so that they cannot starve it.
    """

    def __init__(self) -> None:
        self._entry = threading.Lock()
        self._reader_left = threading.Condition()
        self._readers = 0

    @contextmanager
    def reading(self) -> Iterator[None]:
        with self._entry, self._reader_left:
            self._readers += 1
        try:
            yield
        finally:
            with self._reader_left:
                self._readers -= 1
                self._reader_left.notify()

    @contextmanager
    def writing(self) -> Iterator[None]:
        with self._entry:
            with self._reader_left:
                self._reader_left.wait_for(lambda: not self._readers)
            yield


class Pool(Generic[K, T]):
    """A pool of idle connections by key.

    Once their total weight exceeds `capacity`, the oldest are closed.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._mutex = threading.Lock()
        self._idle: dict[T, tuple[K, int]] = {}
        self._weight = 0

    def take(self, key: K) -> T | None:
        """Remove and return the most recently used connection with this key, if any."""
        with self._mutex:
            found = (item for item, (own, _) in reversed(self._idle.items()) if own == key)
            return item if (item := next(found, None)) is None else self._remove(item)

    def put(self, key: K, item: T, weight: int = 1) -> None:
        """Return a connection to the pool."""
        with self._mutex:
            self._idle[item] = key, weight
            self._weight += weight
            while self._weight > self._capacity:
                self._remove(next(iter(self._idle))).close()

    def close(self, matches: Callable[[K], bool] = lambda _: True) -> None:
        """Close the idle connections whose key matches, by default all of them."""
        with self._mutex:
            for item in [item for item, (key, _) in self._idle.items() if matches(key)]:
                self._remove(item).close()

    def _remove(self, item: T) -> T:
        self._weight -= self._idle.pop(item)[1]
        return item


class Retry(Exception):
    """Raised to have a request run again, holding the write locks of these vaults."""

    def __init__(self, vault_ids: Iterable[str] = ()) -> None:
        self.vault_ids = set(vault_ids)


class HubHome(Home):
    """A Carnet home in a hub process's cache, with the hub's settings and the given vaults."""

    # Only one replica uses this home and deletes it whole, so all its files must be inside it.
    local = None

    def __init__(self, folder: Path, hub: Hub, read_only: dict[str, bool]) -> None:
        super().__init__(folder)
        vaults = {
            name: VaultConfig(PERSONAL if name == PERSONAL else "team", is_read_only)
            for name, is_read_only in read_only.items()
        }
        self._config = replace(hub.settings.core, vaults=vaults)

    def config(self) -> Config:
        return self._config


class Mirror:
    """A hub process's working copy of one vault: the state that all connections to it share.

    It holds no file open.
    """

    def __init__(self, hub: Hub, folder: Path, name: str) -> None:
        self.id, self.name = folder.name, name
        self.home = HubHome(folder, hub, {name: False})
        self.repository = hub.repository(self.id)
        self.lock = ReadWriteLock()
        """The lock that a writer holds until it has pushed, so nobody reads what may be undone."""
        self.commit: str | None = None
        """The commit that the clone's files are known to match, or None while that is unknown."""
        self.trackers = ChangeTrackers(watch=False)
        self.writes = WriteMarker()


class MirrorConnection:
    """One thread's store on a vault's working copy, which it syncs with the bare repository."""

    def __init__(
        self, mirror: Mirror, loader: EmbedderLoader, on_change: Callable[[], None]
    ) -> None:
        hosting = Hosting(
            custodian=mirror.repository.custodian,
            first_number=int(digest(mirror.id)[:8], 16) // 2 * NUMBERS,
            cache_kilobytes=_CACHE_KILOBYTES,
            writes=mirror.writes,
        )
        self.mirror = mirror
        self.store = HomeStore(mirror.home, loader, mirror.trackers, on_change, hosting)
        self.clone = self.store.open_vault(mirror.name)

    def close(self) -> None:
        self.store.close()

    def update(self) -> None:
        """Bring the clone to the repository's latest commit, dropping writes that were not pushed.

        The caller holds the mirror's write lock.
        """
        mirror, tip = self.mirror, self.mirror.repository.tip()
        if mirror.commit == tip:
            return
        mirror.commit = None
        self.store.on_change()
        if self.clone.scratch.is_dir():
            with suppress(CarnetError):
                mirror.commit = tip if self._is_at(tip) else self._check_out()
                return
        shutil.rmtree(self.clone.root, ignore_errors=True)
        self.store.home.create()
        self.clone.create_repository()
        if self.store.database.path.exists():
            # The old index may hold text that has since been purged.
            self.clone.purge_marker.touch()
            self.store.refresh(0)
        mirror.commit = self._check_out()

    def publish(self, start: str) -> bool:
        """Push the clone's commits to the repository. False if that is no longer at `start`."""
        git, repository = self.clone.git, self.mirror.repository
        head = git.text("rev-parse", "HEAD")
        repository.git.sweep_locks()
        lease = f"--force-with-lease={MAIN}:{start}"
        try:
            git.run("push", "-q", lease, str(repository.git.folder), f"{head}:{MAIN}")
        except CarnetError:
            # A dead replica's git process can outlive its lock, and push meanwhile.
            if repository.tip() not in (head, start):
                return False
            raise
        self.mirror.commit = head
        return True

    def _is_at(self, tip: str) -> bool:
        """Whether the clone is clean and at `tip`. It starts no git, to keep start-up quick."""
        clone, branch = self.clone, self.clone.git.folder / MAIN
        has_loose_ends = (
            journal.is_pending(clone)
            or checkout.is_interrupted(clone)
            or clone.purge_marker.exists()
        )
        return not has_loose_ends and branch.is_file() and branch.read_bytes()[:-1] == tip.encode()

    def _check_out(self) -> str:
        """Fetch and check out the repository's latest commit, and return its hash."""
        clone, git, source = self.clone, self.clone.git, str(self.mirror.repository.git.folder)
        self.store.complete(0)
        with self.store.writing():
            self.store.commit(clone)
            git.run(
                "fetch", "-q", "--no-tags", "--no-write-fetch-head", source, f"+{MAIN}:{TRACKING}"
            )
            head, tip = git.resolve("HEAD"), git.text("rev-parse", TRACKING)
            if head != tip:
                if head and not git.leads_to(head, tip):
                    clone.purge_marker.touch()
                if SETTINGS in self.store.advance(clone, head, tip).paths:
                    # The policy may have changed, so check the vault's files again.
                    self.store.refresh(0)
                git.pack_if_due()
            if clone.purge_marker.exists():
                erase_leftovers(self.store, clone, is_disposable=True)
        return tip


_Indexes = tuple[tuple[Mirror, int, bool], ...]
"""What identifies a joint index: each mirror, its index's inode, and whether that is on disk."""


class MirrorCache:
    """A hub process's working copies of vaults, with limits on open files and loaded vectors."""

    def __init__(self, hub: Hub, folder: Path, loader: EmbedderLoader) -> None:
        self.folder = folder
        self._hub, self._loader = hub, loader
        self._mutex = threading.Lock()
        self._known: dict[str, Mirror] = {}
        self._with_backlog: set[Mirror] = set()
        share = raise_open_file_limit(_OPEN_FILES) / _OPEN_FILES
        self._connections: Pool[Mirror, MirrorConnection] = Pool(int(MOST_CONNECTIONS * share))
        self._joints: Pool[_Indexes, JointIndex] = Pool(int(MOST_JOINED * share))
        self._vector_bytes: dict[Mirror, int] = {}
        """The size of each mirror's loaded vectors, the least recently used first."""

    @contextmanager
    def opened(
        self, vaults: Collection[VaultAccess], writing: Collection[str]
    ) -> Iterator[dict[str, MirrorConnection]]:
        """Update and lock the mirrors of these vaults, and yield a connection to each by name.

        `writing` has the ids of the vaults to lock for writing. Any other vault is left out if it
        has only its first commit.
        """
        mirrors = [
            mirror
            for mirror in (self._mirror(vault.id, vault.name) for vault in vaults)
            if mirror.commit or mirror.id in writing or not mirror.repository.is_blank()
        ]
        for mirror in mirrors:
            self._update(mirror)
        with ExitStack() as stack:
            # Lock in a fixed order, to avoid deadlock.
            for mirror in sorted(mirrors, key=lambda mirror: mirror.id):
                stack.enter_context(
                    mirror.lock.writing() if mirror.id in writing else mirror.lock.reading()
                )
                if not mirror.commit:
                    raise Retry
                os.utime(mirror.home.root)
            yield {mirror.name: stack.enter_context(self._connection(mirror)) for mirror in mirrors}

    @contextmanager
    def joined(self, connections: Mapping[str, MirrorConnection]) -> Iterator[JointIndex]:
        """Yield one read-only index over the indexes of these mirrors."""
        parts = {name: connection.store.database for name, connection in connections.items()}
        key = tuple(
            (connections[name].mirror, part.inode, part.is_on_disk) for name, part in parts.items()
        )
        joint = self._joints.take(key)
        try:
            joint = joint or JointIndex(self.folder, parts)
            joint.use(parts)
            yield joint
        except DamagedIndex:
            if joint:
                joint.close()
                joint = None
            # Discard only the damaged indexes, since a team's takes long to embed again.
            for part in parts.values():
                if not part.is_sound():
                    part.discard()
            raise
        finally:
            if joint:
                self._joints.put(key, joint, len(key) or 1)

    def keep_up(self) -> bool:
        """Do a little of the indexing and embedding backlog. Return whether any remains."""
        for mirror in list(self._with_backlog):
            self._with_backlog.discard(mirror)
            with mirror.lock.reading():
                if mirror.commit:
                    with self._connection(mirror) as connection:
                        if surviving_damage(connection.store, catch_up):
                            self._with_backlog.add(mirror)
        return bool(self._with_backlog)

    def clean(self, id: str, name: str | None) -> None:
        """Update a vault's mirror, which erases purged text from it, or delete the mirror.

        It is deleted if it has long been unused, or if `name` is None because the vault is gone.
        """
        mirror = self._mirror(id, name or id)
        if name and mirror.home.root.stat().st_mtime > time.time() - DISUSED_SECONDS:
            self._update(mirror)
            return
        with mirror.lock.writing():
            mirror.commit = None
            self._connections.close(lambda own: own is mirror)
            self._close_joints(mirror)
            mirror.trackers.for_index(0, afresh=True)
            shutil.rmtree(mirror.home.root, ignore_errors=True)
        if not name:
            self._known.pop(id, None)

    def close(self) -> None:
        self._joints.close()
        self._connections.close()

    def _mirror(self, id: str, name: str) -> Mirror:
        with self._mutex:
            if id not in self._known:
                self._known[id] = Mirror(self._hub, self.folder / id, name)
            return self._known[id]

    def _update(self, mirror: Mirror) -> None:
        if mirror.commit == mirror.repository.tip():
            return
        with mirror.lock.writing(), self._connection(mirror) as connection:
            if mirror.commit != mirror.repository.tip():
                # Joint indexes may hold copies of rows that are about to be purged.
                self._close_joints(mirror)
                surviving_damage(connection.store, lambda _: connection.update())

    def _close_joints(self, mirror: Mirror) -> None:
        self._joints.close(lambda key: any(own is mirror for own, *_ in key))

    @contextmanager
    def _connection(self, mirror: Mirror) -> Iterator[MirrorConnection]:
        connection = self._connections.take(mirror) or MirrorConnection(
            mirror, self._loader, lambda: self._with_backlog.add(mirror)
        )
        try:
            yield connection
        finally:
            self._connections.put(mirror, connection)
            self._note_vectors(mirror)

    def _note_vectors(self, mirror: Mirror) -> None:
        """Mark a mirror's vectors as just used, and unload the oldest while over the limit."""
        with self._mutex:
            sizes = self._vector_bytes
            sizes.pop(mirror, None)
            sizes[mirror] = mirror.trackers.latest.vectors.size
            while len(sizes) > 1 and sum(sizes.values()) > MOST_VECTOR_BYTES:
                oldest = next(iter(sizes))
                oldest.trackers.latest.vectors.unload()
                del sizes[oldest]
