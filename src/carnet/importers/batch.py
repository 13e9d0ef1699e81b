"""An import's pending writes, the limits on what it may change, and retiring removed memories.

An agent may have written any file, so an imported file may do only what an agent may, whoever
imports it. The exception is a person's import of an export or an OKF bundle, whose fields are kept.
"""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from carnet.errors import CarnetError
from carnet.memory.compose import Placement
from carnet.memory.consolidate import heading_gained
from carnet.memory.writes import creation, draft_fields, protection, screened
from carnet.model.fields import as_text
from carnet.model.layout import PERSONAL
from carnet.model.memory import Memory, is_due
from carnet.model.results import Remark
from carnet.model.sameness import fact_key, is_same_fact
from carnet.projects.caller import Caller
from carnet.store.changes import Change
from carnet.store.vault.imported_claims import IMPORTER
from carnet.text import frontmatter
from carnet.text.dates import format_time, now
from carnet.text.frontmatter import Fields
from carnet.text.plain import masked

_RESERVED = ("verified", "pinned", "stop", "binding", "disputed", "conflict_of")

Protection = Callable[[Memory], str | None]

GONE = "gone_from_source"
"""The field that marks a memory as missing from its source, so a later import can restore it."""


def is_claude_memory(folder: Path) -> bool:
    """Whether the folder is where Claude Code keeps its memory of one project."""
    return folder.name == "memory" and folder.parent.parent.name == "projects"


def is_written_by_agents(path: Path) -> bool:
    """Whether a file or folder belongs to the memory that a coding client keeps for itself."""
    path = path.resolve()
    return os.path.isfile(path / "MEMORY.md") or any(map(is_claude_memory, (path, *path.parents)))


def without_authority(memory: Memory) -> Memory:
    """Return an imported memory with the fields that only a person may set renamed to `source_…`.

    These are fields such as `verified` and `pinned`, and a human author.
    """
    claims = [name for name in _RESERVED if name in memory.fields]
    # A file that names no author would count as one that a person typed.
    if not memory.by or memory.by.lower().startswith("human:"):
        claims += ["generated"] if "generated" in memory.fields else []
        own: Fields = {"generated": {"by": IMPORTER, "at": format_time(now())}}
        own |= {"valid_from": format_time(memory.date)} if memory.date else {}
    else:
        own = {}
    dropped = (*claims, "forgotten")
    fields = {name: value for name, value in memory.fields.items() if name not in dropped}
    if memory.state == "forgotten":
        # A higher count would outvote a person's restore when two machines merge.
        when = next((as_text(mark.get("at")) for mark in memory.entries("forgotten")), "")
        own["forgotten"] = {"count": 1, "by": IMPORTER} | ({"at": when} if when else {})
    renamed = {f"source_{name}": memory.fields[name] for name in claims}
    return replace(memory, fields=fields | renamed | own)


def protection_from_files(caller: Caller, memory: Memory) -> str | None:
    """The reason why an imported file may only propose a change to this memory, or None."""
    # Importing into a shared vault permits the write, but not overriding a person's memories.
    as_personal = replace(memory, vault=PERSONAL)
    return protection(caller, memory) or protection(caller.acting_as(IMPORTER), as_personal)


def as_proposal_if_overruling(caller: Caller, new: Memory, protected: Protection) -> Memory:
    """Return `new`, as a draft for review if it would replace or override a protected memory.

    `protected` gives the reason why an import may not change a memory, or None.
    """
    files, reasons = caller.store.files, []
    replaced = [old for id in new.ids("supersedes") for old in files.with_id(id)]
    for old in (old for old in replaced if old.vault == new.vault):
        if new.state == old.state == "current" and not caller.same_location(new, old):
            reasons.append(f"It replaces {old.id} in another scope, so a person has to agree.")
        elif (reason := protected(old)) and new.state == old.state == "current":
            reasons.append(reason)
        elif reason and new.state != "draft" and old.state != "outdated":
            # A non-current memory is never reviewed, yet its link would retire the old one.
            others = [id for id in new.ids("supersedes") if id != old.id]
            new = replace(new, fields=new.fields | {"supersedes": others})
    if new.state != "current":
        return new
    rivals = [old for id in new.ids("overrides") for old in files.with_id(id)]
    holders = files.with_key(new.key, "current") if new.key else []
    rivals += [old for old in holders if old.id != new.id and _may_meet(caller, old, new)]
    reasons += filter(None, map(protected, rivals))
    return replace(new, fields=new.fields | draft_fields(reasons[0])) if reasons else new


