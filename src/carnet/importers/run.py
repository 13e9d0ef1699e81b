"""`import`: storing what the readers found, so that doing it again adds nothing."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from carnet.config import PERSONAL
from carnet.errors import CarnetError
from carnet.importers.jsonl import Line, read_lines
from carnet.importers.note import Note, Skip
from carnet.importers.sources import read_notes, shown
from carnet.importers.whole import Whole, is_exported_bundle, read_bundle
from carnet.model import frontmatter
from carnet.model.dates import format_time, now
from carnet.model.frontmatter import Fields
from carnet.model.ids import derived_id, is_id
from carnet.model.kinds import infer_type
from carnet.model.layout import folder_name, kind_of
from carnet.model.links import linked_names, linked_paths
from carnet.model.memory import Memory, as_list, as_text, differ_as_code, fingerprint, title_of
from carnet.model.retention import is_due
from carnet.model.secrets import refuse_secret
from carnet.model.text import digest, folded, masked
from carnet.project.caller import Caller
from carnet.project.locate import locate
from carnet.project.repository import find_repository
from carnet.remember.consolidate import consolidate, creation
from carnet.remember.placement import Placement
from carnet.remember.request import Request, compose
from carnet.remember.screen import screened
from carnet.results import Imported, Remark
from carnet.store import Change

Progress = Callable[[str, int, int], None]
"""Told the stage, how much of it is done, and how much there is."""

# Other processes get the lock between batches.
_BATCH = 250
_MOST_LINKS = 50
_FATAL = ("storage", "busy", "git")


@dataclass(frozen=True, kw_only=True)
class Target:
    """Where memories go when their source does not say."""

    scope: str | None = None
    module: str | None = None
    vault: str | None = None
    dry_run: bool = False
    embed: bool = True
    deleted: tuple[str, ...] = ()
    """Files that the source is known to have had, and has no more."""


def import_path(caller: Caller, path: Path, target: Target, progress: Progress) -> Imported:
    store = caller.store
    importer = _Importer(caller, path, target)
    items = list(_read(path))
    importer.expect(items)
    for start in range(0, len(items), _BATCH):
        with store.writing():
            importer.take(items[start : start + _BATCH])
        progress("Importing", min(start + _BATCH, len(items)), len(items))
    with store.writing():
        importer.mark_vanished(items)
    notes = []
    if (
        target.embed
        and not target.dry_run
        and not store.embed_all(lambda *done: progress("Embedding", *done))
    ):
        notes.append(f"Recall uses keywords only for now. {store.model.absence}")
    return Imported(
        created=importer.counts["created"],
        updated=importer.counts["updated"],
        duplicate=importer.counts["duplicate"],
        skipped=list(map(_masked, importer.skipped)),
        warnings=list(map(_masked, importer.warnings)),
        dry_run=target.dry_run,
        notes=notes,
    )


def _masked(remark: Remark) -> Remark:
    return Remark(path=masked(remark.path), reason=masked(remark.reason))


def _read(path: Path) -> Iterable[Note | Line | Whole | Skip]:
    if path.suffix.lower() in (".jsonl", ".ndjson") and not path.is_dir():
        return read_lines(path)
    return read_bundle(path) if is_exported_bundle(path) else read_notes(path)


class _Importer:
    def __init__(self, caller: Caller, path: Path, target: Target) -> None:
        self.counts: Counter[str] = Counter()
        self.skipped: list[Remark] = []
        self.warnings: list[Remark] = []
        self._caller, self._target = caller, target
        self._files = caller.store.files
        self._vault = caller.store.writable(target.vault or PERSONAL)
        self._scope = caller.scope(target.scope, target.module)
        self._source, self._owner = _source_of(caller, path)
        self._placement = Placement(self._files)
        self._unsaved: dict[tuple[str, str], Change] = {}
        self._texts: dict[tuple[object, ...], Memory] = {}
        self._ids: dict[str, str] = {}
        self._names: dict[str, str] = {}
        self._elsewhere: dict[str, Caller] = {}

    def expect(self, items: Iterable[object]) -> None:
        """Give each note its id beforehand, since one may supersede another that comes later."""
        taken = set()
        for note in (item for item in items if isinstance(item, Note)):
            origin, id = self._origin(note), as_text(note.fields.get("id")).lower()
            if earlier := self._files.with_origin(origin):
                id = earlier[0].id
            elif not is_id(id) or id in taken or self._files.with_id(id):
                # Two machines that import one repository's notes then make the same files.
                id = derived_id(origin)
            taken.add(self._ids.setdefault(note.origin, id))
            self._names.setdefault(folded(PurePosixPath(note.origin).stem), id)

    def take(self, items: Iterable[Note | Line | Whole | Skip]) -> None:
        for item in items:
            try:
                match item:
                    case Skip():
                        self.skipped.append(Remark(path=item.path, reason=item.reason))
                    case Note():
                        self._note(item)
                    case Line():
                        self._line(item)
                    case Whole():
                        self._whole(item)
            except CarnetError as error:
                if error.code in _FATAL:
                    raise
                self.skipped.append(Remark(path=item.path, reason=error.message))
        self._save()

    def mark_vanished(self, items: Iterable[object]) -> None:
        """A rule that has left its file may no longer hold. It is flagged, and a person decides."""
        origins = {self._origin(item): item for item in items if isinstance(item, Note)}
        files = {
            origin.partition(":")[0]: note for origin, note in origins.items() if ":" in origin
        }
        deleted = (Note(f"{name}:", name, "") for name in self._target.deleted)
        files |= {self._origin(note): note for note in deleted}
        for file, note in files.items():
            for memory in self._files.with_origin(file, prefix=True):
                is_there = memory.entries("imported")[0].get("origin") in origins
                settled = memory.state != "current" or memory.is_human_verified
                if not (
                    is_there or settled or is_due(memory, now()) or memory.vault != self._vault
                ):
                    reason = f"The rule {memory.id} is no longer in it, and is flagged stale."
                    self.warnings.append(Remark(path=note.path.rpartition(":")[0], reason=reason))
                    fields = {"stale_after": format_time(now())}
                    self._queue([self._caller.store.revision(memory, "Import", fields)], "stale")
        self._save()

    def _note(self, note: Note) -> None:
        refuse_secret(note.text, "note")
        origin, id = self._origin(note), self._ids[note.origin]
        fields = {"type": note.fields.get("type") or infer_type(note.text), "id": id}
        fields = fields | note.fields | fields
        if as_text(note.fields.get("id")).lower() not in ("", id):
            fields["source_id"] = note.fields["id"]
        if replaced := [self._ids[other] for other in note.replaces if other in self._ids]:
            fields["supersedes"] = replaced
        if related := self._linked(note):
            fields["related"] = related
        version = digest(json.dumps([note.text, note.fields, note.replaces], sort_keys=True))
        fields["imported"] = {"origin": origin, "version": version, "text": digest(note.text)}
        fields.setdefault("generated", {"by": "process:import", "at": format_time(now())})
        fields.setdefault("sources", [{"resource": self._source + note.origin.partition("#")[0]}])
        if note.warning:
            self.warnings.append(Remark(path=note.path, reason=note.warning))

        if earlier := self._files.with_origin(origin):
            self._update(earlier[0], fields, note.text, note.path)
            return
        names = note.topic.split("/")[:8] if note.topic else [as_text(fields["type"])]
        title = as_text(fields.get("title")) or title_of(note.text)
        topic = "/".join(map(folder_name, names))
        path = self._placement.path(self._vault, self._scope, topic, title, id)
        self._create(self._caller, Memory(self._vault, path, id, fields, note.text), note.path)

    def _linked(self, note: Note) -> list[object]:
        """Its files get new names here, so links between them are kept as ids."""
        names = (self._names.get(folded(name)) for name in linked_names(note.text))
        paths = map(self._ids.get, linked_paths(note.origin.partition("#")[0], note.text))
        ids = [id for id in dict.fromkeys([*paths, *names]) if id and id != self._ids[note.origin]]
        return [*as_list(note.fields.get("related")), *ids[:_MOST_LINKS]]

    def _update(self, memory: Memory, fields: Fields, text: str, source: str) -> None:
        before = memory.entries("imported")[0]
        if before.get("version") == fields["imported"]["version"]:
            self.counts["duplicate"] += 1
            return
        if memory.vault != self._vault:
            raise CarnetError(
                "changed", f"It has changed, but its memory was moved to the vault {memory.vault}."
            )
        if before.get("text") != digest(memory.body) and memory.body != text:
            raise CarnetError(
                "changed", f"It has changed, and so has its memory {memory.id}, which was kept."
            )
        # Only the source's own word can change the status: a correction made here stands.
        if memory.state == "outdated" and self._files.linking_to(memory.id, "supersedes"):
            fields["status"] = "deprecated"
        fields.setdefault("status", None)
        updated = screened(self._caller, replace(memory, fields=fields, body=text))
        self._report_draft(source, updated)
        fields = {"review": None} | updated.fields
        self._queue([self._caller.store.revision(memory, "Import", fields, text)], "updated")

    def _line(self, line: Line) -> None:
        options = dict(line.options)
        caller = self._caller_in(options.pop("project", None))
        if not options.keys() & {"scope", "module", "replaces"}:
            options |= {"scope": self._target.scope, "module": self._target.module}
        if "replaces" in options:
            self._save()
        options.setdefault("vault", self._target.vault)
        request = Request(**options)
        place = [request.vault or PERSONAL, request.scope, request.module]
        project = (
            caller.project.folders[0] if caller.project and request.scope != "global" else None
        )
        origin = digest(json.dumps([*place, project, line.origin]))
        new = compose(caller, request, self._placement, derived_id(origin))
        self._refuse_purged(new)
        if line.unknown:
            reason = f"These are not options of remember, and were left out: {line.unknown}"
            self.warnings.append(Remark(path=line.path, reason=reason))
        if self._files.with_id(new.id):
            self.counts["duplicate"] += 1
        elif new.key or request.replaces:
            if any(memory.key == new.key for memory in self._texts.values()):
                self._save()
            plan = consolidate(caller, new, dated=bool(request.date))
            if plan.status == "duplicate" or (
                plan.status == "pending" and plan.memory.id != new.id
            ):
                self.counts["duplicate"] += 1
                return
            self._queue(plan.changes, "created")
            self._report_draft(line.path, plan.memory)
            self._texts[_sameness(new)] = new
            if plan.superseded:
                self._save()
        else:
            self._create(caller, new, line.path)

    def _whole(self, whole: Whole) -> None:
        memory = Memory.of_file(self._vault, whole.target, whole.fields, whole.body)
        if kind_of(memory.path) in ("memory", "handoff") and memory.state == "current":
            memory = screened(self._caller, memory)
        text = frontmatter.render(memory.fields, whole.body)
        change = Change(self._vault, memory.path, text, "Import", memory.id)
        taken = self._files.stamps(self._vault, memory.path)
        if (kind := kind_of(memory.path)) in ("project", "capability"):
            self._queue([] if taken else [replace(change, id=f"a {kind}")], "others")
        elif known := self._files.with_id(memory.id):
            if known[0].body != memory.body:
                raise CarnetError("changed", f"{memory.id} is here with another text, and is kept.")
            self.counts["duplicate"] += 1
        elif taken or (self._vault, memory.path) in self._unsaved:
            raise CarnetError("exists", f"Another file is at {memory.path} already.")
        else:
            self._refuse_purged(memory)
            self._queue([change], "created")
            self._report_draft(whole.path, memory)

    def _create(self, caller: Caller, new: Memory, source: str) -> None:
        self._refuse_purged(new)
        new = screened(caller, new)
        copies = [*self._files.with_text(new.body), self._texts.get(_sameness(new))]
        if any(copy and caller.beside(new, copy) and _says_the_same(copy, new) for copy in copies):
            self.counts["duplicate"] += 1
        else:
            self._queue(creation(caller, new, "Import"), "created")
            self._texts[_sameness(new)] = new
            self._report_draft(source, new)

    def _refuse_purged(self, memory: Memory) -> None:
        if self._caller.store.vaults[memory.vault].is_purged(memory.id):
            raise CarnetError("purged", f"Its memory {memory.id} was purged, and stays so.")

    def _report_draft(self, source: str, memory: Memory) -> None:
        if reason := memory.text("review"):
            self.warnings.append(Remark(path=source, reason=f"It waits for review. {reason}"))

    def _queue(self, changes: list[Change], outcome: str) -> None:
        for change in changes:
            refuse_secret(f"{change.text}\n{change.path}", "note")
        self._unsaved |= {(change.vault, change.path): change for change in changes}
        self.counts[outcome] += 1

    def _save(self) -> None:
        if not self._target.dry_run:
            self._caller.store.save(list(self._unsaved.values()), self._caller.actor)
            self._texts.clear()
        self._unsaved.clear()

    def _origin(self, note: Note) -> str:
        place = f"{self._vault}\0{self._scope.folder}"
        file, _, part = note.origin.partition("#")
        whole = digest(f"{place}\0{self._owner}\0{self._source}{file}")
        return f"{whole}:{digest(part)}" if part else whole

    def _caller_in(self, project: str | None) -> Caller:
        if project and project not in self._elsewhere:
            self._elsewhere[project] = locate(self._caller.store, self._caller.actor, None, project)
        return self._elsewhere[project] if project else self._caller


def _sameness(memory: Memory) -> tuple[object, ...]:
    return memory.vault, memory.scope, memory.machine, fingerprint(memory.body)


def _says_the_same(copy: Memory, new: Memory) -> bool:
    """Given equal texts. Under another title, a terse one such as "Yes" may mean something else."""
    untitled = any(memory.title == title_of(memory.body) for memory in (copy, new))
    is_same = copy.state == new.state and not differ_as_code(copy.content, new.content)
    return is_same and (untitled or copy.title == new.title)


def _source_of(caller: Caller, path: Path) -> tuple[str, str]:
    """What goes before a note's origin to name its file, and whose file that is."""
    folder = path.resolve() if path.is_dir() else path.resolve().parent
    if repository := find_repository(folder):
        below = "".join(f"{name}/" for name in folder.relative_to(repository.root).parts)
        owner = repository.remote or repository.first_commit() or shown(repository.main)
        return shown(f"repo:{below}"), owner
    home = Path(os.path.expanduser("~")).resolve()
    short = Path("~") / folder.relative_to(home) if folder.is_relative_to(home) else folder
    # The same path on another machine is another file.
    return shown(f"{short.as_posix()}/"), caller.store.config.machine
