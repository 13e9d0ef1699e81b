"""A replica, which is one server process of a hub: its cache of vaults and its background work."""

import itertools
import logging
import math
import re
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Self, TypeVar

from sqlalchemy import select

from carnet.errors import CarnetError, disk_errors
from carnet.hub.access import Access
from carnet.hub.accounts.identities import recheck_next
from carnet.hub.accounts.schema import vaults
from carnet.hub.accounts.tokens import remove_expired
from carnet.hub.attribution import finish_push
from carnet.hub.hub import Hub
from carnet.hub.mirrors import MirrorCache, Retry
from carnet.hub.request_store import RequestStore, sharing_time
from carnet.hub.user_homes import UserHomes
from carnet.model.layout import PERSONAL
from carnet.runtime.upkeep import BackgroundWorker
from carnet.store.config import Home
from carnet.store.home_store import HomeStore
from carnet.store.index.database import DamagedIndex, unusable
from carnet.store.index.embedder_loader import EmbedderLoader
from carnet.store.locks import Lock
from carnet.store.store import Store, surviving_damage

T = TypeVar("T")

# These folder names must match earlier releases', so that a purge reaches their caches too.
_MIRRORS, _USER_HOMES = "copies", "desks"
_MOST_ATTEMPTS = 8
_POLL_SECONDS = 2.0
_MAINTENANCE_SECONDS = 3600
# The messages of errors with these codes name this machine's paths.
_FAULTS = ("git", "storage", "busy")
# One request can embed while another runs Python. More only contend for the GIL, at half the rate.
_WORKERS = threading.Semaphore(2)

log = logging.getLogger("carnet")


