"""Reading the restrictions on an MCP server from a client's user, project and managed settings.

A tool that a client asks about each time counts as forbidden, since a user who allows Carnet's
`invoke` tool is not asked again. The rules from all of a client's files are added up.
"""

import base64
import json
import plistlib
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

from carnet.clients.base import UNREADABLE, Client, folder_from, settings_files
from carnet.clients.documents import Json, Toml
from carnet.clients.registry import client_named
from carnet.model.capability import is_named_by, spelled_by_clients
from carnet.model.fields import as_list
from carnet.system.environment import expanded, login_name

Settings = dict[str, Any]

SYSTEM_ROOT = Path("/")


@dataclass
class Rules:
    denied: dict[str, Path] = field(default_factory=dict)
    """The name patterns of forbidden tools, each mapped to a settings file that forbids it."""
    allowed: dict[tuple[str, ...], Path] = field(default_factory=dict)
    """The allow lists that a tool must be in, each with the file that has it."""
    closed: str = ""
    """The reason why none of the server's tools may be called, or empty."""
    needed: str = ""
    """Why the server must stay in the client's settings and not move to Carnet, or empty."""

    def objection_to(self, tool: str) -> str:
        """The reason why the tool may not be called, or an empty string."""
        files = [file for pattern, file in self.denied.items() if is_named_by(tool, pattern)]
        files += [file for names, file in self.allowed.items() if tool not in names]
        return f"It is forbidden or asked about in {files[0]}." if files else self.closed


@dataclass(frozen=True)
class Server:
    client: str
    name: str
    """The server's name, as its client spells it."""
    command: Sequence[str]
    """The server's command line, or its URL as the only item."""


def all_rules(server: Server, registry: Path, projects: Iterable[Path]) -> Rules:
    client = client_named(server.client)
    files = [registry, *client.user_settings(registry), *_managed_files(client)]
    files += _project_files(client, projects)
    sources = {file: partial(settings_in, file) for file in files}
    sources |= {key: partial(json.loads, text) for key, text in client.windows_policies()}
    return _rules_in(server, sources)


def project_rules(server: Server, folder: Path) -> Rules:
    files = _project_files(client_named(server.client), [folder])
    return _rules_in(server, {file: partial(settings_in, file) for file in files})


def settings_in(file: Path) -> Settings:
    data = file.read_bytes()
    if file.suffix == ".plist":
        values = dict(plistlib.loads(data))
        # Codex embeds whole TOML files, in base64, in its macOS profile.
        for key in [key for key in values if key.endswith("_toml_base64")]:
            values |= Toml(base64.b64decode(values[key]).decode()).values
        return values
    text = data.decode("utf-8-sig")
    return (Toml(text) if file.suffix.lower() == ".toml" else Json(text, strict=False)).values


def _project_files(client: Client, projects: Iterable[Path]) -> list[Path]:
    """The client's settings files in the projects and their parent folders, except for `~`."""
    folders = dict.fromkeys(folder for own in projects for folder in (own, *own.parents))
    folders.pop(Path(expanded("~")), None)
    return [file for own in folders for file in settings_files(own, *client.project_settings)]


def _managed_files(client: Client) -> list[Path]:
    if not (managed := client.managed_settings):
        return []
    folder, profiles = SYSTEM_ROOT / "etc" / managed.etc, list[Path]()
    if sys.platform == "darwin":
        if managed.macos:
            folder = SYSTEM_ROOT / "Library/Application Support" / managed.macos
        plists = (f"{managed.profile}.plist", f"{login_name()}/{managed.profile}.plist")
        profiles = settings_files(SYSTEM_ROOT / "Library/Managed Preferences", *plists)
    elif sys.platform == "win32":
        variable, name = managed.windows
        folder = folder_from(variable, SYSTEM_ROOT) / name
    patterns = ("*.json", "*.jsonc", "*.toml", "managed-settings.d/*.json", "policies/*.toml")
    return [*settings_files(folder, *patterns), *profiles]


def _rules_in(server: Server, sources: Mapping[Path, Callable[[], Settings]]) -> Rules:
    rules = Rules()
    for file, read in sources.items():
        try:
            _add(rules, server, file, read())
        except UNREADABLE:
            rules.closed = f"{file} may have rules for it, and cannot be understood."
    return rules


