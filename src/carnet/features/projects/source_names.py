"""How a file that was imported is named in a memory, so that every machine knows it again."""

import os
from pathlib import Path

from carnet.domain.layout import Scope
from carnet.domain.text import digest
from carnet.features.projects.repository import find_repository
from carnet.storage.environment import expanded


def source_of(path: Path, machine: str) -> tuple[str, str]:
    """What goes before the name of a file at or below this path, and whose file that is."""
    folder = path.resolve() if path.is_dir() else path.resolve().parent
    if repository := find_repository(folder):
        below = "".join(f"{name}/" for name in folder.relative_to(repository.root).parts)
        owner = repository.remote or repository.first_commit() or shown(repository.main)
        return shown(f"repo:{below}"), owner
    home = Path(expanded("~")).resolve()
    short = Path("~") / folder.relative_to(home) if folder.is_relative_to(home) else folder
    # The same path on another machine is another file.
    return shown(f"{short.as_posix()}/"), machine


def origin_of(vault: str, scope: Scope, owner: str, source: str) -> str:
    return digest(f"{vault}\0{scope.folder}\0{owner}\0{source}")


def shown(path: Path | str) -> str:
    """A name that can be written as UTF-8, and still differs from every other."""
    return os.fsencode(path).decode(errors="backslashreplace")
