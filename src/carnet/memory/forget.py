"""`forget` and `restore`, by id or for a whole tag or source.

A forgotten memory's file stays, and records whether it was last forgotten or restored.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from carnet.errors import CarnetError
from carnet.memory.filters import Filter
from carnet.memory.history import find_if_present, restorations, settle_deletions
from carnet.memory.requests import Selection
from carnet.memory.writes import dispute, forgetting, mark, protection
from carnet.model.fields import LISTS, as_text
from carnet.model.layout import PERSONAL
from carnet.model.memory import Memory, State
from carnet.model.origin import Shown
from carnet.model.results import Changed
from carnet.projects.caller import Caller
from carnet.store.index.files import Visibility
from carnet.text.plain import digest


def forget(caller: Caller, ids: Sequence[str]) -> Changed:
    with caller.store.saving():
        memories = find_all(caller, ids)
        changes, objections = [], []
        for memory in (m for m in memories if m.state != "forgotten"):
            if not (objection := protection(caller, memory)):
                changes.append(forgetting(caller, memory))
            elif memory.state == "current":
                changes.append(dispute(caller, memory, None))
                objections.append(f"{objection} It stays until the user approves.")
            else:
                raise CarnetError("policy", objection)
        caller.store.save(changes, caller.actor)
    left = (
        m for gone in memories for m in caller.store.files.with_id(gone.id) if m.vault != gone.vault
    )
    twins = [f"The vault {m.vault} has a copy of {m.id} too." for m in left if m.state == "current"]
    return changed(
        caller, "pending" if objections else "forgotten", memories, *[*objections, *twins][:5]
    )


def restore(caller: Caller, ids: Sequence[str]) -> Changed:
    """Restore memories that were forgotten, retired by the curator, or deleted."""
    with caller.store.writing():
        gone = [id for id in ids if not find_if_present(caller, id)]
        revived = restorations(caller, gone) if gone else []
        others = [id for id in ids if id not in gone]
        memories = find_all(caller, others) if others or not gone else []
        changes = list(revived)
        for memory in memories:
            if memory.state == "outdated" and memory.text("retired") and not memory.superseded:
                if reason := protection(caller, memory):
                    raise CarnetError("policy", reason)
                fields = dict.fromkeys(("status", "retired"))
                changes.append(caller.store.revision(memory, "Restore", fields))
                continue
            if memory.state != "forgotten":
                raise CarnetError(
                    "invalid",
                    f"{memory.id} is {memory.state}, not forgotten: nothing to restore. "
                    "`carnet undo` takes back an edit or a replacement.",
                )
            # A `forgotten` field with no author was added to the file by hand.
            by = next((as_text(entry.get("by")) for entry in memory.entries("forgotten")), "")
            if not by or by.startswith("human:") or protection(caller, memory):
                caller.origin.require_person(f"restore {memory.id}")
            fields = {"forgotten": mark(caller, memory) | {"restored": True}}
            changes.append(caller.store.revision(memory, "Restore", fields))
        caller.store.save(changes, caller.actor)
    back = (caller.store.files.at(change.vault, change.path) for change in revived)
    return changed(caller, "restored", [*memories, *filter(None, back)])


def planned(caller: Caller, memories: Sequence[Memory]) -> Changed:
    return replace(changed(caller, "planned", memories), memories=list(map(caller.entry, memories)))


def forget_project(caller: Caller, vault: str = PERSONAL, *, dry_run: bool = False) -> Changed:
    """Forget all that this project has in a vault."""
    visibility = Visibility(None, frozenset(caller.require_project().folders))
    files, vault = caller.store.files, caller.store.vault(vault).name
    found = [
        *files.seen(visibility),
        *files.seen(visibility, "outdated"),
        *files.seen(visibility, "draft"),
    ]
    found += [h for h in files.handoffs(visibility.projects) if h.state != "forgotten"]
    own = [memory for memory in found if memory.scope.project and memory.vault == vault]
    if dry_run:
        return planned(caller, own)
    return forget(caller, [m.id for m in own]) if own else changed(caller, "forgotten", [])


def version_of(memory: Memory) -> str:
    """Return a hash of what the dashboard shows of a memory, to detect a later change."""
    lists = [memory.values(field.key) for field in LISTS.values() if not field.is_searched]
    return digest(repr([memory.content, memory.title, memory.type, memory.state, *lists]))


def place_of(memory: Memory) -> str:
    return f"{memory.vault}/{memory.path}"


def require_as_shown(caller: Caller, shown: Shown) -> None:
    """Raise if a memory was changed or moved since the dashboard showed it, or is read-only."""
    for memory in find_all(caller, shown.ids):
        if any(shown.versions) and version_of(memory) not in shown.versions:
            raise CarnetError(
                "changed", f"{memory.id} was changed since you opened it, so nothing was saved."
            )
        if any(shown.places) and place_of(memory) not in shown.places:
            raise CarnetError(
                "changed", f"{memory.id} has been moved since you opened it. Look again."
            )
        caller.store.writable(memory.vault)


def find_all(caller: Caller, ids: Sequence[str]) -> list[Memory]:
    """Return the memory for each id. Raise if any is unknown, so that a typo changes nothing."""
    if not ids:
        raise CarnetError("invalid", "Give the id of a memory.")
    return list({memory.id: memory for memory in map(caller.find_here, ids)}.values())


def changed(caller: Caller, status: str, memories: Sequence[Memory], *notes: str) -> Changed:
    return Changed(
        status=status,
        ids=[memory.id for memory in memories],
        paths=[caller.store.path_of(memory) for memory in memories],
        notes=list(notes),
    )


def forget_all(caller: Caller, which: Selection) -> Changed:
    if which.deleted:
        return settle_deletions(caller, which.ids, restore=False, dry_run=which.dry_run)
    states: tuple[State, ...] = ("current", "outdated", "draft")
    return _apply(forget, caller, which, (*states, "forgotten") if which.with_forgotten else states)


def restore_all(caller: Caller, which: Selection) -> Changed:
    if which.deleted:
        return settle_deletions(caller, which.ids, restore=True, dry_run=which.dry_run)
    return _apply(restore, caller, which, ("forgotten",))


def _apply(
    change: Callable[[Caller, Sequence[str]], Changed],
    caller: Caller,
    which: Selection,
    states: tuple[State, ...],
) -> Changed:
    if not (which.is_filter or which.dry_run):
        return change(caller, which.ids)
    found = _selected(caller, which, states) if which.is_filter else find_all(caller, which.ids)
    return (
        planned(caller, found) if which.dry_run else change(caller, [memory.id for memory in found])
    )


def _selected(caller: Caller, which: Selection, states: tuple[State, ...]) -> list[Memory]:
    """Return the writable memories with the tag and the source, whichever are given."""
    visibility, store = caller.visibility(all_projects=True), caller.store
    found = [
        memory
        for state in states
        for memory in store.files.seen(visibility, state)
        if not store.config.vaults[memory.vault].read_only and caller.covers(memory)
    ]
    found = list(filter(Filter(tag=which.tag, source=which.source).test(caller), found))
    if not found:
        what = "forgotten memory" if states == ("forgotten",) else "memory"
        raise CarnetError("not_found", f"No {what} has that {'source' if which.source else 'tag'}.")
    return found
