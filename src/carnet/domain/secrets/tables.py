"""Credentials in tables, where a value's name is at the head of its column or of its row."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from carnet.domain.secrets.rules import KEY_CLUES
from carnet.domain.secrets.shapes import KEY_NAME, PASSWORD_CLUES, PASSWORD_NAME
from carnet.domain.secrets.values import compiled, has, is_chosen, is_key_like, is_word_or_chosen

_WRAPPING = " \t\r`*\"'"
_LONGEST_NAME = 80
_LONGEST_VALUE = 400
_ACCOUNTS = r"user|login|e-?mail|account"


class _Cell(NamedTuple):
    text: str
    start: int


def table_secrets(text: str) -> Iterator[tuple[str, int, int]]:
    """The kind, start and end of each, in Markdown's tables and in CSV."""
    for rows in _tables(text):
        heads = [cell.text[:_LONGEST_NAME].lower() for cell in rows[0]]
        kinds = [_kind(head) for head in heads]
        lists_accounts = any(has(_ACCOUNTS, head) for head in heads)
        for row in rows:
            in_row = None
            for column, (value, start) in enumerate(row):
                in_column = kinds[column] if row is not rows[0] and column < len(kinds) else None
                head = heads[column] if column < len(heads) else ""
                if kind := in_column or in_row:
                    is_value = lists_accounts if in_column else head == "value"
                    if _is_secret(value, kind, is_value):
                        yield kind, start, start + len(value)
                in_row = in_row or (_kind(value) if column < 2 else None)


def _tables(text: str) -> Iterator[list[list[_Cell]]]:
    """Runs of lines with the same separator. One row may have been copied without its heading."""
    lines: list[tuple[str, int]] = []
    separator, start = "", 0
    for line in [*text.split("\n"), ""]:
        own = _separator(line, separator)
        if lines and own != separator:
            lowered = text[lines[0][1] : start].lower()
            if any(clue in lowered for clue in PASSWORD_CLUES + KEY_CLUES):
                yield [_cells(inner, separator, at) for inner, at in lines]
            lines = []
        if separator := own:
            inner = line.lstrip(" >").removeprefix("|")
            lines.append((inner, start + len(line) - len(inner)))
        start += len(line) + 1


def _separator(line: str, current: str) -> str:
    if current and current in line:
        return current
    if "|" in line:
        return "|"
    # Commas are everywhere, so they start a table only between bare names.
    heading = compiled(r"\"?\w{1,30}+\"?(?>([,;\t])\"?\w{1,30}+\"?)++\r?").fullmatch(line)
    return heading[1] if heading else ""


def _cells(line: str, separator: str, start: int) -> list[_Cell]:
    cells = []
    for part in re.split(rf"(?<!\\){re.escape(separator)}", line):
        cells.append(_Cell(part.strip(_WRAPPING), start + len(part) - len(part.lstrip(_WRAPPING))))
        start += len(part) + 1
    return cells


def _kind(name: str) -> str | None:
    # A sentence that ends in "password" is a description.
    if len(name) > _LONGEST_NAME or name.count(" ") > 3:
        return None
    for kind, ending in (("a password", PASSWORD_NAME), ("a secret key or token", KEY_NAME)):
        if has(rf"{ending}(?: \([\w ]+\))?:?$", name.lower()):
            return kind
    return None


def _is_secret(value: str, kind: str, is_value: bool) -> bool:
    if len(value) > _LONGEST_VALUE or " " in value:
        return False
    if kind != "a password":
        return is_key_like(value)
    return is_word_or_chosen(value) if is_value else is_chosen(value)
