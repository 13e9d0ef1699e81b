"""Reading, removing and restoring the MCP servers, other than Carnet, in the clients' settings."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from carnet.clients.base import Client
from carnet.clients.catalog import ClientSettings, known_clients
from carnet.clients.changes import read, registered, write
from carnet.clients.server_rules import Rules, Server, all_rules, project_rules
from carnet.errors import CarnetError
from carnet.model.fields import as_list
from carnet.store.config import Home, replace_file
from carnet.system.environment import expanded, variables

_REFERENCE = r"\$\{(?:env:)?([^{}]+?)(?::-([^{}]*))?\}|\{((?:env|file):[^{}]+)\}"
_BARE_REFERENCE = r"\$([A-Za-z_]\w*)"


class _CannotMove(Exception):
    """Raised when a server must stay in its client's settings. The message says why."""


@dataclass(frozen=True)
class Configured:
    client: str
    name: str
    entry: dict[str, Any] = field(repr=False)
    command: list[str] = field(default_factory=list, repr=False)
    """The server's command line, or its URL as the only item."""
    variables: dict[str, str] = field(default_factory=dict, repr=False)
    """The server's environment variables, or its HTTP headers if it has a URL."""
    folder: str = ""
    rules: Rules = field(default_factory=Rules)
    environment: dict[str, str] = field(default_factory=dict, repr=False)
    """The variables that the server inherits if its client is started from this shell."""
    seconds: float = 0
    """The client's timeout for a tool call, or 0 if the server's entry sets none."""
    obstacle: str = ""


def configured_servers(folders: Iterable[Path]) -> Iterator[Configured]:
    """Yield the MCP servers, other than Carnet, that are in each client's settings.

    `folders` are extra project folders whose settings may restrict those servers.
    """
    clients = known_clients()
    listed = (
        Path(str(p)) for own in clients.values() for p in own.client.projects(own.registry.path)
    )
    projects = [*folders, *filter(Path.is_absolute, listed)]
    for client in clients.values():
        servers = None
        with suppress(CarnetError, ValueError, RecursionError):
            document = client.registry.parse(read(client.registry.path))
            servers = document.get(client.registry.edits[0].keys[:1])
        for name, entry in servers.items() if isinstance(servers, dict) else ():
            if name == "carnet" or not isinstance(entry, dict):
                continue
            try:
                yield _read(client, name, entry, projects)
            except _CannotMove as reason:
                yield Configured(client.name, name, entry, obstacle=str(reason))
            except (TypeError, AttributeError, ValueError):
                yield Configured(client.name, name, entry, obstacle="Its entry is not understood.")


def objection_in(folder: Path, client: str, name: str, command: Sequence[str], tool: str) -> str:
    """The reason why a project's settings forbid a client to call a tool, or an empty string."""
    return project_rules(Server(client, name, command), folder).objection_to(tool)


def clear_backups(home: Home, server: Configured, values: Iterable[str]) -> list[Path]:
    """Remove an MCP server's entry from the backups of its client's settings file.

    Both `setup`'s backups and the client's are edited. Return the copies, including any that the
    user made, that still contain one of the secret `values`.
    """
    settings = known_clients()[server.client]
    registry = settings.registry
    keys, name = (registry.edits[0].keys[0], server.name), registry.path.name
    copies = list((home.state / "backups").glob(f"*/{server.client}/{name}"))
    copies += settings.client.registry_backups(registry.path)
    for copy in copies:
        with suppress(OSError, ValueError, LookupError, RecursionError):
            if registry.parse(old := copy.read_bytes()).get(keys) is not None:
                replace_file(copy, registry.with_value(old, keys, None) or b"")
    left, wanted = [], [os.fsencode(value) for value in values]
    for copy in dict.fromkeys([*copies, *registry.path.parent.glob(f"{name}?*")]):
        with suppress(OSError):
            if copy.is_file() and any(map(copy.read_bytes().__contains__, wanted)):
                left.append(copy)
    return left


def write_entry(client_name: str, name: str, entry: dict[str, Any] | None) -> Path:
    """Write an MCP server's entry to a client's settings, or remove it if `entry` is None.

    No backup is made, since it would hold the server's API keys.
    """
    registry = known_clients()[client_name].registry
    old, keys = read(registry.path), (registry.edits[0].keys[0], name)
    try:
        if entry and registry.parse(old).get(keys) not in (None, entry):
            raise CarnetError(
                "exists", f"{registry.path} has another {name} now. Take it out first."
            )
        new = registry.with_value(old, keys, entry)
    except (ValueError, LookupError, RecursionError) as error:
        raise CarnetError("config", f"{registry.path} cannot be edited ({error}).") from error
    write(registry.path, new or b"")
    return registry.path


