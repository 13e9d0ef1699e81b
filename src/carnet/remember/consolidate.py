"""How a new memory relates to those there: a repeat, a correction, or a late report of the past."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from carnet.errors import CarnetError
from carnet.model import frontmatter
from carnet.model.frontmatter import Fields
from carnet.model.memory import Memory
from carnet.model.text import one_line
from carnet.project.caller import Caller
from carnet.recall.lineage import latest
from carnet.store import Change


@dataclass(frozen=True)
class Plan:
    memory: Memory
    """The one that holds the text once the changes are saved."""
    repeated: bool = False
    superseded: list[Memory] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def consolidate(caller: Caller, new: Memory, *, dated: bool, same: Sequence[Memory] = ()) -> Plan:
    """Call it with the lock held. Only a memory that was `dated` by its author can be backdated."""
    store = caller.store
    replaced = [caller.find(id) for id in new.ids("supersedes")]
    versions = (
        [m for m in store.files.with_key(new.key) if beside(caller, new, m)] if new.key else []
    )
    holders = [memory for memory in versions if memory.state == "current"]
    if dated and not replaced and any(_is_later(memory, new) for memory in holders):
        return _as_history(caller, new, versions)

    copy = _copy_of(caller, new, same)
    for memory in replaced:
        if memory.state != "current" and not (copy and memory.id in copy.ids("supersedes")):
            raise _no_longer_current(caller, memory)
    losers = {m.id: m for m in replaced + holders if m.state == "current"}
    if copy:
        losers.pop(copy.id, None)
        return _onto_copy(caller, new, copy, list(losers.values()))
    if losers:
        new = replace(new, fields=new.fields | {"supersedes": list(losers)})
    changes = [*creation(caller, new), *retirements(caller, list(losers.values()))]
    return Plan(new, superseded=list(losers.values()), changes=changes)


def beside(caller: Caller, one: Memory, other: Memory) -> bool:
    """Whether two memories are in one vault and scope, and for the same machines."""
    return (one.vault, one.machine) == (other.vault, other.machine) and caller.same_scope(
        one.scope, other.scope
    )


def creation(caller: Caller, memory: Memory, verb: str = "Creation") -> list[Change]:
    text = frontmatter.render(memory.fields, memory.body)
    return [
        *caller.project_changes(memory.vault, memory.scope),
        Change(memory.vault, memory.path, text, verb, memory.id),
    ]


def retirements(caller: Caller, memories: list[Memory]) -> list[Change]:
    return [caller.store.revision(m, "Deprecation", {"status": "deprecated"}) for m in memories]


def _copy_of(caller: Caller, new: Memory, same: Sequence[Memory]) -> Memory | None:
    files = caller.store.files
    # Those judged the same were found before the lock was taken, and may have changed since.
    unchanged = [m for old in same if (m := files.at(old.vault, old.path)) and m.body == old.body]
    for memory in [*files.with_text(new.body), *unchanged]:
        if memory.state != "current" or not beside(caller, new, memory):
            continue
        corrects_it = memory.id in new.ids("supersedes") or (new.key and new.key == memory.key)
        # A correction may be about nothing but a capital letter.
        if corrects_it and one_line(memory.content) != one_line(new.body):
            continue
        if not new.key or memory.key in (None, new.key):
            return memory
    return None


def _onto_copy(caller: Caller, new: Memory, copy: Memory, losers: list[Memory]) -> Plan:
    """The text is there already, so that memory takes on the key and the corrections."""
    fields: Fields = {"key": new.key} if new.key and not copy.key else {}
    if losers:
        fields["supersedes"] = [*copy.ids("supersedes"), *(memory.id for memory in losers)]
    changes = [caller.store.revision(copy, "Update", fields)] if fields else []
    return Plan(copy, not losers, losers, [*changes, *retirements(caller, losers)])


def _as_history(caller: Caller, new: Memory, versions: list[Memory]) -> Plan:
    """Slot a backdated value of a key in between the values before and after it."""
    versions = [m for m in versions if m.status != "draft"]
    for memory in versions:
        if memory.state != "forgotten" and one_line(memory.content) == one_line(new.body):
            same_spell = memory.date == new.date or memory.state == "current"
            if same_spell:
                return Plan(memory, repeated=True)
    dated = sorted((m for m in versions if m.date), key=lambda memory: str(memory.date))
    after = next(memory for memory in dated if _is_later(memory, new))
    before = [memory.id for memory in dated if not _is_later(memory, new)][-1:]
    fields = {"status": "deprecated"} | ({"supersedes": before} if before else {})
    new = replace(new, fields=new.fields | fields)
    link = {"supersedes": [*after.ids("supersedes"), new.id]}
    return Plan(
        new,
        changes=[*creation(caller, new), caller.store.revision(after, "Update", link)],
        notes=[f"It is kept as history, because {after.id} gives a later value of that key."],
    )


def _is_later(memory: Memory, than: Memory) -> bool:
    return bool(memory.date and than.date and memory.date > than.date)


def _no_longer_current(caller: Caller, memory: Memory) -> CarnetError:
    current = [newer.id for newer in latest(caller.store.files, memory)]
    remedy = f"Replace {current[0]} instead." if current else "Remember the text without it."
    return CarnetError("outdated", f"{memory.id} is {memory.state}, not current. {remedy}")
