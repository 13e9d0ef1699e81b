"""Fitting a reply into its budget."""

from dataclasses import replace

from carnet.domain.replies import render
from carnet.domain.replies.parts import entry_block
from carnet.domain.results import Entry, Recalled
from carnet.domain.text import BYTES_PER_TOKEN, clip, size

# Less than this of a text that follows another is noise. The first gets whatever room there is.
_WORTH_QUOTING = 200


def fit(reply: Recalled, budget: int) -> Recalled:
    """Keep the best results that fit, the last perhaps in part, and count the rest."""
    total = len(reply.results) + reply.omitted
    room = budget * BYTES_PER_TOKEN - 1  # A command ends its output with a line break.
    notes = [clip(note, max(room // 4 // len(reply.notes), 20)) for note in reply.notes]
    reply = replace(reply, notes=notes)
    if size(render(reply)) <= room:
        return reply
    if reply.results:
        first = reply.results[:1]
        frame = render(replace(reply, results=first, omitted=total - 1))
        room -= size(frame) - size(entry_block(first[0])) - 1

    kept: list[Entry] = []
    for entry in reply.results:
        if _cost(entry) > room:
            part = excerpt(entry, room)
            kept += [part] if size(part.text) >= (_WORTH_QUOTING if kept else 10) else []
            break
        kept.append(entry)
        room -= _cost(entry)
    fitted = replace(reply, results=kept, omitted=total - len(kept))
    return fitted if size(render(fitted)) < budget * BYTES_PER_TOKEN else replace(fitted, notes=[])


def excerpt(entry: Entry, room: int) -> Entry:
    """The entry with as much of its text as lets it fit in so many bytes, perhaps none."""
    entry = replace(entry, partial=True, text=clip(entry.text, max(room, 0)))
    while entry.text and (over := _cost(entry) - room) > 0:
        # Each line costs its indent too, so removing all that is over would remove too much.
        allowed = size(entry.text) - (over + 1) // 2
        entry = replace(entry, text=clip(entry.text, allowed) if allowed > size("…") else "")
    return entry


def _cost(entry: Entry) -> int:
    return size(entry_block(entry)) + 1
