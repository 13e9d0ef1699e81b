"""`review`: finding what needs a person's decision.

Review items are derived from the files, so no queue is kept.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial

from carnet.errors import CarnetError
from carnet.memory.consolidate import key_holders
from carnet.memory.feedback import disputed_ids, disputes_of
from carnet.memory.lineage import history, predecessors_to_be
from carnet.memory.precedence import rivals
from carnet.memory.related import (
    are_kept_apart,
    closeness,
    corrections_of,
    find_related,
    may_follow,
    possible_replacements,
)
from carnet.memory.results import REVIEW_KINDS, Inbox, ReviewItem, ReviewKind
from carnet.model.fields import as_text
from carnet.model.layout import PERSONAL
from carnet.model.memory import Memory, is_due, last_touched
from carnet.model.results import Remark
from carnet.model.sameness import adds_nothing_to, differ_as_code
from carnet.projects.caller import Caller, mention
from carnet.projects.gone import commits_of, described, gone_from
from carnet.projects.locate import in_project_of
from carnet.projects.staleness import changed_paths
from carnet.store.config import Home
from carnet.store.consent import is_held
from carnet.store.index.queries import possibly_corrected_by, review_candidates
from carnet.store.index.sections import embeddings_at
from carnet.text.dates import format_time, now
from carnet.text.plain import digest, masked

_FILE = "reviewed.json"
_NOT_YET = "!"

UNUSED = timedelta(days=180)
COMPARED = 200
"""How many of the newest memories are compared with the rest. Each costs a search."""
_MAY_CORRECT = "It may correct an older memory."


class ShownVersions:
    """Remembers which version of each item `review` last showed on this machine.

    `approve` and `reject` use it to refuse an item that has changed since the person saw it.
    """

    def __init__(self, home: Home) -> None:
        self._home = home
        self._versions: dict[str, str] = {}
        with suppress(CarnetError):
            self._versions = home.read_state(_FILE)

    def version(self, id: str) -> str | None:
        shown = self._versions.get(id, _NOT_YET)
        return None if shown.startswith(_NOT_YET) else shown

    def is_unseen(self, id: str, version: str) -> bool:
        return self._versions.get(id) == _NOT_YET + version

    def note_shown(self, versions: Mapping[str, str], *, is_whole: bool) -> None:
        self._save(dict(versions) if is_whole else self._versions | dict(versions))

    def note_settled(self, following: Mapping[str, str | None]) -> None:
        """Record each decided memory's next review item, if it has one, as not yet shown.

        That keeps a repeated `approve` or `reject` from deciding an item that nobody has seen.
        """
        kept = {id: version for id, version in self._versions.items() if id not in following}
        self._save(kept | {id: _NOT_YET + version for id, version in following.items() if version})

    def _save(self, versions: dict[str, str]) -> None:
        if versions != self._versions:
            self._versions = versions
            with suppress(OSError):
                self._home.save_state(_FILE, json.dumps(versions))


@dataclass(frozen=True)
class InboxItem:
    """One question for a person to decide about a memory."""

    kind: ReviewKind
    memory: Memory
    reason: str
    others: list[Memory] = field(default_factory=list)
    """The other memories involved: those it would replace or conflicts with, or its replacement."""

    @property
    def version(self) -> str:
        """A digest of everything that the person was shown or that a decision acts on."""
        involved = [(m.id, m.state, m.content, m.key) for m in [self.memory, *self.others]]
        reason = self.reason if self.kind == "pending" else ""
        return digest(repr([self.kind, reason, involved[0], sorted(involved, key=str)]))


def inbox(caller: Caller, kind: str | None = None, limit: int | None = None) -> Inbox:
    """List what needs a person's judgement: in every project, unless a command names one."""
    if kind and kind not in REVIEW_KINDS:
        raise CarnetError("invalid", f"The kind must be one of {', '.join(REVIEW_KINDS)}.")
    found = [item for item in review_items(caller) if kind in (None, item.kind)]
    shown = found[:limit]
    store = caller.store
    is_whole = not (kind or caller.origin.only_project) and shown == found
    ShownVersions(store.home).note_shown(versions(caller, shown), is_whole=is_whole)
    return Inbox(
        items=[_as_result(caller, item) for item in shown],
        omitted=len(found) - len(shown),
        files=[
            Remark(path=masked(str(store.vaults[vault].root / path)), reason=problem)
            for vault, path, problem in store.files.problems()[:20]
        ],
    )


