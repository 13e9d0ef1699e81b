"""Storing imported notes and rules as memories, and retiring those that have left their source.

Each memory records its origin (the file, rule or record it came from), so that importing a changed
source updates the memory.
"""

import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from carnet.errors import CarnetError
from carnet.importers.batch import (
    GONE,
    Additions,
    Batch,
    as_proposal_if_overruling,
    protection_from_files,
    reinstate,
    reinstatement,
    retire,
    without_authority,
)
from carnet.importers.links import Links
from carnet.importers.note import Note
from carnet.importers.scopes import ScopeResolver
from carnet.importers.tools.mem0 import with_user_of
from carnet.memory.writes import dispute, draft_fields, forgetting, retirements, screened
from carnet.model.card import CARD_BY, GUESSED, guessed_type
from carnet.model.fields import FIELDS, as_list, as_text
from carnet.model.layout import Scope, folder_name, sibling
from carnet.model.memory import Memory, time_of, title_of
from carnet.model.published import PUBLISHED, TRIGGERS
from carnet.projects.repository import display_path, origin_of, source_of
from carnet.store.changes import CURATOR, Change
from carnet.store.index.files import Files
from carnet.store.vault.imported_claims import IMPORTER
from carnet.text.dates import format_time, now
from carnet.text.frontmatter import Fields, revise
from carnet.text.ids import derived_id, is_id
from carnet.text.plain import digest
from carnet.text.secrets import refuse_secret

_MOST_LINKS = 50
_PERSON_ONLY = ("pinned", "stop")


