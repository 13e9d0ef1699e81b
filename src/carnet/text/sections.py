"""Splitting long text for search: a note into sections, and a conversation's turn into passages."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from carnet.text.ids import PATTERN, typed_id

# About what the embedding model reads at once, and a quarter of a default reply.
SECTION_CHARS = 1000
# Each section costs a run of the model, and a 10 MB log can have a million lines starting with #.
MAX_HEADINGS = 10_000

# Text from a web page, or typed on a Mac, often has a no-break space after the marks.
HEADING = re.compile(r"(#{1,6})[ \t\xa0]+(\S.*)")
_FENCE = re.compile(r"[ \t]*(`{3,}|~{3,})")

PASSAGE_CHARS = 600
"""The longest passage. Five, with their headings, fit a reply's default budget."""

_MIN_PASSAGE_CHARS = 150
_BREAKS = (("\n\n",), ("\n",), (". ", "? ", "! ", "。"), (", ", " "))
_PASSAGE_ID = re.compile(rf"({PATTERN})(?:#(\d{{1,9}}))?")


@dataclass(frozen=True)
class Section:
    headings: tuple[str, ...]
    """The headings above the section, from the outermost to its own."""
    text: str


def split_sections(body: str) -> list[Section]:
    """Split a long note by heading, then into pieces of a readable size. Keep a short one whole."""
    if len(body) <= SECTION_CHARS:
        return [Section((), body)]
    headed = list(islice(by_heading(body), MAX_HEADINGS + 1))
    sections = [
        Section(section.headings, piece)
        for section in (headed if len(headed) <= MAX_HEADINGS else [])
        for piece in _pieces(section.text)
    ]
    return sections or [Section((), piece) for piece in _pieces(body)]


def by_heading(body: str) -> Iterator[Section]:
    """The text under each heading, without the heading's own line. Code blocks stay whole."""
    outline: dict[int, str] = {}
    lines: list[str] = []
    for line, in_code in marked_lines(body):
        heading = None if in_code else HEADING.match(line)
        if not heading:
            lines.append(line)
            continue
        if text := "\n".join(lines).strip():
            yield Section(tuple(outline.values()), text)
        level = len(heading[1])
        outline = {above: name for above, name in outline.items() if above < level}
        outline[level] = heading[2].rstrip("# \t")[:200]
        lines = []
    if text := "\n".join(lines).strip():
        yield Section(tuple(outline.values()), text)


def marked_lines(body: str) -> Iterator[tuple[str, bool]]:
    """Each line, and whether it belongs to a fenced code block."""
    fence = ""
    for line in body.split("\n"):
        found = _FENCE.match(line)
        if fence:
            fence = "" if found and found[1].startswith(fence) else fence
            yield line, True
        else:
            fence = found[1] if found and "`" not in line[found.end() :] else ""
            yield line, bool(fence)


def _pieces(text: str) -> Iterator[str]:
    start = 0
    while len(text) - start > SECTION_CHARS:
        earliest, latest = start + SECTION_CHARS // 3, start + SECTION_CHARS
        cuts = (text.rfind(gap, earliest, latest) for gap in ("\n\n", "\n", ". ", "。", " "))
        end = next((cut + 1 for cut in cuts if cut > 0), latest)
        if piece := text[start:end].strip():
            yield piece
        start = end
    if piece := text[start:].strip():
        yield piece


def cut_into_passages(text: str) -> list[str]:
    """Split a conversation's turn into passages for search, without dropping any character.

    Prose is separated from code, which would outweigh it in a search.
    """
    passages, start = [], 0
    while len(text) - start > PASSAGE_CHARS:
        end = _passage_end(text, start)
        passages.append(text[start:end])
        start = end
    return [*passages, text[start:]]


def passage_id(conversation: str, position: int) -> str:
    return f"{conversation}#{position}"


def read_passage_id(text: str) -> tuple[str, int | None] | None:
    """Parse a passage's id into conversation and position, which is None for a conversation."""
    found = _PASSAGE_ID.fullmatch(typed_id(text[:40]))
    return (found[1], int(found[2]) if found[2] else None) if found else None


def _passage_end(text: str, start: int) -> int:
    least = start + _MIN_PASSAGE_CHARS
    # A last passage of a few words would say nothing by itself.
    most = min(start + PASSAGE_CHARS, len(text) - _MIN_PASSAGE_CHARS // 2)
    if (fence := text.find("\n```", least, most)) >= 0:
        closes = text.startswith("\n", fence + 4) and text.count("```", 0, fence) % 2
        return fence + (5 if closes else 1)
    for marks in _BREAKS:
        ends = [at + len(mark) for mark in marks if (at := text.rfind(mark, least + 100, most)) > 0]
        if ends:
            return max(ends)
    return most
