"""The only writer: it keeps the vaults and the index in step, whoever changed the files."""

import math
import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Literal, TypeVar

from carnet.domain import frontmatter
from carnet.domain.dates import format_time, now, parse_time
from carnet.domain.frontmatter import Fields
from carnet.domain.ids import is_id
from carnet.domain.layout import PERSONAL
from carnet.domain.memory import Memory, as_text
from carnet.domain.policy import Policy
from carnet.domain.text import folded
from carnet.domain.upstream import Upstream
from carnet.errors import CarnetError, disk_errors
from carnet.storage import consent
from carnet.storage.archive.database import Archive
from carnet.storage.audit import Audit
from carnet.storage.changes import Changes, Step
from carnet.storage.config import Home, VaultConfig
from carnet.storage.environment import login_name
from carnet.storage.index import sections
from carnet.storage.index.corrections import correcting_elsewhere, relate_some
from carnet.storage.index.database import DamagedIndex, Database, unusable
from carnet.storage.index.embedder_loader import OFF, EmbedderLoader
from carnet.storage.index.files import Files
from carnet.storage.index.lookup import Lookup
from carnet.storage.index.review_candidates import MAY_CORRECT
from carnet.storage.index.search import Search
from carnet.storage.index.sections import Embeddings
from carnet.storage.indexer import BATCH, Indexer
from carnet.storage.locks import HomeLocks, Suspended
from carnet.storage.lookout import Lookouts
from carnet.storage.notices import notices
from carnet.storage.programs import Programs
from carnet.storage.running import Running
from carnet.storage.saving import Change, steps_by_hand, write_changes
from carnet.storage.vault import checkout, journal
from carnet.storage.vault.branch import detour, refuse_detour
from carnet.storage.vault.commit import commit_pending
from carnet.storage.vault.deletions import HANDFUL
from carnet.storage.vault.files import Vault, is_indexed, mistakes_ignored
from carnet.storage.vault.history import as_memory
from carnet.storage.vault.watch import WHOLE_VAULT
from carnet.system.processes import forked

if TYPE_CHECKING:
    from carnet.storage.index.embedder import Embedder

# About 2,000 memories.
_LARGE_INDEX_BYTES = 5_000_000

ITSELF = "carnet"
"""The author of bookkeeping that nobody asked for, and that `undo` passes over."""

T = TypeVar("T")
Purpose = Literal["look", "invoke", "change"]