def _may_meet(caller: Caller, old: Memory, new: Memory) -> bool:
    """Whether `old` is global or in the project of `new`, so `new` could override it by key."""
    folders = caller.project_of(new.scope.project).folders if new.scope.project else ()
    return not old.scope.project or old.scope.project in folders


class Batch:
    def __init__(self, caller: Caller, vault: str, *, dry_run: bool, is_trusted: bool) -> None:
        """Start an empty batch of import writes.

        `is_trusted` means that a person runs the import, and the source is not an agent's memory.
        """
        self.caller, self.vault, self.is_trusted = caller, vault, is_trusted
        self.files = caller.store.files
        self.placement = Placement(self.files)
        self.counts: Counter[str] = Counter()
        self.skipped: list[Remark] = []
        self.warnings: list[Remark] = []
        self.added: list[Memory] = []
        self._dry_run = dry_run
        self._unsaved: dict[tuple[str, str], Change] = {}
        self._texts: dict[tuple[object, ...], list[Memory]] = {}
        self._keys: set[str | None] = set()

    def create(
        self,
        caller: Caller,
        new: Memory,
        source: str,
        check: Callable[[Memory], Memory] = lambda memory: memory,
        *,
        always: bool = False,
    ) -> None:
        """Queue a new memory for saving, after passing it through `check`.

        If its scope already has the same memory, count a duplicate instead, unless `always` is set.
        """
        self.refuse_purged(new)
        new = screened(caller, new)
        if always or not (copy := self.copy_of(caller, new)):
            new = check(new)
            self.queue(creation(caller, new, "Import"), "created", new)
            self.report_draft(source, new)
        elif (
            (title := heading_gained(caller, copy, new))
            and not self._dry_run
            and not protection_from_files(caller, copy)
        ):
            self.save()
            self.revise(copy, title, "duplicate")
            self.save()
        else:
            self.counts["duplicate"] += 1

    def copy_of(self, caller: Caller, new: Memory) -> Memory | None:
        alike = [*self.files.with_fact(new.body), *self._texts.get(_duplicate_key(new), ())]
        copies = (
            copy for copy in alike if caller.same_location(new, copy) and _says_the_same(copy, new)
        )
        return next(copies, None)

    def queue(self, changes: list[Change], outcome: str, new: Memory | None = None) -> None:
        for change in changes:
            # Screen each change here, or the store would refuse the whole batch for one bad file.
            self.caller.store.screen(change, "note")
            # Added fields can take frontmatter past its limits, and the memory would be unreadable.
            if change.text and len(change.text) > frontmatter.MAX_VALUES:
                frontmatter.parse(change.text)
        self._unsaved |= {(change.vault, change.path): change for change in changes}
        self.counts[outcome] += 1
        if new:
            self.added.append(new)
            self._texts.setdefault(_duplicate_key(new), []).append(new)
            self._keys.add(new.key)

    def revise(self, memory: Memory, fields: Fields, outcome: str) -> None:
        self.queue([self.caller.store.revision(memory, "Import", fields)], outcome)

    def has_path(self, memory: Memory) -> bool:
        return (memory.vault, memory.path) in self._unsaved

    def has_unsaved_match(self, new: Memory) -> bool:
        """Whether a queued memory, which is not indexed yet, has the same key or text as `new`."""
        return bool(new.key and new.key in self._keys) or _duplicate_key(new) in self._texts

    def save(self) -> None:
        if not self._dry_run:
            self.caller.store.save(list(self._unsaved.values()), self.caller.actor)
            self._texts.clear()
            self._keys.clear()
        self._unsaved.clear()

    def refuse_purged(self, memory: Memory) -> None:
        if self.caller.store.vaults[memory.vault].is_purged(memory.id):
            raise CarnetError(
                "purged", f"Its memory {memory.id} was purged, and cannot be imported again."
            )

    def report_draft(self, source: str, memory: Memory) -> None:
        if reason := memory.text("review"):
            self.warn(source, f"It waits for review. {reason}")

    def warn(self, source: str, reason: str) -> None:
        self.warnings.append(Remark(path=masked(source), reason=masked(reason)))

    def skip(self, source: str, reason: str) -> None:
        self.skipped.append(Remark(path=masked(source), reason=masked(reason)))


