"""The projects that the vaults know, and the folders on this machine that are bound to them."""

import json
import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from carnet.errors import CarnetError
from carnet.model.fields import as_list, as_text
from carnet.model.layout import PERSONAL, slug
from carnet.model.memory import Memory
from carnet.store.config import Home
from carnet.text.frontmatter import Fields
from carnet.text.plain import digest, folded

REMOTE, FIRST_COMMIT, NAMED, UNBORN = "remote:", "root:", "name:", "local:"
"""The prefixes of the aliases that identify a project: git remote, first commit, name, or local id.

A local id is made up for a repository that has no remote and no commit yet.
"""


@dataclass(frozen=True)
class Project:
    """A project, and the aliases (remote, first commit or name) by which it is recognised."""

    name: str
    folders: tuple[str, ...]
    """The project's folder names under `projects/` in a vault.

    There are several if projects were joined, or if it was begun on two machines.
    """
    aliases: frozenset[str] = frozenset()
    modules: dict[str, str] = field(default_factory=dict)
    """The project's named modules: each name, with its folder in the repository."""
    uses: frozenset[str] = frozenset()
    """The vault folders of the other projects whose memories this project sees."""

    @classmethod
    def new(cls, name: str, aliases: list[str]) -> "Project":
        folder = f"{slug(name, 'project', 32)}-{digest(aliases[0])[:8]}"
        return cls(name, (folder,), frozenset(aliases))

    @property
    def has_remote(self) -> bool:
        return any(alias.startswith(REMOTE) for alias in self.aliases)

    def fields(self) -> Fields:
        return {
            "type": "project",
            "title": self.name,
            "aliases": sorted(self.aliases),
            "modules": dict(sorted(self.modules.items())) or None,
            "uses": sorted(self.uses) or None,
        }

    def joined(self, other: "Project") -> "Project":
        return Project(
            self.name,
            tuple(dict.fromkeys(self.folders + other.folders)),
            self.aliases | other.aliases,
            other.modules | self.modules,
            self.uses | other.uses,
        )


class Projects:
    """All known projects. Project files that share an alias or a folder count as one project."""

    def __init__(self, files: Iterable[Memory], bare_folders: Iterable[str] = ()) -> None:
        """Group project files (`_project.md`) into projects.

        `bare_folders` are vault folders with memories but no such file, as when made by hand.
        """
        # The personal vault's files come first, and so their names and modules win.
        parts = [_read(file) for file in sorted(files, key=lambda file: file.vault != PERSONAL)]
        parts += [Project(folder, (folder,)) for folder in bare_folders]
        owners: dict[str, int] = {}
        groups: dict[int, Project] = {}
        ties: dict[int, set[str]] = {}
        for n, part in enumerate(parts):
            groups[n], ties[n] = part, _join_keys(part)
            first, *others = sorted({n, *(owners[tie] for tie in ties[n] if tie in owners)})
            for other in others:
                groups[first] = groups[first].joined(groups.pop(other))
                ties[first] |= ties.pop(other)
            owners |= dict.fromkeys(ties[first], first)
        self.all = list(groups.values())
        self._by_folder = {folder: project for project in self.all for folder in project.folders}

    @property
    def folders(self) -> Collection[str]:
        return self._by_folder.keys()

    def in_folder(self, folder: str) -> Project:
        return self._by_folder.get(folder) or Project(folder, (folder,))

    def with_alias(self, alias: str) -> list[Project]:
        return [project for project in self.all if alias in project.aliases]

    def called(self, name: str) -> list[Project]:
        """All projects that match a name: by vault folder, else by name alias, else by title."""
        wanted = folded(name)
        return (
            [project for project in self.all if wanted in map(folded, project.folders)]
            or self.with_alias(NAMED + wanted)
            or [project for project in self.all if folded(project.name) == wanted]
        )

    def named(self, name: str) -> Project | None:
        """The one project with this name, or None. Raise if the name is ambiguous."""
        found = self.called(name)
        if len(found) > 1:
            raise CarnetError(
                "ambiguous",
                f"Several projects are called {name}. Give one of these instead: "
                + ", ".join(project.folders[0] for project in found[:10]),
            )
        return found[0] if found else None


def _read(file: Memory) -> Project:
    folder = file.scope.project or ""
    modules = file.fields.get("modules")
    return Project(
        file.text("title") or file.text("name") or folder,
        (folder,),
        frozenset(filter(None, map(as_text, as_list(file.fields.get("aliases"))))),
        {n: as_text(path) for n, path in modules.items()} if isinstance(modules, dict) else {},
        frozenset(map(as_text, as_list(file.fields.get("uses")))),
    )


def _join_keys(part: Project) -> set[str]:
    """Return the aliases and folder by which two project files count as the same project.

    The first commit is left out if there is a remote, since it may come from a shared template.
    """
    aliases = (a for a in part.aliases if not (part.has_remote and a.startswith(FIRST_COMMIT)))
    return {*aliases, f"folder:{part.folders[0]}"}


def bound_folder(home: Home, folder: Path) -> tuple[Path, str] | None:
    """Find the nearest folder, at or above `folder`, that is assigned to a project on this machine.

    Return it with the name of that project's folder in the vault, or None.
    """
    bindings = home.read_state("folders.json")
    return next(
        (
            (path, bindings[str(path)])
            for path in (folder, *folder.parents)
            if str(path) in bindings
        ),
        None,
    )


def is_bound(home: Home, project: Project) -> bool:
    return any(own in project.folders for own in home.read_state("folders.json").values())


def lost_folders(home: Home) -> dict[Path, str]:
    """Map each missing folder that was assigned to a project to that project's vault folder.

    A project that is also assigned a folder that still exists is left out.
    """
    bindings = home.read_state("folders.json")
    present = {project for path, project in bindings.items() if os.path.isdir(path)}
    return {Path(path): project for path, project in bindings.items() if project not in present}


def bind(home: Home, folder: Path, project: str | None) -> None:
    """Assign a local folder to a project, or with None to no project. Needs the write lock."""
    before = home.read_state("folders.json")
    after = {path: name for path, name in (before | {str(folder): project}).items() if name}
    if after != before:
        home.save_state("folders.json", json.dumps(after, indent=2))
