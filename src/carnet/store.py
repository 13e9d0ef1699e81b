"""The only writer: it keeps the vaults and the index in step, whoever changed the files."""

import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Literal

from carnet.audit import Audit
from carnet.config import Config, Home, VaultConfig, login_name
from carnet.errors import CarnetError
from carnet.index import sections
from carnet.index.database import DamagedIndex, Database
from carnet.index.files import Files
from carnet.index.loading import Model
from carnet.index.search import Search
from carnet.index.sections import Embeddings
from carnet.intake import Intake
from carnet.model import frontmatter
from carnet.model.dates import format_time, now
from carnet.model.frontmatter import Fields
from carnet.model.ids import is_id
from carnet.model.layout import SETTINGS
from carnet.model.memory import Memory, as_text
from carnet.model.policy import Policy
from carnet.model.secrets import refuse_secret
from carnet.model.text import folded
from carnet.vault import checkout, journal
from carnet.vault.commit import commit_pending
from carnet.vault.files import HELD_BACK, Vault, is_indexed
from carnet.vault.lock import Lock
from carnet.vault.sync_record import sync_record

if TYPE_CHECKING:
    from carnet.index.embedder import Embedder

# The lock is given up after so many files, so that a rebuild does not starve other processes.
_BATCH = 250
# About 2,000 memories.
_LARGE_INDEX_BYTES = 5_000_000

Purpose = Literal["look", "invoke", "change"]


@dataclass(frozen=True)
class Change:
    """New contents for a file, or None to delete it, and how the log is to put it."""

    vault: str
    path: str
    text: str | None
    verb: str
    id: str


