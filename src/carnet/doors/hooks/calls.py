"""Who calls a hook, from where and in which session, whichever client's words it comes in."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from carnet.domain.origin import Origin

_SESSION_KEYS = (
    "session_id",
    "sessionId",
    "conversation_id",
    "conversationId",
    "taskId",
    "trajectory_id",
)
_ROOT_KEYS = {
    "cursor": "workspace_roots",
    "cline": "workspaceRoots",
    "antigravity": "workspacePaths",
}
_TRANSCRIPT_TAIL_BYTES = 256 * 1024


@dataclass(frozen=True)
class HookCall:
    event: str
    client: str
    """The one that runs the hook, which may have been written for another."""
    registration: str
    """It differs between the hooks that one client runs at one event."""
    given: dict[str, Any]
    origin: Origin
    pid: int | None
    """The hook's process."""

    def prompt(self) -> str:
        match self.client:
            case "cline":
                typed = self.given.get("userPromptSubmit", {}).get("prompt") or ""
                # Its own reminders to the model come this way too.
                is_own = typed.startswith("[SYSTEM]")
                return "" if is_own else re.sub(r"</?user_input\b[^>]*>", "", typed).strip()
            case "windsurf":
                return str(self.given.get("tool_info", {}).get("user_prompt") or "")
            case "antigravity":
                return _last_request(self.origin.transcript) if self.origin.transcript else ""
        # Gemini puts what the start hook said in front of the prompt.
        return str(self.given.get("prompt") or "").rpartition("</hook_context>")[2].strip()


def hook_call(request: Mapping[str, Any]) -> HookCall:
    data, environment = request["input"], request["environment"]
    # PowerShell may add a byte-order mark to input that has one already.
    text = data.decode(json.detect_encoding(data), "replace").lstrip("\ufeff").strip()
    given = json.loads(text or "{}")
    client = _running_client(request["client"], given, environment)
    registration = f"{request['client']} {environment.get('CARNET_PLUGIN', '')}"
    origin = _origin(request, client, given)
    return HookCall(request["event"], client, registration, given, origin, request.get("pid"))


def _running_client(named: str, given: dict[str, Any], environment: Mapping[str, str]) -> str:
    """Copilot CLI and VS Code run each other's hooks, and Claude Code's, which sends no time."""
    is_borrowed = named == "claude-code" and "timestamp" in given
    if named in ("copilot", "vscode") or (
        is_borrowed and "CLAUDE_CODE_ENTRYPOINT" not in environment
    ):
        if "COPILOT_HOOK_DIR" in environment:
            return "copilot"
        if "hook_event_name" in given or "hookEventName" in given:
            return "vscode"
    return named


def _origin(request: Mapping[str, Any], client: str, given: dict[str, Any]) -> Origin:
    environment = request["environment"]
    named = environment.get("CURSOR_PROJECT_DIR") if client == "cursor" else None
    roots = given.get(_ROOT_KEYS.get(client, "")) or [None]
    folder = Path(request["folder"], named or roots[0] or given.get("cwd") or ".").resolve()
    session = next(filter(None, map(given.get, _SESSION_KEYS)), folder)
    # A subagent has a context of its own, under its parent's session. Cline names every agent.
    agent = "" if client == "cline" else given.get("agent_id") or given.get("agentId") or ""
    if request["event"] == "subagent":
        agent = agent or "subagent"
    transcript = given.get("transcript_path") or given.get("transcriptPath")
    return Origin(
        actor=f"{client}/hook",
        environment=environment,
        folder=folder,
        project=environment.get("CARNET_PROJECT"),
        session=f"{client} {session} {agent}".rstrip(),
        transcript=str(folder / transcript) if isinstance(transcript, str) and transcript else None,
    )


def _last_request(transcript: str) -> str:
    """Antigravity gives its hooks no prompt, but has written it down by then."""
    lines = []
    with suppress(OSError), open(transcript, "rb") as file:
        file.seek(max(0, os.path.getsize(transcript) - _TRANSCRIPT_TAIL_BYTES))
        lines = file.readlines()
    for line in reversed(lines):
        with suppress(ValueError, LookupError, TypeError):
            if (row := json.loads(line))["type"] == "USER_INPUT":
                typed = str(row["content"]).split("<USER_REQUEST>", 1)[-1]
                return typed.partition("</USER_REQUEST>")[0].strip()
    return ""
