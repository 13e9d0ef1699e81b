"""`tidy`: merging duplicate memories and retiring expired ones.

A language model, if there is one, also proposes drafts.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from carnet.curator.results import Tidied, TidyStep
from carnet.errors import CarnetError
from carnet.memory.compose import Placement, compose
from carnet.memory.related import are_kept_apart, find_related
from carnet.memory.requests import Remember
from carnet.memory.review import COMPARED, is_unused, review_items
from carnet.memory.writes import (
    absorbed,
    creation,
    draft_fields,
    forgetting,
    objection,
    protection,
    supersession,
)
from carnet.model.memory import TEMPORARY, Memory, is_due
from carnet.model.sameness import fingerprint, is_same_wording
from carnet.projects.caller import Caller, mention
from carnet.store.changes import Change
from carnet.store.index.sections import embeddings_at
from carnet.text.dates import now
from carnet.text.plain import digest, size

Pair = tuple[Memory, Memory]
"""Two memories: the newer, then the older."""

_ACTOR = "process:tidy"
_MOST_PAIRS = 20
_LONGEST = 2000


def overlaps(caller: Caller, planned: Iterable[TidyStep]) -> list[Pair]:
    """Return pairs of similar memories for the language model to compare, likeliest overlap first.

    No memory is in two pairs. Those that a planned step or a draft already covers are skipped.
    """
    store, visibility = caller.store, caller.visibility(all_projects=True)
    taken = {id for step in planned for id in (step.id, step.into)}
    taken |= {
        id for draft in store.files.seen(visibility, "draft") for id in draft.ids("supersedes")
    }
    close = [
        (relation == "sibling", memory, other)
        for memory in store.files.seen(visibility, limit=COMPARED)
        for other, relation in find_related(caller, memory, embeddings_at(store.database, memory))
        if caller.covers(memory)
        and caller.same_location(memory, other)
        and not are_kept_apart(memory, other)
    ]
    pairs: list[Pair] = []
    for _, *both in sorted(close, key=lambda found: found[0]):
        older, newer = sorted(both, key=lambda memory: (str(memory.affirmed or ""), memory.id))
        if not all(m.id not in taken and _can_be_redrafted(caller, m) for m in both):
            continue
        # Look for an earlier draft in any state, so that a rejected one does not come back.
        if len({m.key for m in both} - {None}) < 2 and not store.files.with_origin(_origin(both)):
            pairs.append((newer, older))
            taken |= {newer.id, older.id}
    store.audit.mention(_ACTOR, (memory.id for pair in pairs[:_MOST_PAIRS] for memory in pair))
    return pairs[:_MOST_PAIRS]


def proposal(caller: Caller, step: TidyStep) -> list[Change]:
    """Return the changes that create the draft which a tidy step proposes.

    The list is empty if the memories that it would replace have changed, or were proposed before.
    """
    # Use no project, so that the draft takes its sources' scope instead of overriding them.
    caller = replace(caller.acting_as(_ACTOR), project=None)
    sources = [caller.find(source.id) for source in step.replaces]
    unchanged = [mention(memory) for memory in sources if memory.state == "current"]
    if unchanged != step.replaces or caller.store.files.with_origin(_origin(sources)):
        return []
    request = Remember(
        text=step.text,
        replaces=[memory.id for memory in sources],
        key=next((memory.key for memory in sources if memory.key), None),
        tag=[tag for memory in sources for tag in memory.tags][:50],
        source=[name for memory in sources for name in memory.sources][:50],
    )
    new = compose(caller, request, Placement(caller.store.files))
    reason = " ".join(filter(None, [step.reason, objection(caller, new)]))
    fields = new.fields | draft_fields(reason) | {"imported": {"origin": _origin(sources)}}
    return creation(caller, replace(new, fields=fields), "Proposal")


def _can_be_redrafted(caller: Caller, memory: Memory) -> bool:
    """Whether `tidy` may propose a draft in place of this memory.

    The memory must be short and writable, with no `binding` or `watch` field, which would be lost.
    """
    plain = not memory.fields.get("binding") and not memory.fields.get("watch")
    writable = not caller.store.config.vaults[memory.vault].read_only
    return plain and writable and size(memory.content) <= _LONGEST


def _origin(sources: list[Memory]) -> str:
    return digest("\0".join([_ACTOR, *sorted(memory.id for memory in sources)]))


def plan(caller: Caller) -> Tidied:
    store = caller.store
    memories = [
        memory
        for memory in store.files.seen(caller.visibility(all_projects=True))
        if not store.config.vaults[memory.vault].read_only
        and caller.covers(memory)
        and not protection(caller, memory)
    ]
    steps = {step.id: step for step in _merges(caller, memories)}
    kept = {step.into for step in steps.values()}
    uses = store.audit.last_uses()
    for memory in memories:
        if memory.id in steps or memory.id in kept or not is_due(memory, now()):
            continue
        if memory.text("retention") == TEMPORARY:
            steps[memory.id] = _step(memory, None, "It was temporary, and its time is up.")
        elif is_unused(memory, uses) and not memory.is_human_verified:
            steps[memory.id] = _step(memory, None, "It is past its review date, and unused.")
    ruled = Tidied(steps=list(steps.values()), applied=False)
    if not (model := store.config.language_model):
        return ruled
    from carnet.curator.model_tasks import with_proposals

    return with_proposals(model, ruled, overlaps(caller, ruled.steps))


def apply(caller: Caller, steps: Sequence[TidyStep]) -> Tidied:
    """Carry out the plan that was shown, skipping steps whose memories have changed since."""
    store, done, notes = caller.store, [], []
    with store.writing():
        for step in steps:
            memory, into = caller.find(step.id), caller.find(step.into or step.id)
            if memory.state != "current" or into.state != "current":
                continue
            # A caller in Python can make up steps. A proposal changes nothing until it is approved.
            if not step.replaces and (
                reason := protection(caller, memory) or protection(caller, into)
            ):
                notes.append(f"{step.id} was left as it is. {reason}")
                continue
            if step.replaces:
                try:
                    changes = proposal(caller, step)
                except CarnetError as error:
                    changes = []
                    notes.append(f"Nothing is proposed for {step.id}. {error.message}")
            elif mention(memory).text != step.text:
                continue
            elif step.into:
                changes = supersession(caller, into, [memory], absorbed(into, memory), "Merge")
            else:
                changes = [forgetting(caller, memory)]
            if changes:
                store.save(changes, caller.actor)
                done.append(step)
    return Tidied(steps=done, applied=True, notes=notes)


def _merges(caller: Caller, memories: list[Memory]) -> Iterator[TidyStep]:
    alike: dict[str, list[Memory]] = defaultdict(list)
    for memory in memories:
        alike[fingerprint(memory.content)].append(memory)
    pairs = (
        [item.memory, *item.others] for item in review_items(caller) if item.kind == "duplicate"
    )
    allowed, merged = {memory.id for memory in memories}, set()
    for group in [*alike.values(), *pairs]:
        group = [memory for memory in group if memory.id in allowed and memory.id not in merged]
        # Keep the memory that a person verified, or else one with a key, or else the oldest.
        group.sort(key=lambda m: (not m.is_human_verified, not m.key, str(m.date), m.id))
        for position, memory in enumerate(group):
            into = next((m for m in group[:position] if _repeats(caller, memory, m)), None)
            if into and into.id not in merged:
                merged.add(memory.id)
                yield _step(memory, into, "It says the same.")


def _repeats(caller: Caller, memory: Memory, other: Memory) -> bool:
    return (
        caller.same_location(memory, other)
        and memory.key in (None, other.key)
        and is_same_wording(other.content, memory.content)
    )


def _step(memory: Memory, into: Memory | None, reason: str) -> TidyStep:
    return TidyStep(
        action="merge" if into else "retire",
        id=memory.id,
        text=mention(memory).text,
        into=into.id if into else None,
        reason=reason,
    )
