"""The interface through which features read and change memories.

`HomeStore` implements it for a user's own machine, and the hub's `RequestStore` for one request.
"""

import math
import os
from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from typing import TypeVar

from carnet.errors import disk_errors
from carnet.model.capability import Upstream
from carnet.model.fields import as_text
from carnet.model.memory import Memory
from carnet.store.access import VaultAccess
from carnet.store.archive.database import Archive
from carnet.store.audit import Audit
from carnet.store.changes import Change, Changes
from carnet.store.config import Home, VaultConfig
from carnet.store.embedding import EmbeddingBacklog
from carnet.store.index.database import DamagedIndex, unusable
from carnet.store.index.embedder_loader import EmbedderLoader
from carnet.store.index.sections import Embeddings
from carnet.store.notices import notices
from carnet.store.programs import Programs, Running
from carnet.store.vault.checkout import Checkout
from carnet.store.vault.files import Vault
from carnet.text import frontmatter
from carnet.text.frontmatter import Fields

ITSELF = "carnet"
"""The author of bookkeeping that nobody asked for, and that `undo` passes over."""

T = TypeVar("T")
S = TypeVar("S", bound="Store")


class Store(VaultAccess, EmbeddingBacklog):
    """One thread's access to some vaults and their index.

    An implementation builds its own `database`, `files`, `search` and `audit`.
    """

    audit: Audit
    is_local: bool
    """False on a hub, which keeps no conversations, runs no programs and signs in nowhere."""

    def __init__(self, home: Home, loader: EmbedderLoader, on_change: Callable[[], None]) -> None:
        self.home = home
        self.loader = loader
        self.config = home.config()
        self.changes = Changes(home)
        self.archive = Archive(home)
        self.programs = Programs(home)
        self.running = Running()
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
