"""What the clients' user, project, local and managed settings forbid of an MCP server.

A tool that a client asks about each time counts as forbidden, since a person who allows `invoke`
is asked no more. Every client's rules are read from its own files, and added up.
"""

import base64
import json
import plistlib
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from carnet.domain.memory import as_list
from carnet.domain.upstream import is_named_by, spelled_by_clients
from carnet.features.clients.documents import Json, Toml
from carnet.features.clients.places import claude_folder, claude_registry, folder_from, path_from
from carnet.storage.environment import expanded, login_name

Settings = dict[str, Any]

SYSTEM_ROOT = Path("/")

_UNREADABLE = (OSError, ValueError, TypeError, AttributeError, RecursionError)
_PROJECT_FILES = {
    "claude-code": (".claude/settings.json", ".claude/settings.local.json"),
    "codex": (".codex/config.toml", ".codex/hooks.json"),
    "cursor": (".cursor/cli.json",),
    "gemini": (".gemini/settings.json", ".gemini/policies/*.toml"),
    "opencode": ("opencode.json*", ".opencode/opencode.json*"),
    "copilot": (".github/copilot/settings.json", ".github/copilot/settings.local.json"),
    "vscode": (".vscode/settings.json",),
    "zed": (".zed/settings.json",),
}
# Its folder under /etc and on macOS, the variable for that folder's parent on Windows, and its
# domain in a macOS profile.
_MANAGED = {
    "claude-code": ("claude-code", "ClaudeCode", "PROGRAMFILES", "com.anthropic.claudecode"),
    "codex": ("codex", "", "PROGRAMDATA", "com.openai.codex"),
    "gemini": ("gemini-cli", "GeminiCli", "PROGRAMDATA", ""),
    "opencode": ("opencode", "opencode", "PROGRAMDATA", "ai.opencode.managed"),
    "copilot": ("github-copilot", "GitHubCopilot", "PROGRAMFILES", "com.github.copilot"),
}


@dataclass
class Rules:
    denied: dict[str, Path] = field(default_factory=dict)
    """Patterns for tools, each with a file that forbids it."""
    allowed: dict[tuple[str, ...], Path] = field(default_factory=dict)
    """Lists that a tool must be in, each with its file."""
    closed: str = ""
    """Why none of its tools may be called."""
    needed: str = ""
    """Why the client must keep its entry."""

    def objection_to(self, tool: str) -> str:
        """Why the tool may not be called, or nothing."""
        files = [file for pattern, file in self.denied.items() if is_named_by(tool, pattern)]
        files += [file for names, file in self.allowed.items() if tool not in names]
        return f"It is forbidden or asked about in {files[0]}." if files else self.closed


@dataclass(frozen=True)
class Server:
    client: str
    name: str
    """As that client spells it."""
    command: Sequence[str]
    """Or one URL."""


def all_rules(server: Server, registry: Path, projects: Iterable[Path]) -> Rules:
    files = [*_user_files(server.client, registry), *_managed_files(server.client)]
    files += _project_files(server.client, projects)
    sources = {file: partial(settings_in, file) for file in [registry, *files]}
    if server.client == "claude-code":
        sources |= {key: partial(json.loads, text) for key, text in _policies_in_windows_registry()}
    return _rules_in(server, sources)


def project_rules(server: Server, folder: Path) -> Rules:
    files = _project_files(server.client, [folder])
    return _rules_in(server, {file: partial(settings_in, file) for file in files})


def known_projects(registries: dict[str, Path]) -> list[Path]:
    """The folders that any client says it has worked in. `registries` are by client."""
    gemini, found = registries["gemini"].parent, list[str]()
    for file, key in (
        (claude_registry(), "projects"),
        (registries["codex"], "projects"),
        (gemini / "projects.json", "projects"),
        (gemini / "trustedFolders.json", None),
    ):
        with suppress(*_UNREADABLE, KeyError):
            found += settings_in(file)[key] if key else settings_in(file)
    for file in registries["vscode"].parent.glob("workspaceStorage/*/workspace.json"):
        with suppress(*_UNREADABLE, KeyError):
            found.append(url2pathname(urlsplit(settings_in(file)["folder"]).path))
    return [folder for folder in map(Path, map(str, found)) if folder.is_absolute()]


def settings_in(file: Path) -> Settings:
    data = file.read_bytes()
    if file.suffix == ".plist":
        values = dict(plistlib.loads(data))
        # Codex wraps whole files in its profile.
        for key in [key for key in values if key.endswith("_toml_base64")]:
            values |= Toml(base64.b64decode(values[key]).decode()).values
        return values
    text = data.decode("utf-8-sig")
    return (Toml(text) if file.suffix.lower() == ".toml" else Json(text, strict=False)).values