def versions(caller: Caller, shown: list[InboxItem]) -> dict[str, str]:
    """Return each review item's version hash by memory id, listing a conflict under every side."""
    conflicts = (item for item in shown if item.kind == "conflict")
    sides = [replace(m, memory=o, others=rivals(caller, o)) for m in conflicts for o in m.others]
    return {item.memory.id: item.version for item in [*sides, *shown]}


def _as_result(caller: Caller, item: InboxItem) -> ReviewItem:
    return ReviewItem(
        id=item.memory.id,
        kind=item.kind,
        reason=item.reason,
        memory=caller.entry(item.memory),
        others=[mention(other, 400) for other in item.others[:5]],
        version=item.version,
    )


def review_items(caller: Caller) -> list[InboxItem]:
    """Return the review items of all projects, or of the one named: most urgent first.

    Each memory has at most one item.
    """
    return some_review_items(caller, -1, COMPARED)[0]


def some_review_items(caller: Caller, most: int, compared: int) -> tuple[list[InboxItem], bool]:
    """Return review items from up to `most` candidates per kind, and whether none was left out.

    Only the newest `compared` memories are searched for duplicates and corrections.
    """
    store, visibility = caller.store, caller.visibility(all_projects=not caller.origin.only_project)
    store.embed_backlog(0.1 if store.has_upkeep else 5)
    uses, idle_since = store.audit.last_uses(), format_time(now() - UNUSED)
    used = [id for id, day in uses.items() if day >= idle_since]
    # Until the records go back far enough, nothing can be called unused.
    idle_since = idle_since if uses.get("", "9") < idle_since else ""
    numbers, is_whole = review_candidates(
        store.database, format_time(now()), idle_since, used, most
    )
    newest = store.files.seen(visibility, limit=compared)
    drafts = [handoff for handoff in store.files.handoffs(None) if handoff.state == "draft"]
    disputed = [memory for id in disputed_ids(caller) for memory in store.files.with_id(id)]
    older = [*store.files.numbered(numbers).values(), *drafts, *disputed]
    found: list[InboxItem] = []
    listed: set[str] = set()
    for position, memory in enumerate([*newest, *older]):
        if (
            memory.id in listed
            or (store.config.vaults[memory.vault].read_only and not is_held(memory))
            or not (visibility.sees(memory) and caller.covers(memory))
        ):
            continue
        listed.add(memory.id)
        if item := next(
            review_items_of(caller, memory, uses, compare=position < len(newest)), None
        ):
            found.append(item)
            listed.update(other.id for other in item.others if item.kind == "conflict")
    return sorted(found, key=lambda item: REVIEW_KINDS.index(item.kind)), is_whole


def review_items_of(
    caller: Caller, memory: Memory, uses: dict[str, str], *, compare: bool = True
) -> Iterator[InboxItem]:
    """Yield a memory's review items, most urgent first."""
    if memory.state == "draft":
        would_replace = [
            *predecessors_to_be(caller.store.files, memory),
            *key_holders(caller, memory),
        ]
        reason = memory.text("review") or "It is a draft."
        yield InboxItem("pending", memory, reason, list({m.id: m for m in would_replace}.values()))
    elif memory.state == "current":
        yield from _items_of_current(caller, memory, uses, compare)


