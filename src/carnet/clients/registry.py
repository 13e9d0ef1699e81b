"""Finding the clients in `known`, and detecting from its environment which one runs a process."""

import os
import re
from collections.abc import Mapping
from functools import cache, lru_cache
from importlib import import_module

from carnet.clients import known
from carnet.clients.base import Client
from carnet.system.environment import using

# Several clients set this variable to their name.
_GENERIC_VARIABLE = "AI_AGENT"


@cache
def all_clients() -> tuple[Client, ...]:
    """Return every supported coding client, sorted by name with editors and desktop apps last.

    Apps come last because another client may be running in an app's terminal.
    """
    # Avoid `pkgutil`, whose imports would slow the start of every command.
    files = (file for file in os.listdir(known.__path__[0]) if file[0].isalpha())
    modules = (f"{known.__name__}.{file[:-3]}" for file in files if file.endswith(".py"))
    clients = (import_module(module).CLIENT for module in modules)
    return tuple(sorted(clients, key=lambda client: (client.is_app, client.name)))


def client_named(name: str) -> Client:
    """The client of this name. An unknown one, such as a user's own harness, gets the defaults."""
    named = (
        client for client in all_clients() if name and name in (client.name, client.former_name)
    )
    return next(named, None) or Client(name)


@lru_cache(maxsize=256)
def client_behind(actor: str) -> str:
    """The client that an actor such as `codex-mcp-client/1.2` or `codex/hook` belongs to."""
    given = actor.partition("/")[0].lower()
    found = (
        (given.find(name), client.name)
        for client in all_clients()
        for name in (client.name, client.former_name, client.mcp_name)
        if name and name in given
    )
    # The earliest, since Cursor calls itself `cursor-vscode`.
    return min(found, default=(0, given.partition("-")[0]))[1]


def agent_variables() -> list[str]:
    """The environment variables that mark a shell as an agent's."""
    own = (name for c in all_clients() for name in (*c.agent_variables, *c.ambiguous_variables))
    return [*own, _GENERIC_VARIABLE]


def client_of(environment: Mapping[str, str], *, has_terminal: bool) -> str | None:
    """The name of the client that a process with this environment runs under, if any."""
    clients = all_clients()
    names = {variable: c.name for c in clients for variable in c.agent_variables}
    if not has_terminal:
        names |= {variable: c.name for c in clients for variable in c.ambiguous_variables}
        generic = environment.get(_GENERIC_VARIABLE, "")
        names[_GENERIC_VARIABLE] = re.sub(r"[^\w.+-]+", "-", generic)[:40]
    return next((name for variable, name in names.items() if environment.get(variable)), None)


def is_second_server(environment: Mapping[str, str]) -> bool:
    """Whether a plugin's MCP server duplicates one that `setup` registered in the same client."""
    client = environment.get("CARNET_PLUGIN", "")
    if not client_named(client).starts_duplicate_servers:
        return False
    import shutil

    from carnet.clients.catalog import known_clients
    from carnet.clients.changes import registered

    with using(environment):
        entry = registered(known_clients()[client])
    return isinstance(entry, dict) and bool(shutil.which(str(entry.get("command"))))
