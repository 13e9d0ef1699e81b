"""Which project a conversation belongs to, and from where it can be seen."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PurePath

from carnet.domain.spans import Span
from carnet.domain.text import folded
from carnet.errors import CarnetError
from carnet.features.projects.caller import Caller
from carnet.features.projects.locate import elsewhere
from carnet.features.projects.projects import REMOTE, UNBORN, Project
from carnet.features.projects.source_names import shown
from carnet.storage.archive.reading import Place, Reach, places, visitors
from carnet.storage.environment import expanded

_PARENTS_OF_HOMES = re.compile(r"(?:[A-Za-z]:)?[\\/]?(?:home|Users)?")
# On another machine, what comes before a project's own path is the user's folder or a mount point.
_LEADING = re.compile(r"^(?:[A-Za-z]:|\.)?/?(?:(?:home|Users)/)?[^/]+/")
_REPOSITORY_DEPTH = 3


def place_at(caller: Caller, cwd: str, remote: str = "") -> Place:
    """The place of a working folder. `remote` is its repository's, if the client recorded that.

    A folder that is gone, as a worktree soon is, is known by that remote, by what the archive
    noted while it was there, or by the repository around it.
    """
    cwd = cwd[:1000].encode(errors="replace").decode().replace("\0", "")
    place = _place_on_disk(caller, cwd) if os.path.isabs(cwd) else Place(shown(cwd))
    if not cwd or (os.path.isabs(cwd) and os.path.isdir(cwd)):
        return place
    if remote:
        alias = REMOTE + remote
        known = caller.projects.with_alias(alias)
        project = known[0] if known else Project.new(remote.rpartition("/")[2], [alias])
        if not belongs(place, [project]):
            return Place(place.folder, project.folders[0], project.name, project.aliases)
    return _as_noted(caller, place.folder) or place


def is_gone(place: Place) -> bool:
    """Whether it was a folder of this machine, and nothing is known of what it held."""
    return not (place.root or place.project) and _was_deleted(place.folder)


def seen_from(caller: Caller, place: Place) -> Caller:
    """For a memory that is made from what was said there."""
    known = (project for project in caller.projects.all if belongs(place, [project]))
    project = next(known, Project(place.name, (place.project,), place.aliases))
    project_or_none = project if place.project else None
    return replace(
        caller, project=project_or_none, root=None, repository=None, folder="", parents=()
    )


class Exclusions:
    """The folders and projects that the user keeps out of the archive."""

    def __init__(self, caller: Caller, *, trusts_gone: bool = False) -> None:
        self.entries = caller.store.config.conversations.exclude
        self._caller, self._trusts_gone = caller, trusts_gone
        self._folders = [os.path.realpath(expanded(e)) for e in self.entries if is_folder(e)]
        self._names = {folded(entry) for entry in self.entries if not is_folder(entry)}

    def covers(self, place: Place) -> bool:
        # Another worktree of an excluded clone can be anywhere.
        if any(map(self.folder_around, (place.folder, place.root))):
            return True
        names = {folded(name_of(self._caller, place) or ""), folded(place.name), _last_name(place)}
        if not self._names.isdisjoint(names if place.root else names | set(_tail(place))):
            return True
        if place.project:
            return not place.root and belongs(place, self._projects)
        # It may have been a worktree of what is excluded.
        return bool(self.entries) and not self._trusts_gone and is_gone(place)

    def resembles(self, place: Place) -> bool:
        """Whether its path has an excluded name in it, as a worktree's often does."""
        names = self._names.union(folded(os.path.basename(own)) for own in self._folders)
        return any(name in folded(place.folder) for name in names)

    def folder_around(self, path: str) -> str | None:
        return next((own for own in self._folders if PurePath(path).is_relative_to(own)), None)

    def hidden_conversations(self) -> set[int]:
        """Those that were archived before they were excluded."""
        archive = self._caller.store.archive
        known = places(archive) if self.entries else {}
        return visitors(archive, (n for n, place in known.items() if self.covers(place)))

    @cached_property
    def _projects(self) -> list[Project]:
        """Those of the repositories in the excluded folders."""
        patterns = ["*/" * depth + ".git" for depth in range(_REPOSITORY_DEPTH)]
        marks = (mark for own in self._folders for p in patterns for mark in Path(own).glob(p))
        found = (elsewhere(self._caller, folder=mark.parent, dry_run=True) for mark in marks)
        return [there.project for there in found if there.project]


def is_folder(entry: str) -> bool:
    """As against a project's name."""
    return entry.startswith("~") or os.path.isabs(entry)


