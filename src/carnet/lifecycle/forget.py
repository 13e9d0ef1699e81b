"""Forgetting and restoring. The file stays, and says which of the two happened last."""

from collections.abc import Sequence

from carnet.errors import CarnetError
from carnet.model.dates import format_time, now
from carnet.model.frontmatter import Fields
from carnet.model.memory import Memory
from carnet.project.caller import Caller
from carnet.results import Changed
from carnet.store import Change


def forget(caller: Caller, ids: Sequence[str]) -> Changed:
    if not ids:
        raise CarnetError("invalid", "Give the id of a memory to forget.")
    with caller.store.writing():
        memories = list({memory.id: memory for memory in map(caller.find, ids)}.values())
        changes = [forgetting(caller, m) for m in memories if m.state != "forgotten"]
        caller.store.save(changes, caller.actor)
    return changed(caller, "forgotten", memories)


def restore(caller: Caller, id: str) -> Changed:
    with caller.store.writing():
        memory = caller.find(id)
        if memory.state != "forgotten":
            raise CarnetError(
                "invalid", f"{memory.id} is {memory.state}, not forgotten: nothing to restore."
            )
        fields = {"forgotten": _mark(caller, memory) | {"restored": True}}
        caller.store.save([caller.store.revision(memory, "Restore", fields)], caller.actor)
    return changed(caller, "restored", [memory])


def forgetting(caller: Caller, memory: Memory) -> Change:
    return caller.store.revision(memory, "Forget", {"forgotten": _mark(caller, memory)})


def changed(caller: Caller, status: str, memories: Sequence[Memory], *notes: str) -> Changed:
    return Changed(
        status=status,
        ids=[memory.id for memory in memories],
        paths=[caller.store.path_of(memory) for memory in memories],
        notes=list(notes),
    )


def _mark(caller: Caller, memory: Memory) -> Fields:
    """The count lets machines agree on the last forget or restore without trusting clocks."""
    return {"count": memory.times_marked + 1, "by": caller.actor, "at": format_time(now())}