def _duplicate_key(memory: Memory) -> tuple[object, ...]:
    return memory.vault, memory.scope, memory.machine, fact_key(memory.body)


def _says_the_same(copy: Memory, new: Memory) -> bool:
    # Links are rewritten on import, so compare the versions of the sources as well as the texts.
    versions = [entry.get("version") for m in (copy, new) for entry in m.entries("imported")[:1]]
    is_one_source = len(versions) == 2 and versions[0] == versions[1] and copy.is_as_imported
    return copy.state == new.state and (is_one_source or is_same_fact(copy, new))


class Additions:
    """The memories that an import has added from one file, some of which may reword older ones."""

    def __init__(self, batch: Batch, added: Iterable[Memory]) -> None:
        self._caller = batch.caller
        self._added = [(new, _words(new)) for new in added if new.state == "current"]

    def rewording(self, old: Memory) -> Memory | None:
        """An added memory in the same scope that shares about half its words or more with `old`."""
        own = _words(old)
        alike = (new for new, words in self._added if 4 * len(own & words) >= len(own) + len(words))
        return next((new for new in alike if self._caller.same_location(old, new)), None)


def retire(batch: Batch, memory: Memory, path: str, *, is_withdrawn: bool) -> None:
    """Mark an imported memory that is no longer in its source, and warn the user.

    It is deprecated if `is_withdrawn` and nobody has verified it, and otherwise flagged as stale. A
    memory that imports may not change is kept as it is.
    """
    if memory.state != "current" or memory.is_on(GONE):
        return
    missing = f"The memory {memory.id} is no longer in it"
    # If the vault refuses the write, leave the memory unchanged.
    with suppress(CarnetError):
        if reason := protection_from_files(batch.caller, memory):
            batch.warn(path, f"{missing}, and is kept. {reason}")
        elif is_withdrawn and not memory.entries("verified"):
            batch.warn(path, f"{missing}, and is now history.")
            batch.revise(memory, {"status": "deprecated", GONE: True}, "retired")
        elif not is_due(memory, now()):
            batch.warn(path, f"{missing}, and is flagged stale.")
            batch.revise(memory, {"stale_after": format_time(now()), GONE: True}, "retired")


def reinstate(batch: Batch, memory: Memory) -> bool:
    """Restore a memory that was marked as gone from its source, and return whether it changed."""
    if fields := reinstatement(batch, memory):
        batch.revise(memory, fields, "updated")
        batch.added.append(replace(memory, fields=memory.fields | fields))
    return bool(fields)


def reinstatement(batch: Batch, memory: Memory) -> Fields:
    """The field updates that restore a memory which was marked as gone from its import source.

    Empty if it has no such mark, has been replaced or forgotten, or may not be changed by imports.
    """
    if not memory.is_on(GONE) or protection_from_files(batch.caller, memory):
        return {}
    if memory.state == "current":
        return {GONE: None, "stale_after": None}
    is_replaced = memory.state != "outdated" or memory.superseded
    return {} if is_replaced else {GONE: None, "status": None}


def _words(memory: Memory) -> set[str]:
    return set(re.findall(r"\w+", memory.body[:2000].casefold()))
