"""Locating and identifying a Carnet home without loading settings, which is too slow for hooks."""

import os

from carnet.system import path_number, private_folders

_ID_LENGTH = 16


def home_root(given: "str | os.PathLike[str] | None" = None) -> str:
    """The absolute path of the home: the one given, or `CARNET_HOME`, or `~/.carnet`."""
    chosen = given or os.environ.get("CARNET_HOME") or "~/.carnet"  # noqa: TID251
    return os.path.abspath(os.path.expanduser(chosen))  # noqa: TID251


def home_id(root: str) -> str:
    """A random name that stays with a home wherever it is moved. Empty if there is no home."""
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
    """Whether a home is missing while an agent still uses it. It must not be recreated then."""
    if os.path.isdir(root):
        return False
    from carnet.system.presence import is_in_use

    return is_in_use(root)


def local_name(root: str) -> str:
    """The name of the local folder for a home that is not on a local disk."""
    real = os.path.realpath(root)
    return f"{os.path.basename(real).lstrip('.')[:20]}-{path_number(real):08x}"


def local_folder(root: str) -> str | None:
    """The local folder for a home that is not on a local disk, or None if none has been made."""
    name = local_name(root)
    folders = (os.path.join(parent, name) for parent in private_folders())
    return next(filter(os.path.isdir, folders), None)
