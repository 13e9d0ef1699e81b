"""Actions (HTTP requests, commands and MCP tools), with their parameters and JSON schemas."""

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from carnet.errors import CarnetError
from carnet.model.fields import as_list, as_text
from carnet.model.results import ActionInfo
from carnet.text.frontmatter import Fields
from carnet.text.plain import clip, masked

MAX_REQUEST_BYTES = 1024 * 1024
TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
    "file": (str, dict),
    "any": (str, int, float, bool, list, dict),
}

# Braces around anything but a parameter's name are literal text, as in `@{u}`.
_HOLE = re.compile(r"\{([^{}]+)\}")
# Programs take `@file` for more arguments, and some take `+word` for an option.
_OPENINGS = ("-", "+", "@")

_MOST_HOPS = 20
_MOST_CHOICES = 100
_MOST_ALTERNATIVES = 60
_DEEPEST = 6
_MOST_STEPS = 50_000
_SHAPE_BYTES = 240
_COMBINERS = ("allOf", "anyOf", "oneOf")


@dataclass(frozen=True)
class Parameter:
    name: str
    types: tuple[str, ...]
    place: str
    required: bool
    description: str = ""
    choices: tuple[Any, ...] = ()
    """The allowed values. With several types, they restrict only strings."""
    shape: str = ""
    """A description of the contents of a list or an object, shown to the caller."""
    sent_as: str = ""
    """The parameter's name in an HTTP request."""
    style: str = ""
    """How a list or an object is serialised where only text fits, as in a query string."""
    pattern: str = ""
    flag: str = ""
    """The command-line word that is passed when this boolean is true."""
    nullable: bool = False
    """Whether null is a value to be sent, as for clearing a field."""

    @property
    def type(self) -> str:
        return "|".join(self.types)

    def typed(self, value: Any) -> Any:
        """Convert an argument to this parameter's type, and raise if it is invalid.

        A command line gives only text, and agents give numbers for ids.
        """
        if self.nullable and value == "null":
            return None
        kinds = {kind for name in self.types for kind in TYPES[name]}
        choices = list(map(str, self.choices))
        if type(value) is int and int not in kinds and str in kinds:
            value = str(value)
        elif isinstance(value, str):
            value = self._read(value, kinds, choices)
        is_finite = not isinstance(value, float) or math.isfinite(value)
        if type(value) not in kinds or not is_finite:
            raise CarnetError("invalid", f"{self.name} must be of type {' or '.join(self.types)}.")
        items = value if type(value) is list else [value]
        is_bound = choices and (len(self.types) == 1 or type(value) is str)
        if is_bound and not all(str(item) in choices for item in items):
            others = "".join(f", or an {name}" for name in self.types if name != "string")
            listed = ", ".join(choice or '""' for choice in choices[:20])
            raise CarnetError(
                "invalid", f"{self.name} must be one of: {listed}{others * bool(self.types[1:])}."
            )
        if self.pattern and not all(re.fullmatch(self.pattern, str(item)) for item in items):
            raise CarnetError("invalid", f"{self.name} must match {self.pattern}.")
        return value

    def _read(self, text: str, kinds: set[Any], choices: list[str]) -> Any:
        """Parse a text argument as JSON, unless the parameter takes it as a plain string.

        Text that looks like a list or an object is parsed whenever the parameter accepts that type.
        """
        will_do = str in kinds and (not choices or text in choices)
        if kinds != {str} and (not will_do or text.startswith(("[", "{"))):
            with suppress(ValueError, RecursionError):
                value = json.loads(text.lower() if text.isalpha() else text)
                # A file's contents may well be JSON.
                is_contents = "file" in self.types and not is_file(value)
                if type(value) in kinds and not is_contents:
                    return value
        return text


