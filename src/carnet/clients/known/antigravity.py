"""Google's Antigravity. Its prompt hook runs before every request to the model.

Its formats come from its users' reports, and have not been checked against the client.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from carnet.clients.base import Client, Json, settings_files, user_folder

if TYPE_CHECKING:
    from carnet.clients.catalog import ClientSettings, SettingsBuilder

_TRANSCRIPT_TAIL_BYTES = 256 * 1024


class Antigravity(Client):
    is_app = True
    agent_variables = ("ANTIGRAVITY_AGENT",)
    program = "agy"
    hook_table = "carnet"
    windows_shell = "cmd"
    refuses_tool_if_hook_fails = True
    session_key = "conversationId"
    roots_key = "workspacePaths"
    argument_names = (("AbsolutePath", "path"), ("TargetFile", "path"), ("CommandLine", "command"))
    one_shot_program = r"\bagy\b"
    one_shot_arguments = ("-p", "--print", "--prompt")
    only_context_event = "prompt"
    reminds_at_stop = False
    rule_files = (r"AGENTS\.md|GEMINI\.md|\.agents/rules/.*",)
    hook_events = (
        ("PreInvocation", "prompt", ""),
        (
            "PreToolUse",
            "attempt",
            "write_to_file|replace_file_content|multi_replace_file_content|run_command",
        ),
        (
            "PostToolUse",
            "tool",
            "view_file|write_to_file|replace_file_content|multi_replace_file_content|run_command",
        ),
        ("Stop", "stop", ""),
    )

    def settings(self, build: SettingsBuilder) -> ClientSettings:
        folder, entry = user_folder() / ".gemini/config", build.entry | {"serverUrl": None}
        return build.settings(
            folder,
            build.registry(folder / "mcp_config.json", "mcpServers", entry),
            build.hook_file(folder / "hooks.json"),
            build.skill(folder),
        )

    def groups_hooks(self, tools: str) -> bool:
        return bool(tools)

    def prompt(self, given: Json, transcript: str | None) -> str | None:
        # Only a turn's first request follows a prompt.
        if given.get("invocationNum"):
            return None
        return _last_request(transcript) if transcript else ""

    def tool_call(self, given: Json) -> tuple[str, object, object]:
        if call := given.get("toolCall"):
            return str(call.get("name")), call.get("args"), None
        return super().tool_call(given)

    def has_lost_context(self, given: Json) -> bool:
        # Antigravity keeps a hook's message for only one turn.
        return given.get("invocationNum") == 0

    def stop_reply(self, text: str) -> Json:
        return {"decision": "continue", "reason": text}

    def refusal_reply(self, text: str, given: Json) -> Json:
        return {"decision": "deny", "reason": text}

    def context_reply(self, event: str, text: str, given: Json) -> Json:
        return {"injectSteps": [{"ephemeralMessage": text}]}

    def wrote_row(self, row: Json) -> bool:
        # Its rows are known but not read: they name no folder, so no exclusion could cover them.
        return "step_index" in row and row.keys().isdisjoint(("message", "payload", "data"))

    def user_settings(self, registry: Path) -> list[Path]:
        return settings_files(registry.parent, "../antigravity-cli/settings.json")

    def denied_tools(self, settings: Json, server: str) -> Iterable[str]:
        from carnet.clients.server_rules import denied_by_permissions

        return denied_by_permissions(settings, server)


def _last_request(transcript: str) -> str:
    """The latest prompt in the transcript. Antigravity does not give it to its hooks."""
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


CLIENT = Antigravity("antigravity")
