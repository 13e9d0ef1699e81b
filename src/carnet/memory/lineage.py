"""A memory's versions: those that it replaced, those that replaced it, and its earlier wordings."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache
from itertools import islice

from carnet.model.fields import as_text
from carnet.model.layout import PERSONAL
from carnet.model.memory import Memory, time_of
from carnet.model.sameness import is_rewording
from carnet.store import consent
from carnet.store.index.files import Files
from carnet.store.store import Store
from carnet.store.vault import journal
from carnet.store.vault.history import (
    Revision,
    as_memory,
    named_id,
    read_versions,
    revisions,
    revisions_of,
)
from carnet.text.dates import now
from carnet.text.ids import derived_id
from carnet.text.secrets import find_secret
from carnet.text.terms import query_terms, terms

_MOST_ANCESTORS = 20

# A question about the past searches only this many recent edits for removed words.
_MOST_SEARCHED = 2000


def successors(files: Files, memory: Memory) -> list[Memory]:
    """Return the memories that directly replaced this one, even if they were forgotten since."""
    newer = files.linking_to(memory.id, "supersedes") if memory.state != "current" else []
    return [m for m in newer if m.vault == memory.vault and m.status != "draft"]


def predecessors(files: Files, memory: Memory) -> list[Memory]:
    """Return the memories that this one has directly replaced."""
    older = (m for id in memory.ids("supersedes") for m in files.with_id(id))
    return [m for m in older if m.vault == memory.vault and m.state != "current"]


def predecessors_to_be(files: Files, draft: Memory) -> list[Memory]:
    """Return the memories that a draft will replace if it is approved."""
    older = (m for id in draft.ids("supersedes") for m in files.with_id(id))
    return [m for m in older if m.vault == draft.vault and m.state == "current"]


def forks(files: Files, memory: Memory) -> list[Memory]:
    """Return the other current memories that descend from the same earlier version as this one.

    Such forks arise when two machines correct or edit the same memory.
    """
    roots = list(islice(_reach(files, memory, predecessors), _MOST_ANCESTORS))
    branches = [variant for root in roots for variant in variants(files, root)]
    # An imported decision record may well be replaced by two.
    if "imported" not in memory.fields:
        branches += [newer for root in roots for newer in successors(files, root)]
    own = {root.id for root in roots}
    tips = (tip for branch in branches if branch.id not in own for tip in latest(files, branch))
    return [tip for tip in tips if tip.id != memory.id]


def latest(files: Files, memory: Memory) -> list[Memory]:
    """Return a memory's current versions. Two machines may each have corrected it."""
    if memory.state == "current":
        return [memory]
    return [m for m in _reach(files, memory, successors) if m.state == "current"]


def history(files: Files, memory: Memory) -> list[Memory]:
    """Return the memories that this one replaced, directly or not, newest first."""
    older = [m for m in _reach(files, memory, predecessors) if m.state == "outdated"]
    return sorted((m for m in older if m.id != memory.id), key=lambda m: str(m.date))[::-1]


def overriders(files: Files, memory: Memory) -> list[Memory]:
    """Return the memories, in any scope, that override this memory or one that it replaced."""
    versions = islice(_reach(files, memory, predecessors), _MOST_ANCESTORS)
    found = (other for version in versions for other in files.overriding(version.id))
    return [other for other in found if other.vault in (memory.vault, PERSONAL)]


def valid_at(files: Files, wordings: "Wordings", memory: Memory, moment: datetime) -> list[Memory]:
    """Return the versions of a memory that were valid at `moment`, with the text they had then."""

    def had_begun(version: Memory) -> bool:
        date = wordings.at(version, moment).date
        return date is None or date <= moment

    versions = _reach(files, memory, successors if had_begun(memory) else predecessors)
    return [
        wordings.at(version, moment)
        for version in versions
        if version.state in ("current", "outdated")
        and had_begun(version)
        and not any(map(had_begun, successors(files, version)))
    ]


def _reach(
    files: Files, start: Memory, step: Callable[[Files, Memory], list[Memory]]
) -> Iterator[Memory]:
    seen, waiting = {start.id}, [start]
    while waiting:
        memory = waiting.pop()
        yield memory
        further = [m for m in step(files, memory) if m.id not in seen]
        seen.update(m.id for m in further)
        waiting += further


def variants(files: Files, memory: Memory) -> list[Memory]:
    """Return a memory's conflict copies, which edits on different machines leave."""
    original = next(iter(memory.ids("conflict_of")), memory.id)
    found = files.linking_to(original, "conflict_of")
    found += files.with_id(original) if original != memory.id else []
    return [other for other in found if other.vault == memory.vault]


def drawn_from(files: Files, handoff: Memory) -> list[Memory]:
    """Return the memories that were saved from a handoff's decisions and dead ends."""
    sources = [f"handoff:{as_text(packet.get('id'))}" for packet in handoff.entries("packet")]
    found = (m for source in sources for m in files.quoting(source) if source in m.sources)
    return [memory for memory in found if memory.vault == handoff.vault]