def _add(rules: Rules, server: Server, file: Path, settings: Settings) -> None:
    entry = _entry(settings, server.name)
    client = client_named(server.client)
    denied = [*_denied_by_entry(entry), *client.denied_tools(settings, server.name)]
    lists = [as_list(entry[key]) for key in ("enabled_tools", "includeTools") if key in entry]
    if isinstance(entry.get("tools"), list | str):
        lists.append(as_list(entry["tools"]))
    if entry.get("default_tools_approval_mode") == "prompt":
        lists.append([name for name, mode in _approval_modes(entry) if mode != "prompt"])
    rules.denied |= dict.fromkeys(map(str, denied), file)
    rules.allowed |= {tuple(map(str, own)): file for own in lists if "*" not in own}
    if _is_off(settings, entry, server, file) or client.switches_off(settings, server.name, file):
        rules.closed = f"It is switched off in {file}."
    elif "*" in denied or [] in lists:
        rules.closed = f"All of its tools are forbidden or asked about in {file}."
    only_amends = entry and entry.keys().isdisjoint(("command", "url", "identity"))
    if _has_hook(settings, server.name):
        rules.needed = f"A hook in {file} checks its calls, and would no longer see them."
    elif only_amends and client.merges_server_entries:
        rules.needed = f"{file} adds to its entry, and would be incomplete without it."


def _entry(settings: Settings, name: str) -> Settings:
    for key in ("mcpServers", "mcp_servers", "mcp", "servers", "context_servers"):
        if isinstance(table := settings.get(key), dict) and isinstance(table.get(name), dict):
            return dict(table[name])
    return {}


def _approval_modes(entry: Settings) -> list[tuple[str, object]]:
    tools = entry["tools"] if isinstance(entry.get("tools"), dict) else {}
    return [(name, own["approval_mode"]) for name, own in tools.items() if "approval_mode" in own]


def _denied_by_entry(entry: Settings) -> Iterator[str]:
    for key in ("disabled_tools", "disabledTools", "excludeTools"):
        yield from as_list(entry.get(key))
    yield from (name for name, mode in _approval_modes(entry) if mode == "prompt")


def _is_off(settings: Settings, entry: Settings, server: Server, file: Path) -> bool:
    name = server.name
    if entry.get("disabled") or entry.get("enabled") is False or file.name == "managed-mcp.json":
        return True
    if any(_identifies(own, server) for own in settings.get("deniedMcpServers") or ()):
        return True
    allowed = settings.get("allowedMcpServers")
    if allowed is not None and not any(_identifies(own, server) for own in allowed):
        return True
    scopes = [settings, *(settings.get("projects") or {}).values()]
    return any(name in scope.get("disabledMcpServers", ()) for scope in scopes)


def _identifies(rule: Settings, server: Server) -> bool:
    by_url = fnmatchcase(server.command[0], rule.get("serverUrl", ""))
    by_command = rule.get("serverCommand") == list(server.command)
    return rule.get("serverName") == server.name or by_command or by_url


def _has_hook(settings: Settings, name: str) -> bool:
    hooks = settings.get("hooks") or {}
    groups = [*hooks.get("PreToolUse", ()), *hooks.get("BeforeTool", ())]
    pattern = rf"mcp__?{re.escape(spelled_by_clients(name))}(?![a-zA-Z0-9-])"
    return any(re.search(pattern, group.get("matcher") or "") for group in groups)


def denied_by_permissions(settings: Settings, server: str) -> Iterator[str]:
    """Yield patterns for a server's tools that the `permissions` setting denies or asks about.

    A rule is written as `mcp__server__tool`, `Mcp(server:tool)` or `Mcp(server/tool)`.
    """
    permissions, name = settings.get("permissions") or {}, spelled_by_clients(server)
    for rule in (*as_list(permissions.get("deny")), *as_list(permissions.get("ask"))):
        if call := re.fullmatch(r"(?i)mcp\(([^:/,]+)(?:[:/,] *(.+))?\)", rule):
            if fnmatchcase(server.lower(), call[1].lower()):
                yield call[2] or "*"
        elif fnmatchcase(f"mcp__{name}".lower(), (tool := rule.partition("(")[0]).lower()):
            yield "*"
        else:
            yield from patterns_after(f"mcp__{name}__", tool)


def patterns_after(prefix: str, pattern: str) -> list[str]:
    """Strip `prefix` from a glob: return the globs for the rest of a name that starts with it.

    For example, the prefix `mcp_db_` and the pattern `mcp_db_drop*` give `["drop*"]`.
    """
    rests = {re.sub(r"\*+", "*", pattern)}
    for character in prefix.lower():
        stars = {rest for rest in rests if rest.startswith("*")}
        rests |= {rest[1:] for rest in stars}
        rests = stars | {rest[1:] for rest in rests if rest[:1].lower() in (character, "?")}
    return sorted(filter(None, rests))
