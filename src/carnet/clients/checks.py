"""Does each connected client have what it needs, and does the server that it names answer?"""

import json
import os
import shutil
import subprocess
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from carnet import __version__
from carnet.clients.catalog import Client
from carnet.clients.changes import Installer, registered
from carnet.config import Home
from carnet.errors import CarnetError
from carnet.results import Check

_WAIT_SECONDS = 30
# As little as the most sparing client passes on.
_INHERITED = ("HOME", "PATH", "LANG", "TMPDIR", "SYSTEMROOT", "USERPROFILE", "APPDATA", "TEMP")
_HELLO = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "carnet-doctor", "version": __version__},
}
_MESSAGES: list[dict[str, Any]] = [
    {"id": 1, "method": "initialize", "params": _HELLO},
    {"method": "notifications/initialized"},
    {"id": 2, "method": "tools/list"},
]


def check_clients(home: Home, clients: Iterable[Client]) -> Iterator[Check]:
    installer = Installer(home)
    answers: dict[str, bool] = {}
    for client in clients:
        entry = registered(client)
        if not entry and not installer.has_connected(client):
            continue
        remedy = f"Run `carnet setup {client.name}`."
        try:
            outdated = installer.plan(client)
            if not isinstance(entry, dict):
                lost = f"{client.registry.path} has lost Carnet."
                raise CarnetError("config", f"{lost} {remedy} If that was meant, add --remove.")
            if "command" not in entry:
                yield Check(name=client.name, status="ok", detail="Set up by hand; not tried.")
                continue
            command, environment = _launch(entry)
            if not command or not shutil.which(command[0]):
                raise CarnetError("config", f"Its command {entry['command']} is gone. {remedy}")
            if (launch := repr((command, environment))) not in answers:
                answers[launch] = "recall" in _tools(command, environment)
            if not answers[launch]:
                raise CarnetError(
                    "config", f"The server does not answer. Run `{' '.join(command)}` to see why."
                )
        except CarnetError as error:
            yield Check(name=client.name, status="failed", detail=error.message)
            continue
        if outdated:
            detail = f"The server answers, but {outdated[0].path} is not up to date. {remedy}"
            yield Check(name=client.name, status="warning", detail=detail)
        else:
            yield Check(name=client.name, status="ok", detail="Connected, and the server answers.")


def _launch(entry: dict[str, Any]) -> tuple[list[str], dict[str, str]]:
    parts = (entry["command"], entry.get("args") or [])
    words = [str(word) for part in parts for word in (part if isinstance(part, list) else [part])]
    given = entry.get("env") or entry.get("environment")
    return words, {k: str(v) for k, v in given.items()} if isinstance(given, dict) else {}


def _tools(command: list[str], environment: dict[str, str]) -> list[str]:
    """The tools that a server lists. By hand, since the SDK takes a second to import."""
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    with (
        suppress(OSError, ValueError, KeyError, TypeError),
        subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=inherited | environment,
        ) as server,
    ):
        assert server.stdin
        assert server.stdout
        deadline = threading.Timer(_WAIT_SECONDS, server.kill)
        deadline.start()
        try:
            for message in _MESSAGES:
                server.stdin.write(json.dumps({"jsonrpc": "2.0"} | message).encode() + b"\n")
                server.stdin.flush()
                if "id" in message:
                    reply = json.loads(server.stdout.readline())
            return [tool["name"] for tool in reply["result"]["tools"]]
        finally:
            deadline.cancel()
            server.terminate()
    return []
