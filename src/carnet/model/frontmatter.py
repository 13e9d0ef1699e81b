"""Markdown with YAML frontmatter: read forgivingly, changed without disturbing the rest."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from carnet.errors import CarnetError

Fields = dict[str, Any]

MAX_BYTES = 256 * 1024
MAX_DEPTH = 20
MAX_VALUES = 20_000

_OPENING = re.compile(r"\s*---[ \t]*\n")
_CLOSING = re.compile(r"^(?:---|\.\.\.)[ \t]*(?:\n|\Z)", re.MULTILINE)
_KEY = re.compile(r"^([^\W\d][\w .-]{0,80}):(?=\s|$)", re.MULTILINE)
_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?Z")
# People type `Title:` too. Keys that mean nothing to Carnet keep their spelling.
_KNOWN_KEYS = {
    *("type", "id", "title", "description", "name", "key", "tags", "status", "date", "metadata"),
    *("valid_from", "stale_after", "generated", "verified", "sources", "supersedes", "machine"),
    *("forgotten", "timestamp", "modified", "created", "updated", "binding", "related", "watch"),
}


@dataclass(frozen=True)
class Document:
    fields: Fields
    body: str
    problem: str | None = None
    """What is wrong with the frontmatter, when its fields were salvaged one by one."""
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
        return Document(_load(header), body, header=header)
    except ValueError as error:
        if not _KEY.search(header):
            # Prose between two horizontal rules.
            return Document({}, text.strip())
        problem = f"The frontmatter is not valid YAML ({error}), so it is read key by key."
        return Document(_salvage(header), body, problem, header)


def render(fields: Mapping[str, Any], body: str) -> str:
    return _join(_dump(fields), body)


def checked(fields: Fields) -> Fields:
    """Fields from elsewhere, held to the limits of those read from a file."""
    try:
        return _load(_dump(fields))
    except (ValueError, RecursionError) as error:
        raise CarnetError("invalid", "The fields cannot be written as frontmatter.") from error


def revise(text: str, changes: Mapping[str, Any], body: str | None = None) -> str:
    """Set fields (None removes one), keeping the comments and the layout of the others."""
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
    # Anchors and flow style can tie one key's lines to another's.
    result = parse(revised)
    is_sound = result.fields == wanted and (document.problem or not result.problem)
    return revised if is_sound else render(wanted, body)


def _join(header: str, body: str) -> str:
    return f"---\n{header}---\n{body}\n"


def _blocks(header: str) -> list[tuple[str, str]]:
    """The header cut before each top-level key. What precedes the first has the key ""."""
    starts = [(0, ""), *((m.start(), _spelled(m[1].strip())) for m in _KEY.finditer(header))]
    ends = [start for start, _ in starts[1:]] + [len(header)]
    return [(key, header[start:end]) for (start, key), end in zip(starts, ends, strict=True)]


def _salvage(header: str) -> Fields:
    fields: Fields = {}
    for key, block in _blocks(header):
        try:
            fields |= _load(block)
        except ValueError:
            fields[key or "unparsed"] = (block.partition(":")[2] if key else block).strip()
    return fields


def _spelled(key: str) -> str:
    return key.lower() if key.lower() in _KNOWN_KEYS else key


def _load(header: str) -> Fields:
    import yaml

    loader = _loader()
    try:
        _check_limits(header, loader)
        loaded = yaml.load(header, loader)
        # The round trip leaves plain JSON values with text keys, and no shared ones.
        fields = json.loads(json.dumps(loaded, default=str))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 2 if error.problem_mark else 2
        raise ValueError(f"line {line}") from error
    except (yaml.YAMLError, TypeError, LookupError, AttributeError) as error:
        # PyYAML's constructors fail in ways of their own on explicit tags such as `!!bool x`.
        raise ValueError("a value cannot be read") from error
    if not isinstance(fields, dict | None):
        raise ValueError("it is not a list of keys and values")
    return {_spelled(key): value for key, value in (fields or {}).items()}


def _check_limits(header: str, loader: Any) -> None:
    """Walk the parser's events, since building the values is what a hostile file makes costly."""
    import yaml

    def refuse(what: str) -> CarnetError:
        return CarnetError("too_large", f"The frontmatter {what}. Simplify it.")

    if len(header) > MAX_BYTES:
        raise refuse(f"is longer than {MAX_BYTES // 1024} KB")
    values = 0
    unfinished: list[tuple[str | None, int]] = []
    anchored: dict[str | None, int] = {}
    for event in yaml.parse(header, loader):
        if isinstance(event, yaml.CollectionStartEvent):
            unfinished.append((event.anchor, values))
            anchored.pop(event.anchor, None)
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = unfinished.pop()
            anchored[anchor] = values - before
        elif isinstance(event, yaml.ScalarEvent):
            anchored[event.anchor] = 1 + len(event.value) // 64
            values += anchored[event.anchor]
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in unfinished):
                raise refuse("has an alias that contains itself")
            values += anchored.get(event.anchor, 0)
        if len(unfinished) > MAX_DEPTH:
            raise refuse(f"nests deeper than {MAX_DEPTH} levels")
        if values > MAX_VALUES:
            raise refuse(f"expands to more than {MAX_VALUES:,} values, aliases included")


@cache
def _loader() -> Any:
    """YAML without the guesses that change text: `no`, `010`, `1:30` and dates stay as typed."""
    import yaml

    class Loader(yaml.CSafeLoader):
        yaml_implicit_resolvers = {}  # noqa: RUF012

    for tag, pattern in [
        ("null", r"~|null|Null|NULL|"),
        ("bool", r"true|True|TRUE|false|False|FALSE"),
        ("int", r"0|-?[1-9]\d{0,17}"),
        ("float", r"-?(?:0|[1-9]\d{0,8})\.(?:0|\d{0,5}[1-9])"),
        ("merge", r"<<"),
    ]:
        resolver = (f"tag:yaml.org,2002:{tag}", re.compile(f"(?:{pattern})$", re.ASCII))
        Loader.yaml_implicit_resolvers.setdefault(None, []).append(resolver)
    return Loader


@cache
def _dumper() -> Any:
    import yaml

    from carnet.model.ids import is_id

    class Dumper(yaml.CSafeDumper):
        def ignore_aliases(self, data: object) -> bool:
            return True

    def text(dumper: Dumper, value: str) -> yaml.ScalarNode:
        if _TIME.fullmatch(value):
            return dumper.represent_scalar("tag:yaml.org,2002:timestamp", value)
        # Other readers would take some ids for numbers, and a line of a value must not pass for
        # the end of the frontmatter.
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
