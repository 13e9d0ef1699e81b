"""Claude Desktop, which has MCP servers and no hooks."""

from __future__ import annotations

from typing import TYPE_CHECKING

from carnet.clients.base import Client, folder_from, user_folder

if TYPE_CHECKING:
    from carnet.clients.catalog import ClientSettings, SettingsBuilder


class ClaudeDesktop(Client):
    is_app = True
    manual_step = "Quit Claude Desktop and start it again."
    starts_duplicate_servers = True
    expands_variables = False

    def settings(self, build: SettingsBuilder) -> ClientSettings:
        folder = build.app_data_folder / "Claude"
        if build.platform == "win32":
            # The MSIX package has its own roaming folder, which hides the real one.
            packages = folder_from("LOCALAPPDATA", user_folder() / "AppData/Local") / "Packages"
            folder = min(packages.glob("Claude_*/LocalCache/Roaming/Claude"), default=folder)
        file = folder / "claude_desktop_config.json"
        return build.settings(folder, build.registry(file, "mcpServers", build.entry, strict=True))

    def http_instructions(self, url: str) -> tuple[str, str, str]:
        return "Claude Desktop", "in a shell; it connects over stdio", f"carnet setup {self.name}"

    def server_environment(self) -> dict[str, str]:
        return {}


CLIENT = ClaudeDesktop("claude-desktop")
