"""Folders that have nothing to be known by but their path, and their projects on this machine."""

import json
from pathlib import Path

from carnet.storage.config import Home


def bound_folder(home: Home, folder: Path) -> tuple[Path, str] | None:
    """The nearest bound folder at or above this one, and its project's folder in the vault."""
    bindings = home.read_state("folders.json")
    return next(
        (
            (path, bindings[str(path)])
            for path in (folder, *folder.parents)
            if str(path) in bindings
        ),
        None,
    )


def bind(home: Home, folder: Path, project: str | None) -> None:
    """Call it with the lock held. None removes the binding."""
    before = home.read_state("folders.json")
    after = {path: name for path, name in (before | {str(folder): project}).items() if name}
    if after != before:
        home.save_state("folders.json", json.dumps(after, indent=2))
