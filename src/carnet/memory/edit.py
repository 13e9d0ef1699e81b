"""Changing a memory in place. Git keeps its earlier wordings."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from carnet.errors import CarnetError
from carnet.memory.cards import (
    check_marks,
    forecast,
    given_card,
    given_lists,
    labels,
    remarks_on_card,
)
from carnet.memory.forget import changed, find_all, version_of
from carnet.memory.requests import Edit
from carnet.memory.results import Editable
from carnet.memory.writes import confirmation, draft_fields, objection, protection
from carnet.model.card import CARD_BY, GUESSED
from carnet.model.fields import FIELDS, LABELS
from carnet.model.memory import Memory, is_due, is_title_of, known_type, title_of
from carnet.model.results import Changed
from carnet.model.sameness import is_rewording
from carnet.projects.caller import Caller
from carnet.projects.staleness import NO_BRANCH_FIELDS, tie_to_branch
from carnet.text.dates import format_time, now, parse_time
from carnet.text.frontmatter import Fields
from carnet.text.plain import MAX_TEXT_BYTES, Several, checked_label, checked_text, size
from carnet.text.secrets import refuse_secret


def editable(caller: Caller, id: str) -> Editable:
    memory = caller.find_here(id)
    return Editable(
        memory=caller.entry(memory), version=version_of(memory), project=memory.scope.project
    )


def edit(caller: Caller, asked: Edit) -> Changed:
    """Change a memory in place. If its meaning changes, it is dated `date`, by default now."""
    store, text, date = caller.store, asked.text, asked.date
    with store.saving():
        memory = caller.find_here(asked.id)
        if asked.seen is not None and asked.seen != version_of(memory):
            raise CarnetError(
                "changed",
                f"{memory.id} was changed since you opened it, so your edit was not saved.",
            )
        if reason := protection(caller, memory):
            raise CarnetError("policy", reason)
        fields = _changed_fields(caller, memory, asked)
        if text is not None:
            # An imported note may be longer than anything that can be remembered.
            text = checked_text(text, limit=size(memory.body) + MAX_TEXT_BYTES)
            if size(memory.body) <= MAX_TEXT_BYTES:
                checked_text(text)
            refuse_secret(text, was=memory.body)
            if is_title_of(memory.text("title"), memory.body):
                fields["title"] = title_of(text)
            if memory.body and not is_rewording(memory.body, text):
                fields = {"description": None} | fields | _without_the_old_text(caller, memory)
        if asked.title is not None:
            fields["title"] = checked_label(asked.title, "title")
        if date and parse_time(date) > now() + timedelta(1):
            raise CarnetError("invalid", "That date is in the future, and an edit holds at once.")
        if date:
            fields["valid_from"] = format_time(parse_time(date))
        same = all(memory.fields.get(name) == value for name, value in fields.items())
        if same and text in (None, memory.body):
            return changed(caller, "unchanged", [memory])
        if since := memory.date if asked.is_same_fact else _holds_since(memory, text):
            fields.setdefault("valid_from", format_time(since))
        author = caller.actor if _takes_over(caller, memory, text, fields) else memory.by
        fields["generated"] = ({"by": author} if author else {}) | {"at": format_time(now())}
        if asked.pin or asked.stop:
            so_far = replace(memory, fields=memory.fields | fields)
            fields["verified"] = confirmation(caller, so_far)["verified"]
        edited = replace(memory, fields=memory.fields | fields, body=text or memory.body)
        # A person who edits a memory is reviewing it, so only a refusal stops them.
        held = objection(caller, edited)
        held = None if caller.is_human or memory.state != "current" else held
        fields |= draft_fields(held) if held else {}
        store.save([store.revision(memory, "Update", fields, text)], caller.actor)
        if caller.is_human and text is not None:
            store.admit(edited)
    has_new_card = any(getattr(asked, name) for name in ("path", "contains", "error", "when"))
    notes = [held] if held else []
    if has_new_card and not held and edited.state == "current":
        notes = [forecast(caller, edited), *remarks_on_card(caller, edited)]
    return changed(caller, "pending" if held else "edited", [memory], *notes)


def mark(
    caller: Caller, ids: Sequence[str], *, pin: bool | None = None, add_tag: Several = None
) -> Changed:
    """Pin, unpin or tag several memories as one change, so that one `undo` reverses it."""
    tags, done = labels(add_tag, "tag"), list[tuple[Memory, str]]()
    if pin is None and not tags:
        raise CarnetError("invalid", "Give a tag to add.")
    with caller.store.writing():
        memories = find_all(caller, ids)
        for memory in memories:
            request = Edit(memory.id, pin=pin, tag=[*memory.tags, *tags] if tags else None)
            try:
                if (status := edit(caller, request).status) != "unchanged":
                    done.append((memory, status))
            except CarnetError as error:
                so_far = (
                    f" It stopped at {memory.id}, having changed {len(done)} of {len(memories)}."
                )
                raise CarnetError(error.code, error.message + (so_far if done else "")) from error
    if not done:
        return changed(caller, "unchanged", memories)
    status = "tagged" if pin is None else "pinned" if pin else "unpinned"
    is_pending = any(own == "pending" for _, own in done)
    return changed(caller, "pending" if is_pending else status, [memory for memory, _ in done])


def _takes_over(caller: Caller, memory: Memory, text: str | None, fields: Fields) -> bool:
    """Whether the caller becomes the author of the memory by making this edit.

    A person does so only by changing the meaning. An agent does so by any change to what is
    delivered or when, or its choice would pass for the person's.
    """
    if caller.is_human:
        return text is not None and not is_rewording(memory.body, text)
    changes = {name for name, value in fields.items() if value != memory.fields.get(name)}
    return text not in (None, memory.body) or bool(changes - LABELS - {"valid_from"})


def _without_the_old_text(caller: Caller, memory: Memory) -> Fields:
    """Return fields that reset a rewritten memory's confirmations and staleness."""
    renewal = confirmation(caller, memory)
    # A verified memory stays protected, with the editor as its verifier.
    vouched = renewal.pop("verified")[-1:]
    if not is_due(memory, now()):
        del renewal["stale_after"]
    return renewal | {
        "verified": vouched if memory.is_human_verified else None,
    }


