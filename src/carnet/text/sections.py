"""Cutting a long note into parts that can each be found and quoted."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

# About what the embedding model reads at once, and a quarter of a default reply.
SECTION_CHARS = 1000
# Each section costs a run of the model, and a 10 MB log can have a million lines starting with #.
MOST_HEADINGS = 10_000

# Text from a web page, or typed on a Mac, often has a no-break space after the marks.
HEADING = re.compile(r"(#{1,6})[ \t\xa0]+(\S.*)")
_FENCE = re.compile(r"[ \t]*(`{3,}|~{3,})")


@dataclass(frozen=True)
class Section:
    headings: tuple[str, ...]
    """The headings above the section, from the outermost to its own."""
    text: str


def split_sections(body: str) -> list[Section]:
    """Split a long note by heading, then into pieces of a readable size. Keep a short one whole."""
    if len(body) <= SECTION_CHARS:
        return [Section((), body)]
    headed = list(islice(by_heading(body), MOST_HEADINGS + 1))
    sections = [
        Section(section.headings, piece)
        for section in (headed if len(headed) <= MOST_HEADINGS else [])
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
