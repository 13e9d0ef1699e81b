"""Moving a memory to another scope, topic or vault. It keeps its id."""

from dataclasses import replace

from carnet.errors import CarnetError
from carnet.lifecycle.forget import changed
from carnet.model.layout import Scope, checked_topic, topic_of
from carnet.model.memory import Memory
from carnet.project.caller import Caller
from carnet.recall.lineage import history
from carnet.remember.placement import Placement
from carnet.results import Changed
from carnet.store import Change


def move(
    caller: Caller,
    id: str,
    *,
    scope: str | None,
    module: str | None,
    topic: str | None,
    vault: str | None,
) -> Changed:
    if not (scope or module or topic or vault):
        raise CarnetError("invalid", "Say where to: give a scope, a module, a topic or a vault.")
    store = caller.store
    with store.writing():
        memory = caller.find(id)
        to_scope = caller.scope(scope, module) if scope or module else memory.scope
        to_vault = store.writable(vault or memory.vault)
        to_topic = checked_topic(topic) if topic else topic_of(memory.path, memory.id)
        if to_vault == memory.vault and caller.same_scope(memory.scope, to_scope):
            to_scope = memory.scope
            if to_topic == topic_of(memory.path, memory.id):
                return changed(caller, "unchanged", [memory])
        # Its history goes along, except to a vault whose readers were never shown it.
        past = history(store.files, memory) if to_vault == memory.vault else []
        moves = [(m, _moved(caller, m, to_vault, to_scope, to_topic)) for m in (memory, *past)]
        store.save(
            [*caller.project_changes(to_vault, to_scope), *_changes(caller, moves)], caller.actor
        )
    return changed(caller, "moved", [moves[0][1]])


def _moved(caller: Caller, memory: Memory, vault: str, scope: Scope, topic: str) -> Memory:
    path = Placement(caller.store.files).path(vault, scope, topic, memory.title, memory.id)
    return replace(memory, vault=vault, path=path)


def _changes(caller: Caller, moves: list[tuple[Memory, Memory]]) -> list[Change]:
    """New files first: a crash in between leaves a copy, never a loss."""
    moves = [(old, new) for old, new in moves if (old.vault, old.path) != (new.vault, new.path)]
    arrivals = [
        replace(caller.store.revision(old, "Move", {}), vault=new.vault, path=new.path)
        for old, new in moves
    ]
    return arrivals + [Change(old.vault, old.path, None, "Move", old.id) for old, _ in moves]
