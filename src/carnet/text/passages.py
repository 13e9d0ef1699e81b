"""Cutting a turn of a conversation into passages, and naming each."""

import re

from carnet.text.ids import PATTERN, typed_id

PASSAGE_CHARS = 600
"""The longest passage. Five, with their headings, fit a reply's default budget."""

_LEAST_CHARS = 150
_BREAKS = (("\n\n",), ("\n",), (". ", "? ", "! ", "。"), (", ", " "))
_PASSAGE_ID = re.compile(rf"({PATTERN})(?:#(\d{{1,9}}))?")


def cut_into_passages(text: str) -> list[str]:
    """Split a text losslessly. Prose is separated from code, which would drown it in a search."""
    passages, start = [], 0
    while len(text) - start > PASSAGE_CHARS:
        end = _end(text, start)
        passages.append(text[start:end])
        start = end
    return [*passages, text[start:]]


def passage_id(conversation: str, position: int) -> str:
    return f"{conversation}#{position}"


def read_passage_id(text: str) -> tuple[str, int | None] | None:
    """Parse a passage's id into conversation and position, which is None for a conversation."""
    found = _PASSAGE_ID.fullmatch(typed_id(text[:40]))
    return (found[1], int(found[2]) if found[2] else None) if found else None


def _end(text: str, start: int) -> int:
    least = start + _LEAST_CHARS
    # A last passage of a few words would say nothing by itself.
    most = min(start + PASSAGE_CHARS, len(text) - _LEAST_CHARS // 2)
    if (fence := text.find("\n```", least, most)) >= 0:
        closes = text.startswith("\n", fence + 4) and text.count("```", 0, fence) % 2
        return fence + (5 if closes else 1)
    for marks in _BREAKS:
        ends = [at + len(mark) for mark in marks if (at := text.rfind(mark, least + 100, most)) > 0]
        if ends:
            return max(ends)
    return most
