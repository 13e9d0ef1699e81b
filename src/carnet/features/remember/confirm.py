"""Saying that a memory still holds."""

from datetime import timedelta

from carnet.domain.dates import format_time, now
from carnet.domain.frontmatter import Fields
from carnet.domain.memory import Memory, as_list, time_of
from carnet.domain.retention import last_touched, life_of
from carnet.features.projects.caller import Caller
from carnet.features.projects.checkouts import at_home_of
from carnet.features.projects.rot import gone_files
from carnet.features.projects.watched import renewed

_MOST_SOURCES = 20
_AN_AGENT_MAY_ADD = ("verified", "sources", "tags", "find_by")


def confirmation(caller: Caller, memory: Memory, repeat: Memory | None = None) -> Fields:
    """The fields that renew a memory. A `repeat` of its text brings its own sources and tags."""
    moment, caller = now(), at_home_of(caller, memory)
    due, touched = time_of(memory.fields.get("stale_after")), last_touched(memory)
    # It gets the life that it had before, which may have been chosen for it.
    life = due - touched if due and touched else timedelta(0)
    life = (
        timedelta(round(life / timedelta(1)))
        if life > timedelta(hours=12)
        else life_of(memory.type)
    )
    life = min(life, timedelta(36500))
    # One entry an author, whatever its version, so that the list stays short.
    others = [
        e for e in memory.entries("verified") if _author(e.get("by")) != _author(caller.actor)
    ]
    fields: Fields = {
        "verified": [*others, {"by": caller.actor, "at": format_time(moment)}],
        "stale_after": format_time((moment + life).replace(microsecond=0)),
        "watch": renewed(caller, memory),
    }
    if gone := gone_files(caller, memory):
        fields["known_gone"] = [*as_list(memory.fields.get("known_gone")), *gone]
    if repeat:
        watched = {e.get("path"): e for e in [*(fields["watch"] or ()), *repeat.entries("watch")]}
        fields |= absorbed(memory, repeat) | {"watch": list(watched.values()) or None}
    if memory.is_human_verified and not caller.is_human:
        # When it is next looked at, and when it arrives, is for the person to say.
        return {name: value for name, value in fields.items() if name in _AN_AGENT_MAY_ADD}
    return fields


def absorbed(memory: Memory, repeat: Memory) -> Fields:
    """What a memory gains from another that says the same."""
    fields: Fields = {"binding": True} if repeat.fields.get("binding") is True else {}
    if added := [{"resource": name} for name in repeat.sources if name not in memory.sources]:
        sources = [*as_list(memory.fields.get("sources")), *added]
        fields["sources"] = sources[:1] + sources[1:][1 - _MOST_SOURCES :]
    fields |= {name: True for name in ("pinned", "stop", "lasting") if repeat.is_on(name)}
    for name in ("paths", "commands", "find_by"):
        if not set(getattr(repeat, name)) <= set(own := getattr(memory, name)):
            fields[name] = list(dict.fromkeys(own + getattr(repeat, name)))
    if not set(repeat.tags) <= set(memory.tags):
        fields["tags"] = list(dict.fromkeys(memory.tags + repeat.tags))
    return fields


def _author(actor: object) -> str:
    return str(actor).partition("/")[0]
