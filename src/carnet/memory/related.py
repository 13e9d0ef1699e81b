"""Finding similar memories: duplicates, likely corrections and possible replacements.

When `remember` asks whether a new memory replaces an older one, the newer file records the
question. It is open until the two are marked distinct, or one replaces the other or is forgotten.
Until then the older is never shown without the newer.
"""

from dataclasses import replace

from carnet.memory.lineage import latest
from carnet.model.memory import Memory
from carnet.model.sameness import Relation, compare
from carnet.projects.caller import Caller
from carnet.projects.staleness import is_on_unmerged_branch
from carnet.store.index.corrections import TOGETHER_SECONDS
from carnet.store.index.files import MAY_BE_REPLACED_BY, MAY_REPLACE
from carnet.store.index.queries import vector_of
from carnet.store.index.search import similarity_of
from carnet.store.index.sections import Embeddings, passages

_NEIGHBOURS = 8
_ORDER: tuple[Relation, ...] = ("same", "corrects", "restates", "sibling")


def likely_corrections(caller: Caller, memories: list[Memory]) -> list[list[Memory]]:
    """For each memory, return up to three others that seem to correct it, newest first."""
    found = []
    for memory, linked in zip(memories, caller.store.correcting(memories), strict=True):
        newer = [
            m for m in linked if caller.visibility().sees(m) or caller.same_location(m, memory)
        ]
        newer = [other for other in newer if may_follow(caller, memory, other)]
        found.append(sorted(newer, key=lambda other: str(other.affirmed), reverse=True)[:3])
    return found


def corrections_of(caller: Caller, memory: Memory) -> list[Memory]:
    return likely_corrections(caller, [memory])[0]


def may_follow(caller: Caller, old: Memory, new: Memory) -> bool:
    """Whether `new` is later than `old` and could replace it."""
    is_later = bool(old.affirmed and new.affirmed and old.affirmed < new.affirmed)
    return is_later and could_replace(caller, old, new)


def could_replace(caller: Caller, old: Memory, new: Memory, *, was_asked: bool = False) -> bool:
    """Whether scopes, keys and `distinct_from` marks allow `new` to correct `old`."""
    is_narrower = bool(new.scope.project) and (
        not old.scope.project
        or (
            caller.is_own_project(old.scope)
            and not old.scope.module
            and caller.is_inside(new.scope.module or "")
        )
    )
    return (
        old.state == new.state == "current"
        and old.machine == new.machine
        and (caller.same_scope(old.scope, new.scope) or (is_narrower and not caller.binds(old)))
        # The values of one key are put in order by precedence, not by age.
        and not (old.key and new.key)
        and not are_kept_apart(old, new)
        and (was_asked or not _came_together(old, new))
        and (
            old.text("on_branch") == new.text("on_branch") or not is_on_unmerged_branch(caller, new)
        )
    )


def are_kept_apart(one: Memory, other: Memory) -> bool:
    """Whether two memories are marked as distinct facts, by `distinct_from` or by their keys."""
    if one.key and other.key and one.key != other.key:
        return True
    return one.id in other.ids("distinct_from") or other.id in one.ids("distinct_from")


def closeness(caller: Caller, one: Memory, other: Memory) -> float | None:
    """Return the similarity of two memories' indexed vectors, without loading the model."""
    return similarity_of(*(vector_of(caller.store.database, memory) for memory in (one, other)))


def _came_together(old: Memory, new: Memory) -> bool:
    """Whether two memories came from one file, or at one time from one source or import."""
    is_one_source = bool(old.sources) and old.sources == new.sources
    is_import = all(m.fields.get("imported") or m.text("imported_from") for m in (old, new))
    gap = (new.date - old.date).total_seconds() if old.date and new.date else 0
    is_one_go = abs(gap) < TOGETHER_SECONDS and (is_one_source or is_import)
    return is_one_go or (is_one_source and old.is_excerpt and new.is_excerpt)


def possible_replacements(caller: Caller, memory: Memory) -> list[Memory]:
    """Return the visible memories that may replace this one and await a decision, newest first."""
    if memory.state != "current":
        return []
    files = caller.store.files
    asked = files.linking_to(memory.id, MAY_REPLACE)
    asked += [newer for id in memory.ids(MAY_BE_REPLACED_BY) for newer in files.with_id(id)]
    # The question passes to whatever has replaced the memory that raised it.
    found = {
        newer.id: newer
        for first in asked
        if not are_kept_apart(first, memory)
        for newer in latest(files, first)
        if newer.id != memory.id
        and memory.id not in newer.ids("overrides")
        and (caller.visibility().sees(newer) or caller.same_location(newer, memory))
        and could_replace(caller, memory, newer, was_asked=True)
    }
    return sorted(found.values(), key=lambda newer: str(newer.date), reverse=True)


def find_related(
    caller: Caller, memory: Memory, embeddings: Embeddings
) -> list[tuple[Memory, Relation]]:
    """Return the current memories similar to `memory`, each with how the two are related.

    Duplicates come first, then corrections. `corrects` means that the one written or confirmed
    later likely corrects the other. `memory` need not be stored yet.
    """
    opening = next(iter(passages(memory)), "")
    stored = embeddings.get(opening)
    # The memory may have been filed under a project that the caller is not in.
    visibility = caller.visibility()
    if visibility.projects is not None and (project := memory.scope.project):
        visibility = replace(
            visibility, projects=visibility.projects | set(caller.project_of(project).folders)
        )
    found = [
        (other, _relation(memory, other, similarity))
        for other, similarity in caller.store.search.neighbours(
            opening, visibility, stored, _NEIGHBOURS
        )
        if (other.vault, other.id) != (memory.vault, memory.id)
    ]
    related = [pair for pair in found if pair[1] != "unrelated"]
    return sorted(related, key=lambda pair: _ORDER.index(pair[1]))


def _relation(memory: Memory, other: Memory, similarity: float | None) -> Relation:
    is_older = memory.affirmed and other.affirmed and memory.affirmed < other.affirmed
    older, newer = (memory, other) if is_older else (other, memory)
    relation = compare(older.content, newer.content, similarity)
    return "sibling" if relation != "unrelated" and are_kept_apart(memory, other) else relation
