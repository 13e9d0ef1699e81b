"""Following corrections forwards and backwards, from a match to the memory that holds now."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import islice

from carnet.memory.earlier_wordings import Wordings
from carnet.model.fields import as_text
from carnet.model.layout import PERSONAL
from carnet.model.memory import Memory
from carnet.projects.caller import Caller
from carnet.store.index.files import Files, Visibility
from carnet.store.index.search import Hit, cosine

_MOST_ANCESTORS = 20


def successors(files: Files, memory: Memory) -> list[Memory]:
    """Return a memory's corrections, even forgotten ones: forgetting does not undo them."""
    newer = files.linking_to(memory.id, "supersedes") if memory.state != "current" else []
    return [m for m in newer if m.vault == memory.vault and m.status != "draft"]


def predecessors(files: Files, memory: Memory) -> list[Memory]:
    older = (m for id in memory.ids("supersedes") for m in files.with_id(id))
    return [m for m in older if m.vault == memory.vault and m.state != "current"]


def predecessors_to_be(files: Files, draft: Memory) -> list[Memory]:
    older = (m for id in draft.ids("supersedes") for m in files.with_id(id))
    return [m for m in older if m.vault == draft.vault and m.state == "current"]


def forks(files: Files, memory: Memory) -> list[Memory]:
    """Return other current memories with a common ancestor, as edits on two machines leave."""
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


def valid_at(files: Files, wordings: Wordings, memory: Memory, moment: datetime) -> list[Memory]:
    """The versions of this memory that held at some moment, in the words that they had then."""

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
    """The decisions and dead ends that were remembered from a handoff."""
    sources = [f"handoff:{as_text(packet.get('id'))}" for packet in handoff.entries("packet")]
    found = (m for source in sources for m in files.quoting(source) if source in m.sources)
    return [memory for memory in found if memory.vault == handoff.vault]


@dataclass
class Finding:
    memory: Memory
    hit: Hit
    """The search hit: on this memory, or on another that led to it."""
    flags: list[str] = field(default_factory=list)
    replaced: Memory | None = None

    @property
    def key(self) -> tuple[str, str]:
        return self.memory.vault, self.memory.id

    def cosine(self, other: "Finding") -> float | None:
        are_own = all(f.hit.memory.id == f.memory.id for f in (self, other))
        return cosine(self.hit.vector, other.hit.vector) if are_own else None


def follow_corrections(
    caller: Caller,
    hits: list[Hit],
    visibility: Visibility,
    wordings: Wordings,
    *,
    history: bool,
    as_of: datetime | None,
) -> list[Finding]:
    files = caller.store.files
    findings: dict[tuple[str, str], Finding] = {}
    own = {(hit.memory.vault, hit.memory.id): hit for hit in hits}
    for hit in hits:
        versions = (
            valid_at(files, wordings, hit.memory, as_of) if as_of else latest(files, hit.memory)
        )
        if history and not as_of:
            versions.append(hit.memory)
        for memory in filter(visibility.sees, versions):
            key = (memory.vault, memory.id)
            finding = findings.setdefault(key, Finding(memory, own.get(key, hit)))
            if hit.match.strength == "strong" and finding.hit.match.strength != "strong":
                finding.hit = replace(finding.hit, match=hit.match)
            if memory.id != hit.memory.id and not (history or as_of):
                finding.replaced = finding.replaced or hit.memory
    return list(findings.values())
