"""The queue of what needs judgement, worked out from the files, the archive and the verdicts."""

import re
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from carnet.conversations.places import filter_for, own_filter, seen_from
from carnet.conversations.unlearned import open_episodes, unread
from carnet.errors import CarnetError
from carnet.memory.feedback import disputes_of
from carnet.memory.review import possibly_corrected
from carnet.model.card import has_triggers, own_description
from carnet.model.fields import as_list
from carnet.model.layout import PERSONAL
from carnet.model.memory import Memory
from carnet.model.standing import is_by_a_person
from carnet.projects.caller import Caller
from carnet.projects.gone import described, gone_from
from carnet.projects.locate import in_checkout, relocate
from carnet.projects.projects import Project
from carnet.projects.switch import covers, off_projects
from carnet.store import curation
from carnet.store.archive import reading
from carnet.store.archive.episodes import StoredEpisode
from carnet.store.store import Store
from carnet.store.vault.history import revisions
from carnet.text.plain import digest
from carnet.text.secrets import find_secret

VERDICT = "curated"
"""The field that says who judged a memory, when, and digests `of` what they saw."""

_MARK_CHARS = 8
_DOCUMENT = re.compile(r"^repo:|\.(?:md[cx]?|markdown|txt|\w*rules)\b", re.IGNORECASE)
_AGENTS_FOLDER = re.compile(r"[/:.-]memor(?:y|ies)/", re.IGNORECASE)


class Note(NamedTuple):
    """A memory that needs judgement."""

    memory: Memory
    doubts: dict[str, str]
    """What speaks against it, in words, by something that identifies the doubt on every machine."""
    rivals: list[Memory]
    """The older memories that it may correct."""

    @property
    def marks(self) -> list[str]:
        return [mark(text) for text in (self.memory.content, *self.doubts)]


@dataclass
class Pile:
    """What waits in one project, or in none, the most useful first."""

    caller: Caller
    """In that project, and in its checkout if this machine has one."""
    notes: list[Note] = field(default_factory=list)
    episodes: list[StoredEpisode] = field(default_factory=list)


@dataclass
class Queue:
    piles: list[Pile]
    undone: set[str]
    """The runs whose verdicts do not count."""

    @property
    def notes(self) -> int:
        return sum(len(pile.notes) for pile in self.piles)

    @property
    def episodes(self) -> int:
        return sum(len(pile.episodes) for pile in self.piles)


def mark(text: str) -> str:
    return digest(text)[:_MARK_CHARS]


def judged_marks(memory: Memory) -> set[str]:
    return {str(own) for entry in memory.entries(VERDICT) for own in as_list(entry.get("of"))}


def is_a_persons(memory: Memory) -> bool:
    """Whether a person wrote or confirmed a memory, be it in a file that was imported."""
    source = "".join(memory.sources[:1]).replace("\\", "/")
    is_document = "imported" in memory.fields and _DOCUMENT.search(source)
    return is_by_a_person(memory) or bool(is_document and not _AGENTS_FOLDER.search(source))


def was_edited_by_a_person(store: Store, memory: Memory) -> bool:
    """Ask git, since an edit in a person's own editor leaves the file's author as it was."""
    git = store.vaults[memory.vault].git
    recorded = ("-1", "-E", f"--grep=^(Update|Edit) .*{memory.id}.* by human:", "HEAD")
    edits = partial(revisions, git, kinds="M", paths=[memory.path])
    return bool(edits(*recorded)) or any(own.by_hand for own in edits("HEAD"))


def is_dated(memory: Memory) -> bool:
    """Whether a memory's date says when it became true, and not only when it was imported."""
    is_given = "imported" not in memory.fields or "valid_from" in memory.fields
    return bool(memory.date) and is_given


def may_curate(store: Store, memory: Memory) -> bool:
    """Whether the curator may change a memory at all, be it only with a person's approval."""
    is_marked = any(map(memory.is_on, ("pinned", "stop", "binding")))
    if is_marked or store.config.vaults[memory.vault].read_only:
        return False
    return memory.vault == PERSONAL or store.policy(memory.vault).shared_writes != "refuse"


def may_send(memory: Memory) -> bool:
    return bool(memory.content) and not find_secret(memory.content)


