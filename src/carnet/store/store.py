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
"""The author name for Carnet's own housekeeping changes, which `undo` skips."""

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
        """A callback that starts a background sync if one is due, and returns whether one runs."""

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
        """Index the files that were changed outside this store, for at most `seconds`.

        With `to_read`, do not wait for another process that is writing.
        """

    @abstractmethod
    def complete(self, seconds: float = math.inf) -> bool:
        """Call `refresh` if some files may not be indexed yet, and return whether all now are."""

    @abstractmethod
    def writing(self) -> AbstractContextManager[None]:
        """Lock out all other writers and git, while the caller decides on a change and makes it."""

    @abstractmethod
    def saving(self) -> AbstractContextManager[None]:
        """Lock out other writers, without waiting for git, to add or rewrite files.

        Do not commit or enter `writing` within it. If a suspended process has the lock, the block
        runs without it, and `save` then accepts only the changes that are safe beside that process.
        """

    @abstractmethod
    def running_git(self) -> AbstractContextManager[None]:
        """Hold the git lock. Other stores can still save files, unless this is within `writing`."""

    @abstractmethod
    def save(
        self, changes: Sequence[Change], by: str, embeddings: Embeddings | None = None
    ) -> None:
        """Write changes durably, in order, and index them. Call it in `writing` or `saving`."""

    @abstractmethod
    def admit(self, memory: Memory, *, withdraw: bool = False) -> None:
        """Record that a person has reviewed a flagged memory, and lets agents read this exact text.

        With `withdraw`, take that permission back.
        """

    @abstractmethod
    def commit(self, only: Vault | None = None, deletions: Collection[str] = ()) -> None:
        """Commit whatever is saved but not committed, in one vault or in all.

        `deletions` are paths of files that were deleted outside Carnet in bulk, and whose deletion
        a person has confirmed.
        """

    @abstractmethod
    def reconcile(self, vault: Vault, deletions: Collection[str] = ()) -> None:
        """Commit a vault after checking every file, as a user's git commands can change any."""

    @abstractmethod
    def settle(self, vault: Vault) -> None:
        """Prepare a vault for a sync: commit it, and ensure that a commit has its settings file."""

    @abstractmethod
    def advance(self, vault: Vault, old: str | None, new: str) -> Checkout:
        """Check out commit `new` in place of `old`. Call it after `commit`, with the git lock."""

    @abstractmethod
    def configure_vault(self, name: str, how: VaultConfig | None) -> None:
        """Add or change a vault's entry in `config.toml`, or remove the entry if `how` is None."""

    def revision(
        self, memory: Memory, verb: str, fields: Fields, body: str | None = None
    ) -> Change:
        """Build the `Change` that sets a memory's fields, adding any id or type its file lacks."""
        text = self.vaults[self.writable(memory.vault)].read(memory.path)
        written = frontmatter.parse(text).fields
        required: Fields = {} if as_text(written.get("type")) else {"type": memory.type}
        if (given := as_text(written.get("id"))).lower() != memory.id:
            required |= {"id": memory.id} | ({"source_id": given} if given else {})
        # Git history shows which confirmations an import merely copied. It does not follow a file
        # to another vault, so write that into the file.
        required |= disowning_fields(memory, written)
        revised = frontmatter.revise(text, required | fields, body)
        return Change(memory.vault, memory.path, revised, verb, memory.id)

    def upstreams(self) -> dict[str, Upstream]:
        """Return the MCP servers that the user has registered for agents to call, by name."""
        return self.programs.upstreams() if self.is_local else {}

    def capabilities(self) -> dict[str, Memory]:
        """Return the capability files by name, or `vault/name` if an MCP server has that name."""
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
        """Return the home folder that stores the approvals and secrets of a vault's capabilities.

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
        """Raise if capabilities may not call this HTTP origin.

        It is safe to call after the store has been released.
        """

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
        """Look for likely corrections between newly indexed memories and similar ones.

        Returns True if `seconds` ran out before all were compared.
        """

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
                while (left := deadline - time.monotonic()) > 0:
                    if not sections.embed_some(part, embedder, min(left, 1)):
                        break
        return sections.backlog(self.database)

    def embed_all(self, progress: Callable[[int, int], None]) -> bool:
        """Embed every section that has no embedding, calling `progress(done, total)` on the way.

        Returns False if there is no embedding model.
        """
        if not self.embedder():
            return False
        total = sections.backlog(self.database)
        # Counting a large backlog is slow too, so a larger one is counted less often.
        while left := self.embed_backlog(0.5 + total / 200_000):
            # Comparing needs one core only, so it goes on while `embedding_alongside` has the rest.
            self.relate(2)
            progress(max(total - left, 0), total)
        while self.relate(1):
            progress(total, total)
        return True

    def correcting(self, memories: Sequence[Memory]) -> list[list[Memory]]:
        """Return for each given memory the memories whose text suggests that they correct it."""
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
