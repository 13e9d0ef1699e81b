"""What every write shares: the policy's checks, and the builders of changes to memory files.

The builders return `Change` objects, which take effect when the caller gives them to `Store.save`.
"""

from dataclasses import replace
from datetime import timedelta

from carnet.errors import CarnetError
from carnet.model.fields import LABELS, LISTS, as_list
from carnet.model.layout import PERSONAL
from carnet.model.memory import Memory, last_touched, life_of, time_of
from carnet.projects.caller import Caller
from carnet.projects.gone import gone_from
from carnet.projects.locate import in_project_of
from carnet.projects.staleness import refreshed_watch
from carnet.store.changes import Change
from carnet.text import frontmatter
from carnet.text.dates import format_time, now
from carnet.text.frontmatter import Fields

_MOST_SOURCES = 20


def objection(caller: Caller, memory: Memory) -> str | None:
    """Return why a write must wait for review, or None. Raise if the policy refuses it."""
    policy = caller.store.policy(memory.vault)
    verdict = policy.judge(memory, human=caller.is_human, shared=memory.vault != PERSONAL)
    if verdict.action == "refuse":
        raise CarnetError("policy", f"Refused. {verdict.reason} See `carnet policy`.")
    return verdict.reason if verdict.action == "review" else None


def protection(caller: Caller, memory: Memory) -> str | None:
    """Return why the caller may only propose to replace or forget a memory, or None."""
    if caller.is_human:
        return None
    if memory.is_human_verified:
        return f"A person verified {memory.id}, so only a person can overrule it."
    shared_writes = caller.store.policy(memory.vault).shared_writes
    if memory.vault == PERSONAL or shared_writes == "store":
        return None
    if shared_writes == "refuse":
        raise CarnetError("policy", "Refused. Agents may not change this shared vault.")
    return f"{memory.id} is in a shared vault, so a person has to agree."


def draft_fields(reason: str) -> Fields:
    return {"status": "draft", "review": reason}


def screened(caller: Caller, memory: Memory) -> Memory:
    """Return the memory, as a draft if the policy requires a review."""
    reason = objection(caller, memory)
    if not reason or memory.state == "draft":
        return memory
    return replace(memory, fields=memory.fields | draft_fields(reason))


def creation(caller: Caller, memory: Memory, verb: str = "Creation") -> list[Change]:
    """Return the changes that create a memory's file, and its project's if that is new."""
    text = frontmatter.render(memory.fields, memory.body)
    return [
        *caller.project_changes(memory.vault, memory.scope),
        Change(memory.vault, memory.path, text, verb, memory.id),
    ]


def supersession(
    caller: Caller, winner: Memory, losers: list[Memory], fields: Fields, verb: str = "Update"
) -> list[Change]:
    """Return the changes that make `winner` supersede `losers` and take on `fields`."""
    if losers:
        ids = [*winner.ids("supersedes"), *(memory.id for memory in losers)]
        fields = {"supersedes": list(dict.fromkeys(ids))} | fields
    if caller.is_human:
        # A person who approves a replacement keeps the old memories' `pinned` and `stop` flags.
        marks = [name for name in ("pinned", "stop") if any(m.is_on(name) for m in losers)]
        fields = dict.fromkeys(marks, True) | fields
    return [caller.store.revision(winner, verb, fields), *retirements(caller, losers)]


def retirements(caller: Caller, memories: list[Memory]) -> list[Change]:
    """Return the changes that mark memories as superseded."""
    fields = {"status": "deprecated", "disputed": None}
    return [caller.store.revision(memory, "Deprecation", fields) for memory in memories]


def dispute(caller: Caller, memory: Memory, replacement: Memory | None) -> Change:
    """Return the change that proposes to replace a memory, or with no replacement, to forget it."""
    proposal = {"by": caller.actor, "at": format_time(now())}
    proposal |= {"replace_with": replacement.id} if replacement else {}
    return caller.store.revision(memory, "Proposal", {"disputed": proposal})


def confirmation(caller: Caller, memory: Memory, repeat: Memory | None = None) -> Fields:
    """Return the fields that mark a memory as confirmed by the caller, and renew its review date.

    `repeat` is a duplicate of the memory, whose sources, tags and triggers are merged in.
    """
    moment, caller = now(), in_project_of(caller, memory)
    due, touched = time_of(memory.fields.get("stale_after")), last_touched(memory)
    # Keep the memory's previous review interval, which its author may have chosen.
    life = due - touched if due and touched else timedelta(0)
    life = (
        timedelta(round(life / timedelta(1)))
        if life > timedelta(hours=12)
        else life_of(memory.type)
    )
    life = min(life, timedelta(36500))
    # Keep one entry per author, ignoring the client's version, so that the list stays short.
    others = [
        e for e in memory.entries("verified") if _author(e.get("by")) != _author(caller.actor)
    ]
    fields: Fields = {
        "verified": [*others, {"by": caller.actor, "at": format_time(moment)}],
        "stale_after": format_time((moment + life).replace(microsecond=0)),
        "watch": refreshed_watch(caller, memory),
    }
    if gone := gone_from(caller, memory):
        fields["known_gone"] = [*as_list(memory.fields.get("known_gone")), *gone]
    if repeat:
        watched = {e.get("path"): e for e in [*(fields["watch"] or ()), *repeat.entries("watch")]}
        fields |= absorbed(memory, repeat) | {"watch": list(watched.values()) or None}
    if memory.is_human_verified and not caller.is_human:
        # Only a person may change a verified memory's review date or delivery triggers.
        return {name: value for name, value in fields.items() if name in LABELS}
    return fields


def absorbed(memory: Memory, repeat: Memory) -> Fields:
    """Return the fields that `memory` gains when its duplicate, `repeat`, is merged into it."""
    fields: Fields = {"binding": True} if repeat.fields.get("binding") is True else {}
    if added := [{"resource": name} for name in repeat.sources if name not in memory.sources]:
        sources = [*as_list(memory.fields.get("sources")), *added]
        fields["sources"] = sources[:1] + sources[1:][1 - _MOST_SOURCES :]
    fields |= {name: True for name in ("pinned", "stop", "lasting") if repeat.is_on(name)}
    for key in (own.key for own in LISTS.values()):
        if not set(repeat.values(key)) <= set(own := memory.values(key)):
            fields[key] = list(dict.fromkeys(own + repeat.values(key)))
    return fields


def _author(actor: object) -> str:
    return str(actor).partition("/")[0]


def forgetting(caller: Caller, memory: Memory, verb: str = "Forget") -> Change:
    """Return the change that marks a memory as forgotten. Its file stays."""
    return caller.store.revision(
        memory, verb, {"forgotten": mark(caller, memory), "disputed": None}
    )


def mark(caller: Caller, memory: Memory) -> Fields:
    """Return a new value for a memory's `forgotten` field: who, when, and a raised counter.

    The counter orders forgets and restores across machines without trusting their clocks.
    """
    return {"count": memory.times_marked + 1, "by": caller.actor, "at": format_time(now())}


def keeping_apart(caller: Caller, memory: Memory, other: Memory, verb: str) -> Change:
    """Return the change that marks `memory` as distinct from `other`: both are true."""
    ids = list(dict.fromkeys([*memory.ids("distinct_from"), other.id]))
    return caller.store.revision(memory, verb, {"distinct_from": ids})
