"""Where a home is. A hook needs this, and cannot wait for the settings to load."""

import os
import zlib

from carnet.system import private_folders
from carnet.system.presence import is_announced

_ID_LENGTH = 16


def home_root(given: "str | os.PathLike[str] | None" = None) -> str:
    chosen = given or os.environ.get("CARNET_HOME") or "~/.carnet"  # noqa: TID251
    return os.path.abspath(os.path.expanduser(chosen))  # noqa: TID251


def home_id(root: str) -> str:
    """A random name that stays with a home wherever it is moved. Empty if there is no home."""
    file = os.path.join(root, "state", "id")
    for mode in ("rb", "ab+"):
        try:
            with open(file, mode) as opened:
                if mode != "rb":
                    # Of several processes that append at once, all read the first one's.
                    opened.write(os.urandom(_ID_LENGTH // 2).hex().encode())
                    opened.seek(0)
                if found := opened.read(_ID_LENGTH):
                    return found.decode() if found.isalnum() else found.hex()
        except OSError:
            continue
    return ""


def was_moved_away(root: str) -> bool:
    """Whether a home is missing from under a connected agent. No new one may take its place."""
    return not os.path.isdir(root) and is_announced(root)


def local_name(root: str) -> str:
    """What a home's folder on a local disk is called."""
    real = os.path.realpath(root)
    return f"{os.path.basename(real).lstrip('.')[:20]}-{zlib.crc32(os.fsencode(real)):08x}"


def local_folder(root: str) -> str | None:
    """The folder on this machine's own disk of a home that is not on one, once it has been made."""
    name = local_name(root)
    folders = (os.path.join(parent, name) for parent in private_folders())
    return next(filter(os.path.isdir, folders), None)
