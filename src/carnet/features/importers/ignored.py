"""The files that git ignores, which an import leaves out unless they are named."""

import os
import unicodedata
from collections.abc import Callable
from pathlib import Path

from carnet.errors import CarnetError
from carnet.storage.vault.git import run_git

# These commands run nothing from the repository, so it may well belong to another user.
_SETTINGS = ("-c", "safe.directory=*", "-c", "core.fsmonitor=false")
_LIST = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")


def is_ignored(path: Path) -> bool:
    folder, name = (path, ".") if path.is_dir() else (path.parent, f"./{path.name}")
    # At the top of a work tree, a pattern such as `*` would match the folder itself.
    is_top = os.path.exists(path / ".git")
    return not is_top and not run_git([*_SETTINGS, "check-ignore", "-q", name], folder).returncode


def ignored_below(folder: Path) -> Callable[[Path], bool]:
    """A test for the paths that a walk of this folder meets. It runs git only once."""
    done = run_git([*_SETTINGS, *_LIST], folder)
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()[:200]
        raise CarnetError("git", f"Git cannot say which files it ignores here: {said}")
    listed = {_comparable(folder / os.fsdecode(name)) for name in done.stdout.split(b"\0") if name}
    return lambda path: not listed.isdisjoint(map(_comparable, (path, path.parent)))


def _comparable(path: Path) -> str:
    # On macOS, git and the disk may spell an accented name differently.
    return unicodedata.normalize("NFC", str(path))
