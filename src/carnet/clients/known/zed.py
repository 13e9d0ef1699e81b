"""The Zed editor, which has no hooks."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from carnet.clients.base import Client, Json, http_entry, user_folder

if TYPE_CHECKING:
    from carnet.clients.catalog import ClientSettings, SettingsBuilder


class Zed(Client):
    is_app = True
    user_instructions = "AGENTS.md"
    expands_variables = False
    project_settings = (".zed/settings.json",)

    def settings(self, build: SettingsBuilder) -> ClientSettings:
        folders = {"darwin": user_folder() / ".config/zed", "win32": build.app_data_folder / "Zed"}
        folder = folders.get(build.platform, build.config_folder / "zed")
        registry = build.registry(folder / "settings.json", "context_servers", build.entry)
        return build.settings(folder, registry, build.skill())

    def http_instructions(self, url: str) -> tuple[str, str, str]:
        place = "settings.json, with the token in place of TOKEN"
        return "Zed", place, http_entry("context_servers", url, "TOKEN")

    def denied_tools(self, settings: Json, server: str) -> Iterator[str]:
        from carnet.clients.server_rules import patterns_after

        agent = settings.get("agent") or {}
        for name, rule in agent.get("tool_permissions", {}).get("tools", {}).items():
            has_patterns = rule.get("always_deny") or rule.get("always_confirm")
            if rule.get("default") in ("deny", "confirm") or has_patterns:
                yield from patterns_after(f"mcp:{server}:", name)
        for profile in agent.get("profiles", {}).values():
            tools = profile.get("context_servers", {}).get(server, {}).get("tools", {})
            yield from (name for name, is_on in tools.items() if not is_on)


CLIENT = Zed("zed")