def _project_files(client: str, projects: Iterable[Path]) -> list[Path]:
    """Clients look in the folders above too. What is in the user's folder is the user's own."""
    folders = dict.fromkeys(folder for own in projects for folder in (own, *own.parents))
    folders.pop(Path(expanded("~")), None)
    return [file for own in folders for file in _existing(own, *_PROJECT_FILES.get(client, ()))]


def _user_files(client: str, registry: Path) -> list[Path]:
    folder, user = registry.parent, Path(expanded("~"))
    if client == "claude-code":
        names = ("settings.json", "settings.local.json", "remote-settings.json")
        return _existing(claude_folder(), *names)
    if client == "cursor":
        config = folder_from("XDG_CONFIG_HOME", user / ".config") / "cursor"
        folders = (folder_from("CURSOR_CONFIG_DIR", folder), config)
        return [file for own in folders for file in _existing(own, "cli-config.json")]
    patterns = {
        "codex": ("managed_config.toml", "hooks.json"),
        "gemini": ("policies/*.toml", "mcp-server-enablement.json"),
        "opencode": ("opencode.json*", "config.json"),
        "copilot": ("settings.json",),
        "vscode": ("settings.json",),
        "antigravity": ("../antigravity-cli/settings.json",),
    }
    variables = {
        "gemini": ("GEMINI_CLI_SYSTEM_SETTINGS_PATH", "GEMINI_CLI_SYSTEM_DEFAULTS_PATH"),
        "opencode": ("OPENCODE_CONFIG",),
    }
    named = (Path(path) for path in map(path_from, variables.get(client, ())) if path)
    return [*_existing(folder, *patterns.get(client, ())), *filter(Path.is_file, named)]


def _managed_files(client: str) -> list[Path]:
    if not (names := _MANAGED.get("copilot" if client == "vscode" else client)):
        return []
    unix, apple, windows_root, domain = names
    folder, profiles = SYSTEM_ROOT / "etc" / unix, list[Path]()
    if sys.platform == "darwin":
        folder = SYSTEM_ROOT / "Library/Application Support" / apple if apple else folder
        plists = (f"{domain}.plist", f"{login_name()}/{domain}.plist")
        profiles = _existing(SYSTEM_ROOT / "Library/Managed Preferences", *plists)
    elif sys.platform == "win32":
        name = {"codex": "OpenAI/Codex", "gemini": unix}.get(client, apple)
        folder = folder_from(windows_root, SYSTEM_ROOT) / name
    patterns = ("*.json", "*.jsonc", "*.toml", "managed-settings.d/*.json", "policies/*.toml")
    return [*_existing(folder, *patterns), *profiles]


def _policies_in_windows_registry() -> Iterator[tuple[Path, str]]:
    if sys.platform == "win32":
        import winreg

        path = r"SOFTWARE\Policies\ClaudeCode"
        for name, root in (("HKLM", winreg.HKEY_LOCAL_MACHINE), ("HKCU", winreg.HKEY_CURRENT_USER)):
            with suppress(OSError), winreg.OpenKey(root, path) as key:
                yield Path(name, path), str(winreg.QueryValueEx(key, "Settings")[0])
    yield from ()


def _existing(folder: Path, *patterns: str) -> list[Path]:
    found: list[Path] = []
    for pattern in patterns:
        with suppress(OSError):
            files = sorted(folder.glob(pattern)) if "*" in pattern else [folder / pattern]
            found += filter(Path.is_file, files)
    return [file for file in found if file.suffix in (".json", ".jsonc", ".toml", ".plist")]


def _rules_in(server: Server, sources: Mapping[Path, Callable[[], Settings]]) -> Rules:
    rules = Rules()
    for file, read in sources.items():
        try:
            _add(rules, server, file, read())
        except _UNREADABLE:
            rules.closed = f"{file} may have rules for it, and cannot be understood."
    return rules