class NoteImporter:
    def __init__(self, batch: Batch, path: Path, scope: Scope, notes: list[Note]) -> None:
        self._batch, self._scope, self._notes = batch, scope, notes
        self._caller, self._files, self._vault = batch.caller, batch.files, batch.vault
        self._source, self._owner = source_of(path, batch.caller.store.config.machine)
        self.scopes = ScopeResolver(batch.caller, scope)
        self._links = Links(notes)
        self._ids: dict[str, str] = {}
        self._memories: dict[str, Memory | None] = {}
        """The memory of each note that has been imported or linked to, by origin."""
        self._linked_ahead: dict[str, Memory] = {}
        """By origin, the memories that are not yet created but that other notes already link to."""
        self._assign_ids(notes)
        self._own_ids = set(self._ids.values())

    def _assign_ids(self, notes: list[Note]) -> None:
        """Choose every note's memory id in advance, since a note may supersede a later one."""
        taken = set()
        for note in notes:
            id = as_text(note.fields.get("id")).lower()
            if earlier := self._earlier(note):
                id = earlier.id
            elif not is_id(id) or id in taken or self._files.with_id(id):
                # Derive the id, so that two machines importing one repository make the same files.
                id = derived_id(self._origin(note))
            taken.add(self._ids.setdefault(note.origin, id))

    def take(self, note: Note) -> None:
        earlier, id = self._earlier(note), self._ids[note.origin]
        if note.warning:
            self._batch.warn(note.path, note.warning)
        if note.lacks_user and earlier:
            note = with_user_of(earlier, note)
        if not earlier and self._is_published_from_here(note):
            self._batch.counts["duplicate"] += 1
        elif earlier and self._is_up_to_date(earlier, note):
            self._keep(earlier, note)
        elif earlier:
            refuse_secret(note.text, "note")
            new = self._linked(note, self._build(note, self._path_of(earlier, note)))
            self._update(earlier, new, note)
        else:
            linked_ahead = self._linked_ahead.pop(note.origin, None)
            target = self._memories[note.origin] = linked_ahead or self._copy_or_new(note)
            new = self._linked(note, target) if target.id == id else self._build(note)
            # If a link to this memory is already written, create it even if it is a duplicate.
            always, there = bool(linked_ahead), self.scopes.of(note)[0]
            self._batch.create(there, new, note.path, partial(self._checked, note), always=always)

    def _is_published_from_here(self, note: Note) -> bool:
        """Whether a note is a published rule whose memory this home has, or had, in the project."""
        if not is_id(id := as_text(note.fields.get(PUBLISHED))):
            return False
        is_purged = any(vault.is_purged(id) for vault in self._caller.store.vaults.values())
        return is_purged or any(
            self._caller.is_own_project(m.scope) for m in self._files.with_id(id)
        )

    @cached_property
    def _published(self) -> dict[str, list[Memory]]:
        """The memories that were imported here from published rules, by the rule's id."""
        found = defaultdict(list)
        for memory in self._files.quoting(PUBLISHED):
            is_here = memory.vault == self._vault and self._caller.same_scope(
                replace(memory.scope, module=None), replace(self._scope, module=None)
            )
            if is_here and PUBLISHED in memory.fields:
                found[memory.text(PUBLISHED)].append(memory)
        return found

    def retire_withdrawn_rules(self, path: Path) -> None:
        """Retire the published rules that are in no file, if `path` is the whole repository."""
        if self._caller.root and path.resolve() == self._caller.root.resolve():
            present = {as_text(note.fields.get(PUBLISHED)) for note in self._notes}
            for memory in (
                m for id, own in self._published.items() if id not in present for m in own
            ):
                retire(self._batch, memory, display_path(path), is_withdrawn=memory.is_as_imported)

    def _keep(self, memory: Memory, note: Note) -> None:
        """Count an unchanged note as a duplicate, or restore its memory if marked as gone."""
        # Only a complete store or the same file can restore a memory: an old export may predate its
        # deletion.
        is_back = note.is_snapshot or _imported(memory).get("store") == self._store_mark(note)
        if not (is_back and reinstate(self._batch, memory)):
            self._withdraw_proposals(memory)
            self._batch.counts["duplicate"] += 1

    def _is_trusted(self, note: Note) -> bool:
        return note.is_concept and self._batch.is_trusted

    def _protection(self, note: Note, memory: Memory) -> str | None:
        """The reason why an imported note needs a person's review to change `memory`, or None."""
        if self._is_trusted(note) and memory.id in self._own_ids:
            # A bundle can revise what its own authors verified, but not what the user did.
            own = [e for e in memory.entries("verified") if e.get("by") == self._caller.actor]
            memory = replace(memory, fields=memory.fields | {"verified": own})
        return protection_from_files(self._caller, memory)

    def _checked(self, note: Note, new: Memory) -> Memory:
        there = self.scopes.of(note)[0]
        return as_proposal_if_overruling(there, new, partial(self._protection, note))

    def _is_up_to_date(self, memory: Memory, note: Note) -> bool:
        date = time_of(note.fields.get("valid_from"))
        if note.store and date and memory.date and date < memory.date:
            # Ignore an export that is older than the one already imported.
            return True
        if _imported(memory).get("version") != self._version(note):
            return False
        if self.scopes.was_merged(note, memory.scope):
            return False
        if memory.vault != self._vault or not memory.is_as_imported:
            return True
        # The note's link targets may have been imported since.
        body = self._links.redirected(note, memory.path, memory.body, self._memory_of)
        return body == memory.body and set(self._related(note)) <= set(memory.ids("related"))

    def _version(self, note: Note) -> str:
        scope = self.scopes.of(note)[1] if note.folder else self._scope
        said = [note.text, note.fields, note.replaces, *[scope.module] * (scope != self._scope)]
        return digest(json.dumps(said, sort_keys=True))

    def _memory_of(self, note: Note) -> Memory | None:
        """A note's memory: the one imported earlier, a duplicate, or one yet to be created."""
        if note.origin not in self._memories:
            self._memories[note.origin] = None
            # A note that cannot be stored is reported when `take` reaches it.
            with suppress(CarnetError):
                earlier = self._earlier(note)
                found = self._memories[note.origin] = earlier or self._copy_or_new(note)
                if not earlier and found.id == self._ids[note.origin]:
                    self._linked_ahead[note.origin] = found
        target = self._memories[note.origin]
        return target if target and target.vault == self._vault else None

    def _copy_or_new(self, note: Note) -> Memory:
        # Screen the title too: it goes into the file name, which other notes will link to.
        refuse_secret(f"{note.text}\n{as_text(note.fields.get('title'))}\n{note.origin}", "note")
        new = self._build(note)
        copy = self._batch.copy_of(self.scopes.of(note)[0], new)
        return copy or replace(new, path=self._new_path(note, new))

    def _build(self, note: Note, path: str | None = None) -> Memory:
        """Build the memory for an imported note, without rewriting its links.

        Without `path`, it gets a provisional path that only identifies its scope.
        """
        id = self._ids[note.origin]
        type = note.fields.get("type")
        fields = ({"type": type} if type else guessed_type(note.text)) | {"id": id}
        fields = fields | note.fields | fields
        # An agent may have written the file, so it cannot set fields reserved for people.
        fields |= {f"source_{name}": fields.pop(name) for name in _PERSON_ONLY if name in fields}
        if as_text(note.fields.get("id")).lower() not in ("", id):
            fields["source_id"] = note.fields["id"]
        origin, version = self._origin(note), self._version(note)
        imported: Fields = {"origin": origin, "version": version, "text": digest(note.text)}
        fields["imported"] = imported | ({"store": self._store_mark(note)} if note.store else {})
        fields.setdefault("generated", {"by": IMPORTER, "at": format_time(now())})
        if "sources" in fields:
            fields["imported_from"] = self._name(note)
        fields.setdefault("sources", [{"resource": self._name(note)}])
        path = path or f"{self.scopes.of(note)[1].folder}/{id}.md"
        memory = Memory(self._vault, path, id, fields, note.text)
        return memory if self._is_trusted(note) else without_authority(memory)

    def _new_path(self, note: Note, memory: Memory) -> str:
        scope = self.scopes.of(note)[1]
        is_filed = note.topic and scope == self._scope
        names = note.topic.split("/")[:8] if note.topic and is_filed else [memory.text("type")]
        title = memory.text("title") or title_of(note.text)
        topic = "/".join(map(folder_name, names))
        return self._batch.placement.path(self._vault, scope, topic, title, memory.id)

    def _path_of(self, earlier: Memory, note: Note) -> str:
        # The first release left the rules of a nested AGENTS.md in the project's own scope.
        is_nested = note.folder and earlier.scope == self._scope != self.scopes.of(note)[1]
        if is_nested or self.scopes.was_merged(note, earlier.scope):
            return self._new_path(note, self._build(note))
        return earlier.path

    def _linked(self, note: Note, memory: Memory) -> Memory:
        """Return an imported note's memory with its links pointing at the vault's files.

        The ids of the notes that it links to or replaces go into `related` and `supersedes`.
        """
        body = self._links.redirected(note, memory.path, note.text, self._memory_of)
        fields = self._links.with_resources_redirected(note, memory.fields, self._memory_of)
        fields["imported"] = fields["imported"] | {"text": digest(body)}
        if replaced := self._ids_of(self._links.replaced_by(note), memory.id):
            fields["supersedes"] = replaced
        if related := [*as_list(note.fields.get("related")), *self._related(note)]:
            fields["related"] = related
        return replace(memory, fields=fields, body=body)

    def _related(self, note: Note) -> list[str]:
        return self._ids_of(self._links.of(note)[:_MOST_LINKS], self._ids[note.origin])

    def _ids_of(self, notes: list[Note], own: str) -> list[str]:
        targets = filter(None, map(self._memory_of, notes))
        return list(dict.fromkeys(target.id for target in targets if target.id != own))

    def _update(self, memory: Memory, new: Memory, note: Note) -> None:
        before, path, fields, text = _imported(memory), new.path, new.fields, new.body
        fields["imported"]["origin"] = before.get("origin")
        unchanged = (digest(text), digest(note.text)) if memory.body != text else ()
        if memory.vault != self._vault:
            raise CarnetError(
                "changed", f"It has changed, but its memory was moved to the vault {memory.vault}."
            )
        if before.get("text") != digest(memory.body) and before.get("text") in unchanged:
            # The source's text is unchanged, so keep the edits that were made to the memory.
            text, kept = memory.body, ("title", "description", "type", "generated", "valid_from")
            fields = {name: value for name, value in fields.items() if name not in kept}
        elif before.get("text") != digest(memory.body) and memory.body != text:
            raise CarnetError(
                "changed", f"It has changed, and so has its memory {memory.id}, which was kept."
            )
        if reason := self._protection(note, memory):
            self._propose(memory, replace(new, fields=fields, body=text), note, reason)
            return
        fields = reinstatement(self._batch, memory) | {GONE: None} | fields
        # A memory that was superseded in Carnet stays deprecated when its source changes.
        if memory.state == "outdated" and self._files.linking_to(memory.id, "supersedes"):
            fields["status"] = "deprecated"
        # Another file from the same tool may omit the record's status, such as its expiry.
        if not (note.store and new.date == memory.date):
            fields.setdefault("status", None)
        if memory.text("retired"):
            fields |= {"status": "deprecated"} if text == memory.body else {"retired": None}
        if memory.times_marked:
            fields.pop("forgotten", None)
        has_own_card = memory.by != IMPORTER or CARD_BY in memory.fields
        dropped = [] if has_own_card else [*FIELDS["paths"].keys_in(memory.fields), "when"]
        if CARD_BY in memory.fields and text != memory.body:
            # The description was of the old text.
            dropped = ["description"]
        elif CARD_BY in memory.fields:
            fields.pop("description", None)
        dropped += TRIGGERS if PUBLISHED in fields and not has_own_card else ()
        dropped += [GUESSED] * ("type" in fields)
        fields = dict.fromkeys(["review", "source_user", *dropped]) | fields
        if memory.status == "draft" and (memory.text("review") or not self._is_trusted(note)):
            # Editing the source file must not approve a draft.
            fields |= {"status": "draft", "review": memory.fields.get("review")}
        # Check the merged memory, since earlier fields, such as a key, may take effect again.
        whole = Memory(memory.vault, path, memory.id, memory.fields | fields, text)
        updated = screened(self._caller, self._checked(note, whole))
        self._batch.report_draft(note.path, updated)
        fields |= {name: v for name, v in updated.fields.items() if v != whole.fields.get(name)}
        change = self._caller.store.revision(memory, "Import", fields, text)
        moved = self.scopes.of(note)[0].project_changes(memory.vault, whole.scope)
        left = [*moved, replace(change, text=None)] if path != memory.path else []
        parts = self._parts_of(memory) if text != memory.body else []
        left += retirements(self._caller, parts)
        self._batch.queue([replace(change, path=path), *left], "updated")

    def _parts_of(self, memory: Memory) -> list[Memory]:
        """The memories that the curator split this one into, unless they have been edited since."""
        linked = self._files.linking_to(memory.id, "related") if memory.text("retired") else []
        return [own for own in linked if own.by == CURATOR and own.state == "current"]

    def _propose(self, memory: Memory, new: Memory, note: Note, reason: str) -> None:
        """Propose a note's change for a person's review, since imports may not change `memory`."""
        batch, version = self._batch, self._version(note)
        id = derived_id(memory.id, version)
        is_reworded = new.body != memory.body and version != _imported(memory).get("version")
        if memory.state != "current" or self._files.with_id(id):
            batch.counts["duplicate"] += 1
        elif new.state == "current" and is_reworded:
            self._withdraw_proposals(memory)
            fields = new.fields | {"id": id, "supersedes": [memory.id]} | draft_fields(reason)
            draft = Memory(memory.vault, sibling(memory.path, id), id, fields, new.body)
            batch.create(self._caller, draft, note.path, always=True)
        elif new.state in ("outdated", "forgotten") and not self._is_replaced(note):
            batch.warn(note.path, f"It is no longer in force, which waits for review. {reason}")
            # The version is noted, so that a rejected proposal is not made again.
            noted = {"imported": _imported(memory) | {"version": version}}
            change = dispute(self._caller, memory, None)
            batch.queue([replace(change, text=revise(change.text or "", noted))], "updated")
        else:
            batch.counts["duplicate"] += 1

    def _is_replaced(self, note: Note) -> bool:
        return any(note.origin in other.replaces for other in self._notes)

    def _withdraw_proposals(self, memory: Memory) -> None:
        """Forget the pending drafts from earlier imports that propose to replace this memory."""
        for draft in self._files.linking_to(memory.id, "supersedes"):
            is_own = _imported(draft).get("origin") == _imported(memory).get("origin")
            if is_own and draft.state == "draft" and not protection_from_files(self._caller, draft):
                self._batch.queue([forgetting(self._caller, draft)], "withdrawn")

    def retire_vanished_rules(self, deleted: Iterable[str]) -> None:
        """Retire the memories whose rule has left its file, or whose file is in `deleted`.

        A retired memory is deprecated or flagged as stale. A memory whose lines were all imported
        again, only split differently, is deleted instead.
        """
        origins = {self._origin(note): note for note in self._notes if not note.store}
        files = {origin.partition(":")[0]: note for origin, note in origins.items()}
        stored, present = _StoredLines(self._files, origins), self._present()
        gone = (Note(f"{name}:", name, "") for name in deleted)
        files |= {self._origin(note): note for note in gone}
        added = defaultdict(list)
        for new in self._batch.added:
            added[as_text(_imported(new).get("origin")).partition(":")[0]].append(new)
        for file, note in list(files.items()):
            for copy in (Note(note.path, name, "") for name in note.copies):
                files[self._origin(copy)], added[self._origin(copy)] = note, added[file]
        for file, note in files.items():
            additions = Additions(self._batch, added[file])
            missing = [
                memory
                for memory in self._files.with_origin(file, prefix=True)
                if _imported(memory).get("origin") not in origins
                and (memory.state, memory.vault) == ("current", self._vault)
                and PUBLISHED not in memory.fields
            ]
            removed = [m for m in missing if m.id not in present and not m.is_on(GONE)]
            # If as many rules were added as removed, the file was revised, not moved into Carnet.
            is_revised = len(added[file]) >= len(removed)
            for memory in missing:
                is_free = _is_untouched(memory) and not self._protection(note, memory)
                if is_free and memory.id not in present and stored.holds(file, memory):
                    gone_now = Change(memory.vault, memory.path, None, "Import", memory.id)
                    self._batch.queue([gone_now], "merged")
                elif memory.id not in present:
                    # A rule that was only removed may have been moved into Carnet on purpose.
                    is_withdrawn = memory.is_as_imported and (
                        is_revised or bool(additions.rewording(memory))
                    )
                    path = re.sub(r":\d*$", "", note.path)
                    retire(self._batch, memory, path, is_withdrawn=is_withdrawn)

    def retire_vanished_records(self) -> None:
        """Deprecate or flag as stale the memories whose record has left another tool's store."""
        notes = [note for note in self._notes if note.store]
        stores = {(note.store, bool(note.tool_scope)): note for note in notes}.values()
        marks = {self._store_mark(note): note for note in stores}
        names = {self._name(note): note for note in stores}
        # IHMT has a file for each record, and a file that is gone is not read at all.
        if len(names) != 1:
            return
        [(name, note)], present = names.items(), self._present()
        additions = Additions(self._batch, self._batch.added)
        for memory in self._files.quoting(name):
            if memory.id in present or memory.vault != self._vault or name not in memory.sources:
                continue
            # A memory that an earlier release left unmarked may be from another machine's file.
            mark = _imported(memory).get("store")
            is_own = mark in marks
            is_reworded = (is_own or not mark) and bool(additions.rewording(memory))
            if is_own or is_reworded:
                is_withdrawn = memory.is_as_imported and (note.is_snapshot or is_reworded)
                retire(self._batch, memory, note.store or "", is_withdrawn=is_withdrawn)

    def _present(self) -> set[str]:
        """The ids of the memories that match the source's current contents."""
        return self._own_ids | {target.id for target in self._memories.values() if target}

    def _earlier(self, note: Note) -> Memory | None:
        # Look in the global scope too: only some of a tool's files name a record's project.
        origins = [self._origin(note)]
        origins += [origin_of(self._vault, Scope(), "", note.origin)] if note.store else []
        found = next(filter(None, map(self._files.with_origin, origins)), [])
        if id := as_text(note.fields.get(PUBLISHED)):
            # A published rule moves to another file when its globs or the team's clients change.
            found = found or self._published.get(id, [])
        # A proposed change has the same origin, and takes the memory's place once it is approved.
        return min(found, key=lambda m: (m.status == "draft", m.superseded), default=None)

    def _store_mark(self, note: Note) -> str | None:
        """An identifier for the file, on this machine, that another tool's record came from."""
        scope = Scope() if note.tool_scope else self._scope
        return origin_of(self._vault, scope, self._owner, self._name(note)) if note.store else None

    def _origin(self, note: Note) -> str:
        if note.store:
            return origin_of(
                self._vault, Scope() if note.tool_scope else self._scope, "", note.origin
            )
        part = note.origin.partition("#")[2]
        whole = origin_of(self._vault, self._scope, self._owner, self._name(note))
        return f"{whole}:{digest(part)}" if part else whole

    def _name(self, note: Note) -> str:
        file = note.store or note.origin.partition("#")[0]
        if file.startswith("../") and self._source.startswith("repo:"):
            return "repo:" + posixpath.normpath(self._source.removeprefix("repo:") + file)
        return self._source + file


class _StoredLines:
    """A cache, by source file, of the lines in the memories that this import made from the file."""

    def __init__(self, files: Files, origins: Collection[str]) -> None:
        self._files, self._origins = files, origins
        self._lines: dict[str, set[str]] = {}

    def holds(self, file: str, memory: Memory) -> bool:
        """Whether all of an old memory's lines are in the memories just imported from `file`."""
        if file not in self._lines:
            found = self._files.with_origin(file, prefix=True)
            own = (m for m in found if _imported(m).get("origin") in self._origins)
            texts = ("\n".join([*re.split(" / |: ", m.title), m.body]) for m in own)
            self._lines[file] = _lines("\n".join(texts))
        # Compare whole lines, or a rule that has since gained a "not" would still match.
        return _lines(memory.body) <= self._lines[file]


def _imported(memory: Memory) -> Fields:
    return next(iter(memory.entries("imported")), {})


def _lines(text: str) -> set[str]:
    lines = re.sub(r"<!--.*?-->", "", text).split("\n")
    return {" ".join(re.findall(r"\w+", line)) for line in lines} - {""}


def _is_untouched(memory: Memory) -> bool:
    return memory.is_as_imported and memory.by == IMPORTER and not memory.entries("verified")
