"""All that differs between Linux, macOS and Windows. No other package checks the platform.

`channel` starts and reaches a daemon. It is `sockets` or `pipes`, which define the same names.
"""

import os
import sys

if sys.platform == "win32":
    from carnet.system import pipes as channel
else:
    from carnet.system import sockets as channel

__all__ = ["HOME_VARIABLE", "channel", "path_number", "private_folders"]

HOME_VARIABLE = "USERPROFILE" if sys.platform == "win32" else "HOME"


def path_number(path: str) -> int:
    """A stable 32-bit hash of a path. Importing `zlib` or `hashlib` would slow every hook."""
    return int.from_bytes(os.fsencode(path)) % 4_000_000_007


def private_folders() -> list[str]:
    """Return the folders where Carnet may keep files outside a home, best first.

    The system may clear any but the first. They depend on no environment variable that a coding
    client might strip, so all processes agree on them.
    """
    user = os.path.expanduser("~")  # noqa: TID251
    if sys.platform == "win32":
        return [os.path.join(user, "AppData", "Local", "carnet")]
    shared = (f"{parent}/carnet-{os.getuid()}" for parent in ("/var/tmp", "/tmp"))
    return [os.path.join(user, ".local", "state", "carnet"), *filter(_is_private, shared)]


def _is_private(folder: str) -> bool:
    """Whether a folder is this user's alone, or has yet to be made."""
    try:
        status = os.lstat(folder)
    except OSError:
        return True
    return sys.platform == "win32" or (status.st_uid == os.getuid() and not status.st_mode & 0o077)
