"""A record of the git work trees that sessions ran in, to find a deleted one's project."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from carnet.projects.repository import Repository, display_path
from carnet.store.config import Home, replace_file
from carnet.text.plain import digest


@dataclass(frozen=True)
class DeletedRepository(Repository):
    """A work tree that no longer exists, as it was recorded. It serves only to find a project."""

    root_commit: str | None = None

    def first_commit(self) -> str | None:
        return self.root_commit


def record_work_tree(home: Home, repository: Repository) -> None:
    """Save a work tree's remotes or first commit, to find its project after it is deleted."""
    identity = {
        "main": str(repository.main),
        "remote": repository.remote,
        "upstream": repository.upstream,
        "remotes": repository.remotes,
        "root_commit": None if repository.remote else repository.first_commit(),
    }
    file, content = _work_tree_file(home, repository.root), json.dumps(identity).encode()
    with suppress(OSError):
        if file.read_bytes() == content:
            return
    with suppress(OSError):
        home.cache.mkdir(mode=0o700, exist_ok=True)
        file.parent.mkdir(exist_ok=True)
        replace_file(file, content, durable=False)


def deleted_work_tree(home: Home, folder: Path) -> DeletedRepository | None:
    """The recorded work tree that a folder was in, if that work tree is gone."""
    for root in (folder, *folder.parents):
        if os.path.isdir(root):
            break
        with suppress(OSError, ValueError, TypeError, KeyError):
            known = json.loads(_work_tree_file(home, root).read_bytes())
            main = Path(known.pop("main"))
            return DeletedRepository(root, main, shallow=False, common=main / ".git", **known)
    return None


def _work_tree_file(home: Home, root: Path) -> Path:
    return home.cache / "work-trees" / digest(display_path(root))
