"""Writes the plugins, marketplaces and manifests from Carnet's own list of hooks and tools.

A client copies only its plugin's folder, which must have Carnet's source in order to install it:

- Claude Code, Copilot CLI and the bundle take `plugins`, and copy what its links point to.
  They cannot take the whole repository, where Claude Code would run Gemini's `hooks/hooks.json`.
- Codex drops links, and Gemini takes only the top of a repository, so both take all of it.

With the path of a packed bundle, it writes beside that the `server.json` for a release.
"""

import hashlib
import json
import re
import sys
import tomllib
from pathlib import Path
from typing import Any

from carnet import __version__
from carnet.clients.catalog import SKILL, hooks
from carnet.clients.known.codex import IN_FIRST_REQUEST
from carnet.clients.registry import client_named
from carnet.clients.variables import PLAIN, SENSITIVE
from carnet.mcp.tools import TOOLS

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
NOTICE = "Written by scripts/plugins.py."
MAKER = {"name": "The Carnet project"}
ABOUT = {"name": "carnet", "version": __version__, "description": PROJECT["description"]}
# The first session installs Carnet, and perhaps a Python for it.
INSTALL_SECONDS = 300
# What launch.sh and uv need besides, in a client that passes on only what it is asked to.
INSTALLER_VARIABLES = (
    "CODEX_HOME",
    "XDG_BIN_HOME",
    "UV_TOOL_DIR",
    "UV_TOOL_BIN_DIR",
    "UV_CACHE_DIR",
    "UV_DEFAULT_INDEX",
    "UV_INDEX_URL",
)

Json = dict[str, Any]


def files(repository: str | None = PROJECT.get("urls", {}).get("Repository")) -> dict[str, str]:
    """By their paths in the repository."""
    about = ABOUT | {"author": MAKER, "license": PROJECT["license"]}
    about |= {"homepage": repository} if repository else {}
    listed = {"name": "carnet", "description": PROJECT["description"]}
    documents = {
        # Copilot CLI reads this marketplace too.
        ".claude-plugin/marketplace.json": listed
        | {"owner": MAKER, "plugins": [listed | {"source": "./plugins"}]},
        ".agents/plugins/marketplace.json": {
            "name": "carnet",
            # As a git URL, so that Codex copies a clone without its untracked files.
            "plugins": [listed | {"source": {"source": "url", "url": "./"}}],
        },
        **claude_code(about),
        **codex(about),
        **copilot(about),
        **gemini(),
        "plugins/manifest.json": bundle(about),
        "server.json": registry_entry(repository),
    }
    return {path: spelled(document) for path, document in documents.items()} | {
        # Gemini looks only at the top, and Claude Code's validator refuses a link to it.
        "skills/carnet/SKILL.md": SKILL.format(NOTICE),
        "plugins/skills/carnet/SKILL.md": SKILL.format(NOTICE),
    }


def claude_code(about: Json) -> dict[str, Json]:
    root = "${CLAUDE_PLUGIN_ROOT}"
    server = launched(root, "claude-code") | {"alwaysLoad": True}
    manifest = about | {"mcpServers": {"carnet": server}, "hooks": hook_table(root, "claude-code")}
    return {"plugins/.claude-plugin/plugin.json": manifest}


def codex(about: Json) -> dict[str, Json]:
    # Codex tells a server where its plugin is only by starting it there, and not in the project.
    cached = '"${CODEX_HOME:-$HOME/.codex}"/plugins/cache/*/carnet/*/plugins/launch.sh'
    server = {
        "command": "sh",
        "args": ["-c", f'for script in {cached}; do exec sh "$script" codex mcp; done'],
        "env_vars": [*SENSITIVE, *PLAIN, *INSTALLER_VARIABLES],
        **IN_FIRST_REQUEST,
        "startup_timeout_sec": INSTALL_SECONDS,
    }
    parts = {"mcpServers": "./plugins/codex/mcp.json", "hooks": "./plugins/codex/hooks.json"}
    return {
        ".codex-plugin/plugin.json": about | parts | {"skills": "./skills/"},
        "plugins/codex/mcp.json": {"mcpServers": {"carnet": server}},
        "plugins/codex/hooks.json": {"hooks": hook_table("${PLUGIN_ROOT}/plugins", "codex")},
    }


