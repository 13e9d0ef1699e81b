"""Parsing any client's report of a tool call into its files, command and output."""

from dataclasses import dataclass

from carnet.hooks.calls import HookCall
from carnet.model.turns import files_and_command, texts_in, unwrapped

# The arguments that list several files or commands, and what each string in them is.
_LISTS = {"files": "path", "replacements": "path", "commands": "command"}


@dataclass(frozen=True)
class ToolCall:
    name: str
    files: list[str]
    command: str | None
    output: str | None
    failed: bool


def tool_call(call: HookCall) -> ToolCall:
    given = call.given
    name, arguments, result = call.client.tool_call(given)
    # Ignore Carnet's own tools, whose replies quote errors and files, and interrupted calls.
    if "carnet" in name.lower() or given.get("is_interrupt"):
        return ToolCall(name, [], None, None, False)
    steps = _steps(unwrapped(arguments), dict(call.client.argument_names))
    found = [files_and_command(name, step) for step in steps]
    files = [file for named, _ in found for file in named]
    command = "\n".join(line for _, line in found if line) or None
    error = given.get("error") or given.get("error_message")
    error = error or (isinstance(result, dict) and result.get("error"))
    output = "\n".join(dict.fromkeys(texts_in([error, result]))) if error or command else None
    return ToolCall(name, files, command, output, bool(error))


def _steps(arguments: object, renamed: dict[str, str]) -> list[object]:
    if not isinstance(arguments, dict):
        return [arguments]
    steps: list[object] = [{renamed.get(name, name): value for name, value in arguments.items()}]
    for name, kind in _LISTS.items():
        if isinstance(items := arguments.get(name), list):
            steps += [item if isinstance(item, dict) else {kind: item} for item in items]
    return steps