def _changed_fields(caller: Caller, memory: Memory, asked: Edit) -> Fields:
    """Return the fields that the request sets, apart from those that depend on the text."""
    fields: Fields = {}
    for key, values in given_lists(caller, asked).items():
        fields |= dict.fromkeys(FIELDS[key].keys_in(memory.fields)) | {key: values or None}
    stopped = (fields.get(key, memory.values(key)) for key in ("commands", "contains"))
    check_marks(caller, pin=asked.pin, stop=asked.stop, can_stop=any(stopped))
    fields |= given_card(asked)
    if "imported" in memory.fields and fields.get("description"):
        fields[CARD_BY] = caller.actor
    if asked.type is not None:
        fields["type"] = known_type(checked_label(asked.type, "type"))
        # A form sends the type back unchanged, which declares nothing.
        fields |= {GUESSED: None} if asked.seen is None or fields["type"] != memory.type else {}
    if asked.this_branch is not None:
        fields |= NO_BRANCH_FIELDS | (tie_to_branch(caller) if asked.this_branch else {})
    marks = {"pinned": asked.pin, "stop": asked.stop}
    return fields | {name: mark or None for name, mark in marks.items() if mark is not None}


def _holds_since(memory: Memory, text: str | None) -> datetime | None:
    """Return the date that an edited memory gets: its old date, or now if the fact changed.

    If in doubt the answer is now, since a date that is too recent misleads less than one too old.
    """
    return memory.date if text is None or is_rewording(memory.body, text) else now()
