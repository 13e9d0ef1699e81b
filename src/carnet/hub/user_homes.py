"""The Carnet home that a hub process keeps for each user. It holds no text of any vault."""

import json
import shutil
import time
from pathlib import Path
from typing import Any

from carnet.hub.access import Access, Limits
from carnet.hub.accounts import tokens
from carnet.hub.hub import Hub
from carnet.hub.mirrors import DISUSED_SECONDS, HubHome
from carnet.model.layout import PERSONAL
from carnet.store.artifacts import Artifacts
from carnet.store.config import Home, replace_file
from carnet.text.plain import digest

_LABEL = "user.json"
_CLEARED = "cleared"


class UserHomes:
    """Creates and cleans each user's home in a hub process's cache, and their artifacts.

    Artifacts are stored responses of external tools. All of the hub's processes share them.
    """

    def __init__(self, hub: Hub, folder: Path) -> None:
        self.folder = folder
        self._hub = hub
        self._shared = hub.settings.root / "artifacts"

    def of(self, access: Access) -> Home:
        """Return the home folder for a request's user, creating it if need be.

        A token that is limited to some vaults gets a separate home, with separate artifacts.
        """
        home = self._home(access)
        if not (label := home.root / _LABEL).exists():
            home.create()
            owner = json.dumps([access.user.id, access.limits.vaults])
            replace_file(label, owner.encode(), durable=False)
        label.touch()
        self._record_vaults(home, access)
        return home

    def all_keys(self) -> set[str]:
        """Return the key of each user with a cached home here, or responses kept on the hub."""
        return {path.stem for folder in (self.folder, self._shared) for path in folder.glob("*")}

    def clean(self, key: str) -> None:
        """Delete a user's home if it has long been unused, and artifacts that they may not keep.

        Those are the expired ones, or all of them if the user has lost access to a vault.
        """
        folder, note = self.folder / key, self._owner_file(key)
        label, access = folder / _LABEL, None
        if owner := _read(note) or _read(label):
            access = tokens.access_of(self._hub.database, owner[0], Limits(owner[1]))
        if access and access.vaults:
            self._record_vaults(home := self._home(access), access)
            # Listing the artifacts deletes those that have expired.
            Artifacts(home).all()
            if label.exists() and label.stat().st_mtime > time.time() - DISUSED_SECONDS:
                return
        elif owner:
            shutil.rmtree(self._shared / key, ignore_errors=True)
            note.unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)

    def _home(self, access: Access) -> Home:
        limited = access.limits.vaults
        key = access.user.id + (f"-{digest(' '.join(limited))[:12]}" if limited else "")
        read_only = {name: not access.may_write(vault) for name, vault in access.vaults.items()}
        home = HubHome(self.folder / key, self._hub, {PERSONAL: True} | read_only)
        home.artifacts = self._shared / key
        return home

    def _owner_file(self, key: str) -> Path:
        """The file beside a folder of artifacts that names its user and that user's vaults."""
        return self._shared / f"{key}.json"

    def _record_vaults(self, home: Home, access: Access) -> None:
        """Record which vaults a user reaches, and delete their artifacts if they have lost one."""
        now, note = sorted(p.id for p in access.vaults.values()), self._owner_file(home.root.name)
        before = set(noted[2] if (noted := _read(note)) else ())
        if home.root.exists() and not (cleared := home.root / _CLEARED).exists():
            before |= _delete_old_clones(home)
            cleared.touch()
        if not before <= set(now):
            # Some artifacts may be answers from the capabilities of the vault that was lost.
            shutil.rmtree(home.artifacts, ignore_errors=True)
        if noted != (news := [access.user.id, access.limits.vaults, now]):
            self._shared.mkdir(mode=0o700, exist_ok=True)
            replace_file(note, json.dumps(news).encode(), durable=False)


def _read(file: Path) -> Any:
    try:
        return json.loads(file.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None


def _delete_old_clones(home: Home) -> set[str]:
    """Delete the clones that the first release kept here. Return the team vaults' ids."""
    labels = home.root.glob("vaults/*/.git/carnet/hub-vault")
    ids = {label.read_text(encoding="ascii") for label in labels}
    for name in ("vault", "vaults", "cache", "state"):
        shutil.rmtree(home.root / name, ignore_errors=True)
    return ids
