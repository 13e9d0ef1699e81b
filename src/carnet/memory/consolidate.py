"""Planning how to store a new memory: as a new fact, a duplicate, a correction or a past value."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from carnet.errors import CarnetError
from carnet.memory.cards import with_card_of_repeat
from carnet.memory.lineage import latest, overriders
from carnet.memory.precedence import rivals
from carnet.memory.related import may_follow, possible_replacements
from carnet.memory.writes import (
    confirmation,
    creation,
    dispute,
    draft_fields,
    keeping_apart,
    objection,
    protection,
    retirements,
    supersession,
)
from carnet.model.card import CARD, CARD_BY, GUESSED
from carnet.model.layout import PERSONAL
from carnet.model.memory import Memory, is_title_of
from carnet.model.sameness import (
    Relation,
    is_identical,
    is_plain,
    is_same_fact,
    is_same_text,
    split_heading,
    subject_of,
)
from carnet.model.standing import is_by_a_person
from carnet.projects.caller import Caller
from carnet.projects.staleness import NO_BRANCH_FIELDS
from carnet.store.changes import Change
from carnet.store.index.files import MAY_BE_REPLACED_BY, MAY_REPLACE
from carnet.store.index.queries import vector_of
from carnet.store.index.search import similarity_of
from carnet.store.index.sections import Embeddings, passages
from carnet.text import frontmatter
from carnet.text.correction_odds import LIKELY, are_parallel, is_reversal, odds_of_correction
from carnet.text.frontmatter import Fields
from carnet.text.prose import infer_type

_MOST_RELATED = 3

_Related = list[tuple[Memory, Relation]]


@dataclass(frozen=True)
class Plan:
    """The changes that store a new memory, and what its author should be told."""

    status: Literal["created", "duplicate", "superseded", "pending"]
    memory: Memory
    """The memory that holds the text once the changes are saved."""
    changes: list[Change] = field(default_factory=list)
    superseded: list[Memory] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    related: list[Memory] = field(default_factory=list)
    """Similar memories that the new one neither replaces nor is marked as distinct from."""
    may_replace: Memory | None = None
    """The memory in `related` that the new one seems to correct."""


def consolidate_with_related(
    caller: Caller,
    new: Memory,
    related: _Related,
    embeddings: Embeddings,
    *,
    dated: bool,
    deadline: bool,
) -> Plan:
    """Plan how to store a new memory, and link it to the similar memories in `related`.

    If it seems to correct one of them, the plan also records that as a possible replacement.
    """
    stored, personal = _without_personal_ids(caller, _linked(new, related))
    same = [memory for memory, relation in related if relation == "same"]
    plan = consolidate(caller, stored, dated=dated, deadline=deadline, same=same)
    marks = [keeping_apart(caller, memory, plan.memory, "Update") for memory in personal]
    unsettled = _unsettled(new, plan, related)
    old = _possibly_replaced(caller, plan.memory, unsettled, embeddings) if plan.changes else None
    changes = _with_question(caller, plan, old) if old else plan.changes
    return replace(
        plan, changes=[*changes, *marks], related=[m for m, _ in unsettled], may_replace=old
    )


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
    sides = [m for old in replaced for m in rivals(caller, old) if caller.same_location(new, m)]
    exceptions = _needless_exceptions(caller, new, replaced, wider)
    standing = {m.id: m for m in replaced + holders + sides + exceptions if m.state == "current"}
    losers = [memory for memory in standing.values() if not copy or memory.id != copy.id]
    verified = [m for m in [*wider, *outranked(caller, new)] if m.is_human_verified]
    protected = next(filter(None, (protection(caller, m) for m in losers + verified)), None)
    if copy and protected and losers and not verified:
        changes = [dispute(caller, memory, copy) for memory in losers]
        return Plan("pending", copy, changes, notes=[protected])
    if copy and not protected:
        return _as_repeat(caller, new, copy, losers, deadline)
    if losers:
        new = replace(new, fields=new.fields | {"supersedes": [memory.id for memory in losers]})
    if reason := held or protected:
        return _as_draft(caller, new, reason)
    changes = [*creation(caller, new), *retirements(caller, losers)]
    return Plan("superseded" if losers else "created", new, changes, losers)


def _needless_exceptions(
    caller: Caller, new: Memory, replaced: list[Memory], wider: list[Memory]
) -> list[Memory]:
    """Return the narrower-scope overrides that a new memory makes unnecessary.

    These are earlier overrides, in its own scope, of the `wider` memories that it overrides, and
    overrides of the `replaced` memories that have the same text as the new one.
    """
    files = caller.store.files
    earlier = [m for old in wider for m in overriders(files, old) if caller.same_location(new, m)]
    narrower = (m for old in replaced for m in overriders(files, old) if m.vault == new.vault)
    return earlier + [m for m in narrower if is_same_text(m.content, new.body)]


def key_holders(caller: Caller, memory: Memory, state: str = "current") -> list[Memory]:
    """Return the other memories that have the same key, vault and scope as `memory`."""
    found = caller.store.files.with_key(memory.key, state) if memory.key else []
    return [
        other for other in found if other.id != memory.id and caller.same_location(memory, other)
    ]


def outranked(caller: Caller, new: Memory) -> list[Memory]:
    """Return the memories with `new`'s key but another text, over which it takes precedence.

    They are in a wider scope or in another vault.
    """
    own, found = new.scope, []
    there = replace(caller, project=caller.project_of(own.project) if own.project else None)
    for old in caller.store.files.with_key(new.key, "current") if new.key else []:
        is_wider = f"{own.module}/".startswith(f"{old.scope.module}/") or not old.scope.module
        is_other = not caller.same_location(new, old) and not is_same_text(old.content, new.body)
        if is_wider and is_other and old.id != new.id and there.visibility().sees(old):
            found.append(old)
    return found


def is_later(memory: Memory, than: Memory) -> bool:
    return bool(memory.date and than.date and memory.date > than.date)


def _copy_of(caller: Caller, new: Memory, same: Sequence[Memory], state: str) -> Memory | None:
    """Return the stored memory in the given state of which `new` is a duplicate, if any."""
    files = caller.store.files
    # The memories in `same` were found before the lock was taken, and may have changed since.
    unchanged = [m for old in same if (m := files.at(old.vault, old.path)) and m.body == old.body]
    headed = [memory for memory in files.with_fact(new.body) if is_same_fact(memory, new)]
    for memory in [*files.with_text(new.body), *unchanged, *headed]:
        if memory.state != state or not caller.same_location(new, memory):
            continue
        corrects_it = memory.id in new.ids("supersedes") or (new.key and new.key == memory.key)
        # A correction may change only capitalisation.
        if corrects_it and not is_identical(memory.content, new.body):
            continue
        if not new.key or memory.key in (None, new.key):
            return memory
    return None


def _as_repeat(
    caller: Caller, new: Memory, copy: Memory, losers: list[Memory], deadline: bool
) -> Plan:
    """Plan to confirm the stored memory `copy` instead of saving its duplicate, `new`.

    `copy` gains the key and links of `new`, and supersedes the memories in `losers`.
    """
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
        fields |= {"type": new.type, GUESSED: new.fields.get(GUESSED)}
    if may_change and not losers:
        fields |= _explicit_fields(caller, new, copy)
    fields, is_card_refused = with_card_of_repeat(caller, copy, new, fields)
    changes = supersession(
        caller, copy, losers, fields, "Update" if losers or added or apart else "Confirmation"
    )
    shown = ("type", GUESSED, *CARD, CARD_BY, "pinned", "stop")
    gained = {name: fields[name] for name in shown if name in fields}
    copy = replace(
        copy, fields=copy.fields | gained | {"overrides": [*copy.ids("overrides"), *added]}
    )
    notes = [f"It is kept apart from {', '.join(apart)}, on every machine."] if apart else []
    if is_card_refused:
        notes.append("It is a person's, so only they can reword it or narrow where it arrives.")
    elif any(map(gained.get, CARD)):
        notes.append("Its card is saved.")
    return Plan("superseded" if losers else "duplicate", copy, changes, losers, notes)


def _explicit_fields(caller: Caller, new: Memory, copy: Memory) -> Fields:
    """Return the type, title and branch that the stored `copy` takes from its duplicate, `new`.

    Only values that the author chose count, not inferred ones. An agent may only set a type that
    nobody has chosen, or agents that save the same text would change it back and forth.
    """
    fields: Fields = {}
    is_open = copy.type == infer_type(copy.body) and not is_by_a_person(copy)
    is_declared = new.type != infer_type(new.body) or (
        copy.is_on(GUESSED) and not new.is_on(GUESSED)
    )
    if is_declared and (caller.is_human or is_open):
        fields |= {"type": new.type, GUESSED: None}
    if caller.is_human and not is_title_of(new.text("title"), new.body):
        fields["title"] = new.text("title")
    if caller.is_human and "on_branch" in new.fields:
        fields |= {name: new.fields.get(name) for name in NO_BRANCH_FIELDS}
    return fields


def heading_gained(caller: Caller, copy: Memory, new: Memory) -> Fields:
    """Return a `title` field for the stored `copy`, from the heading of its duplicate, `new`.

    With that title, the same text under a different heading is not taken for a duplicate later.
    """
    adds_subject = split_heading(new.body)[0] and subject_of(new) and is_plain(copy)
    may_change = caller.is_human or (copy.vault == PERSONAL and not copy.is_human_verified)
    return {"title": subject_of(new)} if adds_subject and may_change else {}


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
    """Plan to store a backdated memory as a past value of its key, in date order."""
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


def _linked(new: Memory, close: _Related) -> Memory:
    """Return `new` with its `related` field naming the similar memories in its own vault.

    Other vaults are left out, since a shared file must not name a personal memory.
    """
    ids = [memory.id for memory, _ in close if memory.vault == new.vault][:_MOST_RELATED]
    ids = list(dict.fromkeys([*new.ids("related"), *ids]))
    return replace(new, fields=new.fields | {"related": ids}) if ids else new


def _without_personal_ids(caller: Caller, new: Memory) -> tuple[Memory, list[Memory]]:
    """Remove personal memories' ids from a shared memory's `distinct_from` field.

    Return the changed memory, and the personal memories that it named.
    """
    apart = [caller.find(id) for id in new.ids("distinct_from")]
    personal = [memory for memory in apart if memory.vault == PERSONAL != new.vault]
    if not personal:
        return new, []
    kept = [memory.id for memory in apart if memory not in personal]
    fields = {name: v for name, v in (new.fields | {"distinct_from": kept}).items() if v}
    return replace(new, fields=fields), personal


def _unsettled(new: Memory, plan: Plan, close: _Related) -> _Related:
    """Return the first few similar memories whose relation to the new memory is undecided.

    Those that it duplicates, replaces, overrides or is marked as distinct from are left out.
    """
    settled = {memory.id for memory in [plan.memory, *plan.superseded]} | {
        id
        for memory in (new, plan.memory)
        for name in ("supersedes", "overrides", "distinct_from")
        for id in memory.ids(name)
    }
    return [pair for pair in close if pair[0].id not in settled][:_MOST_RELATED]


def _possibly_replaced(
    caller: Caller, kept: Memory, related: _Related, embeddings: Embeddings
) -> Memory | None:
    """Return the older memory that `kept` may correct, so that its author can be asked."""
    database, stored = caller.store.database, embeddings.get(next(iter(passages(kept)), ""))
    vector = stored.vector if stored else None
    # On a hub, a vault has no index until its first memory is stored.
    if not stored and caller.store.files.at(kept.vault, kept.path):
        vector = vector_of(database, kept)
    # Treat a draft as current: its `may_replace` field takes effect once it is approved.
    new = replace(kept, fields=kept.fields | {"status": None}) if kept.state == "draft" else kept
    for old, relation in related:
        if relation == "same" or not may_follow(caller, old, new):
            continue
        if are_parallel(old.content, kept.content):
            continue
        likeness = similarity_of(vector_of(database, old), vector)
        odds = odds_of_correction(old.content, kept.content, likeness)
        if relation == "corrects" or odds >= LIKELY or is_reversal(old.content, kept.content):
            return old
    return None


def _with_question(caller: Caller, plan: Plan, old: Memory) -> list[Change]:
    """Return the plan's changes, amended to record that the new memory may replace `old`."""
    new = plan.memory
    # A shared file must say nothing of a personal one.
    holder, name, other = (
        (old, MAY_BE_REPLACED_BY, new)
        if old.vault == PERSONAL != new.vault
        else (new, MAY_REPLACE, old)
    )
    if other.id in holder.ids(name) or old in possible_replacements(caller, new):
        return plan.changes
    fields: Fields = {name: [*holder.ids(name), other.id]}
    changes = list(plan.changes)
    for position, change in enumerate(changes):
        if change.id == holder.id and change.text:
            changes[position] = replace(change, text=frontmatter.revise(change.text, fields))
            return changes
    return [*changes, caller.store.revision(holder, "Update", fields)]
