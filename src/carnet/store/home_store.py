"""The `Store` for one Carnet home. It keeps files, index and git in step, whoever edits them."""

import math
import os
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import partial

from carnet.errors import CarnetError
from carnet.model.layout import PERSONAL
from carnet.model.memory import Memory
from carnet.store import consent
from carnet.store.audit import Audit
from carnet.store.change_tracker import WHOLE_VAULT, ChangeTrackers
from carnet.store.changes import Change, Step, steps_by_hand, write_changes
from carnet.store.config import Home, VaultConfig
from carnet.store.index import sections
from carnet.store.index.corrections import relate_some
from carnet.store.index.database import DamagedIndex, Database, WriteMarker
from carnet.store.index.embedder_loader import EmbedderLoader
from carnet.store.index.files import Files
from carnet.store.index.search import Lookup, Search
from carnet.store.index.sections import Embeddings
from carnet.store.indexer import BATCH, Indexer
from carnet.store.locks import HomeLocks, Suspended
from carnet.store.store import ITSELF, Purpose, Store
from carnet.store.vault import checkout, journal
from carnet.store.vault.commit import commit_pending
from carnet.store.vault.deletions import HANDFUL
from carnet.store.vault.files import Vault, is_indexed
from carnet.store.vault.git import detour, refuse_detour
from carnet.store.vault.history import as_memory
from carnet.system.environment import login_name
from carnet.text.dates import format_time, now, parse_time
from carnet.text.ids import is_id

_IDLE_SECONDS = 0.2


@dataclass(frozen=True)
class Hosting:
    """The extra settings of a store that holds a hub's working copy (mirror) of one vault."""

    custodian: Home
    """The home that keeps the vault's approvals and secrets, which must outlast the mirror."""
    first_number: int
    """The index's first row number, chosen so that its rows can be joined with other mirrors'."""
    cache_kilobytes: int
    writes: WriteMarker
    """The last-write marker that all connections to the mirror's index share."""


