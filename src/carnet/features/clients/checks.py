"""Does each connected client have what it needs, and does the server that it names answer?"""

import json
import re
import shutil
import subprocess
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from carnet import __version__
from carnet.domain.results import Check
from carnet.errors import CarnetError
from carnet.features.clients.catalog import Client
from carnet.features.clients.changes import Installer, registered
from carnet.storage.config import Home
from carnet.storage.environment import variables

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
        if missing := _not_forwarded(client, entry):
            names = ", ".join(missing[:3]) + (f" and {len(missing) - 3} more" * (len(missing) > 3))
            fault = f"it is not given {names}, so syncing, secrets or a model may fail. {remedy}"
        elif outdated:
            fault = f"{outdated[0].path} is not up to date. {remedy}"
        elif garbled := _garbled(entry):
            fault = f"the client expands the $ in the value of {garbled}. Choose one without a $."
        else:
            yield Check(name=client.name, status="ok", detail="Connected, and the server answers.")
            continue
        yield Check(name=client.name, status="warning", detail=f"The server answers, but {fault}")


def _not_forwarded(client: Client, entry: dict[str, Any]) -> list[str]:
    """Those that are set here come first, since the user is the likeliest to miss them."""
    listed = entry["env_vars"] if isinstance(entry.get("env_vars"), list) else []
    missing = [n for n in client.withheld if n not in listed and n not in _variables(entry)]
    return sorted(missing, key=lambda name: name not in variables())


def _garbled(entry: dict[str, Any]) -> str | None:
    """Gemini expands what it forwards a second time, and there is no way to quote it."""
    forwarded = (name for name, value in _variables(entry).items() if value == f"${name}")
    return next((n for n in forwarded if re.search(r"\$[A-Za-z_{]", variables().get(n, ""))), None)


def _variables(entry: dict[str, Any]) -> dict[str, str]:
    given = entry.get("env") or entry.get("environment")
    return {name: str(value) for name, value in given.items()} if isinstance(given, dict) else {}


def _launch(entry: dict[str, Any]) -> tuple[list[str], dict[str, str]]:
    parts = (entry["command"], entry.get("args") or [])
    words = [str(word) for part in parts for word in (part if isinstance(part, list) else [part])]
    return words, {name: value for name, value in _variables(entry).items() if value != f"${name}"}


def _tools(command: list[str], environment: dict[str, str]) -> list[str]:
    """The tools that a server lists. By hand, since the SDK takes a second to import."""
    inherited = {name: variables()[name] for name in _INHERITED if name in variables()}
    with (
        suppress(OSError, ValueError, KeyError, TypeError),
        subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            # With so little, a sync would fail and be recorded against the remote.
            env=inherited | environment | {"CARNET_AUTO_SYNC": "0"},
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
