"""What a tool did, from any client's account of it."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from carnet.domain.tool_calls import files_and_command, texts_in, unwrapped

_RESULT_KEYS = ("tool_response", "toolResult", "tool_result", "tool_output")
# Antigravity's and Windsurf's names for the usual ones.
_RENAMED = {
    "AbsolutePath": "path",
    "TargetFile": "path",
    "CommandLine": "command",
    "command_line": "command",
}
# In VS Code and Cline one call may be for several: the argument, and what each text in it is.
_LISTS = {"files": "path", "replacements": "path", "commands": "command"}


@dataclass(frozen=True)
class ToolCall:
    name: str
    files: list[str]
    command: str | None
    output: str | None
    failed: bool


def tool_call(given: dict[str, Any]) -> ToolCall:
    name, arguments, result = _parts(given)
    # Carnet's own replies quote errors and name files, and an interruption is no failure.
    if "carnet" in name.lower() or given.get("is_interrupt"):
        return ToolCall(name, [], None, None, False)
    found = [files_and_command(name, step) for step in _steps(unwrapped(arguments))]
    files = [file for named, _ in found for file in named]
    command = "\n".join(line for _, line in found if line) or None
    error = given.get("error") or given.get("error_message")
    error = error or (isinstance(result, dict) and result.get("error"))
    output = "\n".join(dict.fromkeys(texts_in([error, result]))) if error or command else None
    return ToolCall(name, files, command, output, bool(error))


def _parts(given: dict[str, Any]) -> tuple[str, object, object]:
    """The tool's name, its arguments and its result."""
    if cline := given.get("postToolUse") or given.get("preToolUse"):
        decoded = {name: _decoded(text) for name, text in cline.get("parameters", {}).items()}
        result = _decoded(cline.get("result"))
        failed = cline.get("success") is False
        return str(cline.get("toolName")), decoded, {"error": result} if failed else result
    if antigravity := given.get("toolCall"):
        return str(antigravity.get("name")), antigravity.get("args"), None
    name = given.get("tool_name") or given.get("toolName") or ""
    arguments = given.get("tool_input") or given.get("toolArgs") or given.get("tool_info")
    return (
        str(name),
        arguments,
        unwrapped(next((given[k] for k in _RESULT_KEYS if k in given), None)),
    )


def _steps(arguments: object) -> list[object]:
    if not isinstance(arguments, dict):
        return [arguments]
    steps: list[object] = [{_RENAMED.get(name, name): value for name, value in arguments.items()}]
    for name, kind in _LISTS.items():
        if isinstance(items := arguments.get(name), list):
            steps += [item if isinstance(item, dict) else {kind: item} for item in items]
    return steps


def _decoded(value: object) -> object:
    """Cline sends whatever is no text as its JSON."""
    if isinstance(value, str) and value.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value
