"""Recognising a reply of Carnet's own when an agent hands it back as something new."""

import re

from carnet.domain.ids import PATTERN
from carnet.domain.memory import Memory
from carnet.domain.replies.parts import FRAME
from carnet.domain.text import folded, one_line, printable
from carnet.domain.wrappers import inert
from carnet.features.projects.caller import Caller

_HEADING = re.compile(rf"\[({PATTERN})\] (?:[^|:]{{1,30}}(?: \| .*|(?: \([a-z, -]+\))?: ))?")
_MOST_QUOTED = 100
# A few words can stand in a note and still be worth a memory of their own.
_SHORTEST_SECTION = 60


def echoed(caller: Caller, text: str) -> Memory | None:
    """The first memory that the text quotes, if it says nothing that those it quotes do not."""
    ids = list(dict.fromkeys(re.findall(rf"\[({PATTERN})\] ", text)))[:_MOST_QUOTED]
    quoted = [memory for id in ids for memory in caller.store.files.with_id(id)]
    if not quoted:
        return _note_quoted(caller, text)
    texts = [printable(f"{m.title}\n{m.content}\n{one_line(m.content)}") for m in quoted]
    texts += map(inert, list(texts))
    lines = {folded(line).strip("# ") for text in texts for line in text.split("\n")} | {""}
    whole = folded(" ".join(texts))

    def is_known(part: str) -> bool:
        # A few words out of a line can say the opposite of it.
        is_excerpt = part.endswith("…") or len(part) >= _SHORTEST_SECTION
        return part.strip("# ") in lines or (is_excerpt and part.rstrip("…") in whole)

    for line in map(str.strip, text.split("\n")):
        if FRAME.match(line):
            continue
        heading = _HEADING.match(line)
        said = line[heading.end() :] if heading else line
        parts = said.removeprefix("# ").split(" > ") if said.startswith("# ") else [said]
        if not all(is_known(folded(part)) for part in parts):
            return None
    return quoted[0]


def _note_quoted(caller: Caller, text: str) -> Memory | None:
    """The long note of which the text is a section, as a result's `text` may be."""
    if len(text) < _SHORTEST_SECTION:
        return None
    notes = caller.store.files.with_section(text.removesuffix("…"), caller.visibility())
    return next((note for note in notes if note.content != text), None)
