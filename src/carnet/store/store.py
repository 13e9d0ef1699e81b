"""The interface through which features read and change memories.

`HomeStore` implements it for a user's own machine, and the hub's `RequestStore` for one request.
"""

import math
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Literal, TypeVar

from carnet.errors import CarnetError, disk_errors
from carnet.model.capability import Upstream
from carnet.model.fields import as_text
from carnet.model.layout import PERSONAL
from carnet.model.memory import Memory
from carnet.model.policy import Policy
from carnet.store.archive.database import Archive
from carnet.store.audit import Audit
from carnet.store.changes import Change, Changes
from carnet.store.config import Home, VaultConfig
from carnet.store.index import sections
from carnet.store.index.corrections import correcting_elsewhere
from carnet.store.index.database import DamagedIndex, Database, unusable
from carnet.store.index.embedder_loader import OFF, EmbedderLoader
from carnet.store.index.files import MAY_CORRECT, Files
from carnet.store.index.search import Search
from carnet.store.index.sections import Embeddings
from carnet.store.notices import notices
from carnet.store.programs import Programs, RunningServers
from carnet.store.vault.checkout import Checkout
from carnet.store.vault.files import Vault, mistakes_ignored
from carnet.store.vault.imported_claims import disowning_fields
from carnet.store.vault.sync_record import has_remote
from carnet.text import frontmatter
from carnet.text.frontmatter import Fields
from carnet.text.plain import folded

if TYPE_CHECKING:
    from carnet.store.index.embedder import Embedder

ITSELF = "carnet"
"""The author of bookkeeping that nobody asked for, and that `undo` passes over."""

T = TypeVar("T")
S = TypeVar("S", bound="Store")


Purpose = Literal["look", "invoke", "change"]
"""What a caller wants to do with a vault's capabilities."""

_POLL_SECONDS = 0.05


