"""`tidy` with no model: merging sure repeats and retiring what has expired."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from carnet.curator.queue import queue_of
from carnet.curator.results import Tidied, TidyStep
from carnet.memory.review import is_unused, review_items
from carnet.memory.writes import (
    absorbed,
    forgetting,
    protection,
    supersession,
)
from carnet.model.memory import TEMPORARY, Memory, is_due
from carnet.model.sameness import fingerprint, is_same_wording
from carnet.projects.caller import Caller, mention
from carnet.text.dates import now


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
    queue = queue_of(caller)
    return Tidied(steps=list(steps.values()), applied=False, waiting=queue.notes + queue.episodes)


def apply(caller: Caller, steps: Sequence[TidyStep]) -> Tidied:
    """Carry out the plan that was shown, skipping steps whose memories have changed since."""
    store, done, notes = caller.store, [], []
    with store.writing():
        for step in steps:
            memory, into = caller.find(step.id), caller.find(step.into or step.id)
            if memory.state != "current" or into.state != "current":
                continue
            # A caller in Python can make up steps.
            if reason := protection(caller, memory) or protection(caller, into):
                notes.append(f"{step.id} was left as it is. {reason}")
            elif [mention(memory)] == step.replaces:
                merging = supersession(caller, into, [memory], absorbed(into, memory), "Merge")
                store.save(merging if step.into else [forgetting(caller, memory)], caller.actor)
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
        replaces=[mention(memory)],
    )