def _items_of_current(
    caller: Caller, memory: Memory, uses: dict[str, str], compare: bool
) -> Iterator[InboxItem]:
    for proposal in memory.entries("disputed"):
        by, id = as_text(proposal.get("by")), as_text(proposal.get("replace_with"))
        successors = (
            [m for m in caller.store.files.with_id(id) if m.state == "current"] if id else []
        )
        wish = f"replace it with {id}" if id else "forget it"
        yield InboxItem("pending", memory, f"{by} asks to {wish}.", successors[:1])
    if contradicting := rivals(caller, memory):
        yield InboxItem("conflict", memory, "These disagree, and none comes first.", contradicting)
    if compare:
        yield from _items_by_similarity(caller, memory)
    for old in possibly_corrected(caller, memory):
        yield InboxItem("correction", memory, _MAY_CORRECT, [old])
    if reason := disputes_of(caller, memory).reason:
        yield InboxItem("disputed", memory, reason)
    if paths := memory.watched and changed_paths(in_project_of(caller, memory), memory):
        yield InboxItem(
            "stale", memory, f"It watches {', '.join(paths[:3])}, since changed or gone."
        )
    if gone := gone_from(caller, memory):
        names, commits = ", ".join(described(gone)[:3]), " and ".join(commits_of(gone)[:2])
        how = f"renamed or deleted in {commits}" if commits else "since renamed or deleted"
        yield InboxItem("stale", memory, f"It names {names}, {how}.")
    if is_due(memory, now()):
        yield InboxItem("stale", memory, "Its review date has passed.")
    if is_unused(memory, uses):
        yield InboxItem("unused", memory, f"Nobody has recalled it here for {UNUSED.days} days.")


def is_unused(memory: Memory, uses: dict[str, str]) -> bool:
    """Whether a memory has been neither recalled nor changed for `UNUSED`, by the audit log."""
    touched = last_touched(memory)
    seen = [uses.get("", "9"), uses.get(memory.id, ""), format_time(touched) if touched else ""]
    return max(seen) < format_time(now() - UNUSED)


def possibly_corrected(caller: Caller, memory: Memory) -> Iterator[Memory]:
    """Yield each older memory that the index says `memory` may correct."""
    files, scope = caller.store.files, memory.scope
    ids = possibly_corrected_by(
        caller.store.database, [m.id for m in [memory, *history(files, memory)]]
    )
    project = caller.project_of(scope.project) if ids and scope.project else None
    there = replace(caller, project=project, folder=scope.module or "")
    for old in (old for id in ids for old in files.with_id(id)):
        is_likely = caller.same_location(memory, old) and memory in corrections_of(there, old)
        if is_likely or memory in possible_replacements(there, old):
            yield old


def _items_by_similarity(caller: Caller, memory: Memory) -> Iterator[InboxItem]:
    """Search for older memories that `memory` may correct or duplicate, and yield review items.

    Newer memories are skipped, so that each pair appears once.
    """
    project = memory.scope.project
    there = replace(caller, project=caller.project_of(project) if project else None)
    embeddings = embeddings_at(caller.store.database, memory)
    for other, relation in find_related(there, memory, embeddings):
        is_older = (str(other.affirmed or ""), other.id) < (str(memory.affirmed or ""), memory.id)
        is_exception = (
            relation == "corrects"
            and other.id not in memory.ids("overrides")
            and not other.scope.project
            and bool(project)
        )
        if (
            are_kept_apart(memory, other)
            or not is_older
            or not (
                caller.same_location(memory, other) or (is_exception and memory.vault == PERSONAL)
            )
        ):
            continue
        if relation == "corrects" and not may_follow(there, other, memory):
            continue
        if relation == "corrects" or differ_as_code(memory.content, other.content):
            yield InboxItem("correction", memory, _MAY_CORRECT, [other])
        elif relation == "same" or (
            relation == "restates" and _adds_nothing(caller, memory, other)
        ):
            yield InboxItem("duplicate", memory, "It may repeat an older memory.", [other])


def _adds_nothing(caller: Caller, memory: Memory, other: Memory) -> bool:
    """Most memories that are merely close both hold, and are left to the curator."""
    similarity = partial(closeness, caller, memory, other)
    pairs = (memory.content, other.content), (other.content, memory.content)
    return any(adds_nothing_to(*pair, similarity) for pair in pairs)
