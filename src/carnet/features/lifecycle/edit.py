"""Changing a memory in place. Git keeps its earlier wordings."""

from dataclasses import replace
from datetime import datetime, timedelta

from carnet.domain.dates import When, format_time, now, parse_time
from carnet.domain.frontmatter import Fields
from carnet.domain.memory import Memory, known_type, title_of
from carnet.domain.results import Changed
from carnet.domain.secrets import refuse_secret
from carnet.domain.text import MAX_TEXT_BYTES, Several, checked_label, checked_text, size
from carnet.domain.views import Editable
from carnet.errors import CarnetError
from carnet.features.lifecycle.forget import changed, version_of
from carnet.features.projects.caller import Caller
from carnet.features.recall.sameness import is_rewording
from carnet.features.remember.request import labels
from carnet.features.remember.screen import draft_fields, objection, protection


def editable(caller: Caller, id: str) -> Editable:
    memory = caller.find(id)
    return Editable(memory=caller.entry(memory), version=version_of(memory))


def edit(
    caller: Caller,
    id: str,
    text: str | None = None,
    *,
    title: str | None = None,
    type: str | None = None,
    tag: Several = None,
    date: When = None,
    seen: str | None = None,
) -> Changed:
    """`seen` is the version that the editor started from, to be sure that it still stands."""
    store = caller.store
    with store.saving():
        memory = caller.find(id)
        if seen is not None and seen != version_of(memory):
            raise CarnetError(
                "changed",
                f"{memory.id} was changed since you opened it, so your edit was not saved.",
            )
        if reason := protection(caller, memory):
            raise CarnetError("policy", reason)
        fields: Fields = {}
        if text is not None:
            # An imported note may be longer than anything that can be remembered.
            text = checked_text(text, limit=size(memory.body) + MAX_TEXT_BYTES)
            if size(memory.body) <= MAX_TEXT_BYTES:
                checked_text(text)
            refuse_secret(text, was=memory.body)
            if memory.text("title") == title_of(memory.body):
                fields["title"] = title_of(text)
        if title is not None:
            fields["title"] = checked_label(title, "title")
        if type is not None:
            fields["type"] = known_type(checked_label(type, "type"))
        if tag is not None:
            fields["tags"] = labels(tag, "tag") or None
        if date and parse_time(date) > now() + timedelta(1):
            raise CarnetError("invalid", "That date is in the future, and an edit holds at once.")
        if date:
            fields["valid_from"] = format_time(parse_time(date))
        same = all(memory.fields.get(name) == value for name, value in fields.items())
        if same and text in (None, memory.body):
            return changed(caller, "unchanged", [memory])
        if since := _holds_since(memory, text):
            fields.setdefault("valid_from", format_time(since))
        fields["generated"] = {"by": caller.actor, "at": format_time(now())}
        edited = replace(memory, fields=memory.fields | fields, body=text or memory.body)
        # A person who edits a memory is reviewing it, so only a refusal stops them.
        held = objection(caller, edited)
        held = None if caller.is_human or memory.state != "current" else held
        fields |= draft_fields(held) if held else {}
        store.save([store.revision(memory, "Update", fields, text)], caller.actor)
        if caller.is_human and text is not None:
            store.admit(edited)
    return changed(caller, "pending" if held else "edited", [memory], *filter(None, [held]))


def _holds_since(memory: Memory, text: str | None) -> datetime | None:
    """In doubt the fact has changed: a date that is too recent misleads less than an old one."""
    return memory.date if text is None or is_rewording(memory.body, text) else now()
