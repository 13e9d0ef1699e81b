"""`remember`, from the request to the answer."""

from carnet.model.memory import Memory
from carnet.project.caller import Caller, mention
from carnet.recall.compare import Relation
from carnet.remember.consolidate import beside, consolidate
from carnet.remember.placement import Placement
from carnet.remember.related import find_related
from carnet.remember.request import Request, compose
from carnet.results import Remembered

_MOST_RELATED = 3


def remember(caller: Caller, request: Request) -> Remembered:
    store = caller.store
    new = compose(caller, request, Placement(store.files))
    embeddings = store.embeddings_for([new])
    close = find_related(caller, new, embeddings)
    same = [memory for memory, relation in close if relation == "same"]
    with store.writing():
        plan = consolidate(caller, new, dated=bool(request.date), same=same)
        store.save(plan.changes, caller.actor, embeddings)
    settled = {memory.id for memory in [plan.memory, *plan.superseded]}
    related = [pair for pair in close if pair[0].id not in settled][:_MOST_RELATED]
    entry = caller.entry(plan.memory)
    return Remembered(
        status="duplicate" if plan.repeated else "superseded" if plan.superseded else "created",
        id=entry.id,
        path=entry.path,
        superseded=[memory.id for memory in plan.superseded],
        related=[mention(memory) for memory, _ in related],
        type=entry.type,
        scope=entry.scope,
        project=entry.project,
        module=entry.module,
        vault=entry.vault,
        notes=[*plan.notes, *_advice(caller, plan.memory, related)],
    )


def _advice(caller: Caller, kept: Memory, related: list[tuple[Memory, Relation]]) -> list[str]:
    return [
        f"If this replaces {memory.id}, remember the same text again with replaces={memory.id} "
        f"(--replaces {memory.id}). That leaves no second copy."
        for memory, relation in related
        if relation in ("corrects", "restates")
        and kept.state == "current"
        and beside(caller, kept, memory)
    ][:1]