def copilot(about: Json) -> dict[str, Json]:
    root = "${PLUGIN_ROOT}"
    # "." is the project. Without it, the server would start in the plugin's folder.
    server = launched(root, "copilot") | {"cwd": ".", "tools": ["*"]}
    parts = {"mcpServers": {"carnet": server}, "hooks": "./.plugin/hooks.json"}
    return {
        "plugins/.plugin/plugin.json": about | parts,
        "plugins/.plugin/hooks.json": {"version": 1, "hooks": hook_table(root, "copilot")},
    }


def gemini() -> dict[str, Json]:
    root = "${extensionPath}/plugins"
    server = launched(root, "gemini") | {"env": {name: f"${name}" for name in SENSITIVE}}
    return {
        # Under the name that `setup` uses, Gemini would start that one's server twice.
        "gemini-extension.json": ABOUT | {"mcpServers": {"carnet-memory": server}},
        "hooks/hooks.json": {"hooks": hook_table(root, "gemini")},
    }


def bundle(about: Json) -> Json:
    start = {
        "command": "uv",
        "args": ["run", "--directory", "${__dirname}", "carnet", "mcp"],
        # It is an installation of its own, which would keep putting out the others' daemon.
        "env": {"CARNET_PLUGIN": "claude-desktop", "CARNET_DAEMON": "0"},
    }
    return {
        "manifest_version": "0.4",
        **about,
        "display_name": "Carnet",
        "server": {"type": "uv", "entry_point": "src/carnet/__main__.py", "mcp_config": start},
        "tools": [{"name": tool.name, "description": tool.description} for tool in TOOLS],
        "compatibility": {"runtimes": {"python": PROJECT["requires-python"]}},
    }


def registry_entry(repository: str | None, packed: bytes | None = None) -> Json:
    """Until there is a repository on GitHub, it has a name that nobody can publish under."""
    schema = "https://static.modelcontextprotocol.io/schemas/2025-12-11/server.schema.json"
    entry: Json = {
        "$schema": schema,
        **ABOUT,
        "name": "invalid.unpublished/carnet",
        "title": "Carnet",
    }
    if not (home := re.match(r"https://github\.com/([\w-]+)/[\w-]+", repository or "")):
        return entry
    entry["name"] = f"io.github.{home[1]}/carnet"
    entry["repository"] = {"url": home[0], "source": "github"}
    if packed:
        release = {
            "registryType": "mcpb",
            "identifier": f"{home[0]}/releases/download/v{__version__}/carnet.mcpb",
            "fileSha256": hashlib.sha256(packed).hexdigest(),
            "transport": {"type": "stdio"},
        }
        entry["packages"] = [release]
    return entry


def launched(root: str, client: str) -> Json:
    return {"command": "sh", "args": [f"{root}/launch.sh", client, "mcp"]}


def hook_table(root: str, client: str) -> Json:
    def line(event: str) -> str:
        # Whatever has become of the plugin or of Carnet, no tool is refused for it.
        return f'sh "{root}/launch.sh" {client} hook {event} --client {client}; exit 0'

    return {
        str(hook.keys[-1]): [hook.entry]
        for hook in hooks(client_named(client), line, INSTALL_SECONDS)
    }


def spelled(document: Json) -> str:
    return json.dumps(document, indent=2) + "\n"


def main(packed: str | None = None) -> None:
    if packed:
        entry = registry_entry(PROJECT.get("urls", {}).get("Repository"), Path(packed).read_bytes())
        if "packages" not in entry:
            print("No server.json is written: pyproject.toml names no Repository on GitHub.")
            return
        Path(packed).with_name("server.json").write_text(spelled(entry), encoding="utf-8")
        return
    for path, text in files().items():
        (ROOT / path).parent.mkdir(parents=True, exist_ok=True)
        (ROOT / path).write_bytes(text.encode())


if __name__ == "__main__":
    main(*sys.argv[1:])
