"""Locating and identifying a Carnet home without loading settings, which is too slow for hooks."""

import os

from carnet.system import path_number, private_folders

_ID_LENGTH = 16


def home_root(given: "str | os.PathLike[str] | None" = None) -> str:
    """The absolute path of the home: the one given, or `CARNET_HOME`, or `~/.carnet`."""
    chosen = given or os.environ.get("CARNET_HOME") or "~/.carnet"  # noqa: TID251
    return os.path.abspath(os.path.expanduser(chosen))  # noqa: TID251


def home_id(root: str) -> str:
    """Return a home's random id, which stays the same if it is moved, or "" if there is no home."""
    file = os.path.join(root, "state", "id")
    for mode in ("rb", "ab+"):
        try:
            with open(file, mode) as opened:
                if mode != "rb":
                    # If several processes append at once, all read the id that was written first.
                    opened.write(os.urandom(_ID_LENGTH // 2).hex().encode())
                    opened.seek(0)
                if found := opened.read(_ID_LENGTH):
                    return found.decode() if found.isalnum() else found.hex()
        except OSError:
            continue
    return ""


def was_moved_away(root: str) -> bool:
    """Whether a home's folder is gone while an agent still uses it, so must not be recreated."""
    if os.path.isdir(root):
        return False
    from carnet.system.presence import is_in_use

    return is_in_use(root)


def local_name(root: str) -> str:
    """Return the name of the local cache folder for a home on a remote or synced disk."""
    real = os.path.realpath(root)
    return f"{os.path.basename(real).lstrip('.')[:20]}-{path_number(real):08x}"


def local_folder(root: str) -> str | None:
    """Return the local cache folder of a home on a remote or synced disk, or None if not made."""
    name = local_name(root)
    folders = (os.path.join(parent, name) for parent in private_folders())
    return next(filter(os.path.isdir, folders), None)