class HomeStore(Store):
    """One thread's access to a home's vaults and index. Several stores can share a home."""

    def __init__(
        self,
        home: Home,
        loader: EmbedderLoader,
        trackers: ChangeTrackers | None = None,
        on_change: Callable[[], None] = lambda: None,
        hosting: Hosting | None = None,
    ) -> None:
        super().__init__(home, loader, on_change)
        self.is_local = hosting is None
        self.has_lost_many = False
        """Whether `refresh` found so many files deleted that a person may have to confirm that."""
        self.on_hand_edit: Callable[[Vault, str], list[str]] = lambda vault, path: []
        """Called before a file edited outside Carnet is indexed. Returns the paths it wrote."""
        self._custodian = hosting.custodian if hosting else home
        self._trackers = trackers or ChangeTrackers(watch=False)
        self._tracker = self._trackers.latest
        self._locks = HomeLocks(home.locks)
        self._obstacle: Suspended | None = None
        """The error that `saving` ignored to go ahead without a lock whose holder is suspended."""
        self._opened: dict[str, Vault] = {}
        self.audit = Audit(home)
        self.database = Database(home.cache, self._exclusive)
        if hosting:
            self.database.first_number = hosting.first_number
            self.database.cache_kilobytes = hosting.cache_kilobytes
            self.database.writes = hosting.writes
        self.files = Files(self.database)
        self.lookup = Lookup(self.database, lambda: self._tracker.vectors)
        self.search = Search(self.database, self.files, [self.lookup])
        self._indexer = Indexer(self.database, self.files, self)

    def close(self) -> None:
        self.database.close()
        self.archive.close()

    # Access

    def open_vault(self, name: str) -> Vault:
        if name not in self._opened:
            self._opened[name] = Vault(name, self.home, self._locks)
        return self._opened[name]

    @property
    def default_vault(self) -> str:
        return PERSONAL

    def writable(self, name: str) -> str:
        if self.config.vaults[name := self.vault(name).name].read_only:
            raise CarnetError("read_only", f"The vault {name} is read-only on this machine.")
        return name

    def custodian(self, vault: str, purpose: Purpose = "look") -> Home:
        return self._custodian

    def is_own(self, handoff: Memory) -> bool:
        return True

    def may_administer(self, vault: str) -> bool:
        return True

    def check_destination(self, origin: str) -> None:
        """Allow every HTTP origin: on a user's own machine, capabilities may call any host."""

    def configure_vault(self, name: str, how: VaultConfig | None) -> None:
        with self.writing():
            self.home.configure("vaults", name, how and asdict(how))
            self.refresh()

    # Keeping the index current

    @property
    def has_upkeep(self) -> bool:
        return self._trackers.watch

    @property
    def unread(self) -> int:
        return sum(map(self._tracker.unread, self.config.vaults))

    def refresh(self, seconds: float = math.inf, *, to_read: bool = False) -> None:
        deadline = time.monotonic() + seconds
        self.config = self.home.config()
        self._connect()
        if any(map(_needs_recovery, self.vaults.values())) and not self._locks.git.is_taken():
            # If recovery fails, as on a full disk, the files can still be read as they are.
            with suppress(OSError, CarnetError), self.writing():
                pass
        for name in self.files.vaults() - self.vaults.keys():
            self.files.drop_vault(name)
            self._tracker.suspect(name, [WHOLE_VAULT])
        is_written = self._locks.git.is_taken if to_read else lambda: False
        for vault in self.vaults.values():
            vault.check_format()
            self._indexer.screen_again(vault, self._tracker)
            found = self._tracker.find_changes(vault, self.files, is_written)
            self.has_lost_many |= bool(found[HANDFUL:]) and not vault.scan(found[HANDFUL])
            self._indexer.read_changed(vault, self._tracker, deadline, is_written)
        self._tracker.is_complete = not self.unread

    def complete(self, seconds: float = math.inf) -> bool:
        self._connect()
        if not self._tracker.is_complete:
            self.refresh(seconds)
        return not self.unread

    def relate(self, seconds: float = math.inf) -> bool:
        deadline = time.monotonic() + seconds
        while relate_some(self.database, self.search, by_meaning=not self.has_no_embedder):
            if time.monotonic() > deadline:
                return True
        return False

    def _connect(self) -> None:
        was_connected = bool(self.database.inode)
        # A new file can have the inode of the one that it replaces.
        afresh = self.database.open() and (was_connected or self.database.is_new)
        self._tracker = self._trackers.for_index(self.database.inode, afresh=afresh)

    def _index(self, vault: Vault, paths: list[str], embeddings: Embeddings) -> None:
        try:
            self._indexer.index(vault, paths, embeddings)
        except BaseException:
            self._tracker.suspect(vault.name, paths)
            raise

    def _index_checkout(self, vault: Vault, done: checkout.Checkout) -> None:
        """Index a checkout's files now if they are few, or else queue them for `refresh`."""
        paths = list(filter(is_indexed, done.paths))
        if len(paths) <= BATCH and self._tracker.is_complete:
            with self._locks.files.held():
                self._index(vault, paths, {})
        else:
            self._tracker.suspect(vault.name, paths)

    # Writing

    @contextmanager
    def writing(self) -> Iterator[None]:
        with self._exclusive():
            self._recover()
            yield

    @contextmanager
    def saving(self) -> Iterator[None]:
        self.home.create()
        with ExitStack() as stack:
            try:
                stack.enter_context(self._locks.saving(needs_git=self._is_half_checked_out))
            except Suspended as obstacle:
                stack.callback(setattr, self, "_obstacle", self._obstacle)
                self._obstacle = obstacle
            self.database.require_current()
            if self._locks.git.is_held:
                self._recover()
            yield

    @contextmanager
    def running_git(self) -> Iterator[None]:
        if self._locks.git.is_held:
            yield
            return
        with self.writing(), self._locks.files_released():
            yield

    def save(
        self,
        changes: Sequence[Change],
        by: str,
        embeddings: Embeddings | None = None,
        audit: Audit | None = None,
    ) -> None:
        """Write and index changes. A hub passes the `audit` log of the current request."""
        for change in changes:
            self.screen(change)
        at, embeddings = format_time(now()), dict(embeddings or {})
        names = dict.fromkeys(change.vault for change in changes)
        parts = {self.vaults[name]: [c for c in changes if c.vault == name] for name in names}
        for vault, own in parts.items():
            if self._obstacle and not _needs_no_lock(vault, own):
                raise self._obstacle
            # Returning to the branch, git would restore the old text or refuse to switch.
            if detour(vault.git) and any(vault.scan(c.path) or not c.text for c in own):
                refuse_detour(
                    vault.git, f"For now, the vault {vault.name} takes only new memories."
                )
        for vault, own in parts.items():
            steps = write_changes(vault, own, by, at)
            change_id = None if by == ITSELF else self.changes.record(by, steps)
            _log_steps(audit or self.audit, by, steps, change_id)
            # The files are on disk. If indexing fails, the next refresh indexes them.
            with suppress(CarnetError, DamagedIndex):
                self._index(vault, [change.path for change in own], embeddings)
        self.on_change()

    def admit(self, memory: Memory, *, withdraw: bool = False) -> None:
        vault = self.vaults[memory.vault]
        written = as_memory(vault.name, memory.path, vault.committable(memory.path))
        if written and (doubts := consent.doubts(written, self.arrival_policy(vault.name))):
            consent.admit(self.custodian(vault.name), doubts, withdraw=withdraw)
            self._index(vault, [memory.path], {})

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        self.home.create()
        with self._locks.exclusive():
            yield

    def _is_half_checked_out(self) -> bool:
        """Whether a sync died while replacing files, which must be finished before any save."""
        return any(
            checkout.has_files_to_write(vault) and not detour(vault.git)
            for vault in self.vaults.values()
        )

    def _recover(self) -> None:
        """Finish an interrupted checkout, and restore files saved while git was off its branch."""
        for vault in filter(_needs_recovery, self.vaults.values()):
            if checkout.is_interrupted(vault):
                self._index_checkout(vault, checkout.resume(vault))
            if journal.has_detour(vault):
                self._index(vault, journal.bring_back(vault), {})

    # Git

    def commit(self, only: Vault | None = None, deletions: Collection[str] = ()) -> None:
        # One damaged vault must not hold up the others.
        failures = []
        for vault in filter(journal.is_pending, [only] if only else self.vaults.values()):
            # The catalog is written from the index.
            self.complete()
            with self.running_git():
                self.complete()
                try:
                    if journal.is_pending(vault) and not detour(vault.git):
                        self._commit(vault, deletions)
                except (CarnetError, OSError) as error:
                    failures.append(error)
        if failures:
            raise failures[0]

    def reconcile(self, vault: Vault, deletions: Collection[str] = ()) -> None:
        with self.running_git():
            refuse_detour(vault.git, f"The vault {vault.name} is paused.")
            # A clone that is yet to get its first files must not be given settings of its own.
            if journal.is_pending(vault) or vault.git.resolve("HEAD"):
                vault.create()
                # Record `OUTSIDE` only once: its position in the journal dates the manual edit.
                if not (
                    journal.is_pending(vault) and journal.OUTSIDE in journal.pending(vault).events
                ):
                    journal.record(vault, [journal.OUTSIDE])
            self.commit(vault, deletions)

    def settle(self, vault: Vault) -> None:
        if vault.lacks_settings() or not vault.git.resolve("HEAD"):
            vault.create()
            journal.record(vault, [journal.OUTSIDE])
        self.commit(vault)

    def advance(self, vault: Vault, old: str | None, new: str) -> checkout.Checkout:
        done = checkout.check_out(vault, old, new)
        self._index_checkout(vault, done)
        return done

    def _commit(self, vault: Vault, deletions: Collection[str]) -> None:
        by, listing = f"human:{login_name()}", partial(self.files.in_folder, vault.name)
        # A team is not told the names of its members' machines.
        machine = self.config.machine if vault.name == PERSONAL and self.is_local else ""
        done = commit_pending(
            vault, listing, lambda id: bool(self.files.with_id(id)), by, deletions, machine
        )
        if steps := steps_by_hand(vault, done):
            # For `undo`, edits by hand are dated among Carnet's own changes in this commit.
            until = parse_time(done.followed_at) if done.followed_at else now()
            change = self.changes.record_apart(by, steps, int(until.timestamp() * 1e9) - 1000)
            _log_steps(self.audit, by, steps, change)
        if done.made:
            self.changes.drop_old()
            self.on_commit()


