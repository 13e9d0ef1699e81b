"""Planning the file changes that connect a client, and applying them with backups."""

import json
import os
import stat
import sys
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from carnet.clients.catalog import ClientSettings
from carnet.clients.files import OwnFile
from carnet.errors import CarnetError, disk_errors
from carnet.store.config import Home, replace_file

_RECORD = "clients.json"
_PYTHON = "python"
"""The state file naming the Python that plugins run, so that all share one Carnet and daemon."""


@dataclass(frozen=True)
class Change:
    path: Path
    purpose: str
    old: bytes | None
    new: bytes | None
    is_program: bool = False


def read(path: Path) -> bytes | None:
    with disk_errors():
        if path.exists() and not path.is_file():
            raise CarnetError("config", f"{path} is not a regular file. Move it away.")
        return path.read_bytes() if path.exists() else None


def write(path: Path, content: bytes, *, is_program: bool = False) -> None:
    """Replace a client's file, and keep its mode and any symlink into the user's dotfiles."""
    target = Path(os.path.realpath(path))
    with disk_errors():
        target.parent.mkdir(parents=True, exist_ok=True)
        mode = stat.S_IMODE(target.stat().st_mode) if target.exists() else 0o600
        replace_file(target, content)
        target.chmod((mode | stat.S_IXUSR) if is_program else mode)


def registered(client: ClientSettings) -> Any:
    """Carnet's entry in the client's settings, if they can be read and have one."""
    registry = client.registry
    with suppress(CarnetError, ValueError, RecursionError):
        return registry.parse(read(registry.path)).get(registry.edits[0].keys)
    return None


def _own_paths(client: ClientSettings) -> list[str]:
    """The paths that, if in the installer's record, show that `setup` connected this client.

    Files that only earlier releases wrote are included.
    """
    return [str(f.path) for f in client.files if f is client.registry or f.is_retired]


class Installer:
    """Edits clients' files, and records the originals so that removal keeps the user's parts."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self.backups = home.state / "backups" / f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}"
        try:
            record = json.loads(read(home.state / _RECORD) or b"{}")
            self._originals: dict[str, str | None] = dict(record["originals"])
            self._folders: set[str] = set(record["folders"])
        except (ValueError, KeyError, TypeError):
            self._originals, self._folders = {}, set()

    def has_connected(self, client: ClientSettings) -> bool:
        return any(path in self._originals for path in _own_paths(client))

    def plan(
        self, client: ClientSettings, *, remove: bool = False, spared: Collection[Path] = ()
    ) -> list[Change]:
        """Return the file changes that connect a client, or with `remove` disconnect it.

        Raise if any file cannot be changed, so that the client is never left half connected.
        """
        changes = []
        for file in client.files:
            old = read(file.path)
            try:
                if remove or file.is_retired:
                    new = file.removed(old, self._original(file.path))
                else:
                    new = file.added(old)
            except (ValueError, RecursionError) as error:
                raise CarnetError(
                    "config",
                    f"{file.path} cannot be understood ({error}), so it is left as it is. "
                    "Correct it, then run `carnet setup` again.",
                ) from error
            if new == old or file.path in spared:
                continue
            if old is not None and not os.access(file.path, os.W_OK):
                raise CarnetError("storage", f"{file.path} is read-only. Make it writable.")
            is_program = isinstance(file, OwnFile) and file.is_program
            changes.append(Change(file.path, file.purpose, old, new, is_program))
        return changes

    def apply(self, client: ClientSettings, change: Change, *, remove: bool) -> None:
        with disk_errors():
            self._home.create()
            backup = None
            if change.old is not None:
                # Back up in Carnet's home: settings hold keys, and dotfiles are often published.
                backup = self.backups / client.name / change.path.name
                backup.parent.mkdir(parents=True, exist_ok=True)
                replace_file(backup, change.old)
            self._write(change)
            if remove or any(f.is_retired and f.path == change.path for f in client.files):
                self._originals.pop(str(change.path), None)
            else:
                self._originals.setdefault(str(change.path), str(backup) if backup else None)
            self._save()

    def forget(self, client: ClientSettings) -> None:
        """Drop the record that a client is connected, as when its entry was removed by hand."""
        if self.has_connected(client):
            for path in _own_paths(client):
                self._originals.pop(path, None)
            self._save()

    def _save(self) -> None:
        record = {"originals": self._originals, "folders": sorted(self._folders)}
        self._home.save_state(_RECORD, json.dumps(record, indent=2))
        self._home.save_state(_PYTHON, f"{sys.executable}\n" if self._originals else "")

    def _original(self, path: Path) -> bytes | None:
        backup = self._originals.get(str(path))
        return read(Path(backup)) if backup else None

    def _write(self, change: Change) -> None:
        target = Path(os.path.realpath(change.path))
        if change.new is None:
            target.unlink()
            with suppress(OSError):
                for folder in (folder for folder in target.parents if str(folder) in self._folders):
                    folder.rmdir()
                    self._folders.remove(str(folder))
            return
        self._folders |= {str(folder) for folder in target.parents if not folder.exists()}
        write(target, change.new, is_program=change.is_program)
