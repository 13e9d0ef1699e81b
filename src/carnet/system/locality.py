"""Detecting whether a path is on a local, network or synced disk, and if a host is loopback."""

import ipaddress
import os
import re
from pathlib import Path
from typing import Literal

Disk = Literal["local", "network", "mounted", "synced"]
"""A kind of disk.

File locks reach other machines on a `network` disk, but may not on a `mounted` or `synced` one.
"""

_NETWORK = re.compile(r"nfs\d?|cifs|smb\w*|afpfs|lustre|gpfs|ceph|gfs2|ocfs2")
# Any FUSE file system, such as sshfs or rclone, and the shared folders of virtual machines.
_MOUNTED = re.compile(
    r"fuse(?:\.(?!fuse-overlayfs).*)?|macfuse|osxfuse|9p|drvfs|virtiofs|vboxsf|prl_fs|vmhgfs"
    r"|fakeowner|webdav|davfs|afs|beegfs"
)
_SYNCED_NAME = re.compile(
    r"(?:Dropbox|OneDrive|Google ?Drive|Nextcloud|ownCloud)(?: \(.+\)| - .+)?|My Drive"
    r"|iCloud ?Drive|Mobile Documents|CloudStorage",
    re.IGNORECASE,
)
# What Syncthing, Dropbox, Google Drive, Resilio and Nextcloud keep at the top of a synced folder.
_SYNCED_MARKS = (
    ".stfolder",
    ".dropbox.cache",
    ".tmp.driveupload",
    ".sync/ID",
    ".nextcloudsync.log",
)
_ICLOUD = "Library/Mobile Documents/com~apple~CloudDocs"


def disk_of(path: str | os.PathLike[str]) -> Disk:
    """The kind of disk that a path is on, or would be on if it existed."""
    real = Path(os.path.realpath(path))
    if any(map(_is_synced, (real, *real.parents))):
        return "synced"
    kind = _file_system(real).lower()
    return (
        "network"
        if _NETWORK.fullmatch(kind)
        else "mounted"
        if _MOUNTED.fullmatch(kind)
        else "local"
    )


def _is_synced(folder: Path) -> bool:
    marks = [folder / mark for mark in _SYNCED_MARKS]
    if folder.name in ("Desktop", "Documents"):
        # iCloud syncs these two where they are, and lists them in its own folder.
        marks.append(folder.parent / _ICLOUD / folder.name)
    return bool(_SYNCED_NAME.fullmatch(folder.name)) or any(map(os.path.lexists, marks))


def _file_system(path: Path) -> str:
    import psutil

    # On Windows a mapped drive resolves to its share, which is in no list of mounts.
    if path.drive.startswith("\\\\"):
        return "9p" if path.drive.lower().startswith("\\\\wsl") else "smb"
    try:
        mounts = {Path(each.mountpoint): each.fstype for each in psutil.disk_partitions(all=True)}
    except OSError:
        return ""
    return next((mounts[folder] for folder in (path, *path.parents) if folder in mounts), "")


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