class Replica:
    """One server process of a hub. It runs requests on copies of vaults in its own cache folder."""

    def __init__(self, hub: Hub, cache: Path) -> None:
        self.hub = hub
        self._cleanup = ExitStack()
        self.folder = self._claim(cache)
        self._loader = EmbedderLoader(cache)
        self._mirrors = MirrorCache(hub, self.folder / _MIRRORS, self._loader)
        self._cleanup.callback(self._mirrors.close)
        self._user_homes = UserHomes(hub, self.folder / _USER_HOMES)
        self._sweeping = threading.Lock()
        self._erasures = -1
        self._maintenance_due = 0.0
        self._upkeep = BackgroundWorker(self._keep_up, lambda: _POLL_SECONDS, debounce=0)
        # This has its own thread, so that a slow provider delays no purge and no indexing.
        self._rechecks = BackgroundWorker(
            partial(recheck_next, hub), lambda: _POLL_SECONDS, debounce=0
        )

    def __enter__(self) -> Self:
        for worker in (self._upkeep, self._rechecks):
            worker.wake()
            self._cleanup.callback(worker.stop)
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def run(self, access: Access, work: Callable[[Store], T], seconds: float = math.inf) -> T:
        """Run `work` on a store of the vaults in `access`, after indexing for up to `seconds`."""
        with masking_storage_errors():
            try:
                return self._serve(access, work, seconds)
            except CarnetError as error:
                if error.code in _FAULTS:
                    raise
                message = re.sub(rf"{re.escape(str(self.folder))}/\w+/[\w-]+/", "", error.message)
                raise CarnetError(error.code, message) from error

    def sweep(self) -> None:
        """Erase from this process's cache whatever any hub process has purged or deleted."""
        with self._sweeping:
            if (erasures := self.hub.erasures()) == self._erasures:
                return
            self._erasures = erasures
            # List the folders first, or a vault created meanwhile would look deleted.
            mirrors = list(self._mirrors.folder.glob("*"))
            with self.hub.database.reading() as connection:
                rows = connection.execute(select(vaults.c.id, vaults.c.team))
                names = {id: team or PERSONAL for id, team in rows}
            for folder in mirrors:
                with self._cleaning(folder):
                    self._mirrors.clean(folder.name, names.get(folder.name))
            for key in self._user_homes.all_keys():
                with self._cleaning(self._user_homes.folder / key):
                    self._user_homes.clean(key)
            (self.folder / "swept").write_text(str(self._erasures), encoding="ascii")
            for other in {lock.parent for lock in self.folder.parent.glob("*/lock")} - {
                self.folder
            }:
                # Clean the cache folders of stopped replicas, since no other process will.
                with suppress(CarnetError, OSError), Lock(other / "lock").held(patience=0):
                    swept = other / "swept"
                    is_clean = swept.exists() and swept.read_bytes() == str(erasures).encode()
                    if not is_clean or any(other.glob(f"{_USER_HOMES}/*/cache/index-*")):
                        for name in (_MIRRORS, _USER_HOMES):
                            shutil.rmtree(other / name, ignore_errors=True)

    def _serve(self, access: Access, work: Callable[[Store], T], seconds: float) -> T:
        """Run `work` with no vault locked, and again with the lock of each vault it writes to."""
        home, held, was_damaged = self._user_homes.of(access), set[str](), False
        for _ in range(_MOST_ATTEMPTS):
            try:
                with (
                    self.hub.database.locked(held),
                    self._store(access, home, held, seconds) as store,
                ):
                    return store.serve(partial(_throttled, work))
            except Retry as retry:
                held |= retry.vault_ids
            except DamagedIndex as error:
                if was_damaged:
                    raise unusable(self._mirrors.folder, error) from error
                was_damaged = True
        raise CarnetError("unavailable", "The vault kept changing. Try again in a moment.")

    @contextmanager
    def _store(
        self, access: Access, home: Home, held: set[str], seconds: float
    ) -> Iterator[RequestStore]:
        for vault_id in held:
            finish_push(self.hub, vault_id)
        with self._mirrors.opened(access.vaults.values(), held) as connections:
            for store, left in sharing_time((c.store for c in connections.values()), seconds):
                surviving_damage(store, partial(HomeStore.complete, seconds=left))
            with self._mirrors.joined(connections) as index:
                yield RequestStore(self.hub, home, self._loader, access, connections, index, held)

    @contextmanager
    def _cleaning(self, folder: Path) -> Iterator[None]:
        """Log a failure to clean a folder, and have the next sweep try again."""
        try:
            with disk_errors():
                yield
        except CarnetError as error:
            log.error("%s is not clean yet. %s", folder, error)
            self._erasures = -1

    def _claim(self, cache: Path) -> Path:
        """Lock and return the first numbered folder in the cache that no other process is using."""
        for number in itertools.count(1):
            (folder := cache / str(number)).mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(CarnetError):
                self._cleanup.enter_context(Lock(folder / "lock").held(patience=0))
                break
        return folder

    def _keep_up(self) -> bool:
        if time.monotonic() > self._maintenance_due:
            self._maintenance_due = time.monotonic() + _MAINTENANCE_SECONDS
            self._loader.load(self.hub.settings.core.embedding_model)
            self._run_maintenance()
        self.sweep()
        return self._mirrors.keep_up()

    def _run_maintenance(self) -> None:
        with self.hub.database.writing() as connection:
            remove_expired(connection)
            ids = connection.scalars(select(vaults.c.id)).all()
        self._erasures = -1
        # A replica may have died between receiving a push or a purge and finishing it.
        for id in ids:
            with self.hub.database.locked([id]):
                finish_push(self.hub, id)
                self.hub.finish_purges(id)


def _throttled(work: Callable[[Store], T], store: Store) -> T:
    """Run `work` when one of the worker slots is free, or after a second in any case."""
    has_slot = _WORKERS.acquire(timeout=1)
    try:
        return work(store)
    finally:
        if has_slot:
            _WORKERS.release()


@contextmanager
def masking_storage_errors() -> Iterator[None]:
    """Log failures of the hub's own disk or git, and give the user an error without details."""
    try:
        with disk_errors():
            yield
    except CarnetError as error:
        if error.code not in _FAULTS:
            raise
        log.error("%s", error)
        raise CarnetError(
            "unavailable", "The hub could not use its storage. Its log says why."
        ) from error
