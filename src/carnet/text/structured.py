"""Parsing YAML, JSON and handoff packets at a bounded cost, with errors that locate the fault."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from carnet.errors import CarnetError


def load_json(text: str) -> Any:
    """Parse JSON. Any fault raises ValueError, with a reason that a message can quote."""
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if "\n" in text else ""
        raise ValueError(
            f"{error.msg.removesuffix(' at')} at {line}column {error.colno}"
        ) from error
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error
    except ValueError as error:
        raise ValueError("a number is too long") from error


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """Copy nested JSON data, applying `change` to each string that is not a key."""
    if isinstance(value, Mapping):
        return {key: map_strings(part, change) for key, part in value.items()}
    if isinstance(value, list):
        return [map_strings(part, change) for part in value]
    return change(value) if isinstance(value, str) else value


@dataclass
class YamlReader:
    """A YAML loader whose limits cover all its loads, so splitting a file cannot evade them."""

    what: str
    max_depth: int
    max_values: int
    first_line: int = 1
    values: int = 0

    def load(self, text: str) -> Any:
        import yaml

        try:
            self._measure(text)
            # The round trip leaves plain JSON values with text keys, and no shared ones.
            return json.loads(json.dumps(yaml.load(text, _loader()), default=str))
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line if error.problem_mark else 0
            # Point out an indenting tab, which editors do not show and YAML forbids.
            tabbed = re.match(" *\t", "".join(text.split("\n")[line : line + 1]))
            why = " is indented with a tab" if tabbed else ""
            raise ValueError(f"line {line + self.first_line}{why}") from error
        except (yaml.YAMLError, ValueError, TypeError, LookupError, AttributeError) as error:
            # PyYAML's constructors fail in ways of their own on explicit tags such as `!!bool x`.
            raise ValueError("a value cannot be read") from error

    def too_large(self, how: str) -> CarnetError:
        return CarnetError("too_large", f"The {self.what} {how}. Simplify it.")

    def _measure(self, text: str) -> None:
        """Check the limits on parser events: a hostile file makes building the values slow."""
        import yaml

        unfinished = [_Node(None, 0)]
        anchored: dict[str | None, _Node] = {}
        for event in yaml.parse(text, _loader()):
            if isinstance(event, yaml.CollectionStartEvent):
                node = anchored[event.anchor] = _Node(event.anchor, 1, depth=1)
                unfinished.append(node)
                self._count(1, len(unfinished) - 1)
                continue
            if isinstance(event, yaml.CollectionEndEvent):
                node = unfinished.pop()
            elif isinstance(event, yaml.ScalarEvent):
                node = anchored[event.anchor] = _Node(event.anchor, 1 + len(event.value) // 64)
                self._count(node.values, 0)
            elif isinstance(event, yaml.AliasEvent) and event.anchor in anchored:
                node = anchored[event.anchor]
                if any(outer.anchor == event.anchor for outer in unfinished):
                    raise self.too_large("has an alias that contains itself")
                self._count(node.values, len(unfinished) - 1 + node.depth)
            else:
                continue
            unfinished[-1].values += node.values
            unfinished[-1].depth = max(unfinished[-1].depth, node.depth + 1)

    def _count(self, values: int, depth: int) -> None:
        self.values += values
        if depth > self.max_depth:
            raise self.too_large(f"nests deeper than {self.max_depth} levels")
        if self.values > self.max_values:
            most = f"{self.max_values:,}"
            raise self.too_large(f"expands to more than {most} values, aliases included")


@dataclass
class _Node:
    """How large a value is once its aliases are expanded."""

    anchor: str | None
    values: int
    depth: int = 0


@cache
def _loader() -> Any:
    """Return a YAML loader that leaves `no`, `010`, `1:30` and dates as text."""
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
    # YAML's numbers in base 60 take quadratic time, or overflow.
    Loader.add_constructor("tag:yaml.org,2002:int", lambda _, node: int(node.value))
    Loader.add_constructor("tag:yaml.org,2002:float", lambda _, node: float(node.value))
    return Loader


def read_packet(text: str) -> dict[str, Any]:
    try:
        packet = load_json(text)
    except ValueError as error:
        message = f"The packet is not valid JSON: {error}. Correct it."
        raise CarnetError("invalid", message) from error
    if not isinstance(packet, dict):
        raise CarnetError("invalid", "A packet is a JSON object with a goal and a next_step.")
    return packet
