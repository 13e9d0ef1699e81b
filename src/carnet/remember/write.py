"""`remember`, from the request to the answer."""

from carnet.project.caller import Caller
from carnet.remember.consolidate import consolidate
from carnet.remember.placement import Placement
from carnet.remember.request import Request, compose
from carnet.results import Remembered


def remember(caller: Caller, request: Request) -> Remembered:
    store = caller.store
    new = compose(caller, request, Placement(store.files))
    embeddings = store.embeddings_for([new])
    with store.writing():
        plan = consolidate(caller, new, dated=bool(request.date))
        store.save(plan.changes, caller.actor, embeddings)
    entry = caller.entry(plan.memory)
    return Remembered(
        status="duplicate" if plan.repeated else "superseded" if plan.superseded else "created",
        id=entry.id,
        path=entry.path,
        superseded=[memory.id for memory in plan.superseded],
        related=[],
        type=entry.type,
        scope=entry.scope,
        project=entry.project,
        module=entry.module,
        vault=entry.vault,
        notes=plan.notes,
    )
