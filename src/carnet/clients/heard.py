"""A record of when each client last ran Carnet's hooks, or its plugin's MCP server.

Each time is the modification time of an empty file, so recording it costs a hook one system call.
"""

import os
from contextlib import suppress
from typing import Literal

from carnet.clients.registry import all_clients
from carnet.store.config import Home

Source = Literal["hooks", "plugin-hooks", "plugin-server"]
"""What a client ran: the hooks that `setup` registered, or a plugin's hooks or MCP server."""


def note_heard(home: Home, client: str, source: Source) -> None:
    # The name comes from a command line or a variable, and goes into a path.
    if not any(known.name == client for known in all_clients()):
        return
    path = _path(home, client, source)
    with suppress(OSError):
        try:
            os.utime(path)
        except FileNotFoundError:
            home.cache.mkdir(mode=0o700, exist_ok=True)
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))


def last_heard(home: Home, client: str, source: Source) -> float:
    """When the client last ran these hooks or this server, as a Unix time, or 0 for never."""
    with suppress(OSError):
        return os.path.getmtime(_path(home, client, source))
    return 0.0


def forget_heard(home: Home, client: str, *sources: Source) -> None:
    for source in sources:
        with suppress(OSError):
            os.unlink(_path(home, client, source))


def _path(home: Home, client: str, source: Source) -> str:
    return f"{home.cache}/heard-{client}-{source}"
