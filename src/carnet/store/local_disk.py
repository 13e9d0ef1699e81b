"""Keeping a home's databases, locks and socket off network disks and out of synced folders.

SQLite's write-ahead log needs memory that all of its users share, a sync client copies a database
while it is being written, and a socket belongs to one machine.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from carnet.store.locks import Lock
from carnet.system import private_folders
from carnet.system.disks import disk_of
from carnet.system.files import flush, flush_folders, remove_tree
from carnet.system.home_root import local_folder, local_name


def make_local_folder(root: Path) -> Path | None:
    """The folder for a home's cache and daemon. None if they can stay in the home."""
    if (made := local_folder(str(root))) or disk_of(root) == "local":
        return Path(made) if made else None
    for parent in (Path(own) for own in private_folders() if disk_of(own) == "local"):
        with suppress(OSError):
            parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            (parent / local_name(str(root))).mkdir(mode=0o700, exist_ok=True)
        if made := local_folder(str(root)):
            # The old index holds memories' texts, and a purge would no longer reach it.
            remove_tree(root / "cache")
            return Path(made)
    return None


def local_archive(home_id: str) -> Path:
    """The archive's folder on a local disk, named by the home's id so that the home can move."""
    return Path(private_folders()[0], f"conversations-{home_id}")


def bring_archive(usual: Path, local: Path) -> None:
    """Move the conversation archive to a local disk, if that is needed and possible.

    Where locks reach other machines it stays, and is opened without a write-ahead log. It also
    stays if the only local folders are ones that the system clears, since it is no cache.
    """
    if (disk := disk_of(usual)) in ("local", "network") or disk_of(local) != "local":
        return
    local.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with Lock(local.with_suffix(".lock")).held():
        if not local.is_dir():
            _copy(usual, local)
            # A mounted folder's own machine may be using the archive in it.
            if disk == "synced":
                remove_tree(usual)


def _copy(source: Path, target: Path) -> None:
    """Copy the archive's folder atomically, with the write-ahead log that has the latest data."""
    remove_tree(draft := target.with_suffix(".tmp"))
    draft.mkdir(mode=0o700)
    for file in source.glob("*"):
        if file.is_file() and not file.name.endswith("-shm"):
            with open(shutil.copy(file, draft), "rb+") as copy:
                flush(copy.fileno())
    flush_folders([draft])
    os.replace(draft, target)
    flush_folders([target.parent])
