"""One process of a hub: its desks, the model that they share, and their upkeep."""

import itertools
import json
import logging
import math
import shutil
import threading
import time
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self, TypeVar

from sqlalchemy import select

from carnet.domain.text import digest
from carnet.doors.hub.access import Access, Limits
from carnet.doors.hub.accounts import tokens
from carnet.doors.hub.accounts.expiry import remove_expired
from carnet.doors.hub.accounts.schema import vaults
from carnet.doors.hub.desk import Desk
from carnet.doors.hub.hub import Hub
from carnet.errors import CarnetError, disk_errors
from carnet.runtime.upkeep import Upkeep
from carnet.storage.artifacts import Artifacts
from carnet.storage.config import replace_file
from carnet.storage.index.embedder_loader import EmbedderLoader
from carnet.storage.locks import Lock
from carnet.storage.store import Store

T = TypeVar("T")

_MOST_OPEN = 64
_LOOK_SECONDS = 2.0
_CHORES_SECONDS = 3600
_DISUSED_SECONDS = 30 * 86400
# Their messages name this machine's paths.
_FAULTS = ("git", "storage", "busy")

log = logging.getLogger("carnet")


class Replica:
    def __init__(self, hub: Hub, cache: Path) -> None:
        self.hub = hub
        self._parting = ExitStack()
        self.folder = self._claim(cache)
        self._loader = EmbedderLoader(cache)
        self._guard = threading.Lock()
        self._open: OrderedDict[str, Desk] = OrderedDict()
        self._sitters: Counter[str] = Counter()
        self._behind: set[Desk] = set()
        self._sweeping = threading.Lock()
        self._erasures = -1
        self._chores_due = 0.0
        self._upkeep = Upkeep(self._keep_up, lambda: _LOOK_SECONDS, lull=0)

    def __enter__(self) -> Self:
        self._upkeep.wake()
        self._parting.callback(self._upkeep.stop)
        return self

    def __exit__(self, *exception: object) -> None:
        self._parting.close()

    def run(self, access: Access, work: Callable[[Store], T], seconds: float = math.inf) -> T:
        with unrevealed(), self._desk(access) as desk:
            (desk.home.root / "user.json").touch()
            try:
                return desk.serve(access, work, seconds)
            except CarnetError as error:
                if error.code in _FAULTS:
                    raise
                message = error.message.replace(f"{desk.home.root}/", "")
                raise CarnetError(error.code, message) from error

    def sweep(self) -> None:
        """After a purge or a removal, on any replica, leave no copy on a desk that sits idle."""
        with self._sweeping:
            if (erasures := self.hub.erasures()) == self._erasures:
                return
            self._erasures = erasures
            for folder in list(self.folder.glob("desks/*")):
                try:
                    with disk_errors():
                        self._clean(folder)
                except CarnetError as error:
                    log.error("%s is not clean yet. %s", folder, error)
                    self._erasures = -1
            (self.folder / "swept").write_text(str(self._erasures), encoding="ascii")
            for desks in set(self.folder.parent.glob("*/desks")) - {self.folder / "desks"}:
                # What a stopped replica left in the same cache has no one else to clean it.
                with suppress(CarnetError, OSError), Lock(desks.with_name("lock")).held(patience=0):
                    swept = desks.with_name("swept")
                    if not swept.exists() or swept.read_text(encoding="ascii") != str(erasures):
                        shutil.rmtree(desks)

    def _claim(self, cache: Path) -> Path:
        """The first numbered folder that no other process is using."""
        for number in itertools.count(1):
            (folder := cache / str(number)).mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(CarnetError):
                self._parting.enter_context(Lock(folder / "lock").held(patience=0))
                break
        return folder

    @contextmanager
    def _desk(self, access: Access) -> Iterator[Desk]:
        """A token that is limited to some vaults gets a desk that has no others."""
        limited = access.limits.vaults
        key = access.user.id + (f"-{digest(' '.join(limited))[:12]}" if limited else "")
        with self._guard:
            if not (desk := self._open.get(key)):
                (folder := self.folder / "desks" / key).mkdir(parents=True, exist_ok=True)
                if not (folder / "user.json").exists():
                    whose = json.dumps([access.user.id, limited]).encode()
                    replace_file(folder / "user.json", whose, durable=False)
                desk = self._open[key] = Desk(self.hub, folder, self._loader, access)
                desk.on_change = lambda: self._behind.add(desk)
            self._open.move_to_end(key)
            self._sitters[key] += 1
        try:
            yield desk
        finally:
            with self._guard:
                self._sitters[key] -= 1
                for old in list(self._open)[:-_MOST_OPEN]:
                    if not self._sitters[old]:
                        self._open.pop(old).put_away()

    def _clean(self, folder: Path) -> None:
        access, label = None, folder / "user.json"
        with suppress(OSError, ValueError, TypeError):
            user_id, limited = json.loads(label.read_bytes())
            if label.stat().st_mtime > time.time() - _DISUSED_SECONDS:
                access = tokens.access_of(self.hub.database, user_id, Limits(limited))
        if access and access.places:
            with self._desk(access) as desk:
                desk.serve(access, lambda store: Artifacts(store.home).all(), seconds=0)
            return
        with self._guard:
            if not self._sitters[folder.name]:
                if unused := self._open.pop(folder.name, None):
                    unused.put_away()
                shutil.rmtree(folder, ignore_errors=True)
                shutil.rmtree(
                    self.hub.settings.root / "artifacts" / folder.name, ignore_errors=True
                )

    def _keep_up(self) -> bool:
        if time.monotonic() > self._chores_due:
            self._chores_due = time.monotonic() + _CHORES_SECONDS
            self._loader.load(self.hub.settings.core.embedding_model)
            self._do_chores()
        self.sweep()
        for desk in list(self._behind):
            self._behind.discard(desk)
            if desk.keep_up():
                self._behind.add(desk)
        # So that a request which waits for one of those desks gets its turn.
        time.sleep(0.01)
        return bool(self._behind)

    def _do_chores(self) -> None:
        with self.hub.database.writing() as connection:
            remove_expired(connection)
            ids = connection.scalars(select(vaults.c.id)).all()
        self._erasures = -1
        # A replica may have died between taking a purge and finishing it.
        for id in ids:
            with self.hub.database.locked([id]):
                self.hub.carry_purges(id)


@contextmanager
def unrevealed() -> Iterator[None]:
    """What goes wrong with the hub's own disk or git is for its log, and not for its users."""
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
