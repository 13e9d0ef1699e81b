"""What only this machine's own settings can name: a program to run, or an MCP server to call."""

import json
import re
import shlex
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from carnet.domain.actions import Action, Parameter
from carnet.domain.memory import as_list, as_text
from carnet.domain.schemas import Inexpressible, Schemas
from carnet.domain.text import digest

Tool = dict[str, Any]
"""As its server lists it."""


@dataclass(frozen=True)
class Target:
    """A program, or with a `url` a remote server. For that, the variables are headers."""

    command: list[str] = field(default_factory=list)
    url: str = ""
    secrets: dict[str, str] = field(default_factory=dict)
    """For each variable, the name of the secret that it holds."""
    variables: dict[str, str] = field(default_factory=dict)
    folder: str = ""
    """Empty for the caller's."""
    search_path: str = ""
    """The PATH of whoever named it. Apps that start from a desktop have a bare one."""
    seconds: float = 60.0
    idle_seconds: float = 300.0
    inherited: dict[str, str | None] = field(default_factory=dict)
    """What a moved server got from its client. None stands for the value at each start."""

    @property
    def shown(self) -> str:
        return self.url or shlex.join(self.command)

    @cached_property
    def digest(self) -> str:
        # Approvals pin this, and those that were given before `inherited` existed must hold.
        parts = {name: own for name, own in asdict(self).items() if own or name != "inherited"}
        return digest(json.dumps(parts, sort_keys=True))


@dataclass(frozen=True)
class Upstream:
    name: str
    target: Target
    chosen: list[str] = field(default_factory=lambda: ["*"])
    """Patterns for the tools that the person wants. One after `!` takes tools out."""
    read_only: bool = False
    """Whether they want only those that say that they change nothing."""
    tools: dict[str, Tool] = field(default_factory=dict)
    """The approved ones, as they were then. No agent sees any other wording."""
    changed: list[str] = field(default_factory=list)
    """Those that were approved, and have since been seen to differ."""
    uses_oauth: bool = False
    moved_from: list[dict[str, Any]] = field(default_factory=list)
    """The clients' entries that it replaced, without their secrets."""

    @cached_property
    def actions(self) -> dict[str, Action]:
        return {name: action_of(tool) for name, tool in self.tools.items()}

    def wanted(self, offered: Mapping[str, Tool]) -> dict[str, Tool]:
        wanted = [pattern for pattern in self.chosen if not pattern.startswith("!")] or ["*"]
        unwanted = [pattern[1:] for pattern in self.chosen if pattern.startswith("!")]

        return {
            name: tool
            for name, tool in offered.items()
            if any(_fits(name, pattern) for pattern in wanted)
            if not any(is_named_by(name, pattern) for pattern in unwanted)
            if _reads(tool) or not self.read_only
        }


def spelled_by_clients(name: str) -> str:
    """A server's or a tool's name as clients write it in their permission rules."""
    return re.sub(r"[^\w-]", "_", name, flags=re.ASCII)


def is_named_by(tool: str, rule: str) -> bool:
    return _fits(tool, rule) or _fits(spelled_by_clients(tool), rule)


def _fits(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name.lower(), pattern.lower())


def action_of(tool: Tool) -> Action:
    schema = tool.get("inputSchema") or {}
    try:
        parameters = _parameters(schema)
        others = schema.get("additionalProperties", not parameters) is not False
    except (Inexpressible, ValueError, LookupError, TypeError, AttributeError):
        # The server checks its own arguments.
        parameters, others = {}, True
    about = as_text(tool.get("description") or tool.get("title"))
    return Action(tool["name"], about, parameters, _reads(tool), takes_others=others)


def _reads(tool: Tool) -> bool:
    return (tool.get("annotations") or {}).get("readOnlyHint") is True


def _parameters(schema: dict[str, Any]) -> dict[str, Parameter]:
    schemas = Schemas(schema)
    properties, required = schemas.properties(schema)
    return {
        name: Parameter(
            name,
            tuple("string" if own == "file" else own for own in as_list(about["type"])),
            "tool",
            name in required,
            about.get("description", ""),
            tuple(about.get("enum", ())),
            about.get("shape", ""),
        )
        for name, part in properties.items()
        for about in [schemas.fields(part)]
    }
