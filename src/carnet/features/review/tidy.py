"""`tidy`: the housekeeping that needs no judgement. `undo` takes all of it back."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from carnet.domain.dates import now
from carnet.domain.memory import Memory, differ_as_code, fingerprint
from carnet.domain.results import Tidied, TidyStep
from carnet.domain.retention import TEMPORARY, is_due
from carnet.errors import CarnetError
from carnet.features.lifecycle.forget import forgetting
from carnet.features.projects.caller import Caller, mention
from carnet.features.recall.sameness import is_same_wording
from carnet.features.remember.confirm import absorbed
from carnet.features.remember.consolidate import supersession
from carnet.features.remember.screen import protection
from carnet.features.review.inbox import is_unused, matters
from carnet.features.review.overlaps import overlaps, proposal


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
    from carnet.features.review.distilling import with_proposals

    return with_proposals(model, ruled, overlaps(caller, ruled.steps))


def apply(caller: Caller, steps: Sequence[TidyStep]) -> Tidied:
    """Carry out the plan that was shown, less any step that has been overtaken since."""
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
        [matter.memory, *matter.others] for matter in matters(caller) if matter.kind == "duplicate"
    )
    allowed, merged = {memory.id for memory in memories}, set()
    for group in [*alike.values(), *pairs]:
        group = [memory for memory in group if memory.id in allowed and memory.id not in merged]
        # The one that a person verified stays, or else the one with a key, or else the first.
        group.sort(key=lambda m: (not m.is_human_verified, not m.key, str(m.date), m.id))
        for position, memory in enumerate(group):
            into = next((m for m in group[:position] if _repeats(caller, memory, m)), None)
            if into and into.id not in merged:
                merged.add(memory.id)
                yield _step(memory, into, "It says the same.")


def _repeats(caller: Caller, memory: Memory, other: Memory) -> bool:
    return (
        caller.beside(memory, other)
        and memory.key in (None, other.key)
        and is_same_wording(other.content, memory.content)
        and not differ_as_code(other.content, memory.content)
    )


def _step(memory: Memory, into: Memory | None, reason: str) -> TidyStep:
    return TidyStep(
        action="merge" if into else "retire",
        id=memory.id,
        text=mention(memory).text,
        into=into.id if into else None,
        reason=reason,
    )
