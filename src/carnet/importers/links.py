"""Resolving links between imported notes, and rewriting them to paths in the vault."""

import posixpath
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from typing import Any

from carnet.importers.note import Note
from carnet.model.fields import as_list, as_text
from carnet.model.layout import CATALOG, MARKDOWN
from carnet.model.links import linked_names, linked_paths, redirected
from carnet.model.memory import Memory
from carnet.text.frontmatter import Fields
from carnet.text.plain import folded

MemoryOf = Callable[[Note], Memory | None]
"""A function that returns the memory that an imported note has, or is about to get."""


class Links:
    def __init__(self, notes: list[Note]) -> None:
        self._notes = {note.origin: note for note in reversed(notes)}
        self._files = [note for note in notes if not note.store]

    def of(self, note: Note) -> list[Note]:
        if note.store:
            return []
        paths = map(self._notes.get, linked_paths(_file(note), note.text))
        names = (self.named(name, note) for name in linked_names(note.text))
        return list({other.origin: other for other in (*paths, *names) if other}.values())

    def replaced_by(self, note: Note) -> list[Note]:
        return [self._notes[origin] for origin in note.replaces if origin in self._notes]

    def named(self, name: str, beside: Note) -> Note | None:
        """The note that `[[name]]` refers to, by path, path suffix, title, alias or permalink."""
        name, folder = _plain(name.removeprefix("memory://")), posixpath.dirname(_file(beside))
        relative = _plain(posixpath.normpath(posixpath.join(folder, name)))
        for wanted in (relative, name.lstrip("/")):
            if note := self._by_path.get(wanted):
                return note
        found = self._by_name.get(name.lstrip("/"), [])
        return next((n for n in found if n.topic == beside.topic), next(iter(found), None))

    def redirected(self, note: Note, path: str, body: str, memory_of: MemoryOf) -> str:
        """The note's `body`, with its links rewritten for a memory stored at `path`."""
        if note.is_rule_file or note.store:
            return body
        return redirected(
            note.origin, path, body, lambda target: self._path_in_vault(target, memory_of)
        )

    def with_resources_redirected(self, note: Note, fields: Fields, memory_of: MemoryOf) -> Fields:
        """Return a note's `fields` with each `resource` link pointing at its target's vault path.

        In an OKF bundle, such a link is relative to the file or to the bundle's root.
        """

        def rewritten(value: Any, name: str = "") -> Any:
            if isinstance(value, dict):
                return {key: rewritten(inner, key) for key, inner in value.items()}
            if isinstance(value, list):
                return [rewritten(inner) for inner in value]
            if name != "resource" or not isinstance(value, str):
                return value
            paths = (posixpath.join(top, value) for top in (posixpath.dirname(note.origin), ""))
            found = (
                self._path_in_vault(posixpath.normpath(path).lstrip("/"), memory_of)
                for path in paths
            )
            return next((f"/{path}" for path in found if path), value)

        return fields | {n: rewritten(fields[n], n) for n in note.fields if n in fields}

    def _path_in_vault(self, target: str, memory_of: MemoryOf) -> str | None:
        if note := self._notes.get(target):
            return memory.path if (memory := memory_of(note)) else None
        folder, name = posixpath.split(target)
        # A catalog is not imported, but the vault makes its own for the same folder.
        inside = self._by_folder.get(folder) if name == CATALOG else None
        memory = memory_of(inside) if inside else None
        return posixpath.join(posixpath.dirname(memory.path), CATALOG) if memory else None

    @cached_property
    def _by_folder(self) -> dict[str, Note]:
        return {posixpath.dirname(_file(note)): note for note in reversed(self._files)}

    @cached_property
    def _by_path(self) -> dict[str, Note]:
        return {_plain(_file(note)): note for note in reversed(self._files)}

    @cached_property
    def _by_name(self) -> dict[str, list[Note]]:
        """The notes by path suffix, title, alias and permalink. Path suffixes take precedence."""
        names: dict[str, list[Note]] = defaultdict(list)
        for path, note in sorted(self._by_path.items()):
            parts = path.split("/")
            for start in range(1, len(parts)):
                names["/".join(parts[start:])].append(note)
        taken = set(names)
        for note in self._files:
            permalink = as_text(note.fields.get("permalink")).strip("/")
            # basic-memory puts its project's name first, which links leave out.
            given = [note.fields.get("title"), permalink, permalink.partition("/")[2]]
            for name in {_plain(as_text(n)) for n in given + as_list(note.fields.get("aliases"))}:
                if name and name not in taken:
                    names[name].append(note)
        return names


def _file(note: Note) -> str:
    return note.origin.partition("#")[0] if note.is_rule_file else note.origin


def _plain(name: str) -> str:
    stem, suffix = posixpath.splitext(folded(name))
    return stem if suffix in MARKDOWN else stem + suffix
