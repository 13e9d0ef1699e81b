"""The store for one request: the mirrors of the vaults that its token reaches, read as one.

It has no other vault's index or files open, so no search or look-up can find anything else.
"""

import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TypeVar

from carnet.errors import CarnetError
from carnet.hub.access import Access, VaultAccess
from carnet.hub.accounts.audit import RequestAudit
from carnet.hub.hub import Hub
from carnet.hub.mirrors import MirrorConnection, Retry
from carnet.model.layout import PERSONAL
from carnet.model.memory import Memory
from carnet.store.changes import Change
from carnet.store.config import Home, VaultConfig
from carnet.store.home_store import HomeStore
from carnet.store.index.embedder_loader import EmbedderLoader
from carnet.store.index.files import Files
from carnet.store.index.joint import JointIndex
from carnet.store.index.search import Search
from carnet.store.index.sections import Embeddings
from carnet.store.locks import HomeLocks
from carnet.store.store import Purpose, Store
from carnet.store.vault.checkout import Checkout
from carnet.store.vault.files import Vault

T = TypeVar("T")


def default_vault(access: Access) -> str:
    """The vault that a request means if it names none: its only one, or else the personal one."""
    return next(iter(access.vaults)) if len(access.vaults) == 1 else PERSONAL


class RequestStore(Store):
    """The store for one hub request, limited to the vaults that its token may use.

    It reads their indexes as one, and passes each permitted write to that vault's working copy.
    """

    is_local = False

    def __init__(
        self,
        hub: Hub,
        home: Home,
        loader: EmbedderLoader,
        access: Access,
        connections: Mapping[str, MirrorConnection],
        index: JointIndex,
        held: Collection[str],
    ) -> None:
        """`home` is the user's own and has no vault. `held` has the ids of the locked vaults."""
        super().__init__(home, loader, on_change=self._wake_upkeep)
        self._hub, self._access, self._connections, self._held = hub, access, connections, held
        self._stores = {name: connection.store for name, connection in connections.items()}
        self.database, self.files = index, Files(index)
        self.search = Search(index, self.files, [store.lookup for store in self._stores.values()])
        self.audit = self._audit_log = RequestAudit(hub.database, access, self._vaults_of)
        self._changed: dict[str, str] = {}
        """For each vault that the request has written to, the commit that it started from."""
        self._written: list[tuple[str, str]] = []
        """The id and the vault of each memory that the request has written."""

    def serve(self, work: Callable[[Store], T]) -> T:
        """Run `work` and push its changes. Writing to a vault that is not locked raises `Retry`."""
        try:
            result = work(self)
        except CarnetError:
            if not self._changed:
                self._audit_log.release()
            raise
        self._publish()
        self._audit_log.release()
        return result

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Take no lock, since the request holds its mirrors' locks throughout."""
        yield

    saving = running_git = writing

    @property
    def has_upkeep(self) -> bool:
        return True

    @property
    def default_vault(self) -> str:
        return default_vault(self._access)

    @property
    def unread(self) -> int:
        return sum(store.unread for store in self._stores.values())

    def open_vault(self, name: str) -> Vault:
        if name in self._connections:
            return self._connections[name].clone
        # A blank vault has no mirror, so a folder that does not exist stands in for it.
        return Vault(name, self.home, HomeLocks(self.home.locks))

    def refresh(self, seconds: float = math.inf, *, to_read: bool = False) -> None:
        self.complete(seconds)

    def complete(self, seconds: float = math.inf) -> bool:
        for store, left in sharing_time(self._stores.values(), seconds):
            store.complete(left)
        return not self.unread

    def relate(self, seconds: float = math.inf) -> bool:
        return any(
            store.relate(left) for store, left in sharing_time(self._stores.values(), seconds)
        )

    def commit(self, only: Vault | None = None, deletions: Collection[str] = ()) -> None:
        """Commit this request's writes. Nothing else is pending: nobody edits a mirror by hand."""
        for name in self._changed:
            if not only or only.name == name:
                self._stores[name].commit(None, deletions)

    def reconcile(self, vault: Vault, deletions: Collection[str] = ()) -> None:
        self.commit(vault, deletions)

    def settle(self, vault: Vault) -> None:
        raise _does_not_sync()

    def advance(self, vault: Vault, old: str | None, new: str) -> Checkout:
        raise _does_not_sync()

    def configure_vault(self, name: str, how: VaultConfig | None) -> None:
        raise _does_not_sync()

    def admit(self, memory: Memory, *, withdraw: bool = False) -> None:
        # Allowing a flagged memory affects all of the vault's members, so it counts as a write.
        self._require_locks([self._access.writable(memory.vault)])
        self._stores[memory.vault].admit(memory, withdraw=withdraw)

    def writable(self, name: str) -> str:
        return self._access.writable(name).name

    def custodian(self, vault: str, purpose: Purpose = "look") -> Home:
        found = self._access.vault(vault)
        if purpose == "invoke" and not (
            self._access.limits.invoke and self._access.may_write(found)
        ):
            why = "Readers cannot" if found.role == "reader" else "This token may not"
            raise CarnetError("forbidden", f"{why} invoke capabilities, so nothing was sent.")
        if purpose == "change":
            self._require_locks([self._access.owned(found)])
        return self._hub.repository(found.id).custodian

    def is_own(self, handoff: Memory) -> bool:
        return self._access.wrote(handoff)

    def may_administer(self, vault: str) -> bool:
        return self._access.vault(vault).role == "owner" and self._access.limits.account

    def check_destination(self, origin: str) -> None:
        # Anyone can approve a capability in their own vault, and so could point the hub at hosts on
        # its private network.
        self._hub.settings.check_destination(origin)

    def save(
        self, changes: Sequence[Change], by: str, embeddings: Embeddings | None = None
    ) -> None:
        vaults = [self._access.writable(name) for name in {change.vault for change in changes}]
        self._require_locks(vaults)
        for change in changes:
            earlier = self.files.with_id(change.id) if change.verb == "Handoff" else ()
            if any(m.vault == change.vault and not self.is_own(m) for m in earlier):
                raise CarnetError("taken", "Someone else's packet has that id. Use a new one.")
            if _moves_out_of_team(change, changes) and not self.may_administer(change.vault):
                raise CarnetError(
                    "forbidden", f"Only an owner of {change.vault} can move a memory out of it."
                )
        for vault in vaults:
            if vault.name not in self._changed:
                room = self._hub.settings.vault_bytes
                if self._hub.repository(vault.id).size() > room:
                    raise CarnetError(
                        "too_large",
                        f"The vault {vault.name} is over its {room // 2**20:,} MB. Purge from it, "
                        "or have the hub's vault_megabytes raised.",
                    )
                mirror = self._connections[vault.name].mirror
                assert mirror.commit
                self._changed[vault.name], mirror.commit = mirror.commit, None
        self._written += [(change.id, change.vault) for change in changes]
        for name in dict.fromkeys(change.vault for change in changes):
            store = self._stores[name]
            with store.writing():
                store.save([c for c in changes if c.vault == name], by, embeddings, self.audit)

    def _require_locks(self, vaults: Iterable[VaultAccess]) -> None:
        if missing := {vault.id for vault in vaults}.difference(self._held):
            raise Retry(missing)

    def _wake_upkeep(self) -> None:
        for store in self._stores.values():
            store.on_change()

    def _vaults_of(self, ids: Sequence[str]) -> Iterable[tuple[str, str]]:
        """Return (memory id, vault) pairs, including vaults this request took the memory out of."""
        found = {*self.files.vaults_of(ids), *self._written}
        return [(id, vault) for id in ids for vault in self.vaults if (id, vault) in found]

    def _publish(self) -> None:
        """Commit what the request has written, and push it to the vaults' repositories."""
        if not self._changed:
            return
        self.commit()
        # Push a move's source vault last, so that a crash leaves a copy and never a loss.
        holders = {vault for _, vault in self.files.vaults_of([id for id, _ in self._written])}
        for name in sorted(self._changed, key=lambda name: name not in holders):
            connection, before = self._connections[name], self._changed[name]
            if not connection.publish(before):
                raise Retry
            if name != PERSONAL and connection.mirror.commit:
                # The write has succeeded. If this record fails, only an owner can purge the write.
                with suppress(CarnetError, OSError):
                    contributions = connection.mirror.repository.contributions
                    contributions.record(self._access.user.id, before, connection.mirror.commit)


def _does_not_sync() -> CarnetError:
    return CarnetError("forbidden", "A hub does not sync with remotes or add their vaults.")


def _moves_out_of_team(change: Change, changes: Sequence[Change]) -> bool:
    """Whether `change` deletes a memory from a team's vault as part of a move to another vault."""
    if (change.verb, change.text) != ("Move", None) or change.vault == PERSONAL:
        return False
    return any(other.id == change.id and other.vault != change.vault for other in changes)


def sharing_time(stores: Iterable[HomeStore], seconds: float) -> Iterator[tuple[HomeStore, float]]:
    """Yield each store with what remains of `seconds` when its turn comes."""
    deadline = time.monotonic() + seconds
    return ((store, deadline - time.monotonic()) for store in stores)