def _needs_no_lock(vault: Vault, changes: list[Change]) -> bool:
    """Whether these changes are safe to write while a suspended process holds the lock.

    That process may later overwrite files that it has read. It has not read a new file, and a
    correction still supersedes the older memory by its own link, even if the edit to the older
    memory's file is lost.
    """
    rewrites = {change.verb for change in changes if vault.scan(change.path)}
    return not vault.lacks_settings() and rewrites <= {"Deprecation", "Confirmation"}


def _needs_recovery(vault: Vault) -> bool:
    waiting = checkout.is_interrupted(vault) or journal.has_detour(vault)
    return waiting and not detour(vault.git)


def _log_steps(audit: Audit, by: str, steps: list[Step], change: str | None) -> None:
    """Write the steps of a change to the audit log, one entry for each verb."""
    for verb in dict.fromkeys(step.verb for step in steps):
        own = [step for step in steps if step.verb == verb]
        ids = dict.fromkeys(step.id for step in own if is_id(step.id))
        if ids or (change and len(own) == len(steps)):
            audit.record(by, verb.lower(), list(ids), change=change)


@contextmanager
def embedding_alongside(store: Store) -> Iterator[None]:
    """Compute embeddings in a second thread while the caller imports or indexes many files.

    The thread takes the oldest sections and the store the newest, so they meet only at the end.
    """
    # In an index that is only in memory, hours of embedding would be lost with the process.
    store.database.require_file()
    done, index = threading.Event(), HomeStore(store.home, store.loader).database

    def work() -> None:
        # An error here also stops the store's own embedding, which reports it.
        with (
            suppress(CarnetError, DamagedIndex, OSError),
            closing(index),
        ):
            while not done.wait(_IDLE_SECONDS):
                while not done.is_set() and _embed_a_batch(store, index):
                    pass

    helper = threading.Thread(target=work, name="carnet-embedding", daemon=True)
    if (os.cpu_count() or 1) > 1:
        helper.start()
    try:
        yield
    finally:
        done.set()
        if helper.ident:
            helper.join()


def _embed_a_batch(store: Store, index: Database) -> bool:
    index.open()
    if not sections.has_backlog_over(index, sections.MOST_AT_ONCE):
        return False
    # A download is left to the store, which would not wait for one that began here.
    if embedder := store.loader.load(store.config.embedding_model, download=False):
        sections.use_model(index, embedder.identity)
        sections.embed_some(index, embedder, oldest=True)
    return bool(embedder)
