"""Fitting a new memory in among the stored ones, as a repeat, a correction or a past value."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from carnet.errors import CarnetError
from carnet.memory.lineage import latest, overriders
from carnet.memory.precedence import rivals
from carnet.memory.writes import (
    confirmation,
    creation,
    dispute,
    draft_fields,
    objection,
    protection,
    retirements,
    supersession,
)
from carnet.model.layout import PERSONAL
from carnet.model.memory import Memory, is_title_of
from carnet.model.sameness import (
    is_identical,
    is_plain,
    is_same_fact,
    is_same_text,
    split_heading,
    subject_of,
)
from carnet.model.standing import is_by_a_person
from carnet.projects.caller import Caller
from carnet.projects.staleness import UNTIED
from carnet.store.changes import Change
from carnet.text.frontmatter import Fields
from carnet.text.kinds import infer_type


@dataclass(frozen=True)
class Plan:
    status: Literal["created", "duplicate", "superseded", "pending"]
    memory: Memory
    """The memory that holds the text once the changes are saved."""
    changes: list[Change] = field(default_factory=list)
    superseded: list[Memory] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def consolidate(
    caller: Caller, new: Memory, *, dated: bool, deadline: bool = False, same: Sequence[Memory] = ()
) -> Plan:
    """Plan how to store a new memory among the existing ones. Call with the write lock held.

    `dated` and `deadline` say whether its author chose its date and its review date.
    """
    held = objection(caller, new)
    replaced = [caller.find(id) for id in new.ids("supersedes")]
    holders = key_holders(caller, new)
    inherited = {id for memory in replaced for id in memory.ids("overrides")}
    wider = [caller.find(id) for id in new.ids("overrides") if id not in inherited]
    if dated and not (replaced or wider or held) and any(is_later(m, new) for m in holders):
        return _as_history(caller, new)

    copy = _copy_of(caller, new, same, "current")
    for memory in [*replaced, *wider]:
        if memory.state != "current" and not (copy and memory.id in copy.ids("supersedes")):
            raise _no_longer_current(caller, memory)
    # Correcting one side of a conflict also supersedes the other sides.
    sides = [m for old in replaced for m in rivals(caller, old) if caller.beside(new, m)]
    exceptions = _needless_exceptions(caller, new, replaced, wider)
    standing = {m.id: m for m in replaced + holders + sides + exceptions if m.state == "current"}
    losers = [memory for memory in standing.values() if not copy or memory.id != copy.id]
    vouched = [m for m in [*wider, *outranked(caller, new)] if m.is_human_verified]
    protected = next(filter(None, (protection(caller, m) for m in losers + vouched)), None)
    if copy and protected and losers and not vouched:
        changes = [dispute(caller, memory, copy) for memory in losers]
        return Plan("pending", copy, changes, notes=[protected])
    if copy and not protected:
        return _onto_copy(caller, new, copy, losers, deadline)
    if losers:
        new = replace(new, fields=new.fields | {"supersedes": [memory.id for memory in losers]})
    if reason := held or protected:
        return _as_draft(caller, new, reason)
    changes = [*creation(caller, new), *retirements(caller, losers)]
    return Plan("superseded" if losers else "created", new, changes, losers)


def _needless_exceptions(
    caller: Caller, new: Memory, replaced: list[Memory], wider: list[Memory]
) -> list[Memory]:
    """Return the overrides to retire: those in the new memory's scope, or with its text."""
    files = caller.store.files
    earlier = [m for old in wider for m in overriders(files, old) if caller.beside(new, m)]
    narrower = (m for old in replaced for m in overriders(files, old) if m.vault == new.vault)
    return earlier + [m for m in narrower if is_same_text(m.content, new.body)]


def key_holders(caller: Caller, memory: Memory, state: str = "current") -> list[Memory]:
    found = caller.store.files.with_key(memory.key, state) if memory.key else []
    return [other for other in found if other.id != memory.id and caller.beside(memory, other)]


def outranked(caller: Caller, new: Memory) -> list[Memory]:
    """Return the other values of its key, in a wider scope or other vault, that `new` outranks."""
    own, found = new.scope, []
    there = replace(caller, project=caller.project_of(own.project) if own.project else None)
    for old in caller.store.files.with_key(new.key, "current") if new.key else []:
        is_wider = f"{own.module}/".startswith(f"{old.scope.module}/") or not old.scope.module
        is_other = not caller.beside(new, old) and not is_same_text(old.content, new.body)
        if is_wider and is_other and old.id != new.id and there.visibility().sees(old):
            found.append(old)
    return found


def is_later(memory: Memory, than: Memory) -> bool:
    return bool(memory.date and than.date and memory.date > than.date)


def _copy_of(caller: Caller, new: Memory, same: Sequence[Memory], state: str) -> Memory | None:
    files = caller.store.files
    # The memories in `same` were found before the lock was taken, and may have changed since.
    unchanged = [m for old in same if (m := files.at(old.vault, old.path)) and m.body == old.body]
    headed = [memory for memory in files.with_fact(new.body) if is_same_fact(memory, new)]
    for memory in [*files.with_text(new.body), *unchanged, *headed]:
        if memory.state != state or not caller.beside(new, memory):
            continue
        corrects_it = memory.id in new.ids("supersedes") or (new.key and new.key == memory.key)
        # A correction may change only capitalisation.
        if corrects_it and not is_identical(memory.content, new.body):
            continue
        if not new.key or memory.key in (None, new.key):
            return memory
    return None