class Store(ABC):
    """One thread's access to some vaults and their index.

    An implementation builds its own `database`, `files`, `search` and `audit`.
    """

    database: Database
    files: Files
    search: Search
    audit: Audit
    may_download = True
    """Whether the current request can wait for the embedding model to be downloaded."""
    is_local: bool
    """False on a hub, which keeps no conversations, runs no programs and signs in nowhere."""

    def __init__(self, home: Home, loader: EmbedderLoader, on_change: Callable[[], None]) -> None:
        self.home = home
        self.loader = loader
        self.config = home.config()
        self.changes = Changes(home)
        self.archive = Archive(home)
        self.programs = Programs(home)
        self.running = RunningServers()
        self.on_change = on_change
        """Called when there is something to commit or embed in the background."""
        self.on_commit: Callable[[], None] = lambda: None
        """Called when there is a new commit to sync."""
        self.on_conversations: Callable[[], None] = lambda: None
        """Called when the archive has work that can be left to the background."""
        self.is_syncing: Callable[[Store], bool] = lambda _: False
        """Starts a background sync if one is due, and says whether this process has one running."""

    @property
    @abstractmethod
    def has_upkeep(self) -> bool:
        """Whether the process is long-lived, and has a background thread that `on_change` wakes."""

    @property
    @abstractmethod
    def unread(self) -> int:
        """How many changed files `refresh` has not had time to index."""

    @abstractmethod
    def refresh(self, seconds: float = math.inf, *, to_read: bool = False) -> None:
        """Index the files that were changed from outside. With `to_read`, wait for no writer."""

    @abstractmethod
    def complete(self, seconds: float = math.inf) -> bool:
        """Refresh only if the index may lack whole files, and say whether it now has them all."""

    @abstractmethod
    def writing(self) -> AbstractContextManager[None]:
        """Keep all other writers and git out, while deciding on a change and making it."""

    @abstractmethod
    def saving(self) -> AbstractContextManager[None]:
        """Like `writing`, for a change that only adds or rewrites files. It does not wait for git.

        Do not commit or enter `writing` within it. If a suspended process has the lock, it goes
        ahead without, and `save` then accepts only the changes that are safe beside that process.
        """

    @abstractmethod
    def running_git(self) -> AbstractContextManager[None]:
        """Reserve git for this store. Others can still save, unless this is within `writing`."""

    @abstractmethod
    def save(
        self, changes: Sequence[Change], by: str, embeddings: Embeddings | None = None
    ) -> None:
        """Write changes durably, in order, and index them. Call it in `writing` or `saving`."""

    @abstractmethod
    def admit(self, memory: Memory, *, withdraw: bool = False) -> None:
        """Record that a person has read this exact text of a held memory, and allows agents it."""

    @abstractmethod
    def commit(self, only: Vault | None = None, deletions: Collection[str] = ()) -> None:
        """Commit whatever is saved but not committed, in one vault or in all.

        `deletions` are paths whose deletion was held back, and that a person has now confirmed.
        """

    @abstractmethod
    def reconcile(self, vault: Vault, deletions: Collection[str] = ()) -> None:
        """Commit after checking every file, since a user's git commands can change them unseen."""

    @abstractmethod
    def settle(self, vault: Vault) -> None:
        """For a sync: commit, and make sure that a commit with the vault's settings exists."""

    @abstractmethod
    def advance(self, vault: Vault, old: str | None, new: str) -> Checkout:
        """For a sync: check out another commit. Call it after `commit`, holding the git lock."""

    @abstractmethod
    def configure_vault(self, name: str, how: VaultConfig | None) -> None:
        """Add a vault to the settings or change it there. None removes it."""

    def revision(
        self, memory: Memory, verb: str, fields: Fields, body: str | None = None
    ) -> Change:
        """Build the change that sets a memory's fields. A hand-written file gains its id here."""
        text = self.vaults[self.writable(memory.vault)].read(memory.path)
        written = frontmatter.parse(text).fields
        required: Fields = {} if as_text(written.get("type")) else {"type": memory.type}
        if (given := as_text(written.get("id"))).lower() != memory.id:
            required |= {"id": memory.id} | ({"source_id": given} if given else {})
        # The history that disowns an imported claim does not follow a file to another vault.
        required |= disowning_fields(memory, written)
        revised = frontmatter.revise(text, required | fields, body)
        return Change(memory.vault, memory.path, revised, verb, memory.id)

    def upstreams(self) -> dict[str, Upstream]:
        """The MCP servers that the user has put behind Carnet, by name."""
        return self.programs.upstreams() if self.is_local else {}

    def capabilities(self) -> dict[str, Memory]:
        """The capability files by name, or by `vault/name` where an upstream has that name."""
        taken, files = self.upstreams(), self.files.capabilities().items()
        return {f"{file.vault}/{name}" if name in taken else name: file for name, file in files}

    def notices(self) -> list[str]:
        """Warnings about the state of the vaults, to add to a reply."""
        return list(notices(self.files, self.vaults.values()))

    def path_of(self, memory: Memory) -> str:
        """The absolute path of a memory's file."""
        return os.path.join(self.open_vault(memory.vault).root, *memory.path.split("/"))

    # Access checks and policies. A home has one user, who owns everything; a hub has many.

    @abstractmethod
    def open_vault(self, name: str) -> Vault:
        """The vault of exactly this name, whether or not the settings list it yet."""

    @property
    @abstractmethod
    def default_vault(self) -> str:
        """The name of the vault that a write goes to when the caller names none."""

    @abstractmethod
    def writable(self, name: str) -> str:
        """Check that a vault exists and may be written to, and return its canonical name."""

    @abstractmethod
    def custodian(self, vault: str, purpose: Purpose = "look") -> Home:
        """The home that keeps the approvals and secrets of a vault's capabilities.

        Raises if the caller may not use the capabilities for this purpose.
        """

    @abstractmethod
    def is_own(self, handoff: Memory) -> bool:
        """Whether the calling user wrote this handoff."""

    @abstractmethod
    def may_administer(self, vault: str) -> bool:
        """Whether the calling user has an owner's rights in this vault."""

    @abstractmethod
    def check_destination(self, origin: str) -> None:
        """Raise if capabilities may not call this origin. Safe after the store is released."""

    @property
    def vaults(self) -> dict[str, Vault]:
        """The vaults that the settings list, by name, with the personal vault first."""
        return {name: self.open_vault(name) for name in self.config.vaults}

    def vault(self, name: str) -> Vault:
        """Find a vault by a name that a user typed, in any letter case."""
        if (found := folded(name)) not in self.vaults:
            raise CarnetError(
                "not_found",
                f"No vault is called {name[:40]!r}. There is: {', '.join(self.vaults)}.",
            )
        return self.vaults[found]

    def policy(self, vault: str) -> Policy:
        """A vault's memory policy, tightened by the user's own settings."""
        return self.vaults[vault].settings().policy(self.config.policy.tightened)

    def arrival_policy(self, vault: str) -> Policy | None:
        """The policy for files that others add to a shared vault. None for the personal vault."""
        if vault == PERSONAL:
            return None
        with mistakes_ignored():
            return self.policy(vault)
        # A mistake in the vault's settings must not switch the checks off.
        return self.config.policy

    def screen(self, change: Change, where: str = "file to be written") -> None:
        """Refuse a change that would add a secret or private text to its vault."""
        if change.text is not None:
            custodian = self.custodian(change.vault)
            self.vaults[change.vault].screen(change.path, change.text, where, custodian)

    # Embedding. An indexed file can be found by keywords at once, and this slower work follows.

    @abstractmethod
    def relate(self, seconds: float = math.inf) -> bool:
        """Compare newly indexed memories with their neighbours. True if time ran out first."""

    def embedder(self) -> "Embedder | None":
        """Load the embedding model. None if it is turned off or unavailable."""
        embedder = self.loader.load(self.config.embedding_model, download=self.may_download)
        if embedder:
            for part in self.database.parts:
                sections.use_model(part, embedder.identity)
        return embedder

    @property
    def has_no_embedder(self) -> bool:
        """Whether the embedding model is turned off or failed to load. Asking does not load it."""
        return (self.config.embedding_model or "").lower() == OFF or self.loader.has_failed

    def embeddings_for(self, memories: Iterable[Memory]) -> Embeddings:
        """Embed memories ahead of `save`. This is slow, so call it before taking a lock."""
        embedder = self.embedder()
        passages = (passage for memory in memories for passage in sections.passages(memory))
        return sections.embed(embedder, passages) if embedder else {}

    def embed_backlog(self, seconds: float = math.inf) -> int:
        """Embed sections that have no embedding yet, and return how many are left."""
        deadline = time.monotonic() + seconds
        if self.database.parts and (embedder := self.embedder()):
            for part in self.database.parts:
                while time.monotonic() < deadline and sections.embed_some(part, embedder):
                    pass
        return sections.backlog(self.database)

    def embed_all(self, progress: Callable[[int, int], None]) -> bool:
        """Work off the whole backlog, reporting (done, total). False if there is no model."""
        if not self.embedder():
            return False
        total = sections.backlog(self.database)
        # Counting a large backlog is slow too, so a larger one is counted less often.
        while left := self.embed_backlog(0.2 + total / 200_000):
            progress(max(total - left, 0), total)
        while self.relate(1):
            progress(total, total)
        return True

    def correcting(self, memories: Sequence[Memory]) -> list[list[Memory]]:
        """For each given memory, the memories whose text suggests that they correct it."""
        found = {(m.vault, m.id): self.files.linking_to(m.id, MAY_CORRECT) for m in memories}
        for vault, id, file in correcting_elsewhere(
            self.database, self.search, memories, by_meaning=not self.has_no_embedder
        ):
            found[vault, id] += self.files.numbered([file]).values()
        return [found[memory.vault, memory.id] for memory in memories]


def surviving_damage(store: S, work: Callable[[S], T]) -> T:
    """Run `work`. If it finds the index damaged, discard the index and run it once more."""
    with disk_errors():
        try:
            return work(store)
        except DamagedIndex:
            store.database.discard()
        try:
            return work(store)
        except DamagedIndex as error:
            raise unusable(store.database.path, error) from error


def wait_for_sync(store: Store, seconds: float) -> bool:
    """Wait for a due or running sync and index its changes. False if time runs out."""
    deadline = time.monotonic() + seconds
    vaults = list(filter(has_remote, store.vaults.values()))
    if not vaults:
        return True
    while store.is_syncing(store) or any(vault.sync_lock.is_taken() for vault in vaults):
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_SECONDS)
    store.refresh(max(deadline - time.monotonic(), 1), to_read=True)
    return not store.unread