@dataclass(frozen=True)
class Action:
    name: str
    description: str
    parameters: dict[str, Parameter]
    reads: bool
    """Whether the action changes nothing, going by its HTTP method or its own declaration."""
    method: str = ""
    path: str = ""
    media: str = ""
    """The media type of the request's body."""
    arguments: tuple[tuple[str, ...], ...] = ()
    """A command's arguments, in groups that are included or omitted as a whole."""
    takes_others: bool = False
    """Whether the action accepts undeclared parameters."""

    def checked(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Validate and convert a call's arguments. Null means omitted, unless it is allowed."""
        declared = self.parameters
        # For an MCP tool's required parameter, null may be a real value.
        nullable = {n for n, p in declared.items() if p.required and p.place == "tool"}
        nullable |= {name for name, parameter in declared.items() if parameter.nullable}
        given = {n: value for n, value in given.items() if value is not None or n in nullable}
        if (unknown := sorted(given.keys() - declared)) and not self.takes_others:
            takes = clip(", ".join(declared), 900) or "nothing"
            raise CarnetError(
                "invalid",
                f"{self.name} has no parameter {masked(unknown[0])[:64]!r}. It takes: {takes}.",
            )
        if missing := [name for name, p in declared.items() if p.required and name not in given]:
            raise CarnetError("invalid", f"{self.name} needs {', '.join(missing)}.")
        values = {
            name: declared[name].typed(value) if name in declared and value is not None else value
            for name, value in given.items()
        }
        try:
            size = len(json.dumps(values, ensure_ascii=False, allow_nan=False).encode())
        except (TypeError, ValueError, RecursionError) as error:
            raise CarnetError(
                "invalid", "A parameter holds something that is not JSON text."
            ) from error
        if size > MAX_REQUEST_BYTES:
            raise CarnetError("too_large", "The parameters are over the limit of 1 MB.")
        return values

    def described(self) -> dict[str, dict[str, Any]]:
        """Return the action's parameters in the form shown to a caller."""
        return {
            name: {
                "type": p.type + "|null" * p.nullable,
                "in": p.place,
                "required": p.required,
                "description": p.description,
                "enum": list(p.choices),
            }
            | {key: text for key, text in (("shape", p.shape), ("pattern", p.pattern)) if text}
            for name, p in self.parameters.items()
        }


def info_of(action: Action) -> ActionInfo:
    return ActionInfo(
        name=action.name,
        description=action.description,
        method=action.method,
        path=action.path or " ".join(_words(action, group) for group in action.arguments),
        params=action.described(),
        reads=action.reads,
    )


def _words(action: Action, group: tuple[str, ...]) -> str:
    flags = {f"{{{name}}}": f"[{p.flag}]" for name, p in action.parameters.items() if p.flag}
    return " ".join(flags.get(w) or (w if w.split() == [w] else json.dumps(w)) for w in group)


def is_file(value: object) -> bool:
    return (
        isinstance(value, dict)
        and len(value.keys() & {"text", "base64"}) == 1
        and value.keys() <= {"text", "base64", "name", "type"}
        and all(isinstance(part, str) for part in value.values())
    )


def spelled(name: str, value: object) -> str:
    if isinstance(value, dict | list):
        raise CarnetError("invalid", f"{name} must hold plain values.")
    return value if isinstance(value, str) else json.dumps(value)


def check_holes(action: Action) -> None:
    """Raise `invalid` if a command's parameter has no placeholder, or an unsafe one."""
    wanted = {name for name, p in action.parameters.items() if p.place == "argument"}
    for group in action.arguments:
        holes = _holes(action, group)
        wanted -= holes.keys()
        if sum("array" in parameter.types for parameter in holes.values()) > 1:
            raise CarnetError("invalid", f"{action.name} has two lists in one group of args.")
        for word in group:
            _check_word(action, word)
    if wanted:
        raise CarnetError("invalid", f"The args of {action.name} have no {{{min(wanted)}}}.")


def _check_word(action: Action, word: str) -> None:
    for name, parameter in _holes(action, (word,)).items():
        if parameter.flag and word != f"{{{name}}}":
            raise CarnetError(
                "invalid", f"{name} has a flag, so {{{name}}} must be a word by itself."
            )
        is_bounded = parameter.choices or parameter.types == ("integer",)
        before = word.partition(f"{{{name}}}")[0]
        if word.startswith("-") and "=" not in before and not is_bounded:
            raise CarnetError(
                "invalid",
                f"In {action.name}, {name} would be part of an option's name. "
                f"Write --option={{{name}}}, or give it a word of its own.",
            )


def arguments_of(action: Action, values: Mapping[str, Any]) -> list[str]:
    """Build a command's arguments by filling an action's placeholders with `values`.

    A group of arguments is omitted if it lacks a value, and repeated for each item of a list.
    """
    words = []
    for group in action.arguments:
        holes = _holes(action, group)
        if any(n not in values or (p.flag and not values[n]) for n, p in holes.items()):
            continue
        listed = next((name for name in holes if isinstance(values[name], list)), None)
        for own in [{**values, listed: item} for item in values[listed]] if listed else [values]:
            words += [_filled(word, _holes(action, (word,)), own) for word in group]
    return words


def _filled(word: str, holes: dict[str, Parameter], values: Mapping[str, Any]) -> str:
    texts = {name: p.flag or spelled(name, values[name]) for name, p in holes.items()}
    filled = _HOLE.sub(lambda hole: texts.get(hole[1], hole[0]), word)
    for name, parameter in holes.items():
        if "\0" in texts[name]:
            raise CarnetError("invalid", f"{name} cannot hold a NUL character.")
        is_declared = parameter.flag or parameter.choices
        # Declaring a pattern lets a capability accept values such as `@me`.
        refused = "-" if parameter.pattern else _OPENINGS
        if not is_declared and not word.startswith(_OPENINGS) and filled.startswith(refused):
            raise CarnetError(
                "invalid", f"{name} cannot begin with {filled[0]!r}: it would pass for an option."
            )
    return filled


def _holes(action: Action, group: tuple[str, ...]) -> dict[str, Parameter]:
    named = (action.parameters.get(name) for word in group for name in _HOLE.findall(word))
    return {p.name: p for p in named if p and p.place == "argument"}


class Inexpressible(Exception):
    """An action's definition that Carnet cannot represent.

    The message is worded to follow the action's name, as in "has references that go in a circle".
    """


class Schemas:
    """A JSON Schema reader. It limits the total work that it does, so create one per action."""

    def __init__(self, root: Any) -> None:
        self._root, self._steps = root, 0

    def resolved(self, value: Any) -> Any:
        """Follow `$ref`s. Keys beside a reference, such as a description, override its target's."""
        for _ in range(_MOST_HOPS):
            if isinstance(value, bool):
                return {}
            if "$ref" not in value:
                return value
            beside = {key: part for key, part in value.items() if key != "$ref"}
            if not value["$ref"].startswith("#"):
                raise Inexpressible("refers to another file. Bundle the document into one first")
            names, value = unquote(value["$ref"]).split("/")[1:], self._root
            for name in names:
                key = name.replace("~1", "/").replace("~0", "~")
                value = value[int(key) if isinstance(value, list) else key]
            value = value | beside if isinstance(value, dict) else value
        raise Inexpressible("has references that go in a circle")

    def fields(self, schema: Any, untyped: str = "any") -> Fields:
        """Return the `type`, `enum`, `shape` and `description` that a schema gives, if any."""
        ways = self._alternatives(schema)
        types = list(dict.fromkeys(name for way in ways for name in _types(way, untyped)))
        types = ["any"] if "any" in types else types or [untyped]
        if types == ["array"]:
            bound = [item for way in ways for item in self._alternatives(way.get("items", {}))]
        else:
            wanted = set(types) if len(types) == 1 else {"string"}
            bound = [way for way in ways if wanted & set(_types(way, untyped))]
        shapes = dict.fromkeys(
            self._shape(way, 2) for way in ways if {"array", "object"} & set(_types(way, ""))
        )
        found = {
            "type": types if types[1:] else types[0],
            "enum": _choices(bound),
            "shape": clip(" | ".join(s for s in shapes if s not in TYPES), _SHAPE_BYTES),
            "description": next(filter(None, (as_text(w.get("description")) for w in ways)), ""),
        }
        return {key: value for key, value in found.items() if value}

    def takes_null(self, schema: Any) -> bool:
        return any(
            is_set(way, "nullable") or "null" in as_list(way.get("type"))
            for way in self._alternatives(schema)
        )

    def properties(self, schema: Any) -> tuple[Fields, set[str]]:
        """Return the properties of all a schema's alternatives, and the names that all require."""
        ways = [way for way in self._alternatives(schema) if way.get("properties")]
        found: dict[str, list[Any]] = {}
        for way in ways:
            for name, part in way["properties"].items():
                if not is_set(self.resolved(part), "readOnly"):
                    found.setdefault(name, []).append(part)
        required = [set(as_list(way.get("required"))) for way in ways]
        merged = {
            name: {"anyOf": parts} if parts[1:] else parts[0] for name, parts in found.items()
        }
        return merged, set.intersection(*required) if required else set()

    def _alternatives(self, schema: Any, depth: int = 0) -> list[Fields]:
        """Flatten `allOf`, `anyOf` and `oneOf` into plain schemas, one of which must match."""
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise Inexpressible("has a schema that is too intricate")
        schema = self.resolved(schema)
        ways = [{key: part for key, part in schema.items() if key not in _COMBINERS}]
        if depth < _DEEPEST:
            groups = [[part] for part in schema.get("allOf", ())]
            for group in filter(None, [*groups, schema.get("anyOf"), schema.get("oneOf")]):
                others = [way for part in group for way in self._alternatives(part, depth + 1)]
                ways = [_merged(a, b) for a in ways for b in others[:_MOST_ALTERNATIVES]]
                ways = ways[:_MOST_ALTERNATIVES]
        return ways

    def _shape(self, way: Fields, depth: int) -> str:
        def of(part: Any) -> str:
            shapes = (self._shape(own, depth - 1) for own in self._alternatives(part)[:3])
            return "|".join(filter(None, dict.fromkeys(shapes)))

        if choices := _choices([way]):
            return "|".join(str(choice) or '""' for choice in choices[:6]) + "|…" * bool(
                choices[6:]
            )
        if depth and "items" in way and isinstance(way["items"], dict):
            items = self._alternatives(way["items"])[:3]
            return f"[{'|'.join(dict.fromkeys(self._shape(own, depth - 1) for own in items))}]"
        if depth and (parts := way.get("properties")):
            needed = as_list(way.get("required"))
            names = sorted(parts, key=lambda name: name not in needed)[:20]
            listed = (f"{n}{'?' * (n not in needed)}: {of(parts[n])}" for n in names)
            return f"{{{', '.join(part.removesuffix(': string') for part in listed)}}}"
        return "|".join(_types(way, "any"))


def is_set(table: Fields, name: str) -> bool:
    return as_text(table.get(name)).lower() in ("true", "yes")


def _merged(one: Fields, other: Fields) -> Fields:
    """Merge two schemas. The outer schema, `one`, wins, since it describes the whole value."""
    return (other | one) | {
        "properties": one.get("properties", {}) | other.get("properties", {}),
        "required": [*as_list(one.get("required")), *as_list(other.get("required"))],
    }


def _types(way: Fields, untyped: str) -> list[str]:
    if way.get("format") == "binary":
        return ["file"]
    if "type" in way:
        named = (as_text(name).lower() for name in as_list(way["type"]))
        return [name if name in TYPES else untyped for name in named if name not in ("null", "")]
    if way.get("properties") or "items" in way:
        return ["object" if way.get("properties") else "array"]
    return ["string" if any(isinstance(c, str) for c in _choices([way])) else untyped]


def _choices(ways: list[Fields]) -> list[Any]:
    """Return the values that the schemas' `enum` and `const` allow.

    Return an empty list if any schema has neither, since a partial list would reject valid values.
    """
    lists = [[way["const"]] if "const" in way else way.get("enum") for way in ways]
    if not all(isinstance(own, list) and own for own in lists):
        return []
    found = [c for own in lists for c in own or () if isinstance(c, str | int | float)]
    return list(dict.fromkeys(found)) if len(found) <= _MOST_CHOICES else []