def _onto_copy(
    caller: Caller, new: Memory, copy: Memory, losers: list[Memory], deadline: bool
) -> Plan:
    """Plan to confirm the stored copy of a text, adding the new memory's key and corrections."""
    if not caller.is_human and objection(caller, new) and not losers:
        return Plan("duplicate", copy)
    fields = confirmation(caller, copy, new)
    may_change = caller.is_human or not copy.is_human_verified
    if deadline and may_change:
        fields["stale_after"] = new.fields["stale_after"]
    if added := [id for id in new.ids("overrides") if id not in copy.ids("overrides")]:
        fields |= {name: [*copy.ids(name), *added] for name in ("overrides", "related")}
    if apart := [id for id in new.ids("distinct_from") if id != copy.id]:
        fields["distinct_from"] = list(dict.fromkeys([*copy.ids("distinct_from"), *apart]))
    if losers or added or apart:
        # Replacing another memory is no confirmation, and must not make the copy protected.
        del fields["verified"]
    fields |= {"key": new.key} if new.key and not copy.key else {}
    fields |= heading_gained(caller, copy, new)
    if losers and may_change and copy.type == infer_type(copy.body):
        # The copy's type was only inferred.
        fields["type"] = new.type
    if may_change and not losers:
        fields |= _chosen_anew(caller, new, copy)
    changes = supersession(
        caller, copy, losers, fields, "Update" if losers or added or apart else "Confirmation"
    )
    shown = ("type", "paths", "commands", "pinned", "stop")
    gained = {name: fields[name] for name in shown if name in fields}
    copy = replace(
        copy, fields=copy.fields | gained | {"overrides": [*copy.ids("overrides"), *added]}
    )
    said = [f"It is kept apart from {', '.join(apart)}, on every machine."] * bool(apart)
    return Plan("superseded" if losers else "duplicate", copy, changes, losers, said)


def _chosen_anew(caller: Caller, new: Memory, copy: Memory) -> Fields:
    """Return the type, title and branch that a repeat was given explicitly, not by inference.

    An agent only fills in what nobody had chosen, or repeats would change them back and forth.
    """
    fields: Fields = {}
    is_open = copy.type == infer_type(copy.body) and not is_by_a_person(copy)
    if new.type != infer_type(new.body) and (caller.is_human or is_open):
        fields["type"] = new.type
    if caller.is_human and not is_title_of(new.text("title"), new.body):
        fields["title"] = new.text("title")
    if caller.is_human and "on_branch" in new.fields:
        fields |= {name: new.fields.get(name) for name in UNTIED}
    return fields


def heading_gained(caller: Caller, copy: Memory, new: Memory) -> Fields:
    """Title the copy by a repeat's heading, so the text under another heading stays distinct."""
    is_news = split_heading(new.body)[0] and subject_of(new) and is_plain(copy)
    may_change = caller.is_human or (copy.vault == PERSONAL and not copy.is_human_verified)
    return {"title": subject_of(new)} if is_news and may_change else {}


def _as_draft(caller: Caller, new: Memory, reason: str) -> Plan:
    waiting = _copy_of(caller, new, (), "draft")
    if not waiting:
        new = replace(new, fields=new.fields | draft_fields(reason))
        return Plan("pending", new, creation(caller, new, "Proposal"), notes=[reason])
    names = ("key", "supersedes", *(("overrides", "related") if new.ids("overrides") else ()))
    asked: Fields = {name: new.fields[name] for name in names if name in new.fields}
    changes = [caller.store.revision(waiting, "Proposal", asked)] if asked else []
    return Plan("pending", waiting, changes, notes=[reason])


def _as_history(caller: Caller, new: Memory) -> Plan:
    """Plan to insert a backdated value of a key between the values before and after it."""
    versions = [*key_holders(caller, new), *key_holders(caller, new, "outdated")]
    for memory in versions:
        if is_identical(memory.content, new.body) and memory.date == new.date:
            return Plan("duplicate", memory)
    dated = sorted((m for m in versions if m.date), key=lambda memory: str(memory.date))
    after = next(memory for memory in dated if is_later(memory, new))
    before = [memory.id for memory in dated if not is_later(memory, new)][-1:]
    fields = {"status": "deprecated"} | ({"supersedes": before} if before else {})
    new = replace(new, fields=new.fields | fields)
    link = {"supersedes": [*after.ids("supersedes"), new.id]}
    return Plan(
        "created",
        new,
        [*creation(caller, new), caller.store.revision(after, "Update", link)],
        notes=[f"It is kept as history, because {after.id} gives a later value of that key."],
    )


def _no_longer_current(caller: Caller, memory: Memory) -> CarnetError:
    current = [newer.id for newer in latest(caller.store.files, memory)]
    remedy = f"Replace {current[0]} instead." if current else "Remember the text without it."
    return CarnetError("outdated", f"{memory.id} is {memory.state}, not current. {remedy}")
