"""Markdown with YAML frontmatter: read forgivingly, changed without disturbing the rest."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from carnet.errors import CarnetError
from carnet.text.structured import YamlReader

Fields = dict[str, Any]

MAX_BYTES = 256 * 1024
MAX_DEPTH = 20
MAX_VALUES = 20_000

_OPENING = re.compile(r"\s*---[ \t]*\n")
_CLOSING = re.compile(r"^(?:---|\.\.\.)[ \t]*(?:\n|\Z)", re.MULTILINE)
_KEY = re.compile(r"^([^\W\d][\w .-]{0,80}):(?=\s|$)", re.MULTILINE)
_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?Z", re.ASCII)
# People type `Title:` and `valid-from:` too. Keys that mean nothing to Carnet keep their spelling.
_KNOWN_KEYS = {
    *("type", "id", "title", "description", "name", "key", "tags", "status", "date", "metadata"),
    *("valid_from", "stale_after", "generated", "verified", "sources", "supersedes", "machine"),
    *("forgotten", "timestamp", "modified", "created", "updated", "binding", "related", "watch"),
    *("when", "contains", "errors", "commands"),
}
_BOOLEAN_KEYS = ("binding", "forgotten")
_YES_NO = {"yes": True, "no": False}


@dataclass(frozen=True)
class Document:
    fields: Fields
    body: str
    problem: str | None = None
    """The error in the frontmatter, if it was malformed and was read key by key or as text."""
    header: str = ""
    """The frontmatter as it was written."""


def parse(text: str) -> Document:
    """Split a file into fields and body. Raises only when the frontmatter is past a limit."""
    opening = _OPENING.match(text)
    if not opening:
        return Document({}, text.strip())
    closing = _CLOSING.search(text, opening.end())
    if not closing:
        unclosed = _KEY.match(text, opening.end())
        problem = "The frontmatter has no closing --- line, so it is read as text."
        return Document({}, text.strip(), problem if unclosed else None)
    header, body = text[opening.end() : closing.start()], text[closing.end() :].strip()
    try:
        return Document(_load(header, _reader()), body, header=header)
    except ValueError as error:
        if not _KEY.search(header):
            # Prose between two horizontal rules.
            return Document({}, text.strip())
        problem = f"The frontmatter is not valid YAML ({error}), so it is read key by key."
        return Document(_salvage(header), body, problem, header)


def render(fields: Mapping[str, Any], body: str) -> str:
    return _join(_dump(fields), body)


def checked(fields: Fields) -> Fields:
    """Validate fields that did not come from a file against the limits for frontmatter."""
    try:
        return _load(_dump(fields), _reader())
    except (ValueError, RecursionError) as error:
        raise CarnetError("invalid", "The fields cannot be written as frontmatter.") from error


def revise(text: str, changes: Mapping[str, Any], body: str | None = None) -> str:
    """Return a file's text with frontmatter fields changed, and with `body` if one is given.

    A value of None removes a field. Comments and the layout of other fields are kept.
    """
    document = parse(text)
    body = document.body if body is None else body
    wanted = {
        key: value
        for key, value in (document.fields | dict(changes)).items()
        if value is not None or key not in changes
    }
    remaining = dict(changes)
    header = ""
    for key, block in _blocks(document.header):
        if key not in changes:
            header += block
            continue
        value = remaining.pop(key, None)
        header += "" if value is None else _dump({key: value})
        header += "".join(line for line in block.splitlines(True) if line.startswith("#"))
    header += _dump({key: value for key, value in remaining.items() if value is not None})
    revised = _join(header, body)
    # Anchors and flow style can tie keys together, so check that the line edits worked.
    result = parse(revised)
    is_sound = result.fields == wanted and (document.problem or not result.problem)
    return revised if is_sound else render(wanted, body)


def _join(header: str, body: str) -> str:
    # A JSON or YAML escape can introduce a NUL, which would make the file unreadable.
    if "\0" in body:
        raise CarnetError("invalid", "The text holds a NUL character. Take it out.")
    return f"---\n{header}---\n{body}\n"


def _blocks(header: str) -> list[tuple[str, str]]:
    """Split the header at each top-level key. Any text before the first has an empty key."""
    starts = [(0, ""), *((m.start(), _canonical_key(m[1].strip())) for m in _KEY.finditer(header))]
    ends = [start for start, _ in starts[1:]] + [len(header)]
    return [(key, header[start:end]) for (start, key), end in zip(starts, ends, strict=True)]


def _salvage(header: str) -> Fields:
    fields: Fields = {}
    reader = _reader()
    for key, block in _blocks(header):
        try:
            fields |= _load(block, reader)
        except ValueError:
            fields[key or "unparsed"] = (block.partition(":")[2] if key else block).strip()
    return fields


def _canonical_key(key: str) -> str:
    plain = key.lower().replace("-", "_").replace(" ", "_")
    return plain if plain in _KNOWN_KEYS else key


def _reader() -> YamlReader:
    return YamlReader("frontmatter", MAX_DEPTH, MAX_VALUES, first_line=2)


def _load(header: str, reader: YamlReader) -> Fields:
    if len(header) > MAX_BYTES:
        raise reader.too_large(f"is longer than {MAX_BYTES // 1024} KB")
    if not isinstance(loaded := reader.load(header), dict | None):
        raise ValueError("it is not a list of keys and values")
    # A variant spelling of a key stays a separate field if the exact key is present too.
    exact = {key.lower() for key in loaded or ()}
    fields = {
        key if _canonical_key(key) in exact - {key.lower()} else _canonical_key(key): value
        for key, value in (loaded or {}).items()
    }
    for key in _BOOLEAN_KEYS:
        if isinstance(answer := fields.get(key), str):
            fields[key] = _YES_NO.get(answer.lower(), answer)
    return fields


@cache
def _dumper() -> Any:
    import yaml

    from carnet.text.ids import is_id

    class Dumper(yaml.CSafeDumper):
        def ignore_aliases(self, data: object) -> bool:
            return True

    def text(dumper: Dumper, value: str) -> yaml.ScalarNode:
        if _TIME.fullmatch(value):
            return dumper.represent_scalar("tag:yaml.org,2002:timestamp", value)
        # Quote ids, which other parsers may read as numbers, and values with line breaks, in which
        # a line could look like the end of the frontmatter.
        quoted = is_id(value) or not value.isprintable()
        return dumper.represent_scalar("tag:yaml.org,2002:str", value, '"' if quoted else None)

    Dumper.add_representer(str, text)
    return Dumper


def _dump(fields: Mapping[str, Any]) -> str:
    import yaml

    if not fields:
        return ""
    dumped: str = yaml.dump(
        dict(fields), Dumper=_dumper(), sort_keys=False, allow_unicode=True, width=2**30
    )
    return dumped
