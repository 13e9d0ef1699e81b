"""Rewording a memory in place. A change of fact is a correction instead, which keeps history."""

from dataclasses import replace

from carnet.errors import CarnetError
from carnet.lifecycle.forget import changed
from carnet.model.dates import format_time, now
from carnet.model.frontmatter import Fields
from carnet.model.memory import known_type, title_of
from carnet.model.secrets import refuse_secret
from carnet.model.text import MAX_TEXT_BYTES, checked_label, checked_text, size
from carnet.project.caller import Caller
from carnet.remember.request import Several, labels
from carnet.remember.screen import draft_fields, objection, protection
from carnet.results import Changed


def edit(
    caller: Caller,
    id: str,
    text: str | None,
    *,
    title: str | None = None,
    type: str | None = None,
    tag: Several = None,
    seen: str | None = None,
) -> Changed:
    """`seen` is the text that the editor started from, to be sure that it still stands."""
    store = caller.store
    with store.writing():
        memory = caller.find(id)
        if seen is not None and seen != memory.content:
            raise CarnetError(
                "changed", f"{memory.id} was changed while you were editing it. Read it again."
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
        same = all(memory.fields.get(name) == value for name, value in fields.items())
        if same and text in (None, memory.body):
            return changed(caller, "unchanged", [memory])
        if memory.date:
            fields["valid_from"] = format_time(memory.date)
        fields["generated"] = {"by": caller.actor, "at": format_time(now())}
        edited = replace(memory, fields=memory.fields | fields, body=text or memory.body)
        # A person who edits a memory is reviewing it, so only a refusal stops them.
        held = objection(caller, edited)
        held = None if caller.is_human or memory.state != "current" else held
        fields |= draft_fields(held) if held else {}
        store.save([store.revision(memory, "Update", fields, text)], caller.actor)
    return changed(caller, "pending" if held else "edited", [memory], *filter(None, [held]))
