"""Following a session from turn to turn: which project it is about, and whether it is excluded."""

import os
import re
from collections.abc import Iterator
from functools import cache, partial
from pathlib import PurePath
from typing import NamedTuple

from carnet.domain.turns import FAILED, RAN, Turn
from carnet.features.conversations.places import Exclusions, is_gone, place_at
from carnet.features.projects.caller import Caller
from carnet.storage.archive.reading import Place
from carnet.storage.environment import expanded

_WORD = re.compile(r"[\w~./\\:@+-]+")
# Only these can lead out of the folder that a session is in.
_OUTWARD = re.compile(r"(?<![\w~./\\:@+<-])(?:[/~]|\.\.|[A-Za-z]:[\\/])[\w~./\\@+-]*")
_QUOTED = re.compile(r"""["'`]([^"'`\n]{1,300})["'`]""")
_ENTERED = re.compile(r"""\b(?:cd|pushd|git -C) ["']?([\w~./\\:@+-]+)""")
_MOST_CHARS = 1000


class Step(NamedTuple):
    place: Place
    """Where the turn belongs."""
    replaces: Place | None
    """The folder above, if this turn has shown that the earlier ones there belong here too."""
    visited: list[Place]
    """The turn's own folder, and the others that it names."""
    is_excluded: bool


class Trail:
    """The file system is asked once about each path, so use a new one for each run."""

    def __init__(self, caller: Caller, *, trusts_gone: bool = False) -> None:
        """`trusts_gone` is for when the user has named the project of folders that are gone."""
        self.current: dict[str, Place] = {}
        """For each session, where its latest turn belongs."""
        self.excluded: set[str] = set()
        self.place_at = cache(partial(place_at, caller))
        self._exclusions = Exclusions(caller, trusts_gone=trusts_gone)
        self._is_excluded = cache(self._exclusions.covers)
        self._place_of_path = cache(self._place_of_path_uncached)
        self._names_in = cache(_names_in)
        self._top = cache(_top)

    def step(self, turn: Turn, here: Place | None = None) -> Step:
        here = here or self.place_at(turn.cwd, turn.remote)
        named = list(dict.fromkeys(self._places_named(turn, here)))
        before = place = self.current.get(turn.session, here)
        below = [there for there in named if turn.kind == "tool" and _is_below(there, here)]
        if here.project:
            place = here
        elif projects := [there for there in below if there.project]:
            place = projects[0]
        elif not before.project:
            gone = (there for there in (here, *below) if is_gone(there))
            place = next((there for there in gone if _is_below(there, before)), before)
        self.current[turn.session] = place
        if place.project:
            # Beside a known repository, a folder that is gone is most often one for scratch files.
            named = [own for own in named if not is_gone(own) or self._exclusions.resembles(own)]
        # Once a session has been in an excluded folder, all that follows may be about it.
        if self._exclusions.entries and any(map(self._is_excluded, [here, *named])):
            self.excluded.add(turn.session)
        replaces = before if not before.project and _is_below(place, before) else None
        return Step(place, replaces, [here, *named], turn.session in self.excluded)

    def _places_named(self, turn: Turn, here: Place) -> Iterator[Place]:
        if not os.path.isabs(here.folder):
            return
        # Clients take `@path` in a prompt for that file.
        text, is_call = re.sub(r"(?<!\S)@", "", turn.text), turn.kind == "tool"
        paths = dict.fromkeys(_OUTWARD.findall(text), is_call)
        if not here.project or self._exclusions.entries:
            names = self._names_in(here.folder)
            for word in [*_WORD.findall(text), *_QUOTED.findall(text)]:
                first, *rest = re.split(r"[/\\]", word.removeprefix("./").rstrip(".:"), maxsplit=1)
                # In a project, a bare word of prose is hardly meant as one of its folders.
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
                if there and (is_certain or not is_gone(there)):
                    yield there

    def _place_of_path_uncached(self, path: str, here: Place) -> Place | None:
        """An excluded folder, another repository, or a folder below one that is no project."""
        path = os.path.normpath(os.path.join(here.folder, expanded(path)))
        path = os.path.realpath(path if path.endswith("..") else path.rstrip("."))
        if excluded := self._exclusions.folder_around(path):
            return Place(excluded, root=excluded)
        folder = path if os.path.isdir(path) else os.path.dirname(path)
        if (top := self._top(folder)) and top != self._top(here.folder):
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
