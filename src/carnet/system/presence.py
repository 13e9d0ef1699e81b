"""Letting other processes see that a path is in use, even after it is moved or deleted.

Each path maps to one byte of a shared file, which its users lock until they exit. The MCP relay
imports this module. Windows needs none of it, since it cannot move a folder with open files.
"""

import os
import sys

from carnet.system import path_number, private_folders

# A byte beyond every path's. Checks lock it to take turns, or one would mistake another for a user.
_CHECK_LOCK_BYTE = 2**32


def mark_in_use(path: str) -> None:
    """Mark the path as in use for as long as this process lives."""
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.lockf(_open(), fcntl.LOCK_SH, 1, path_number(path))
        except OSError:
            return


def is_in_use(path: str) -> bool:
    """Whether another process has called `mark_in_use` on the path, and is still running.

    Calling this releases all of this process's own marks.
    """
    if sys.platform != "win32":
        import fcntl

        try:
            with open(_open(), "rb+") as file:
                fcntl.lockf(file, fcntl.LOCK_EX, 1, _CHECK_LOCK_BYTE)
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, path_number(path))
        except OSError as error:
            return isinstance(error, BlockingIOError)
    return False


def _open() -> int:
    os.makedirs(folder := private_folders()[-1], mode=0o700, exist_ok=True)
    return os.open(os.path.join(folder, "in-use"), os.O_RDWR | os.O_CREAT, 0o600)
