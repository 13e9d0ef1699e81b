"""Working out which project each turn of a conversation belongs to, and whether it is excluded.

A "place" is a working folder together with the project that it belongs to.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path, PurePath
from typing import NamedTuple

from carnet.errors import CarnetError
from carnet.model.turns import FAILED, HASHED, RAN, Turn
from carnet.projects.caller import Caller
from carnet.projects.locate import relocate
from carnet.projects.projects import REMOTE, UNBORN, Project
from carnet.projects.repository import display_path
from carnet.projects.switch import OffSessions
from carnet.store.archive.reading import ArchiveFilter, Place, places, visitors
from carnet.system.environment import expanded
from carnet.text.dates import Span
from carnet.text.plain import folded

_PARENTS_OF_HOMES = re.compile(r"(?:[A-Za-z]:)?[\\/]?(?:home|Users)?")
# On another machine, what comes before a project's own path is the user's folder or a mount point.
_LEADING = re.compile(r"^(?:[A-Za-z]:|\.)?/?(?:(?:home|Users)/)?[^/]+/")
_REPOSITORY_DEPTH = 3

_WORD = re.compile(r"[\w~./\\:@+-]+")
# Absolute, `~` and `..` paths: the only ones that can lead out of a session's folder.
_OUTWARD = re.compile(r"(?<![\w~./\\:@+<-])(?:[/~]|\.\.|[A-Za-z]:[\\/])[\w~./\\@+-]*")
_QUOTED = re.compile(r"""["'`]([^"'`\n]{1,300})["'`]""")
_ENTERED = re.compile(
    r"""\b(?:cd|pushd|git -C|(?i:(?:set|push)-location(?: -\w*path)?)) ["']?([\w~./\\:@+-]+)"""
)
_MOST_CHARS = 1000


def place_at(caller: Caller, cwd: str, remote: str = "") -> Place:
    """Identify the project and repository of a session's working folder.

    `remote` is the repository's remote, if the client recorded it. A deleted folder, such as an old
    worktree, is identified by that remote, by what the archive recorded while it existed, or by the
    repository around it.
    """
    cwd = cwd[:1000].encode(errors="replace").decode().replace("\0", "")
    if cwd.startswith(HASHED):
        folder = _folders_by_hash(caller).get(cwd)
        return place_at(caller, folder) if folder else Place(cwd)
    place = _place_on_disk(caller, cwd) if os.path.isabs(cwd) else Place(display_path(cwd))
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
    """Whether a session's folder cannot be identified.

    That is, it has no known project or root, and was deleted or is known only by a hash of its
    path.
    """
    is_lost = place.folder.startswith(HASHED) or _was_deleted(place.folder)
    return is_lost and not (place.root or place.project)


def seen_from(caller: Caller, place: Place) -> Caller:
    """A copy of `caller` in the project of `place`, to save a memory from a conversation there."""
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
        # An unidentified deleted folder may have been a worktree of an excluded project.
        return bool(self.entries) and not self._trusts_gone and is_gone(place)

    def resembles(self, place: Place) -> bool:
        """Whether a folder's path contains an excluded name, as a worktree's path often does."""
        names = self._names.union(folded(os.path.basename(own)) for own in self._folders)
        return any(name in folded(place.folder) for name in names)

    def folder_around(self, path: str) -> str | None:
        return next((own for own in self._folders if PurePath(path).is_relative_to(own)), None)

    def hidden_conversations(self) -> set[int]:
        """The numbers of the conversations that were archived before they were excluded."""
        archive = self._caller.store.archive
        known = _archived_places(self._caller) if self.entries else {}
        return visitors(archive, (n for n, place in known.items() if self.covers(place)))

    @cached_property
    def _projects(self) -> list[Project]:
        """The projects of the repositories in the excluded folders."""
        patterns = ["*/" * depth + ".git" for depth in range(_REPOSITORY_DEPTH)]
        marks = (mark for own in self._folders for p in patterns for mark in Path(own).glob(p))
        found = (relocate(self._caller, folder=mark.parent, dry_run=True) for mark in marks)
        return [there.project for there in found if there.project]


def is_folder(entry: str) -> bool:
    """Whether an exclusion entry is a folder's path rather than a project's name."""
    return entry.startswith("~") or os.path.isabs(entry)


def filter_for(caller: Caller, *, all_projects: bool, span: Span = Span()) -> ArchiveFilter:  # noqa: B008
    """Build the filter for the archived conversations that the caller may see.

    It hides excluded conversations and, unless `all_projects` is set, those of other projects.
    """
    known = {} if all_projects else _archived_places(caller)
    seen = [n for n, place in known.items() if is_visible(caller, place)]
    hidden = Exclusions(caller).hidden_conversations()
    return ArchiveFilter(None if len(seen) == len(known) else seen, span, hidden=hidden)


def own_filter(caller: Caller) -> ArchiveFilter:
    """Build the filter for what was said in the caller's own project, or folder if it has none.

    A search also sees exports and the folders above, which may be about any project.
    """
    here = caller.root or caller.origin.folder

    def is_own(place: Place) -> bool:
        if not (caller.project or place.project):
            return place.folder == str(here)
        if caller.project and belongs(place, [caller.project]):
            return True
        is_above = here and here != PurePath(place.folder) and here.is_relative_to(place.folder)
        return bool(place.folder and not (place.project or is_above) and is_visible(caller, place))

    known = _archived_places(caller)
    own = [n for n, place in known.items() if is_own(place)]
    hidden = Exclusions(caller).hidden_conversations() if own else ()
    return ArchiveFilter(None if own and len(own) == len(known) else own, hidden=hidden)


def places_of(caller: Caller, name: str) -> list[int]:
    """The archive's row numbers for the working folders in a named project or folder."""
    known = _archived_places(caller)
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
    """Whether a session's working folder belongs to any of the projects.

    Aliases such as the git remote count too, since a new project may be renamed.
    """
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
    there = relocate(caller, folder=nearest, dry_run=True)
    # Some people keep their whole home folder in git.
    if not (project := there.project) or (nearest != folder and there.root == _user_folder()):
        return Place(display_path(folder), root=display_path(folder) if nearest == folder else "")
    root = there.repository.main if there.repository else there.root
    return Place(
        display_path(folder),
        project.folders[0],
        project.name,
        project.aliases,
        display_path(root or ""),
    )


def _archived_places(caller: Caller) -> dict[int, Place]:
    """The archive's working folders by row number, with hashed paths resolved where possible."""
    known = places(caller.store.archive)
    hashed = {n: p for n, p in known.items() if p.folder.startswith(HASHED) and not p.project}
    folders = _folders_by_hash(caller) if hashed else {}
    return known | {
        n: place_at(caller, folders[own.folder])
        for n, own in hashed.items()
        if own.folder in folders
    }


def _folders_by_hash(caller: Caller) -> dict[str, str]:
    """Map path hashes to folders, for clients that record only a hash of the working folder.

    It covers the excluded folders, the caller's, the user's home, those in the archive, and all
    their parents.
    """
    entries = caller.store.config.conversations.exclude
    folders = {os.path.realpath(expanded(entry)) for entry in entries if is_folder(entry)}
    folders.update(str(own) for own in (caller.root, caller.origin.folder, _user_folder()) if own)
    folders.update(path for p in _readable_places(caller).values() for path in (p.folder, p.root))
    return {_hashed(str(p)): str(p) for own in folders for p in (Path(own), *Path(own).parents)}


def _hashed(folder: str) -> str:
    return HASHED + hashlib.sha256(folder.encode(errors="replace")).hexdigest()


def _readable_places(caller: Caller) -> dict[int, Place]:
    # `capture` has to work beside a damaged archive, which `doctor` reports.
    with suppress(CarnetError):
        return places(caller.store.archive) if caller.store.archive.open() else {}
    return {}


def _as_noted(caller: Caller, folder: str) -> Place | None:
    """Identify a deleted folder by the archive's latest record of it or of a parent, if any."""
    known = _readable_places(caller) if _was_deleted(folder) else {}
    for place in reversed(known.values()):
        is_around = place.root and PurePath(folder).is_relative_to(place.folder)
        if is_around and (place.folder == folder or place.project) and _was_deleted(place.folder):
            return place._replace(folder=folder)
    return None


def _was_deleted(folder: str) -> bool:
    """Whether the folder was deleted from this machine, rather than being another machine's."""
    if not os.path.isabs(folder) or os.path.isdir(folder):
        return False
    nearest = _nearest(Path(folder))
    return nearest == _user_folder() or not _PARENTS_OF_HOMES.fullmatch(str(nearest))


def _nearest(folder: Path) -> Path:
    return next(filter(os.path.isdir, [folder, *folder.parents]), Path(folder.anchor))


def _tail(place: Place) -> list[str]:
    """The parts of a folder's path after the home or mount point, which machines may share."""
    path = place.folder.replace("\\", "/").rstrip("/")
    return [folded(name) for name in _LEADING.sub("", path).lstrip("/").split("/")]


def _last_name(place: Place) -> str:
    """The name of a working folder with no known project, as a hint of its project. Else empty."""
    return "" if place.project else _tail(place)[-1]


def _user_folder() -> Path:
    return Path(expanded("~")).resolve()


class Step(NamedTuple):
    place: Place
    """The folder and project that the turn is filed under."""
    replaces: Place | None
    """A parent folder with no project, from which the session's earlier turns move to `place`."""
    visited: list[Place]
    """The turn's working folder and the other folders that it mentions, each with its project."""
    is_excluded: bool


class FolderTracker:
    """Tracks which folder and project each session is working in, turn by turn.

    It caches what it finds on disk, so use a new tracker for each run.
    """

    def __init__(self, caller: Caller, *, trusts_gone: bool = False) -> None:
        """Start with no sessions tracked.

        `trusts_gone` means that the user has named the project of any deleted folders, so they are
        not excluded for being unidentified.
        """
        self.current: dict[str, Place] = {}
        """By session id, the folder and project of the session's latest turn."""
        self.excluded: set[str] = set()
        self.place_at = cache(partial(place_at, caller))
        self._exclusions = Exclusions(caller, trusts_gone=trusts_gone)
        self._off = OffSessions(caller.store.home)
        self._is_excluded = cache(self._exclusions.covers)
        self._place_of_path = cache(self._place_of_path_uncached)
        self._names_in = cache(_names_in)
        self._top = cache(_top)
        self._is_gone = cache(is_gone)

    def step(self, turn: Turn, here: Place | None = None) -> Step:
        here = here or self.place_at(turn.cwd, turn.remote)
        named = list(dict.fromkeys(self._places_named(turn, here)))
        # A subagent's turns may be read in any order, so they do not move its session.
        mover = f"{turn.session} subagent" if turn.is_delegated else turn.session
        before = place = self.current.get(mover, here)
        below = [there for there in named if turn.kind == "tool" and _is_below(there, here)]
        if here.project:
            place = here
        elif projects := [there for there in below if there.project]:
            place = projects[0]
        elif not before.project:
            gone = (there for there in (here, *below) if self._is_gone(there))
            place = next((there for there in gone if _is_below(there, before)), before)
        self.current[mover] = place
        if place.project:
            # In a known project, a deleted folder is usually a scratch folder, so ignore it.
            named = [p for p in named if not self._is_gone(p) or self._exclusions.resembles(p)]
        # Once a session has been in an excluded folder, all that follows may be about it.
        if self._exclusions.entries and any(map(self._is_excluded, [here, *named])):
            self.excluded.add(turn.session)
        if self._off.has(turn, [place, here, *named]):
            self.excluded.add(turn.session)
        replaces = before if not before.project and _is_below(place, before) else None
        return Step(place, replaces, [here, *named], turn.session in self.excluded)

    def _places_named(self, turn: Turn, here: Place) -> Iterator[Place]:
        text = f"{turn.details}\n{turn.text}" if turn.details else turn.text
        # Clients treat `@path` in a prompt as a reference to that file.
        text, is_call = re.sub(r"@(?<!\S@)", "", text), turn.kind == "tool"
        paths = dict.fromkeys(_OUTWARD.findall(text), is_call)
        if not os.path.isabs(here.folder):
            # With no working folder, only a whole path means anything.
            paths = {path: False for path in paths if is_folder(path)}
        elif not here.project or self._exclusions.entries:
            names = self._names_in(here.folder)
            for word in dict.fromkeys([*_WORD.findall(text), *_QUOTED.findall(text)]):
                plain = word.removeprefix("./").rstrip(".:").replace("\\", "/")
                first, rest, _ = plain.partition("/")
                # In a project, a bare word of prose is unlikely to mean one of its folders.
                is_inside = first in names and (rest or is_call or not here.project)
                if is_inside or (" " in word and _OUTWARD.match(word)):
                    paths.setdefault(word, False)
            for line in text.partition(FAILED)[0].split("\n") if is_call else ():
                given = _ENTERED.findall(line) if line.startswith(RAN) else line.split(" ", 1)[1:]
                paths |= dict.fromkeys(given, True)
        for path, is_certain in paths.items():
            # Looking at a network share would connect to it.
            if len(path) < _MOST_CHARS and path.isprintable() and path[:2] not in ("//", "\\\\"):
                there = self._place_of_path(path.rstrip(":"), here)
                if there and (is_certain or not self._is_gone(there)):
                    yield there

    def _place_of_path_uncached(self, path: str, here: Place) -> Place | None:
        """The folder and project of a path that a turn mentions, or None if it does not matter.

        It matters if it is excluded, is in another repository than `here`, or is below `here` while
        `here` has no project.
        """
        path = os.path.normpath(os.path.join(here.folder, expanded(path)))
        path = os.path.realpath(path if path.endswith("..") else path.rstrip("."))
        if excluded := self._exclusions.folder_around(path):
            return Place(excluded, root=excluded)
        folder = path if os.path.isdir(path) else os.path.dirname(path)
        if (top := self._top(folder)) and (
            not os.path.isabs(here.folder) or top != self._top(here.folder)
        ):
            return self.place_at(top, "")
        if here.project or not _is_below(Place(folder), here):
            return None
        # Agents look for settings in hidden folders that may never have existed.
        is_hidden = f"{os.sep}." in folder.removeprefix(here.folder)
        return None if is_hidden else self.place_at(folder, "")


def _is_below(place: Place, above: Place) -> bool:
    is_other = bool(above.folder) and place.folder != above.folder
    return is_other and PurePath(place.folder).is_relative_to(above.folder)


def _names_in(folder: str) -> frozenset[str]:
    try:
        return frozenset(os.listdir(folder))
    except OSError:
        return frozenset()


def _top(folder: str) -> str | None:
    around = (PurePath(folder), *PurePath(folder).parents)
    return next((str(top) for top in around if os.path.exists(top / ".git")), None)
