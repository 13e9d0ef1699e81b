"""The store for one request: the copies of the vaults that its token reaches, read as one.

It has no other vault's index or files open, so no search or look-up can find anything else.
"""

import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TypeVar

from carnet.domain.layout import PERSONAL
from carnet.domain.memory import Memory
from carnet.doors.hub.access import Access, Place
from carnet.doors.hub.accounts.trail import Trail
from carnet.doors.hub.copies import StartAgain
from carnet.doors.hub.destinations import check_destination
from carnet.doors.hub.hub import Hub
from carnet.doors.hub.vault_copy import CopyStore
from carnet.errors import CarnetError
from carnet.storage.config import Home
from carnet.storage.index.embedder_loader import EmbedderLoader
from carnet.storage.index.files import Files
from carnet.storage.index.joint import JointIndex
from carnet.storage.index.search import Search
from carnet.storage.index.sections import Embeddings
from carnet.storage.saving import Change
from carnet.storage.store import Purpose, Store
from carnet.storage.vault.files import Vault

T = TypeVar("T")


def default_vault(access: Access) -> str:
    """A token that reaches just one vault means that one."""
    return next(iter(access.places)) if len(access.places) == 1 else PERSONAL


class Desk(Store):
    """Its own home has no vault in it, and stands in for any that is blank or out of reach."""

    is_local = False

    def __init__(
        self,
        hub: Hub,
        home: Home,
        loader: EmbedderLoader,
        access: Access,
        stores: Mapping[str, CopyStore],
        index: JointIndex,
        held: Collection[str],
    ) -> None:
        """`held` are the ids of the vaults whose locks the request has."""
        super().__init__(home, loader)
        self._hub, self._access, self._stores, self._held = hub, access, stores, held
        self.database, self.files = index, Files(index)
        self.search = Search(index, self.files, [store.lookup for store in stores.values()])
        self.audit = self._trail = Trail(hub.database, access, self._vaults_of)
        self.on_change = self._wake_upkeep
        self._changed: dict[str, str] = {}
        """For each vault that the work has written to, the commit that it started from."""
        self._written: list[tuple[str, str]] = []
        """Ids, each with its vault."""

    def serve(self, work: Callable[[Store], T]) -> T:
        """Work is stopped by `StartAgain` at its first write to a vault that is not held."""
        try:
            result = work(self)
        except CarnetError:
            if not self._changed:
                self._trail.release()
            raise
        self._publish()
        self._trail.release()
        return result

    @contextmanager
    def writing(self) -> Iterator[None]:
        """No copy changes while a request reads it."""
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
        return self._stores[name].clone if name in self._stores else super().open_vault(name)

    def refresh(self, seconds: float = math.inf, *, to_read: bool = False) -> None:
        self.complete(seconds)

    def complete(self, seconds: float = math.inf) -> bool:
        for store, left in within(self._stores, seconds):
            store.complete(left)
        return not self.unread

    def embed_backlog(self, seconds: float = math.inf) -> int:
        return sum(store.embed_backlog(left) for store, left in within(self._stores, seconds))

    def relate(self, seconds: float = math.inf) -> bool:
        return any(store.relate(left) for store, left in within(self._stores, seconds))

    def commit(self, only: Vault | None = None, deletions: Collection[str] = ()) -> None:
        """Nobody edits a copy by hand, so only this request can have left anything pending."""
        for name in self._changed:
            if not only or only.name == name:
                self._stores[name].commit(None, deletions)

    def reconcile(self, vault: Vault, deletions: Collection[str] = ()) -> None:
        self.commit(vault, deletions)

    def admit(self, memory: Memory, *, withdraw: bool = False) -> None:
        # It holds for all of the vault's members.
        self._need([self._access.writable(memory.vault)])
        self._stores[memory.vault].admit(memory, withdraw=withdraw)

    def writable(self, name: str) -> str:
        return self._access.writable(name).name

    def custodian(self, vault: str, purpose: Purpose = "look") -> Home:
        place = self._access.place(vault)
        if purpose == "invoke" and not (
            self._access.limits.invoke and self._access.may_write(place)
        ):
            why = "Readers cannot" if place.role == "reader" else "This token may not"
            raise CarnetError("forbidden", f"{why} invoke capabilities, so nothing was sent.")
        if purpose == "change":
            self._need([self._access.owned(place)])
        return self._hub.repository(place.id).custodian

    def is_own(self, handoff: Memory) -> bool:
        return self._access.wrote(handoff)

    def may_administer(self, vault: str) -> bool:
        return self._access.place(vault).role == "owner" and self._access.limits.account

    def check_destination(self, origin: str) -> None:
        # Anyone can approve a capability of their own vault, and so could aim the hub at its
        # neighbours.
        check_destination(self._hub.settings, origin)

    def save(
        self, changes: Sequence[Change], by: str, embeddings: Embeddings | None = None
    ) -> None:
        places = [self._access.writable(name) for name in {change.vault for change in changes}]
        self._need(places)
        for change in changes:
            earlier = self.files.with_id(change.id) if change.verb == "Handoff" else ()
            if any(m.vault == change.vault and not self.is_own(m) for m in earlier):
                raise CarnetError("taken", "Someone else's packet has that id. Use a new one.")
            if _leaves(change, changes) and not self.may_administer(change.vault):
                raise CarnetError(
                    "forbidden", f"Only an owner of {change.vault} can move a memory out of it."
                )
        for place in places:
            if place.name not in self._changed:
                room = self._hub.settings.vault_bytes
                if self._hub.repository(place.id).size() > room:
                    raise CarnetError(
                        "too_large",
                        f"The vault {place.name} is over its {room // 2**20:,} MB. Purge from it, "
                        "or have the hub's vault_megabytes raised.",
                    )
                copy = self._stores[place.name].copy
                assert copy.at
                self._changed[place.name], copy.at = copy.at, None
        self._written += [(change.id, change.vault) for change in changes]
        for name in dict.fromkeys(change.vault for change in changes):
            store = self._stores[name]
            own_audit, store.audit = store.audit, self.audit
            try:
                with store.writing():
                    store.save([c for c in changes if c.vault == name], by, embeddings)
            finally:
                store.audit = own_audit

    def _need(self, places: Iterable[Place]) -> None:
        if missing := {place.id for place in places}.difference(self._held):
            raise StartAgain(missing)

    def _wake_upkeep(self) -> None:
        for store in self._stores.values():
            store.on_change()

    def _vaults_of(self, ids: Sequence[str]) -> Iterable[tuple[str, str]]:
        """With those that the ids were just moved out of, or deleted from."""
        found = {*self.files.vaults_of(ids), *self._written}
        return [(id, vault) for id in ids for vault in self.vaults if (id, vault) in found]

    def _publish(self) -> None:
        if not self._changed:
            return
        self.commit()
        # A vault that loses a memory by a move comes last: a crash leaves a copy, never a loss.
        holders = {vault for _, vault in self.files.vaults_of([id for id, _ in self._written])}
        for name in sorted(self._changed, key=lambda name: name not in holders):
            store, before = self._stores[name], self._changed[name]
            if not store.publish(before):
                raise StartAgain
            if name != PERSONAL and store.copy.at:
                # The write stands, and without this record only an owner can purge it.
                with suppress(CarnetError, OSError):
                    contributions = store.copy.repository.contributions
                    contributions.record(self._access.user.id, before, store.copy.at)


def _leaves(change: Change, changes: Sequence[Change]) -> bool:
    """Whether it is the half of a move that takes a memory out of a team's vault."""
    if (change.verb, change.text) != ("Move", None) or change.vault == PERSONAL:
        return False
    return any(other.id == change.id and other.vault != change.vault for other in changes)


def within(stores: Mapping[str, CopyStore], seconds: float) -> Iterator[tuple[CopyStore, float]]:
    """Each store, with what is left of the time when its turn comes."""
    deadline = time.monotonic() + seconds
    return ((store, deadline - time.monotonic()) for store in stores.values())
