"""One vault on one replica: a home with its clone and its index, which all its members read.

It is disposable: nothing is acknowledged until it is in the bare repository.
"""

import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from carnet.domain.layout import PERSONAL, SETTINGS
from carnet.domain.text import digest
from carnet.doors.hub.hub import Hub
from carnet.doors.hub.repository import MAIN
from carnet.doors.hub.turns import Turns
from carnet.errors import CarnetError
from carnet.features.sync.remnants import erase_remnants
from carnet.storage.config import Config, Home, VaultConfig
from carnet.storage.index.database import NUMBERS, Writes
from carnet.storage.index.embedder_loader import EmbedderLoader
from carnet.storage.lookout import Lookouts
from carnet.storage.store import Purpose, Store
from carnet.storage.vault import checkout, journal
from carnet.storage.vault.git import TRACKING

# Many are open at once.
_CACHE_KILOBYTES = 1000


class HubHome(Home):
    """Its settings are the hub's, with these vaults."""

    # One replica alone uses it, and deletes it whole, so nothing of it may lie elsewhere.
    local = None

    def __init__(self, folder: Path, hub: Hub, read_only: dict[str, bool]) -> None:
        super().__init__(folder)
        vaults = {
            name: VaultConfig(PERSONAL if name == PERSONAL else "team", is_read_only)
            for name, is_read_only in read_only.items()
        }
        self._config = replace(hub.settings.core, vaults=vaults)

    def config(self) -> Config:
        return self._config


class VaultCopy:
    """What the stores of one copy share. It holds no file open."""

    def __init__(self, hub: Hub, folder: Path, name: str) -> None:
        self.id, self.name = folder.name, name
        self.home = HubHome(folder, hub, {name: False})
        self.repository = hub.repository(self.id)
        self.turns = Turns()
        """Whoever changes the clone is alone, so nobody reads what may yet be undone."""
        self.at: str | None = None
        """The commit that it is known to be a faithful copy of."""
        self.lookouts = Lookouts(watch=False)
        self.writes = Writes()


class CopyStore(Store):
    is_local = False

    def __init__(
        self, copy: VaultCopy, loader: EmbedderLoader, on_change: Callable[[], None]
    ) -> None:
        super().__init__(copy.home, loader, copy.lookouts)
        self.copy, self.on_change = copy, on_change
        self.clone = self.open_vault(copy.name)
        self.database.cache_kilobytes = _CACHE_KILOBYTES
        self.database.first_number = int(digest(copy.id)[:8], 16) // 2 * NUMBERS
        self.database.writes = copy.writes

    def custodian(self, vault: str, purpose: Purpose = "look") -> Home:
        return self.copy.repository.custodian

    def follow(self) -> None:
        """Undo what was never acknowledged, and check out what is new. Call it alone."""
        copy, tip = self.copy, self.copy.repository.tip()
        if copy.at == tip:
            return
        copy.at = None
        self.on_change()
        if self.clone.scratch.is_dir():
            with suppress(CarnetError):
                copy.at = tip if self._is_at(tip) else self._check_out()
                return
        shutil.rmtree(self.clone.root, ignore_errors=True)
        self.home.create()
        self.clone.create_repository()
        if self.database.path.exists():
            # The index may have what has been purged since.
            self.clone.purge_marker.touch()
            self.refresh(0)
        copy.at = self._check_out()

    def publish(self, start: str) -> bool:
        """Push what was committed since `start`. False if the repository has moved on."""
        git, repository = self.clone.git, self.copy.repository
        head = git.text("rev-parse", "HEAD")
        repository.git.sweep_locks()
        lease = f"--force-with-lease={MAIN}:{start}"
        try:
            git.run("push", "-q", lease, str(repository.git.folder), f"{head}:{MAIN}")
        except CarnetError:
            # The git of a replica that died can outlive its lock.
            if repository.tip() not in (head, start):
                return False
            raise
        self.copy.at = head
        return True

    def _is_at(self, tip: str) -> bool:
        """Without starting git, since a replica asks this of every copy as it starts."""
        clone, branch = self.clone, self.clone.git.folder / MAIN
        has_loose_ends = (
            journal.is_pending(clone)
            or checkout.is_interrupted(clone)
            or clone.purge_marker.exists()
        )
        return not has_loose_ends and branch.is_file() and branch.read_bytes()[:-1] == tip.encode()

    def _check_out(self) -> str:
        clone, git, source = self.clone, self.clone.git, str(self.copy.repository.git.folder)
        self.complete(0)
        with self.writing():
            self.commit(clone)
            git.run(
                "fetch", "-q", "--no-tags", "--no-write-fetch-head", source, f"+{MAIN}:{TRACKING}"
            )
            head, tip = git.resolve("HEAD"), git.text("rev-parse", TRACKING)
            if head != tip:
                if head and not git.leads_to(head, tip):
                    clone.purge_marker.touch()
                if SETTINGS in self.advance(clone, head, tip).paths:
                    # Its files may have to be judged by another policy.
                    self.refresh(0)
                git.pack_if_due()
            if clone.purge_marker.exists():
                erase_remnants(self, clone, is_disposable=True)
        return tip
