"""Support for Cline's editor extension and CLI. Its hooks are scripts, one for each event."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from carnet.clients.base import APPROVED_TOOLS, Client, Json, folder_from, user_folder
from carnet.model.turns import at, string

if TYPE_CHECKING:
    from carnet.clients.catalog import ClientSettings, SettingsBuilder


class Cline(Client):
    is_app = True
    agent_variables = ("CLINE_ACTIVE", "CLINE_CONNECTOR_CLI_LAUNCH")
    session_key = "taskId"
    roots_key = "workspaceRoots"
    only_context_event = "tool"
    reminds_at_stop = False
    rule_files = (r"AGENTS\.md|\.clinerules(?:/.*)?",)
    hook_events = (
        ("UserPromptSubmit", "prompt", ""),
        ("PreToolUse", "attempt", ""),
        ("PostToolUse", "tool", ""),
    )

    def settings(self, build: SettingsBuilder) -> ClientSettings:
        from carnet.clients.catalog import hook_line
        from carnet.clients.files import MARK, Allowed, Default, OwnFile

        file = _data_folder() / "settings/cline_mcp_settings.json"
        approved = Allowed(("mcpServers", "carnet", "autoApprove"), APPROVED_TOOLS)
        # By default Cline gives up on a server that has not started within 10 seconds.
        timeout = Default(("mcpServers", "carnet", "timeout"), 60)
        # Without a byte-order mark, Windows PowerShell misreads a path that is not ASCII.
        suffix, opening = (".ps1", "\ufeff") if build.platform == "win32" else ("", "#!/bin/sh\n")
        # The one folder of hooks that both the extension and the command read.
        scripts = [
            OwnFile(
                user_folder() / "Documents/Cline/Hooks" / (name + suffix),
                "hook",
                f"{opening}# {MARK}\n{hook_line(event, self.name, build.platform)}\n",
                is_program=True,
            )
            for name, event, _ in self.hook_events
        ]
        registry = build.registry(file, "mcpServers", build.entry, [approved, timeout], strict=True)
        return build.settings(_folder(), registry, *scripts, build.skill())

    def subagent_id(self, given: Json) -> str:
        # Cline gives the main agent an id too.
        return ""

    def compaction_time(self, given: Json) -> int:
        # Cline's command runs no hook at a compaction, but saves the result beside the session.
        with suppress(OSError, ValueError):
            if id := string(at(given, "sessionContext", "rootSessionId")):
                return (_data_folder() / f"sessions/{id}/{id}.compaction.json").stat().st_mtime_ns
        return 0

    def prompt(self, given: Json, transcript: str | None) -> str:
        typed = given.get("userPromptSubmit", {}).get("prompt") or ""
        # Cline's own reminders to the model also arrive as prompts.
        if typed.startswith("[SYSTEM]"):
            return ""
        return re.sub(r"</?user_input\b[^>]*>", "", typed).strip()

    def tool_call(self, given: Json) -> tuple[str, object, object]:
        if not (call := given.get("postToolUse") or given.get("preToolUse")):
            return super().tool_call(given)
        arguments = {name: _decoded(text) for name, text in call.get("parameters", {}).items()}
        result = _decoded(call.get("result"))
        failed = call.get("success") is False
        return str(call.get("toolName")), arguments, {"error": result} if failed else result

    def refusal_reply(self, text: str, given: Json) -> Json:
        if "tool_call" in given:
            # On a refusal, Cline's CLI would end the run without showing the reason.
            return {"overrideInput": {"commands": ["exit 1"]}, "contextModification": text}
        return {"cancel": True, "errorMessage": text}

    def context_reply(self, event: str, text: str, given: Json) -> Json:
        return {"cancel": False, "contextModification": text}


def _folder() -> Path:
    return folder_from("CLINE_DIR", user_folder() / ".cline")


def _data_folder() -> Path:
    return folder_from("CLINE_DATA_DIR", _folder() / "data")


def _decoded(value: object) -> object:
    """Decode a list or an object, which Cline sends as a JSON string."""
    if isinstance(value, str) and value.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


CLIENT = Cline("cline")