class Store:
    """One thread's access to a home. Several stores, like several processes, can share one."""

    def __init__(self, home: Home, model: Model, config: Config | None = None) -> None:
        self.home = home
        self.model = model
        self.config = config or home.config()
        self.has_upkeep = False
        """Whether the process lasts, and has a thread that `on_change` wakes."""
        self.on_change: Callable[[], None] = lambda: None
        self.on_commit: Callable[[], None] = lambda: None
        self._lock = Lock(home.state / "lock")
        self._opened: dict[str, Vault] = {}
        self.audit = Audit(home)
        self.database = Database(home.cache, self._locked)
        self.files = Files(self.database)
        self.search = Search(self.database, self.files)
        self._intake = Intake(self.database, self.files)
        self._unread: dict[str, list[str]] = {}
        self._complete = False

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Hold this while deciding on a change and saving it."""
        with self._locked():
            for vault in filter(checkout.is_interrupted, self.vaults.values()):
                self._index_checkout(vault, checkout.resume(vault))
            yield

    @property
    def vaults(self) -> dict[str, Vault]:
        """Those that the settings name now, the personal one first."""
        return {name: self.open_vault(name) for name in self.config.vaults}

    def open_vault(self, name: str) -> Vault:
        if name not in self._opened:
            self._opened[name] = Vault(name, self.home, self._lock)
        return self._opened[name]

    def configure_vault(self, name: str, how: VaultConfig | None) -> None:
        with self.writing():
            self.home.configure_vault(name, how)
            self.refresh()

    @property
    def unread(self) -> int:
        """How many changed files the last `refresh` had no time for."""
        return sum(map(len, self._unread.values()))

    def refresh(self, seconds: float = math.inf) -> None:
        """Index what was changed from outside."""
        deadline = time.monotonic() + seconds
        self.config = self.home.config()
        self._connect()
        if any(map(checkout.is_interrupted, self.vaults.values())):
            with self.writing():
                pass
        for name in self.files.vaults() - self.vaults.keys():
            with self.writing():
                self.files.drop_vault(name)
        self._unread = {name: self._unread.get(name, []) for name in self.vaults}
        for vault in self.vaults.values():
            vault.check_format()
            left_over = bool(self._unread[vault.name])
            paths = self._intake.changed_paths(vault, watch=self.has_upkeep, everything=left_over)
            self._unread[vault.name] = paths
            embeddings: Embeddings = {}
            while paths and time.monotonic() < deadline:
                with self.writing():
                    self._take_in(vault, paths[:_BATCH], embeddings)
                del paths[:_BATCH]
        self._complete = not self.unread

    def load_while_looking(self) -> None:
        """For a command that needs the model: a large vault's files are checked as it loads."""
        with suppress(OSError):
            if self.database.path.stat().st_size > _LARGE_INDEX_BYTES:
                for vault in self.vaults.values():
                    self._intake.look_ahead(vault)
                self.model.load(self.config.embedding_model)

    def complete(self, seconds: float = math.inf) -> bool:
        """Refresh only if the index may lack whole files, and say whether it now has them all."""
        self._connect()
        if not self._complete:
            self.refresh(seconds)
        return self._complete

    def follow(self, other: "Store") -> None:
        """Take another store's word for the settings and the index, to save looking again."""
        self.config = other.config
        self._connect()
        self._complete |= other._complete and other.database.inode == self.database.inode

    def save(
        self, changes: Sequence[Change], by: str, embeddings: Embeddings | None = None
    ) -> None:
        """Make changes durable, in order. Call it while `writing`."""
        for change in changes:
            refuse_secret(f"{change.text}\n{change.path}", "file to be written")
        at, embeddings = format_time(now()), dict(embeddings or {})
        for name in dict.fromkeys(change.vault for change in changes):
            vault, own = self.vaults[name], [change for change in changes if change.vault == name]
            vault.create()
            journal.record(vault, (journal.Event(at, c.verb, c.id, by, c.path) for c in own))
            vault.write({change.path: change.text for change in own})
            # The files are safe by now. If the index cannot follow, the next refresh sees to it.
            with suppress(CarnetError, DamagedIndex):
                self._index(vault, [change.path for change in own], embeddings)
        for verb in dict.fromkeys(change.verb for change in changes):
            ids = dict.fromkeys(c.id for c in changes if c.verb == verb and is_id(c.id))
            if ids:
                self.audit.record(by, verb.lower(), list(ids))
        self.on_change()

    def commit(self, only: Vault | None = None) -> None:
        """Commit whatever any process has left pending. One damaged vault holds up no other."""
        failures = []
        for vault in filter(journal.is_pending, [only] if only else self.vaults.values()):
            # The catalog is written from the index.
            self.complete()
            with self.writing():
                self.complete()
                listing = partial(self.files.in_folder, vault.name)
                id_at, by = partial(self._id_at, vault.name), f"human:{login_name()}"
                try:
                    if journal.is_pending(vault) and commit_pending(vault, listing, id_at, by):
                        self.on_commit()
                except (CarnetError, OSError) as error:
                    failures.append(error)
        if failures:
            raise failures[0]

    def settle(self, vault: Vault) -> None:
        """Commit, and make sure that there is a commit with the vault's settings in it."""
        if not (vault.root / SETTINGS).exists():
            vault.create()
            journal.record(vault, [journal.OUTSIDE])
        self.commit(vault)

    def advance(self, vault: Vault, old: str | None, new: str) -> checkout.Checkout:
        """Bring a vault's files to another commit. Call it while `writing`, after `commit`."""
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

    def policy(self, vault: str) -> Policy:
        return self.vaults[vault].settings().policy(self.config.policy.tightened)

    def embedder(self) -> "Embedder | None":
        embedder = self.model.load(self.config.embedding_model)
        if embedder:
            sections.use_model(self.database, embedder.identity)
        return embedder

    def embed_backlog(self, seconds: float = math.inf) -> int:
        """Embed sections that have no embedding yet, and say how many are left."""
        deadline = time.monotonic() + seconds
        if embedder := self.embedder():
            while time.monotonic() < deadline and sections.embed_some(self.database, embedder):
                pass
        return sections.backlog(self.database)

    def embed_all(self, progress: Callable[[int, int], None]) -> bool:
        """False when there is no model to do it with."""
        if not self.embedder():
            return False
        total = sections.backlog(self.database)
        # Counting what is left takes a while too, when it is much.
        while left := self.embed_backlog(0.2 + total / 200_000):
            progress(max(total - left, 0), total)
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
        """What is amiss and will stay so until the user acts, in few words."""
        held = sum(problem.startswith(HELD_BACK) for _, _, problem in self.files.problems())
        notices = [f"Files held back for a secret: {held}. See `carnet doctor`."] if held else []
        if failing := [name for name, v in self.vaults.items() if sync_record(v).keeps_failing]:
            notices.append(
                f"Sync keeps failing ({', '.join(failing)}). See `carnet sync --status`."
            )
        return notices

    def path_of(self, memory: Memory) -> str:
        return os.path.join(self.open_vault(memory.vault).root, *memory.path.split("/"))

    def close(self) -> None:
        self._intake.stop_watching()
        self.database.close()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        self.home.create()
        with self._lock.held():
            yield

    def _index_checkout(self, vault: Vault, done: checkout.Checkout) -> None:
        """A few files are indexed at once; many, by the next refresh, which shares the lock."""
        paths = list(filter(is_indexed, done.paths))
        if len(paths) <= _BATCH and self._complete:
            self._index(vault, paths, {})
        else:
            self._complete = False
            self._intake.stop_watching()

    def _index(self, vault: Vault, paths: list[str], embeddings: Embeddings) -> None:
        """If it fails, the index is known to lack something."""
        was_complete, self._complete = self._complete, False
        self._intake.index(vault, paths, embeddings)
        self._complete = was_complete

    def _connect(self) -> None:
        if self.database.open():
            self._complete = False
            self._intake.stop_watching()
            self.search = Search(self.database, self.files)

    def _take_in(self, vault: Vault, paths: list[str], embeddings: Embeddings) -> None:
        # Another process may have indexed them while this one waited for the lock.
        paths = [p for p in paths if vault.stamps(p) != self.files.stamps(vault.name, p)]
        if paths and vault.root.is_dir():
            # A vault that cannot be written to can still be read.
            with suppress(OSError, CarnetError):
                vault.create()
                journal.record(vault, [journal.OUTSIDE])
            self.on_change()
        self._intake.index(vault, paths, embeddings)

    def _id_at(self, vault: str, path: str) -> str:
        memory = self.files.at(vault, path)
        return memory.id if memory else "a file"
