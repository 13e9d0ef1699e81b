"""Whole sentences of a note, for where it is too long to be quoted whole."""

import re

from carnet.domain.text import one_line, size

# A line break ends one only before a blank line, an item or a heading: people wrap their prose.
_END = re.compile(
    r"(?<!\be\.g)(?<!\bi\.e)(?<!\bvs)(?<!\bincl)(?<!\b\d)[.!?。]\**\s+(?![a-z])"
    r"|\n(?=\s*(?:\n|[-*+>|#]+\s|\d+[.)] |```))"
)
_REACH = 1000


def sentences(text: str) -> list[str]:
    ends = [found.end() for found in _END.finditer(text)]
    parts = (text[start:end] for start, end in zip([0, *ends], [*ends, None], strict=True))
    return list(filter(None, map(one_line, parts)))


def sentence_at(text: str, position: int) -> str:
    start, end = max(position - _REACH, 0), position + _REACH
    for found in _END.finditer(text, start, end):
        if found.end() > position:
            return one_line(text[start : found.end()])
        start = found.end()
    return one_line(text[start:end])


def passage_at(text: str, position: int, most: int, *, is_one_point: bool = False) -> str:
    """The sentence there, and those after it, in so many bytes. Empty if none fits.

    For `is_one_point`, it ends with its paragraph or list item.
    """
    start = max(position - _REACH, 0)
    start = max([start, *(end.end() for end in _END.finditer(text, start, position + 1))])
    start = min(start, position)
    if line_end := is_one_point and re.compile(r"[^:\s]\n(?=\s*[-*+>|#\n])").search(text, position):
        text = text[: line_end.end() - 1]
    ends = (found.start() + 1 for found in _END.finditer(text, position, start + most + 2))
    last = [len(text)] * (len(text) <= start + most)
    for end in reversed([*ends, *last]):
        passage = text[start:end].strip()
        # A heading or a lead-in is no place to end, and neither is the middle of some code.
        is_open = re.search(r"(?:^|\n)#.*$|:\**$", passage) or passage.count("```") % 2
        if size(passage) <= most and not is_open:
            return re.sub(r"\A(?:#.*\n+|[-*+] )", "", passage)
    return ""
