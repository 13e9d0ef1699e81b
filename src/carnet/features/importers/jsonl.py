"""JSON lines: each a request to remember, a memory that Carnet exported, or another tool's."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_type_hints

from carnet.domain.memory import as_list
from carnet.domain.private import LEFT_OUT, has_private
from carnet.domain.structured import load_json
from carnet.domain.text import MAX_FILE_BYTES, Several, decode, digest
from carnet.errors import CarnetError
from carnet.features.importers.note import Note, Notice, Skip
from carnet.features.importers.tools import exports
from carnet.features.importers.whole import Whole, whole_files
from carnet.features.remember.request import Request

_TYPES = get_type_hints(Request)
_OPTIONS = _TYPES.keys() | {"project"}
_PLURALS = {"tags": "tag", "sources": "source", "paths": "path", "commands": "command"}
_LISTS = {name for name, kind in _TYPES.items() if kind == Several}
_SWITCHES = {name for name, kind in _TYPES.items() if kind is bool}
# An exported note of 10 MB grows when it is escaped.
_MAX_LINE_BYTES = 3 * MAX_FILE_BYTES


@dataclass(frozen=True)
class Line:
    path: str
    number: int
    origin: str
    options: dict[str, Any]
    unknown: list[str]


def read_lines(file: Path) -> Iterator[Line | Note | Whole | Skip | Notice]:
    if not file.is_file():
        raise CarnetError("not_found", f"{file} is not a file. Check the path.")
    seen: Counter[str] = Counter()
    foreign: list[tuple[str, Any]] = []
    for number, data in enumerate(_lines(file), 1):
        path, given = f"{file}:{number}", None
        try:
            if len(data) > _MAX_LINE_BYTES:
                raise CarnetError("too_large", "The line is over the limit of 30 MB.")
            if not (text := decode(data).strip()):
                continue
            value = _parsed(text)
            if exports.is_known(value):
                foreign.append((path, value))
                continue
            given = _request(value)
            if has_private(list(given.values())):
                yield Notice(LEFT_OUT)
            if isinstance(given.get("carnet"), dict):
                yield from whole_files(path, given)
                continue
            # The same line twice is two events when a key changed in between.
            content = digest(json.dumps(given, sort_keys=True))
            seen[content] += 1
            known = {name: _value(name, given[name]) for name in given if name in _OPTIONS}
            origin = f"{content}#{seen[content]}"
            yield Line(path, number, origin, known, sorted(given.keys() - known))
        except CarnetError as error:
            yield Skip(path, error.message, is_foreign=not given and error.code != "too_large")
        except RecursionError:
            # Python 3.14 reads more levels than it can write.
            yield Skip(path, "The line is nested too deeply.")
    yield from exports.read(file, foreign)


def _lines(file: Path) -> Iterator[bytes]:
    """Still as bytes, so that one line that is not UTF-8 spoils no other."""
    with file.open(encoding="latin-1") as stream:
        while line := stream.readline(_MAX_LINE_BYTES + 1):
            yield line.encode("latin-1")
            while len(line) > _MAX_LINE_BYTES and not line.endswith("\n"):
                line = stream.readline(_MAX_LINE_BYTES + 1)


def _parsed(text: str) -> Any:
    try:
        return load_json(text)
    except ValueError as error:
        raise CarnetError("invalid", f"The line is not one whole JSON object: {error}.") from error


def _request(given: Any) -> dict[str, Any]:
    if isinstance(given, dict):
        given = _with_plain_names(given)
    if not isinstance(given, dict) or not isinstance(given.get("text"), str):
        raise CarnetError("invalid", 'The line is not an object with a string under "text".')
    return given


def _with_plain_names(given: dict[str, Any]) -> dict[str, Any]:
    """Two spellings of a list's name add up. Of any other name, the later counts."""
    named: dict[str, Any] = {}
    for spelling, value in given.items():
        name = spelling.strip().lower().replace("-", "_")
        name = _PLURALS.get(name, name)
        if value is not None:
            adds = name in _LISTS and name in named
            named[name] = [*as_list(named[name]), *as_list(value)] if adds else value
    return named


def _value(name: str, value: object) -> object:
    if name in _SWITCHES and isinstance(value, bool):
        return value
    if name in _LISTS and isinstance(value, list) and all(type(v) in (str, int) for v in value):
        return [str(item) for item in value]
    if name not in _SWITCHES and type(value) in (str, int):
        return str(value)
    wanted = "true or false" if name in _SWITCHES else "a string"
    raise CarnetError("invalid", f'"{name}" must be {wanted}.')