class Store:
    """One thread's access to a home. Several stores, like several processes, can share one."""

    is_local = True
    """A hub is not: it keeps no conversations, runs no programs and signs in nowhere."""

    def __init__(
        self, home: Home, loader: EmbedderLoader, lookouts: Lookouts | None = None
    ) -> None:
        self.home = home
        self.loader = loader
        self._lookouts = lookouts or Lookouts(watch=False)
        self._lookout = self._lookouts.latest
        self._scans: dict[str, Callable[[], dict[str, str]]] = {}
        self.config = home.config()
        self.may_download = True
        """Whether the request at hand can wait for the embedding model to be fetched."""
        self.has_lost_many = False
        """Whether `refresh` has missed so many files that the next commit may hold them back."""
        self.on_change: Callable[[], None] = lambda: None
        self.on_commit: Callable[[], None] = lambda: None
        self.on_hand_edit: Callable[[Vault, str], list[str]] = lambda vault, path: []
        """Called before a file that was changed from outside is indexed. Returns what it wrote."""
        self.on_conversations: Callable[[], None] = lambda: None
        """Called when the archive has work that can be left to the background."""
        self.is_syncing: Callable[[Store], bool] = lambda _: False
        """Whether this process has a background sync going. It starts one that is due."""
        self._locks = HomeLocks(home.locks)
        self._obstacle: Suspended | None = None
        """Why the `saving` under way has no lock, if it has none."""
        self._opened: dict[str, Vault] = {}
        self.audit = Audit(home)
        self.changes = Changes(home)
        self.archive = Archive(home)
        self.programs = Programs(home)
        self.running = Running()
        self.database = Database(home.cache, self._alone)
        self.files = Files(self.database)
        self.lookup = Lookup(self.database, lambda: self._lookout.vectors)
        self.search = Search(self.database, self.files, [self.lookup])
        self._indexer = Indexer(self.database, self.files, self)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Hold this while deciding on a change and making it."""
        with self._alone():
            self._tie_loose_ends()
            yield

    @contextmanager
    def saving(self) -> Iterator[None]:
        """`writing` for a change that only adds or rewrites files. It waits for no commit.

        While a suspended process has the lock, it goes ahead without, and `save` takes only what
        is safe beside that process.
        """
        self.home.create()
        with ExitStack() as stack:
            try:
                stack.enter_context(self._locks.saving())
            except Suspended as obstacle:
                stack.callback(setattr, self, "_obstacle", self._obstacle)
                self._obstacle = obstacle
            self.database.require_current()
            if self._locks.whole.is_held:
                self._tie_loose_ends()
            yield

    @contextmanager
    def running_git(self) -> Iterator[None]:
        """Others go on `saving` meanwhile, unless this is within `writing`."""
        if self._locks.whole.is_held:
            yield
            return
        with self.writing(), self._locks.inviting():
            yield

    @property
    def has_upkeep(self) -> bool:
        """Whether the process lasts, and has a thread that `on_change` wakes."""
        return self._lookouts.watch

    @property
    def default_vault(self) -> str:
        """Where a write goes that names none."""
        return PERSONAL

    @property
    def vaults(self) -> dict[str, Vault]:
        """Those that the settings name now, the personal one first."""
        return {name: self.open_vault(name) for name in self.config.vaults}

    def open_vault(self, name: str) -> Vault:
        if name not in self._opened:
            self._opened[name] = Vault(name, self.home, self._locks)
        return self._opened[name]

    def configure_vault(self, name: str, how: VaultConfig | None) -> None:
        with self.writing():
            self.home.configure("vaults", name, how and asdict(how))
            self.refresh()

    @property
    def unread(self) -> int:
        """How many changed files `refresh` has had no time for."""
        return sum(map(self._lookout.unread, self.config.vaults))

    def refresh(self, seconds: float = math.inf, *, to_read: bool = False) -> None:
        """Index what was changed from outside. `to_read`, it waits for no writer."""
        deadline = time.monotonic() + seconds
        self.config = self.home.config()
        self._connect()
        if any(map(_has_loose_ends, self.vaults.values())) and not self._locks.whole.is_taken():
            # Without room to finish it, the files can still be read as they are.
            with suppress(OSError, CarnetError), self.writing():
                pass
        for name in self.files.vaults() - self.vaults.keys():
            self.files.drop_vault(name)
            self._lookout.suspect(name, [WHOLE_VAULT])
        is_written = self._locks.whole.is_taken if to_read else lambda: False
        for vault in self.vaults.values():
            vault.check_format()
            self._indexer.screen_again(vault, self._lookout)
            scan_all = self._scans.pop(vault.name, vault.scan)
            found = self._lookout.look(vault, self.files, is_written, scan_all)
            self.has_lost_many |= bool(found[HANDFUL:]) and not vault.scan(found[HANDFUL])
            self._indexer.read_changed(vault, self._lookout, deadline, is_written)
        self._lookout.is_complete = not self.unread

    def load_while_looking(self) -> None:
        """For a command that needs the model: a large vault's files are checked as it loads."""
        with suppress(OSError):
            if self.database.path.stat().st_size > _LARGE_INDEX_BYTES:
                for vault in self.vaults.values():
                    self._scans[vault.name] = forked(vault.scan)
                self.loader.load(self.config.embedding_model, download=self.may_download)

    def complete(self, seconds: float = math.inf) -> bool:
        """Refresh only if the index may lack whole files, and say whether it now has them all."""
        self._connect()
        if not self._lookout.is_complete:
            self.refresh(seconds)
        return not self.unread

    def screen(self, change: Change, where: str = "file to be written") -> None:
        """Refuse a change that would add a secret or private text to its vault."""
        if change.text is not None:
            custodian = self.custodian(change.vault)
            self.vaults[change.vault].screen(change.path, change.text, where, custodian)

    def save(
        self, changes: Sequence[Change], by: str, embeddings: Embeddings | None = None
    ) -> None:
        """Make changes durable, in order. Call it while `writing` or `saving`."""
        for change in changes:
            self.screen(change)
        at, embeddings = format_time(now()), dict(embeddings or {})
        names = dict.fromkeys(change.vault for change in changes)
        parts = {self.vaults[name]: [c for c in changes if c.vault == name] for name in names}
        for vault, own in parts.items():
            if self._obstacle and not _needs_no_lock(vault, own):
                raise self._obstacle
            # Git would put the old text back on its way to the branch, or refuse to go there.
            if detour(vault.git) and any(vault.scan(c.path) or not c.text for c in own):
                refuse_detour(
                    vault.git, f"For now, the vault {vault.name} takes only new memories."
                )
        for vault, own in parts.items():
            steps = write_changes(vault, own, by, at)
            self._record(by, steps, None if by == ITSELF else self.changes.record(by, steps))
            # The files are safe by now. If the index cannot follow, the next refresh sees to it.
            with suppress(CarnetError, DamagedIndex):
                self._index(vault, [change.path for change in own], embeddings)
        self.on_change()

    def commit(self, only: Vault | None = None, deletions: Collection[str] = ()) -> None:
        """Commit whatever any process has left pending. One damaged vault holds up no other.

        `deletions` are paths that were held back, and that a person has now agreed to lose.
        """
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
        """Commit after a look at every file, since git commands can change its state unseen."""
        with self.running_git():
            refuse_detour(vault.git, f"The vault {vault.name} is paused.")
            # A clone that is yet to get its first files must not be given settings of its own.
            if journal.is_pending(vault) or vault.git.resolve("HEAD"):
                vault.create()
                # The place of an earlier mark says when an edit by hand was made.
                if not (
                    journal.is_pending(vault) and journal.OUTSIDE in journal.pending(vault).events
                ):
                    journal.record(vault, [journal.OUTSIDE])
            self.commit(vault, deletions)

    def settle(self, vault: Vault) -> None:
        """Commit, and make sure that there is a commit with the vault's settings in it."""
        if vault.lacks_settings() or not vault.git.resolve("HEAD"):
            vault.create()
            journal.record(vault, [journal.OUTSIDE])
        self.commit(vault)

    def advance(self, vault: Vault, old: str | None, new: str) -> checkout.Checkout:
        """Bring a vault's files to another commit. Call it with the lock, after `commit`."""
        done = checkout.check_out(vault, old, new)
        self._index_checkout(vault, done)
        return done

    def vault(self, name: str) -> Vault:
        if (found := folded(name)) not in self.vaults:
            raise CarnetError(
                "not_found",
                f"No vault is called {name[:40]!r}. There is: {', '.join(self.vaults)}.",
            )
        return self.vaults[found]

    def writable(self, name: str) -> str:
        """A vault's own name, once it is sure that the vault exists and may be written to."""
        if self.config.vaults[name := self.vault(name).name].read_only:
            raise CarnetError("read_only", f"The vault {name} is read-only on this machine.")
        return name

    def custodian(self, vault: str, purpose: Purpose = "look") -> Home:
        """What keeps the approvals and secrets of a vault's capabilities.

        On a hub each vault has its own, and not every member may use it for every purpose.
        """
        return self.home

    def upstreams(self) -> dict[str, Upstream]:
        return self.programs.upstreams() if self.is_local else {}

    def capabilities(self) -> dict[str, Memory]:
        """The vaults' files. One whose name an upstream has goes by `vault/name`."""
        taken, files = self.upstreams(), self.files.capabilities().items()
        return {f"{file.vault}/{name}" if name in taken else name: file for name, file in files}

    def is_own(self, handoff: Memory) -> bool:
        """Whether the user wrote it. Only a hub has several users to tell apart."""
        return True

    def may_administer(self, vault: str) -> bool:
        return True

    def check_destination(self, origin: str) -> None:
        """Raise if no capability may call this origin. It is asked once the store is let go."""

    def policy(self, vault: str) -> Policy:
        return self.vaults[vault].settings().policy(self.config.policy.tightened)

    def arrival_policy(self, vault: str) -> Policy | None:
        """What a shared vault's files are held to. A mistake in its settings loosens nothing."""
        if vault == PERSONAL:
            return None
        with mistakes_ignored():
            return self.policy(vault)
        return self.config.policy

    def admit(self, memory: Memory, *, withdraw: bool = False) -> None:
        """Note that a person here has read this very text, and lets agents have it."""
        vault = self.vaults[memory.vault]
        written = as_memory(vault.name, memory.path, vault.committable(memory.path))
        if written and (doubts := consent.doubts(written, self.arrival_policy(vault.name))):
            consent.admit(self.custodian(vault.name), doubts, withdraw=withdraw)
            self._index(vault, [memory.path], {})

    def embedder(self) -> "Embedder | None":
        embedder = self.loader.load(self.config.embedding_model, download=self.may_download)
        if embedder:
            for part in self.database.parts:
                sections.use_model(part, embedder.identity)
        return embedder

    @property
    def has_no_embedder(self) -> bool:
        """Whether it is turned off, or could not be had. This loads nothing."""
        return (self.config.embedding_model or "").lower() == OFF or self.loader.has_failed

    def embed_backlog(self, seconds: float = math.inf) -> int:
        """Embed sections that have no embedding yet, and say how many are left."""
        deadline = time.monotonic() + seconds
        if embedder := self.embedder():
            while time.monotonic() < deadline and sections.embed_some(self.database, embedder):
                pass
        return sections.backlog(self.database)

    def relate(self, seconds: float = math.inf) -> bool:
        """Compare what was newly indexed with its neighbours. Says whether any is left."""
        deadline = time.monotonic() + seconds
        while relate_some(self.database, self.search, by_meaning=not self.has_no_embedder):
            if time.monotonic() > deadline:
                return True
        return False

    def correcting(self, memories: Sequence[Memory]) -> list[list[Memory]]:
        """For each, the memories that may correct it, to judge by their texts alone."""
        found = {(m.vault, m.id): self.files.linking_to(m.id, MAY_CORRECT) for m in memories}
        for vault, id, file in correcting_elsewhere(
            self.database, self.search, memories, by_meaning=not self.has_no_embedder
        ):
            found[vault, id] += self.files.numbered([file]).values()
        return [found[memory.vault, memory.id] for memory in memories]

    def embed_all(self, progress: Callable[[int, int], None]) -> bool:
        """False when there is no model to do it with."""
        if not self.embedder():
            return False
        total = sections.backlog(self.database)
        # Counting what is left takes a while too, when it is much.
        while left := self.embed_backlog(0.2 + total / 200_000):
            progress(max(total - left, 0), total)
        while self.relate(1):
            progress(total, total)
        return True

    def embeddings_for(self, memories: Iterable[Memory]) -> Embeddings:
        """Slow, so call it before taking the lock, and pass the result to `save`."""
        embedder = self.embedder()
        passages = (passage for memory in memories for passage in sections.passages(memory))
        return sections.embed(embedder, passages) if embedder else {}

    def revision(
        self, memory: Memory, verb: str, fields: Fields, body: str | None = None
    ) -> Change:
        """The change that sets some of a memory's fields. A person's file gains its id here."""
        text = self.vaults[self.writable(memory.vault)].read(memory.path)
        written = frontmatter.parse(text).fields
        required: Fields = {} if as_text(written.get("type")) else {"type": memory.type}
        if (given := as_text(written.get("id"))).lower() != memory.id:
            required |= {"id": memory.id} | ({"source_id": given} if given else {})
        revised = frontmatter.revise(text, required | fields, body)
        return Change(memory.vault, memory.path, revised, verb, memory.id)

    def notices(self) -> list[str]:
        return list(notices(self.files, self.vaults.values()))

    def path_of(self, memory: Memory) -> str:
        return os.path.join(self.open_vault(memory.vault).root, *memory.path.split("/"))

    def close(self) -> None:
        self.database.close()
        self.archive.close()

    @contextmanager
    def _alone(self) -> Iterator[None]:
        self.home.create()
        with self._locks.alone():
            yield

    def _commit(self, vault: Vault, deletions: Collection[str]) -> None:
        by, listing = f"human:{login_name()}", partial(self.files.in_folder, vault.name)
        done = commit_pending(
            vault, listing, lambda id: bool(self.files.with_id(id)), by, deletions
        )
        if steps := steps_by_hand(vault, done):
            # They take their place among Carnet's own changes that share their commit.
            until = parse_time(done.followed_at) if done.followed_at else now()
            change = self.changes.record_apart(by, steps, int(until.timestamp() * 1e9) - 1000)
            self._record(by, steps, change)
        if done.made:
            self.changes.drop_old()
            self.on_commit()

    def _record(self, by: str, steps: list[Step], change: str | None) -> None:
        for verb in dict.fromkeys(step.verb for step in steps):
            own = [step for step in steps if step.verb == verb]
            ids = dict.fromkeys(step.id for step in own if is_id(step.id))
            if ids or (change and len(own) == len(steps)):
                self.audit.record(by, verb.lower(), list(ids), change=change)

    def _tie_loose_ends(self) -> None:
        for vault in filter(_has_loose_ends, self.vaults.values()):
            if checkout.is_interrupted(vault):
                self._index_checkout(vault, checkout.resume(vault))
            if journal.has_detour(vault):
                self._index(vault, journal.bring_back(vault), {})

    def _index_checkout(self, vault: Vault, done: checkout.Checkout) -> None:
        """A few files are indexed at once; many, by the next refresh, which shares the lock."""
        paths = list(filter(is_indexed, done.paths))
        if len(paths) <= BATCH and self._lookout.is_complete:
            with self._locks.files.held():
                self._index(vault, paths, {})
        else:
            self._lookout.suspect(vault.name, paths)

    def _index(self, vault: Vault, paths: list[str], embeddings: Embeddings) -> None:
        try:
            self._indexer.index(vault, paths, embeddings)
        except BaseException:
            self._lookout.suspect(vault.name, paths)
            raise

    def _connect(self) -> None:
        was_connected = bool(self.database.inode)
        # A new file can have the inode of the one that it replaces.
        afresh = self.database.open() and (was_connected or self.database.is_new)
        self._lookout = self._lookouts.of(self.database.inode, afresh=afresh)


def _needs_no_lock(vault: Vault, changes: list[Change]) -> bool:
    """Whether nothing is lost if the lock's holder later overwrites these files as it read them.

    It has not read a new file, and a correction holds by its own link without the old one's mark.
    """
    rewrites = {change.verb for change in changes if vault.scan(change.path)}
    return not vault.lacks_settings() and rewrites <= {"Deprecation", "Confirmation"}


def _has_loose_ends(vault: Vault) -> bool:
    waiting = checkout.is_interrupted(vault) or journal.has_detour(vault)
    return waiting and not detour(vault.git)


def surviving_damage(store: Store, work: Callable[[Store], T]) -> T:
    """A damaged index is thrown away, and the work done again."""
    with disk_errors():
        try:
            return work(store)
        except DamagedIndex:
            store.database.discard()
        try:
            return work(store)
        except DamagedIndex as error:
            raise unusable(store.database.path, error) from error
