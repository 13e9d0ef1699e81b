"""Reading basic-memory's notes.

They are Markdown with a permalink, and lines such as `- [category] fact #tag` and `- verb
[[Note]]`.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from carnet.importers.links import Links
from carnet.importers.note import Note, Skip, Source
from carnet.importers.notes import read_note
from carnet.importers.tools.records import tags_of
from carnet.model.fields import as_text
from carnet.model.layout import TYPES
from carnet.text.sections import marked_lines

_OBSERVATION = re.compile(r"\s*+[-*+] \[([^\[\]()]{2,40})\] (.+)")
_TAG = re.compile(r"(?<!\S)#([^\W\d][\w/-]*)")
_SUCCESSION = re.compile(
    r"""\s*+[-*+] "?(?:(super[sc]edes|replaces)|(?:super[sc]eded|replaced)[ _]by)"?"""
    r" \[\[([^\[\]|#]++)",
    re.IGNORECASE,
)


def is_basic_memory(source: Source) -> bool:
    return all(as_text(source.document.fields.get(n)) for n in ("permalink", "title", "type"))


def read_basic_memory(source: Source) -> Note:
    note = read_note(source)
    fields = dict(note.fields)
    observations = list(filter(None, map(_OBSERVATION.match, _prose(note))))
    given = fields.get("tags")
    inline = [tag for found in observations for tag in _TAG.findall(found[2])]
    if tags := tags_of(given.split(",") if isinstance(given, str) else given, inline):
        fields["tags"] = tags
    if as_text(fields.get("type")).lower() == "note":
        # "note" is basic-memory's default type, so infer the type from the observations.
        kinds = {found[1].lower() for found in observations}
        is_of_one_kind = len(kinds) == 1 and kinds <= set(TYPES)
        fields["type"] = kinds.pop() if is_of_one_kind else "fact"
    return replace(note, fields=fields)


def link_replaced(items: list[Note | Skip]) -> list[Note | Skip]:
    """Return the items, with `replaces` set from relations such as `- supersedes [[Note]]`."""
    notes = [item for item in items if isinstance(item, Note)]
    links, replaced = Links(notes), defaultdict(list)
    for note in (note for note in notes if "permalink" in note.fields):
        for found in filter(None, map(_SUCCESSION.match, _prose(note))):
            if (other := links.named(found[2].strip(), note)) and other is not note:
                new, old = (note, other) if found[1] else (other, note)
                replaced[new.origin].append(old.origin)
    return [
        replace(item, replaces=tuple(sorted(set(replaced[item.origin]))))
        if isinstance(item, Note) and item.origin in replaced
        else item
        for item in items
    ]


def _prose(note: Note) -> Iterator[str]:
    return (line for line, in_code in marked_lines(note.text) if not in_code)
