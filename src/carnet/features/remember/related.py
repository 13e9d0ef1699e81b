"""The memories that a new one may repeat, correct or sit beside."""

from dataclasses import replace

from carnet.domain.memory import Memory
from carnet.features.projects.caller import Caller
from carnet.features.recall.compare import Relation, compare
from carnet.features.recall.suspects import are_kept_apart
from carnet.storage.index.sections import Embeddings, passages

_NEIGHBOURS = 8
_ORDER: tuple[Relation, ...] = ("same", "corrects", "restates", "sibling")


def find_related(
    caller: Caller, memory: Memory, embeddings: Embeddings
) -> list[tuple[Memory, Relation]]:
    """The current memories close to this one, stored or not: repeats, then likely corrections.

    `corrects` means that the later affirmed of the two likely corrects the other.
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
        (other, _relation(memory, other, cosine))
        for other, cosine in caller.store.search.neighbours(
            opening, visibility, stored, _NEIGHBOURS
        )
        if (other.vault, other.id) != (memory.vault, memory.id)
    ]
    related = [pair for pair in found if pair[1] != "unrelated"]
    return sorted(related, key=lambda pair: _ORDER.index(pair[1]))


def _relation(memory: Memory, other: Memory, cosine: float | None) -> Relation:
    is_older = memory.affirmed and other.affirmed and memory.affirmed < other.affirmed
    older, newer = (memory, other) if is_older else (other, memory)
    relation = compare(older.content, newer.content, cosine)
    return "sibling" if relation != "unrelated" and are_kept_apart(memory, other) else relation
