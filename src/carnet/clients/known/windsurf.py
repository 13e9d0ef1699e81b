"""The Windsurf editor."""

from __future__ import annotations

from typing import TYPE_CHECKING

from carnet.clients.base import AGENTS_MD, Client, Json, user_folder

if TYPE_CHECKING:
    from carnet.clients.catalog import ClientSettings, SettingsBuilder


class Windsurf(Client):
    is_app = True
    agent_variables = ("WINDSURF_CASCADE_TERMINAL",)
    replies_by_exit_status = True
    session_key = "trajectory_id"
    argument_names = (("command_line", "command"),)
    only_context_event = "tool"
    reminds_at_stop = False
    rule_files = (AGENTS_MD, r"\.windsurfrules|\.windsurf/rules/.*")
    hook_events = (
        ("pre_user_prompt", "prompt", ""),
        ("pre_run_command", "attempt", ""),
        ("post_read_code", "tool", ""),
        ("post_write_code", "tool", ""),
        ("post_run_command", "tool", ""),
    )

    def settings(self, build: SettingsBuilder) -> ClientSettings:
        folder, entry = user_folder() / ".codeium/windsurf", build.entry | {"serverUrl": None}
        return build.settings(
            folder,
            build.registry(folder / "mcp_config.json", "mcpServers", entry),
            build.hook_file(folder / "hooks.json"),
            build.skill(folder),
        )

    def hook_handler(self, command: str, seconds: int) -> Json:
        return {"command": command}

    def prompt(self, given: Json, transcript: str | None) -> str:
        return str(given.get("tool_info", {}).get("user_prompt") or "")

    def tool_call(self, given: Json) -> tuple[str, object, object]:
        name, arguments, result = super().tool_call(given)
        return name, arguments or given.get("tool_info"), result

    def reply(self, event: str, text: str, given: Json) -> Json:
        return {"stderr": text, "status": 2}


CLIENT = Windsurf("windsurf")
