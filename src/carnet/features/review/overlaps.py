"""Pairs of memories for a language model to judge, and the drafts that come of them."""

from collections.abc import Iterable
from dataclasses import replace

from carnet.domain.memory import Memory
from carnet.domain.results import TidyStep
from carnet.domain.text import digest, size
from carnet.features.projects.caller import Caller, mention
from carnet.features.recall.suspects import are_kept_apart
from carnet.features.remember.consolidate import creation
from carnet.features.remember.placement import Placement
from carnet.features.remember.related import find_related
from carnet.features.remember.request import Request, compose
from carnet.features.remember.screen import draft_fields, objection
from carnet.features.review.inbox import COMPARED
from carnet.storage.index.sections import embeddings_at
from carnet.storage.saving import Change

Pair = tuple[Memory, Memory]
"""The newer, then the older."""

_ACTOR = "process:tidy"
_MOST_PAIRS = 20
_LONGEST = 2000


def overlaps(caller: Caller, planned: Iterable[TidyStep]) -> list[Pair]:
    """The likeliest first. No memory is in two, or in a step or a draft already."""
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
        and caller.beside(memory, other)
        and not are_kept_apart(memory, other)
    ]
    pairs: list[Pair] = []
    for _, *both in sorted(close, key=lambda found: found[0]):
        older, newer = sorted(both, key=lambda memory: (str(memory.affirmed or ""), memory.id))
        if not all(m.id not in taken and _can_be_redrafted(caller, m) for m in both):
            continue
        # In any state, so that what was rejected does not come back.
        if len({m.key for m in both} - {None}) < 2 and not store.files.with_origin(_origin(both)):
            pairs.append((newer, older))
            taken |= {newer.id, older.id}
    store.audit.mention(_ACTOR, (memory.id for pair in pairs[:_MOST_PAIRS] for memory in pair))
    return pairs[:_MOST_PAIRS]


def proposal(caller: Caller, step: TidyStep) -> list[Change]:
    """A draft that supersedes its sources once it is approved. None if they have changed."""
    # From no project, so that it takes its sources' scope and is no exception to them.
    caller = replace(caller.acting_as(_ACTOR), project=None)
    sources = [caller.find(source.id) for source in step.replaces]
    unchanged = [mention(memory) for memory in sources if memory.state == "current"]
    if unchanged != step.replaces or caller.store.files.with_origin(_origin(sources)):
        return []
    request = Request(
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
    """A draft would not carry on being binding, or watching the same files."""
    plain = not memory.fields.get("binding") and not memory.fields.get("watch")
    writable = not caller.store.config.vaults[memory.vault].read_only
    return plain and writable and size(memory.content) <= _LONGEST


def _origin(sources: list[Memory]) -> str:
    return digest("\0".join([_ACTOR, *sorted(memory.id for memory in sources)]))
