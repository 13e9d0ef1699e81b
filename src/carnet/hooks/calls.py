"""Parsing any client's hook input: who calls, which tool was used, and whether a script runs it."""

import json
import os
import re
import shlex
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from carnet.clients.base import Client
from carnet.clients.registry import client_named
from carnet.model.edits import FileUse, of_shell, of_tool
from carnet.model.origin import Origin
from carnet.model.turns import at, files_and_command, texts_in, unwrapped


@dataclass(frozen=True)
class HookCall:
    event: str
    client: Client
    """The client that ran the hook. Some clients also run hooks registered for other clients."""
    registration: str
    """Which installed copy of the hook ran. A plugin and `setup` may each install one per event."""
    given: dict[str, Any]
    origin: Origin
    pid: int | None
    """The id of the hook's process."""

    @property
    def session_id(self) -> str:
        """The client's own id for the session, or empty if it gives none."""
        return _session_id(self.client, self.given)


def hook_call(request: Mapping[str, Any]) -> HookCall:
    data, environment = request["input"], request["environment"]
    # PowerShell may add a byte-order mark to input that has one already.
    text = data.decode(json.detect_encoding(data), "replace").lstrip("\ufeff").strip()
    given = json.loads(text or "{}")
    client = client_named(client_named(request["client"]).hook_runner(given, environment))
    registration = f"{request['client']} {environment.get('CARNET_PLUGIN', '')}"
    origin = _origin(request, client, given)
    return HookCall(request["event"], client, registration, given, origin, request.get("pid"))


def _session_id(client: Client, given: dict[str, Any]) -> str:
    keys = ("session_id", "sessionId", client.session_key)
    return next((str(given[key]) for key in keys if given.get(key)), "")


def _origin(request: Mapping[str, Any], client: Client, given: dict[str, Any]) -> Origin:
    environment = request["environment"]
    folder = Path(request["folder"], client.hook_folder(given, environment) or ".").resolve()
    session = _session_id(client, given)
    # A subagent has a context of its own, under its parent's session.
    agent = client.subagent_id(given)
    if request["event"] == "subagent":
        agent = agent or "subagent"
    transcript = given.get("transcript_path") or given.get("transcriptPath")
    return Origin(
        actor=f"{client.name}/hook",
        environment=environment,
        folder=folder,
        project=environment.get("CARNET_PROJECT"),
        session=f"{client.name} {session or folder} {agent}".rstrip(),
        transcript=str(folder / transcript) if isinstance(transcript, str) and transcript else None,
    )


# The arguments that list several files or commands, and what each string in them is.
_LISTS = {"files": "path", "replacements": "path", "commands": "command"}


@dataclass(frozen=True)
class ToolCall:
    name: str
    files: list[str]
    command: str | None
    output: str | None
    failed: bool
    uses: list[FileUse]
    """What the call does to each file, those that its command names included."""


def tool_call(call: HookCall) -> ToolCall:
    given = call.given
    name, arguments, result = call.client.tool_call(given)
    # Ignore Carnet's own tools, whose replies quote errors and files, and interrupted calls.
    if "carnet" in name.lower() or given.get("is_interrupt"):
        return ToolCall(name, [], None, None, False, [])
    steps = _steps(unwrapped(arguments), dict(call.client.argument_names))
    found = [files_and_command(name, step) for step in steps]
    files = [file for named, _ in found for file in named]
    command = "\n".join(line for _, line in found if line) or None
    if command and call.client.uses_powershell(name):
        from carnet.text.powershell import as_bash

        command = as_bash(command) or command
    if command and (folder := _working_folder(steps[0])):
        command = f"cd {shlex.quote(folder)}\n{command}"
    error = given.get("error") or given.get("error_message")
    error = error or (isinstance(result, dict) and result.get("error"))
    output = "\n".join(dict.fromkeys(texts_in([error, result]))) if error or command else None
    shown = None if error or files[1:] else result
    uses = [
        use
        for step, (named, _) in zip(steps, found, strict=True)
        if named
        for use in of_tool(name, named, step, shown)
    ]
    uses += of_shell(command, None if error else output) if command else []
    return ToolCall(name, files, command, output, bool(error), uses)


def _working_folder(arguments: object) -> str:
    """The folder that a shell tool was told to run its command in, or an empty string."""
    folders = (at(arguments, name) for name in ("workdir", "cwd", "Cwd", "dir_path"))
    return next((folder for folder in folders if isinstance(folder, str)), "")


def _steps(arguments: object, renamed: dict[str, str]) -> list[object]:
    if not isinstance(arguments, dict):
        return [arguments]
    steps: list[object] = [{renamed.get(name, name): value for name, value in arguments.items()}]
    for name, kind in _LISTS.items():
        if isinstance(items := arguments.get(name), list):
            steps += [item if isinstance(item, dict) else {kind: item} for item in items]
    return steps


def is_scripted(call: HookCall) -> bool:
    client = call.client
    if client.says_it_is_scripted(call.origin.environment):
        return True
    if not client.one_shot_program or not call.pid:
        return False
    # Most clients do not report this to their hooks, so inspect the client's process.
    import psutil

    name, flags = client.one_shot_program, set(client.one_shot_arguments)
    with suppress(psutil.Error):
        process: psutil.Process | None = psutil.Process(call.pid)
        # Skip the shells and launchers, which all have the hook's own arguments.
        while process and re.search(r"\bhook\W+stop\W+--client\b", " ".join(process.cmdline())):
            process = process.parent()
        words = process.cmdline() if process else []
        # Node.js and its options come before the client's script.
        if process and re.search(name, " ".join([w for w in words if not w.startswith("-")][:2])):
            if flags & {word.partition("=")[0] for word in words}:
                return True
            if sys.platform != "win32" and client.is_one_shot_without_terminal:
                return not _reads_keys(process.terminal())
    return False


def _reads_keys(terminal: str | None) -> bool:
    """Whether the terminal is in raw mode, as it is under an interactive client."""
    if sys.platform != "win32" and terminal:
        import termios

        with suppress(OSError, termios.error):
            descriptor = os.open(terminal, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
            try:
                return not termios.tcgetattr(descriptor)[3] & termios.ICANON
            finally:
                os.close(descriptor)
    return bool(terminal)
