"""Storing notes and rules. Each is known by its origin, so a changed one updates its memory."""

import json
import posixpath
import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path, PurePosixPath

from carnet.domain.dates import format_time, now
from carnet.domain.frontmatter import Fields
from carnet.domain.ids import derived_id, is_id
from carnet.domain.kinds import infer_type
from carnet.domain.layout import Scope, folder_name
from carnet.domain.links import linked_names, linked_paths
from carnet.domain.memory import PATH_FIELDS, Memory, as_list, as_text, title_of
from carnet.domain.retention import is_due
from carnet.domain.secrets import refuse_secret
from carnet.domain.text import digest, folded
from carnet.errors import CarnetError
from carnet.features.importers.batch import Batch
from carnet.features.importers.note import Note
from carnet.features.projects.source_names import origin_of, source_of
from carnet.features.remember.screen import screened
from carnet.storage.index.files import Files
from carnet.storage.saving import Change

_MOST_LINKS = 50
_MARKS = ("pinned", "stop")
_IMPORT = "process:import"


class NoteImporter:
    def __init__(self, batch: Batch, path: Path, scope: Scope, notes: list[Note]) -> None:
        self._batch, self._scope, self._notes = batch, scope, notes
        self._caller, self._files, self._vault = batch.caller, batch.files, batch.vault
        self._source, self._owner = source_of(path, batch.caller.store.config.machine)
        self._ids: dict[str, str] = {}
        self._names: dict[str, str] = {}
        self._assign_ids(notes)

    def _assign_ids(self, notes: list[Note]) -> None:
        """Give each note its id beforehand, since one may supersede another that comes later."""
        taken = set()
        for note in notes:
            origin, id = self._origin(note), as_text(note.fields.get("id")).lower()
            if earlier := self._files.with_origin(origin):
                id = earlier[0].id
            elif not is_id(id) or id in taken or self._files.with_id(id):
                # Two machines that import one repository's notes then make the same files.
                id = derived_id(origin)
            taken.add(self._ids.setdefault(note.origin, id))
            self._names.setdefault(folded(PurePosixPath(note.origin).stem), id)

    def take(self, note: Note) -> None:
        origin, id = self._origin(note), self._ids[note.origin]
        scope = self._scope_of(note)
        said = [note.text, note.fields, note.replaces, *[scope.module] * (scope != self._scope)]
        version = digest(json.dumps(said, sort_keys=True))
        earlier = self._files.with_origin(origin)
        if note.warning:
            self._batch.warn(note.path, note.warning)
        if earlier and earlier[0].entries("imported")[0].get("version") == version:
            self._batch.counts["duplicate"] += 1
            return

        refuse_secret(note.text, "note")
        fields = {"type": note.fields.get("type") or infer_type(note.text), "id": id}
        fields = fields | note.fields | fields
        # Whoever wrote the file, an agent perhaps, cannot make a person's marks.
        fields |= {f"source_{name}": fields.pop(name) for name in _MARKS if name in fields}
        if as_text(note.fields.get("id")).lower() not in ("", id):
            fields["source_id"] = note.fields["id"]
        if replaced := [self._ids[other] for other in note.replaces if other in self._ids]:
            fields["supersedes"] = replaced
        if related := self._linked(note):
            fields["related"] = related
        fields["imported"] = {"origin": origin, "version": version, "text": digest(note.text)}
        fields.setdefault("generated", {"by": _IMPORT, "at": format_time(now())})
        fields.setdefault("sources", [{"resource": self._name(note)}])

        names = (
            note.topic.split("/")[:8]
            if note.topic and scope == self._scope
            else [as_text(fields["type"])]
        )
        title = as_text(fields.get("title")) or title_of(note.text)
        topic = "/".join(map(folder_name, names))
        # The first release left the rules of a nested AGENTS.md in the project's own scope.
        if earlier and (scope == self._scope or earlier[0].scope != self._scope):
            self._update(earlier[0], earlier[0].path, fields, note)
            return
        path = self._batch.placement.path(self._vault, scope, topic, title, id)
        if earlier:
            self._update(earlier[0], path, fields, note)
        else:
            new = Memory(self._vault, path, id, fields, note.text)
            self._batch.create(self._caller, new, note.path)

    def _scope_of(self, note: Note) -> Scope:
        root, folder = self._caller.root, note.folder and note.folder.resolve()
        if not (root and folder and self._scope.kind == "project" and folder.is_relative_to(root)):
            return self._scope
        names = folder.relative_to(root).parts
        is_a_client_s = any(name.startswith(".") for name in names)
        return Scope(self._scope.project, None if is_a_client_s else "/".join(names) or None)

    def _linked(self, note: Note) -> list[object]:
        """Its files get new names here, so links between them are kept as ids."""
        names = (self._names.get(folded(name)) for name in linked_names(note.text))
        paths = map(self._ids.get, linked_paths(note.origin.partition("#")[0], note.text))
        ids = [id for id in dict.fromkeys([*paths, *names]) if id and id != self._ids[note.origin]]
        return [*as_list(note.fields.get("related")), *ids[:_MOST_LINKS]]

    def _update(self, memory: Memory, path: str, fields: Fields, note: Note) -> None:
        before, text = memory.entries("imported")[0], note.text
        if memory.vault != self._vault:
            raise CarnetError(
                "changed", f"It has changed, but its memory was moved to the vault {memory.vault}."
            )
        if before.get("text") == digest(text) and memory.body != text:
            # Only the way of importing has changed, and what was edited here stands.
            text, kept = memory.body, ("title", "description", "type", "generated", "valid_from")
            fields = {name: value for name, value in fields.items() if name not in kept}
        elif before.get("text") != digest(memory.body) and memory.body != text:
            raise CarnetError(
                "changed", f"It has changed, and so has its memory {memory.id}, which was kept."
            )
        # Only the source's own word can change the status: a correction made here stands.
        if memory.state == "outdated" and self._files.linking_to(memory.id, "supersedes"):
            fields["status"] = "deprecated"
        fields.setdefault("status", None)
        updated = screened(self._caller, replace(memory, fields=fields, body=text))
        self._batch.report_draft(note.path, updated)
        dropped = [name for name in memory.fields if name.lower() in PATH_FIELDS]
        fields = dict.fromkeys(["review", *dropped * (memory.by == _IMPORT)]) | updated.fields
        change = self._caller.store.revision(memory, "Import", fields, text)
        left = [replace(change, text=None)] * (path != memory.path)
        self._batch.queue([replace(change, path=path), *left], "updated")

    def mark_vanished(self, deleted: Iterable[str]) -> None:
        """A rule that has left its file may no longer hold. It is flagged, and a person decides."""
        origins = {self._origin(note): note for note in self._notes}
        files = {origin.partition(":")[0]: note for origin, note in origins.items()}
        stored = _Stored(self._files, origins)
        gone = (Note(f"{name}:", name, "") for name in deleted)
        files |= {self._origin(note): note for note in gone}
        for file, note in files.items():
            for memory in self._files.with_origin(file, prefix=True):
                is_there = memory.entries("imported")[0].get("origin") in origins
                settled = memory.state != "current" or memory.is_human_verified
                if is_there or settled or memory.vault != self._vault:
                    continue
                if _is_untouched(memory) and stored.holds(file, memory):
                    gone_now = Change(memory.vault, memory.path, None, "Import", memory.id)
                    self._batch.queue([gone_now], "merged")
                elif not is_due(memory, now()):
                    reason = f"The rule {memory.id} is no longer in it, and is flagged stale."
                    self._batch.warn(re.sub(r":\d*$", "", note.path), reason)
                    fields = {"stale_after": format_time(now())}
                    self._batch.queue(
                        [self._caller.store.revision(memory, "Import", fields)], "stale"
                    )

    def _origin(self, note: Note) -> str:
        part = note.origin.partition("#")[2]
        whole = origin_of(self._vault, self._scope, self._owner, self._name(note))
        return f"{whole}:{digest(part)}" if part else whole

    def _name(self, note: Note) -> str:
        file = note.origin.partition("#")[0]
        if file.startswith("../") and self._source.startswith("repo:"):
            return "repo:" + posixpath.normpath(self._source.removeprefix("repo:") + file)
        return self._source + file


class _Stored:
    """The lines of each file, as this import has stored them."""

    def __init__(self, files: Files, origins: Collection[str]) -> None:
        self._files, self._origins = files, origins
        self._lines: dict[str, set[str]] = {}

    def holds(self, file: str, memory: Memory) -> bool:
        """Whether a memory is only a piece of the same text, from when it was cut another way."""
        if file not in self._lines:
            found = self._files.with_origin(file, prefix=True)
            own = (m for m in found if m.entries("imported")[0].get("origin") in self._origins)
            texts = ("\n".join([*re.split(" / |: ", m.title), m.body]) for m in own)
            self._lines[file] = _lines("\n".join(texts))
        # Whole lines, or a rule that has since gained a "not" would pass for a piece.
        return _lines(memory.body) <= self._lines[file]


def _lines(text: str) -> set[str]:
    lines = re.sub(r"<!--.*?-->", "", text).split("\n")
    return {" ".join(re.findall(r"\w+", line)) for line in lines} - {""}


def _is_untouched(memory: Memory) -> bool:
    return memory.is_as_imported and memory.by == _IMPORT and not memory.entries("verified")
