"""Letting other processes see that a path is in use, even once nothing is at that path.

Each path has one byte of a file, which its users lock until they end. The relays import this.
Windows needs none of it, since a folder with open files cannot be moved there.
"""

import os
import sys
import zlib

from carnet.system import private_folders

# Past every path's byte. Those who ask take turns on it, or one would take another for a user.
_ASKING = 2**32


def announce(path: str) -> None:
    """Say that this process uses the path, for as long as it lives."""
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.lockf(_open(), fcntl.LOCK_SH, 1, zlib.crc32(os.fsencode(path)))
        except OSError:
            return


def is_announced(path: str) -> bool:
    """Whether another process uses the path. Asking withdraws this process's own announcements."""
    if sys.platform != "win32":
        import fcntl

        try:
            with open(_open(), "rb+") as file:
                fcntl.lockf(file, fcntl.LOCK_EX, 1, _ASKING)
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, zlib.crc32(os.fsencode(path)))
        except OSError as error:
            return isinstance(error, BlockingIOError)
    return False


def _open() -> int:
    os.makedirs(folder := private_folders()[-1], mode=0o700, exist_ok=True)
    return os.open(os.path.join(folder, "in-use"), os.O_RDWR | os.O_CREAT, 0o600)