def _add(rules: Rules, server: Server, file: Path, settings: Settings) -> None:
    entry = _entry(settings, server.name)
    denied = list(_denied_by_entry(entry))
    if reader := _DENIED.get(server.client):
        denied += reader(settings, server)
    lists = [as_list(entry[key]) for key in ("enabled_tools", "includeTools") if key in entry]
    if isinstance(entry.get("tools"), list | str):
        lists.append(as_list(entry["tools"]))
    if entry.get("default_tools_approval_mode") == "prompt":
        lists.append([name for name, mode in _approval_modes(entry) if mode != "prompt"])
    rules.denied |= dict.fromkeys(map(str, denied), file)
    rules.allowed |= {tuple(map(str, own)): file for own in lists if "*" not in own}
    if _is_off(settings, entry, server, file):
        rules.closed = f"It is switched off in {file}."
    elif "*" in denied or [] in lists:
        rules.closed = f"All of its tools are forbidden or asked about in {file}."
    only_amends = entry and entry.keys().isdisjoint(("command", "url", "identity"))
    if _has_hook(settings, server.name):
        rules.needed = f"A hook in {file} checks its calls, and would no longer see them."
    elif only_amends and server.client in ("codex", "opencode"):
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
    if file.name == "mcp-server-enablement.json":
        return settings.get(name.lower(), {}).get("enabled") is False
    if file.name == "requirements.toml" and "mcp_servers" in settings:
        return not entry
    if server.client == "gemini":
        lists = settings.get("mcp") or {}
        is_allowed = name.lower() in map(str.lower, lists.get("allowed", [name]))
        return name.lower() in map(str.lower, lists.get("excluded", ())) or not is_allowed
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


def _by_permissions(settings: Settings, server: Server) -> Iterator[str]:
    """Claude Code writes `mcp__server__tool`, Cursor `Mcp(server:tool)`, Antigravity a slash."""
    permissions, name = settings.get("permissions") or {}, spelled_by_clients(server.name)
    for rule in (*as_list(permissions.get("deny")), *as_list(permissions.get("ask"))):
        if call := re.fullmatch(r"(?i)mcp\(([^:/,]+)(?:[:/,] *(.+))?\)", rule):
            if fnmatchcase(server.name.lower(), call[1].lower()):
                yield call[2] or "*"
        elif fnmatchcase(f"mcp__{name}".lower(), (tool := rule.partition("(")[0]).lower()):
            yield "*"
        else:
            yield from _after(f"mcp__{name}__", tool)


def _by_opencode(settings: Settings, server: Server) -> Iterator[str]:
    """In a table the last rule that matches wins. Each agent has tables of its own."""
    for scope in (settings, *(settings.get("agent") or {}).values()):
        for table in (scope.get("tools"), scope.get("permission")):
            denied: list[str] = []
            for rule, says in ({"*": table} if isinstance(table, str) else table or {}).items():
                tools = _after(f"{spelled_by_clients(server.name)}_", rule)
                verdicts = says.values() if isinstance(says, dict) else [says]
                if any(verdict in (False, "deny", "ask") for verdict in verdicts):
                    denied += tools
                elif "*" in tools:
                    denied = []
            yield from denied


def _by_gemini(settings: Settings, server: Server) -> Iterator[str]:
    tools = settings.get("tools") or {}
    names = [*tools.get("exclude", ()), *tools.get("confirmationRequired", ())]
    for rule in settings.get("rule", ()):
        if str(rule.get("decision")).lower() in ("deny", "ask_user"):
            own = as_list(rule.get("toolName", "*"))
            if "mcpName" not in rule:
                names += own
            elif fnmatchcase(server.name.lower(), rule["mcpName"].lower()):
                yield from own
    for name in names:
        yield from _after(f"mcp_{server.name}_", name) or _after(f"{server.name}__", name)


def _by_vscode(settings: Settings, server: Server) -> Iterator[str]:
    for name, is_eligible in (settings.get("chat.tools.eligibleForAutoApproval") or {}).items():
        if not is_eligible:
            yield from _after(f"{server.name}/", name) if "/" in name else [name]
    yield from _by_permissions(settings, server)


def _by_zed(settings: Settings, server: Server) -> Iterator[str]:
    agent = settings.get("agent") or {}
    for name, rule in agent.get("tool_permissions", {}).get("tools", {}).items():
        has_patterns = rule.get("always_deny") or rule.get("always_confirm")
        if rule.get("default") in ("deny", "confirm") or has_patterns:
            yield from _after(f"mcp:{server.name}:", name)
    for profile in agent.get("profiles", {}).values():
        tools = profile.get("context_servers", {}).get(server.name, {}).get("tools", {})
        yield from (name for name, is_on in tools.items() if not is_on)


_DENIED = {
    **dict.fromkeys(("claude-code", "cursor", "antigravity", "copilot"), _by_permissions),
    "opencode": _by_opencode,
    "gemini": _by_gemini,
    "vscode": _by_vscode,
    "zed": _by_zed,
}


def _after(prefix: str, pattern: str) -> list[str]:
    """The patterns that what follows `prefix` must match, for the whole to match `pattern`."""
    rests = {re.sub(r"\*+", "*", pattern)}
    for character in prefix.lower():
        stars = {rest for rest in rests if rest.startswith("*")}
        rests |= {rest[1:] for rest in stars}
        rests = stars | {rest[1:] for rest in rests if rest[:1].lower() in (character, "?")}
    return sorted(filter(None, rests))
