"""What a tool did, from any client's account of it."""

import json
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

_PATH_KEYS = ("file_path", "filePath", "path", "notebook_path", "target_file", "absolute_path")
_RESULT_KEYS = ("tool_response", "toolResult", "tool_result", "tool_output")
_PATCHED = re.compile(r"^\*\*\* (?:(?:Update|Add|Delete) File|Move to): (.+)$", re.MULTILINE)


@dataclass(frozen=True)
class ToolCall:
    files: list[str]
    command: str | None
    output: str | None
    failed: bool


def tool_call(given: dict[str, Any]) -> ToolCall:
    name = str(given.get("tool_name") or given.get("toolName") or "")
    arguments = _parsed(given.get("tool_input") or given.get("toolArgs") or {})
    named = arguments if isinstance(arguments, dict) else {}
    # Carnet's own replies quote errors and name files, and an interruption is no failure.
    if "carnet" in name.lower() or given.get("is_interrupt"):
        return ToolCall([], None, None, False)
    files = [named[key] for key in _PATH_KEYS if isinstance(named.get(key), str) and named[key]]
    command = named.get("command") or named.get("cmd")
    if isinstance(command, list):
        command = shlex.join(map(str, command))
    if "patch" in name.lower():
        files, command = [f for text in _texts(arguments) for f in _PATCHED.findall(text)], None
    result = _parsed(next((given[key] for key in _RESULT_KEYS if key in given), None))
    error = given.get("error") or given.get("error_message")
    error = error or (isinstance(result, dict) and result.get("error"))
    command = (
        command if isinstance(command, str) and not (files and "edit" in name.lower()) else None
    )
    output = "\n".join(dict.fromkeys(_texts([error, result]))) if error or command else None
    return ToolCall(files, command, output, bool(error))


def _parsed(value: object) -> object:
    """Some clients send an object as its JSON."""
    if isinstance(value, str) and value.startswith("{"):
        with suppress(ValueError):
            return json.loads(value)
    return value


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _texts(part)
