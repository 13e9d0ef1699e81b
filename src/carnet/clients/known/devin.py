"""Cognition's Devin: its CLI, and the agent in Devin Desktop (formerly Windsurf)."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from carnet.clients.base import AGENTS_MD, Client, Json, user_folder

if TYPE_CHECKING:
    from carnet.clients.catalog import ClientSettings, SettingsBuilder

_WINDSURF_EVENTS = (
    "pre_user_prompt",
    "pre_run_command",
    "post_read_code",
    "post_write_code",
    "post_run_command",
)


class Devin(Client):
    is_app = True
    former_name = "windsurf"
    # A person may set this too, to move Devin's database.
    ambiguous_variables = ("CHISEL_SESSION_DB",)
    one_shot_program = "devin"
    one_shot_arguments = ("-p", "--print")
    # Its hooks get no transcript.
    reminds_at_stop = False
    rule_files = (AGENTS_MD, r"CLAUDE\.md", r"\.(?:windsurf|devin)/rules/.*")
    hook_events = (
        ("SessionStart", "start", ""),
        ("PostCompaction", "start", ""),
        ("UserPromptSubmit", "prompt", ""),
        ("PreToolUse", "attempt", "^(exec|edit|write|apply_patch)$"),
        ("PostToolUse", "tool", "^(exec|read|edit|write|apply_patch)$"),
        ("Stop", "stop", ""),
    )

    def settings(self, build: SettingsBuilder) -> ClientSettings:
        from carnet.clients.files import Hook, OwnFile, Server, SettingsFile

        parent = build.app_data_folder if build.platform == "win32" else build.config_folder
        folder, old = parent / "devin", user_folder() / ".codeium/windsurf"
        server = Server(("mcpServers", "carnet"), {})
        hooks = [Hook(("hooks", event), {}, grouped=False) for event in _WINDSURF_EVENTS]
        return build.settings(
            old if _names_carnet(old / "mcp_config.json") else folder,
            build.registry(folder / "mcp_config.json", "mcpServers", build.entry),
            build.hook_file(folder / "config.json"),
            build.skill(),
            SettingsFile(old / "mcp_config.json", "Windsurf's server", [server], is_retired=True),
            SettingsFile(old / "hooks.json", "Windsurf's events", hooks, is_retired=True),
            OwnFile(old / "skills/carnet/SKILL.md", "Windsurf's skill", "", is_retired=True),
        )

    def project_folders(self, environment: Mapping[str, str]) -> list[str]:
        return [environment.get("DEVIN_PROJECT_DIR", "")]

    def groups_hooks(self, tools: str) -> bool:
        return True

    def hook_folder(self, given: Json, environment: Mapping[str, str]) -> str | None:
        return super().hook_folder(given, environment) or environment.get("DEVIN_PROJECT_DIR")

    def has_lost_context(self, given: Json) -> bool:
        # Devin drops what this hook prints, so the next hook sends the session-start text.
        return given.get("hook_event_name") == "PostCompaction"

    def refusal_reply(self, text: str, given: Json) -> Json:
        return {"decision": "block", "reason": text}


def _names_carnet(file: Path) -> bool:
    with suppress(OSError):
        return file.is_file() and b'"carnet"' in file.read_bytes()
    return False


CLIENT = Devin("devin")