def reach_of(caller: Caller, *, all_projects: bool, span: Span = Span()) -> Reach:  # noqa: B008
    """The part of the archive that the caller sees."""
    known = {} if all_projects else places(caller.store.archive)
    seen = [n for n, place in known.items() if is_visible(caller, place)]
    hidden = Exclusions(caller).hidden_conversations()
    return Reach(None if len(seen) == len(known) else seen, span, hidden=hidden)


def places_of(caller: Caller, name: str) -> list[int]:
    """Of a project, or at and below a folder."""
    known = places(caller.store.archive)
    if is_folder(name) or name.startswith(("./", "../")):
        folder = os.path.realpath(caller.path(name))
        return [
            n
            for n, place in known.items()
            if any(PurePath(own).is_relative_to(folder) for own in (place.folder, place.root))
        ]
    project = caller.projects.named(name)
    return [
        n
        for n, place in known.items()
        if (project and belongs(place, [project]))
        or folded(name) in (folded(place.name), place.project, _last_name(place))
    ]


def name_of(caller: Caller, place: Place) -> str | None:
    if not place.project:
        return None
    known = caller.project_of(place.project)
    return known.name if known.aliases else place.name


def is_visible(caller: Caller, place: Place) -> bool:
    if belongs(place, map(caller.project_of, caller.visibility().projects or ())):
        return True
    is_identified = any(not alias.startswith(UNBORN) for alias in place.aliases)
    if is_identified or not (place.folder and caller.project):
        return not (is_identified or (place.project and not caller.project))
    # What was said in a folder above a project, such as the user's own, may be about it.
    here, there = caller.root, PurePath(place.folder)
    is_near = here and (there.is_relative_to(here) or here.is_relative_to(there))
    if is_near or place.project or place.root or _was_deleted(place.folder):
        return bool(is_near)
    # On another machine, `one/api` is the project that is at `one/api` here, and no other `api`.
    own = [folded(name) for name in (here.parts if here else [caller.project.name])]
    tail = _tail(place)
    return own[-len(tail) :] == tail or tail == [folded(caller.project.name)]


def belongs(place: Place, projects: Iterable[Project]) -> bool:
    """By alias too, since a project that has no memory yet may still change its folder's name."""
    remotes = {alias for alias in place.aliases if alias.startswith(REMOTE)}
    return any(
        place.project in project.folders
        or not project.aliases.isdisjoint(
            remotes if remotes and project.has_remote else place.aliases
        )
        for project in projects
    )


def _place_on_disk(caller: Caller, cwd: str) -> Place:
    folder = Path(os.path.realpath(cwd))
    nearest = _nearest(folder)
    there = elsewhere(caller, folder=nearest, dry_run=True)
    # Some people keep their whole home folder in git.
    if not (project := there.project) or (nearest != folder and there.root == _user_folder()):
        return Place(shown(folder), root=shown(folder) if nearest == folder else "")
    root = there.repository.main if there.repository else there.root
    return Place(
        shown(folder), project.folders[0], project.name, project.aliases, shown(root or "")
    )


def _as_noted(caller: Caller, folder: str) -> Place | None:
    """The latest place at or above a deleted folder, from when it was still there."""
    archive = caller.store.archive
    known: dict[int, Place] = {}
    # `capture` has to work beside a damaged archive, which `doctor` reports.
    with suppress(CarnetError):
        known = places(archive) if _was_deleted(folder) and archive.open() else {}
    for place in reversed(known.values()):
        is_around = place.root and PurePath(folder).is_relative_to(place.folder)
        if is_around and (place.folder == folder or place.project) and _was_deleted(place.folder):
            return place._replace(folder=folder)
    return None


def _was_deleted(folder: str) -> bool:
    """As against a folder that is there, or one of another machine."""
    if not os.path.isabs(folder) or os.path.isdir(folder):
        return False
    nearest = _nearest(Path(folder))
    return nearest == _user_folder() or not _PARENTS_OF_HOMES.fullmatch(str(nearest))


def _nearest(folder: Path) -> Path:
    return next(filter(os.path.isdir, [folder, *folder.parents]), Path(folder.anchor))


def _tail(place: Place) -> list[str]:
    """The names in a folder's path that may be the same on every machine."""
    path = place.folder.replace("\\", "/").rstrip("/")
    return [folded(name) for name in _LEADING.sub("", path).lstrip("/").split("/")]


def _last_name(place: Place) -> str:
    """All that tells the project of a folder that is not here."""
    return "" if place.project else _tail(place)[-1]


def _user_folder() -> Path:
    return Path(expanded("~")).resolve()
