"""Saying that a memory still holds."""

from datetime import timedelta

from carnet.model.dates import format_time, now
from carnet.model.frontmatter import Fields
from carnet.model.memory import Memory, as_list
from carnet.model.retention import TEMPORARY, life_of
from carnet.project.caller import Caller
from carnet.project.watched import renewed

_MOST_SOURCES = 20


def confirmation(caller: Caller, memory: Memory, repeat: Memory | None = None) -> Fields:
    """The fields that renew a memory. A `repeat` of its text brings its own sources and tags."""
    moment = now()
    temporary = memory.text("retention") == TEMPORARY
    days = caller.store.policy(memory.vault).temporary_days
    # One entry an author, whatever its version, so that the list stays short.
    others = [
        e for e in memory.entries("verified") if _author(e.get("by")) != _author(caller.actor)
    ]
    fields: Fields = {
        "verified": [*others, {"by": caller.actor, "at": format_time(moment)}],
        "stale_after": format_time(
            (moment + (timedelta(days) if temporary else life_of(memory.type))).replace(
                microsecond=0
            )
        ),
        "watch": renewed(caller, memory),
    }
    if repeat:
        watched = {e.get("path"): e for e in [*(fields["watch"] or ()), *repeat.entries("watch")]}
        fields |= absorbed(memory, repeat) | {"watch": list(watched.values()) or None}
    return fields


def absorbed(memory: Memory, repeat: Memory) -> Fields:
    """What a memory gains from another that says the same."""
    fields: Fields = {"binding": True} if repeat.fields.get("binding") is True else {}
    if added := [{"resource": name} for name in repeat.sources if name not in memory.sources]:
        sources = [*as_list(memory.fields.get("sources")), *added]
        fields["sources"] = sources[:1] + sources[1:][1 - _MOST_SOURCES :]
    if not set(repeat.tags) <= set(memory.tags):
        fields["tags"] = list(dict.fromkeys(memory.tags + repeat.tags))
    return fields


def _author(actor: object) -> str:
    return str(actor).partition("/")[0]