def queue_of(
    caller: Caller, *, again: bool = True, conversations: Collection[int] | None = None
) -> Queue:
    """Work out what waits. An agent gets its own project and the global notes, and a person all.

    With `again`, what was judged in a run that has been undone waits again. `conversations` limits
    the queue to their episodes.
    """
    store = caller.store
    undone = undone_runs(store) if again else set()
    is_wide = caller.is_human and not caller.origin.only_project
    piles = _Piles(caller)
    if conversations is None:
        _add_notes(caller, piles, undone, is_wide)
    # A damaged archive must not hold up the notes. `doctor` reports it.
    with suppress(CarnetError):
        if open_episodes(caller):
            within = filter_for(caller, all_projects=True) if is_wide else own_filter(caller)
            places = reading.places(store.archive)
            for own in unread(store.archive, replace(within, conversations=conversations), undone):
                pile = piles.at(places[own.place]) if is_wide else piles.of(caller.project)
                pile.episodes.append(own)
    off = off_projects(store.home)
    kept = [
        pile
        for pile in piles.all.values()
        if (pile.notes or pile.episodes) and not any(covers(own, pile.caller) for own in off)
    ]
    kept.sort(key=lambda pile: (pile.caller.project != caller.project, -len(pile.notes)))
    return Queue(kept, undone)


def undone_runs(store: Store) -> set[str]:
    """The runs whose work is to be done again. One that a person has rejected is not."""
    runs = {run.id for run in curation.runs(store.home) if run.decision != "rejected"}
    return runs and runs & store.changes.undone()


def in_project(caller: Caller, project: Project | None, root: str = "") -> Caller:
    """Place a caller at the top of a project's checkout: its own, `root`, or the last one used."""
    origin = replace(caller.origin, folder=None, project=None, only_project=False)
    nowhere = Caller(caller.store, origin, caller.projects, project)
    if project and caller.root and caller.project and project.folders[0] in caller.project.folders:
        return replace(caller, folder="")
    if project and root and Path(root).is_dir():
        there = relocate(nowhere, folder=Path(root), dry_run=True)
        if there.project and project.folders[0] in there.project.folders:
            return there
    return in_checkout(nowhere)


class _Piles:
    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._by_place: dict[reading.Place, Pile] = {}
        self.all: dict[str | None, Pile] = {}

    def of(self, project: Project | None, root: str = "") -> Pile:
        folder = project.folders[0] if project else None
        if folder not in self.all:
            self.all[folder] = Pile(in_project(self._caller, project, root))
        elif root and not self.all[folder].caller.root:
            self.all[folder].caller = in_project(self._caller, project, root)
        return self.all[folder]

    def at(self, place: reading.Place) -> Pile:
        if place not in self._by_place:
            self._by_place[place] = self.of(seen_from(self._caller, place).project, place.root)
        return self._by_place[place]


def _add_notes(caller: Caller, piles: _Piles, undone: set[str], is_wide: bool) -> None:
    store, by_folder = caller.store, defaultdict(list)
    for memory in store.files.seen(caller.visibility(all_projects=is_wide)):
        by_folder[memory.scope.project].append(memory)
    local = curation.verdicts(store.home).marks
    for folder, memories in by_folder.items():
        is_own = caller.is_own_project(memories[0].scope)
        if not (is_wide or is_own or not (folder or caller.origin.only_project)):
            continue
        pile = piles.of(caller.project_of(folder) if folder else None)
        for memory in memories:
            note, (marks, run) = _doubted(pile.caller, memory), local.get(memory.id, ([], ""))
            known = judged_marks(memory).union(() if run in undone else marks)
            if not known.issuperset(note.marks) and may_curate(store, memory) and may_send(memory):
                pile.notes.append(note)
        # The sort is stable, so the newest still come first among equals.
        pile.notes.sort(key=lambda own: (not own.doubts, _has_card(own.memory)))


def _has_card(memory: Memory) -> bool:
    return has_triggers(memory) or bool(own_description(memory))


def _doubted(caller: Caller, memory: Memory) -> Note:
    rivals = list(possibly_corrected(caller, memory))
    doubts = {old.id: f"It may correct {old.id}." for old in rivals}
    gone = gone_from(caller, memory)
    for name, words in zip(gone, described(gone), strict=True):
        doubts[f"gone {name}"] = f"It names {words}, since renamed or deleted."
    if reason := (disputes := disputes_of(caller, memory)).reason:
        doubts[f"{disputes.version} {bool(disputes.wrong)}"] = reason
    return Note(memory, doubts, rivals)