@dataclass(frozen=True)
class Wording:
    """An earlier text of a memory that was edited in place."""

    memory: Memory
    """The memory as it was then, marked as outdated."""
    until: datetime


def dated_end(old: Memory, newer: Memory) -> datetime | None:
    """Return when an edited memory's old text stopped being true, or None if that is unknown.

    It is known only if the edit from `old` to `newer` changed the memory's date, and was no undo.
    """
    made = [time_of(entry.get("at")) for m in (old, newer) for entry in m.entries("generated")[:1]]
    is_undo = len(made) == 2 and made[0] and made[1] and made[1] < made[0]
    return newer.date if old.date and newer.date != old.date and not is_undo else None


class Wordings:
    """Reads the earlier texts of edited memories from git, except those agents may not see.

    It caches each vault's git log, so use one instance for one request.
    """

    def __init__(self, store: Store, only: Memory | None = None) -> None:
        """Prepare to read the whole git log, or with `only`, just that memory's part of it."""
        self._store = store
        self._only = only
        self._log = cache(self._log_of)
        self._uncommitted = cache(self._uncommitted_in)
        self._known: dict[tuple[str, str], list[Wording]] = {}

    def before(self, memory: Memory) -> list[Wording]:
        """Return a memory's earlier wordings, newest first."""
        if (memory.vault, memory.id) not in self._known:
            self._known[memory.vault, memory.id] = list(self._before(memory))
        return self._known[memory.vault, memory.id]

    def at(self, memory: Memory, moment: datetime) -> Memory:
        """Return the memory as it was worded at `moment`, or else in its first wording."""
        for wording in self.before(memory):
            if wording.until <= moment:
                break
            if not is_rewording(wording.memory.content, memory.content):
                memory = wording.memory
        return memory

    def as_stored(self, memory: Memory, moment: datetime) -> Memory:
        """Return the memory with the text and the card that its file had at `moment`."""
        versions = [own for own in self._versions(memory, memory.vault) if self._may_show(own[0])]
        earlier = [old for old, at in versions if at <= moment] or [old for old, _ in versions[-1:]]
        return replace(earlier[0], path=memory.path) if earlier else memory

    def matching(self, question: str) -> list[Memory]:
        """Return the memories whose earlier, unindexed wording had most of a question's words."""
        asked = set(query_terms(question))
        found: dict[tuple[str, str], Memory] = {}
        for name, vault in self._store.vaults.items():
            edits = [(r.path, r.before) for r in self._log(name) if r.before and r.after]
            committed = (old for old, _, _ in read_versions(vault, edits[:_MOST_SEARCHED]))
            for old in [*self._uncommitted(name), *committed]:
                shared = asked.intersection(terms(old.content[:20_000]))
                if 2 * len(shared) > len(asked) and self._may_show(old):
                    present = (
                        m for m in self._store.files.with_id(old.id) if name in (m.vault, PERSONAL)
                    )
                    found |= {(m.vault, m.id): m for m in present if m.content != old.content}
        return [memory for memory in found.values() if memory.state in ("current", "outdated")]

    def _before(self, memory: Memory) -> Iterator[Wording]:
        newer, ended = memory, now()
        # A memory that was moved to a shared vault has its history in the personal vault.
        vaults = dict.fromkeys([memory.vault, PERSONAL])
        for old, began in (found for vault in vaults for found in self._versions(memory, vault)):
            if old.content != newer.content and self._may_show(old):
                until = dated_end(old, newer) or ended
                outdated = old.fields | {"status": "deprecated"}
                yield Wording(
                    replace(old, vault=memory.vault, path=memory.path, fields=outdated), until
                )
                newer = old
            ended = began

    def _versions(self, memory: Memory, vault: str) -> list[tuple[Memory, datetime]]:
        """Return a memory's versions in a vault, newest first, each with its write time."""
        written = {
            (r.path, r.after): r.at
            for r in self._log(vault)
            if r.after
            and (r.path == memory.path or memory.id == (named_id(r.path) or derived_id(r.path)))
        }
        committed = read_versions(self._store.vaults[vault], list(written))
        versions = [(old, now()) for old in self._uncommitted(vault)]
        versions += [(old, written[old.path, blob]) for old, blob, _ in committed]
        return [(old, at) for old, at in versions if old.id == memory.id]

    def _log_of(self, vault: str) -> list[Revision]:
        git = self._store.vaults[vault].git
        if self._only:
            return revisions_of(git, self._only)
        return [r for r in revisions(git, "HEAD", kinds="AM") if r.is_note]

    def _uncommitted_in(self, vault: str) -> list[Memory]:
        with suppress(FileNotFoundError):
            held = journal.pending(self._store.vaults[vault]).versions.items()
            edited = ((path, data) for path, texts in held if texts[1:] for data in texts[::-1])
            return [old for path, data in edited if (old := as_memory(vault, path, data))]
        return []

    def _may_show(self, old: Memory) -> bool:
        return (
            old.state in ("current", "outdated")
            and not consent.doubts(old, self._store.arrival_policy(old.vault))
            and not find_secret(old.content)
        )
