"""Fitting a `recall` reply into its token budget."""

from dataclasses import replace
from typing import TYPE_CHECKING

from carnet.conversations.results import Passage, passage_block
from carnet.memory.results import Recalled
from carnet.model.results import OPENINGS, SAID, Entry, entry_block, render
from carnet.text.plain import BYTES_PER_TOKEN, clip, one_line, size
from carnet.text.wrappers import escape_wrappers

if TYPE_CHECKING:
    from carnet.conversations.searching import FoundPassage

# The smallest excerpt worth showing, in bytes. The first result is shown even with less room.
_SHORTEST_EXCERPT = 200
_SHORTEST_OUTCOME = 60

# Passages are shortened until this many fit.
_PASSAGES_TO_FIT = 5


def fit_with_passages(reply: Recalled, quoted: "list[FoundPassage]", budget: int) -> Recalled:
    """Fit memories and then passages into the budget, reserving up to half for the passages."""
    wanted = sum(_passage_cost(own.passage) for own in quoted) + size(SAID) + 1 if quoted else 0
    reserved = min(wanted // BYTES_PER_TOKEN + 1, budget // 2) if quoted and reply.results else 0
    reply = fit(reply, budget - reserved)
    more = replace(reply, omitted=reply.omitted + len(quoted))
    room = (
        budget * BYTES_PER_TOKEN
        - size(render(more))
        - size(SAID)
        - size(OPENINGS["none"]) * (not reply.results)
        - 3
    )
    costs = sorted(_passage_cost(own.passage) for own in quoted[:_PASSAGES_TO_FIT])
    # Shorten the longest passages first.
    shares = ((room - sum(costs[:n])) // (len(costs) - n) for n in range(len(costs)))
    most = max([*shares, 2 * _SHORTEST_EXCERPT]) if sum(costs) > room else room
    kept: list[Passage] = []
    for own in quoted:
        passage = _shortened(own, min(most, room))
        least = (_SHORTEST_OUTCOME if passage.episode else _SHORTEST_EXCERPT) if kept else 10
        if passage is not own.passage and size(passage.text) < least:
            break
        kept.append(passage)
        room -= _passage_cost(passage)
    return replace(more, passages=kept, omitted=more.omitted - len(kept))


def _shortened(quoted: "FoundPassage", room: int) -> Passage:
    passage, focus, within = quoted
    if _passage_cost(passage) <= room:
        return passage
    if within:
        return within(room - 1)
    allowed, text = (
        room - _passage_cost(replace(passage, text="", partial=True)) - 3,
        one_line(passage.text),
    )
    if focus and size(passage.text[:focus]) > allowed // 2:
        # Start at the focus, or earlier if little text follows it.
        start = max(
            min(
                len(one_line(passage.text[:focus])),
                len(text) - allowed * len(text) // size(text) + 4,
            ),
            0,
        )
        text = (
            "…" + text[start:].partition(" ")[2] if start and " " in text[start:] else text[start:]
        )
    return replace(passage, text=clip(text, allowed) if allowed > 10 else "", partial=True)


def _passage_cost(passage: Passage) -> int:
    return size(escape_wrappers(passage_block(passage))) + 1


def fit(reply: Recalled, budget: int) -> Recalled:
    """Cut a reply down to `budget` tokens, dropping the last results and counting them as omitted.

    The last result that is kept may be shortened.
    """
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
            kept += [part] if size(part.text) >= (_SHORTEST_EXCERPT if kept else 10) else []
            break
        kept.append(entry)
        room -= _cost(entry)
    fitted = replace(reply, results=kept, omitted=total - len(kept))
    return fitted if size(render(fitted)) < budget * BYTES_PER_TOKEN else replace(fitted, notes=[])


def excerpt(entry: Entry, room: int) -> Entry:
    """Return the entry with its text cut, perhaps to nothing, so that it fits in `room` bytes."""
    entry = replace(entry, partial=True, text=clip(entry.text, max(room, 0)))
    while entry.text and (over := _cost(entry) - room) > 0:
        # Each line also costs its indent, so cutting the whole excess would cut too much.
        allowed = size(entry.text) - (over + 1) // 2
        entry = replace(entry, text=clip(entry.text, allowed) if allowed > size("…") else "")
    return entry


def _cost(entry: Entry) -> int:
    return size(entry_block(entry)) + 1