def _read(
    settings: ClientSettings, name: str, entry: dict[str, Any], projects: list[Path]
) -> Configured:
    client = settings.client
    if not registered(settings):
        raise _CannotMove(
            f"It would be lost to {client.name}. First run `carnet setup {client.name}`."
        )
    if entry.get("disabled") or entry.get("enabled") is False:
        raise _CannotMove("It is switched off.")
    if not os.access(settings.registry.path, os.W_OK):
        raise _CannotMove("The file is read-only.")
    if unknown := [key for key in ("envFile", "headersHelper", "oauth", "auth") if entry.get(key)]:
        raise _CannotMove(f"Its setting {unknown[0]} cannot be carried over.")
    url = entry.get("httpUrl") or entry.get("serverUrl") or entry.get("url")
    if url and (entry.get("type") == "sse" or url.rstrip("/").endswith("/sse")):
        raise _CannotMove("It uses the old SSE transport.")
    # Some versions of Zed nest the command in a table of its own.
    own = (
        entry["command"] | {"command": entry["command"].get("path")}
        if isinstance(entry.get("command"), dict)
        else entry
    )
    words = [url] if url else [*as_list(own.get("command")), *own.get("args", ())]
    if not words or not (url or own.get("command")):
        raise _CannotMove("It names no program and no URL.")
    given = _headers(entry) if url else own.get("env") or own.get("environment") or {}
    forwarded = (
        str(n.get("name")) if isinstance(n, dict) else n for n in entry.get("env_vars", ())
    )
    passed = {variable: _value(variable) for variable in forwarded}
    command = [_with_variables(client, str(word)) for word in words]
    folder = _with_variables(client, entry.get("cwd") or "")
    is_relative = any(map(_is_relative, command[1:])) or command[0].startswith(("./", "../"))
    if (is_relative or folder) and not os.path.isabs(expanded(folder)):
        raise _CannotMove("It depends on the folder that the client runs in.")
    values = passed | {key: _with_variables(client, str(value)) for key, value in given.items()}
    rules = all_rules(Server(client.name, name, command), settings.registry.path, projects)
    if rules.closed or rules.needed:
        raise _CannotMove(rules.closed or rules.needed)
    seconds = float(entry.get("tool_timeout_sec") or entry.get("timeout", 0) / 1000)
    inherited = {} if url else client.server_environment()
    return Configured(client.name, name, entry, command, values, folder, rules, inherited, seconds)


def _is_relative(word: str) -> bool:
    """Whether an argument looks like a relative path, which depends on the working folder."""
    if not word or os.path.isabs(word) or word.startswith("~"):
        return False
    places = (word, os.path.join(expanded("~"), word))
    return word.startswith(("./", "../")) or any(map(os.path.exists, places))


def _headers(entry: dict[str, Any]) -> dict[str, str]:
    """Return the HTTP headers in an MCP server's entry, with those taken from the environment."""
    named = {header: _value(name) for header, name in entry.get("env_http_headers", {}).items()}
    if token := entry.get("bearer_token_env_var"):
        named["Authorization"] = f"Bearer {_value(token)}"
    elif token := entry.get("bearer_token"):
        named["Authorization"] = f"Bearer {token}"
    return dict(entry.get("headers") or entry.get("http_headers") or {}) | named


def _with_variables(client: Client, text: str) -> str:
    """The text with its references to variables filled in, as this client would do it."""
    if not client.expands_variables:
        return text
    pattern = f"{_REFERENCE}|{_BARE_REFERENCE}" if client.expands_bare_variables else _REFERENCE

    def value(found: re.Match[str]) -> str:
        name = (found[1] or found[3] or found[4]).removeprefix("env:")
        return expanded("~") if name == "userHome" else _value(name, found[2])

    return re.sub(pattern, value, text)


def _value(name: str, default: str | None = None) -> str:
    if (value := variables().get(name, default)) is None:
        raise _CannotMove(f"It uses {name[:60]}, which has no value here.")
    return value
