"""VS Code's agent, which shares hooks and managed settings with Copilot CLI."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from carnet.clients.base import (
    SESSION_EVENTS,
    UNREADABLE,
    Client,
    Json,
    http_entry,
    settings_files,
    user_folder,
)
from carnet.clients.known.copilot import CLIENT as COPILOT
from carnet.clients.known.copilot import INSTRUCTIONS_FORM

if TYPE_CHECKING:
    from carnet.clients.catalog import ClientSettings, SettingsBuilder


class VSCode(Client):
    is_app = True
    agent_variables = ("COPILOT_AGENT",)
    mcp_name = "visual-studio-code"
    program = "code"
    # Copilot CLI runs these hooks too.
    refuses_tool_if_hook_fails = True
    rule_form = INSTRUCTIONS_FORM
    rule_files = (
        r"CLAUDE\.md|AGENTS\.md",
        r"\.claude/rules/.*",
        r"\.github/copilot-instructions\.md|\.github/instructions/.*",
    )
    project_settings = (".vscode/settings.json",)
    managed_settings = COPILOT.managed_settings
    # VS Code ignores tool patterns.
    hook_events = (
        *SESSION_EVENTS,
        ("PreToolUse", "attempt", ""),
        ("PostToolUse", "tool", ""),
    )

    def settings(self, build: SettingsBuilder) -> ClientSettings:
        folder, copilot = build.app_data_folder / "Code/User", user_folder() / ".copilot"
        return build.settings(
            folder,
            build.registry(folder / "mcp.json", "servers", build.stdio_entry),
            build.hook_file(copilot / "hooks/carnet.json"),
            build.skill(copilot),
        )

    def http_instructions(self, url: str) -> tuple[str, str, str]:
        return "VS Code", "mcp.json", http_entry("servers", url, "${env:CARNET_TOKEN}", type="http")

    def hook_runner(self, given: Json, environment: Mapping[str, str]) -> str:
        return COPILOT.running_client(given, environment) or self.name

    def stop_reply(self, text: str) -> Json:
        return {"hookSpecificOutput": {"hookEventName": "Stop", **super().stop_reply(text)}}

    def user_settings(self, registry: Path) -> list[Path]:
        return settings_files(registry.parent, "settings.json")

    def projects(self, registry: Path) -> Iterator[str]:
        from urllib.parse import urlsplit
        from urllib.request import url2pathname

        from carnet.clients.server_rules import settings_in

        for file in registry.parent.glob("workspaceStorage/*/workspace.json"):
            with suppress(*UNREADABLE, KeyError):
                yield url2pathname(urlsplit(settings_in(file)["folder"]).path)

    def denied_tools(self, settings: Json, server: str) -> Iterator[str]:
        from carnet.clients.server_rules import denied_by_permissions, patterns_after

        for name, is_eligible in (settings.get("chat.tools.eligibleForAutoApproval") or {}).items():
            if not is_eligible:
                yield from patterns_after(f"{server}/", name) if "/" in name else [name]
        yield from denied_by_permissions(settings, server)


CLIENT = VSCode("vscode")
