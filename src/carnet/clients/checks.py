"""Checking each client: that its settings are current, its server answers and its hooks run."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, Self, get_args

from carnet import __version__
from carnet.clients.catalog import ClientSettings
from carnet.clients.changes import Installer, read, registered
from carnet.clients.files import OwnFile
from carnet.clients.heard import Source, last_heard
from carnet.errors import CarnetError
from carnet.model.results import Check
from carnet.store.config import Home
from carnet.system.environment import local_now, variables

_WAIT_SECONDS = 30
# A client may write to a transcript long after the last hook, as when it is closed the next day.
_SILENCE_SECONDS = 2 * 86400
_OPEN_SESSION_SECONDS = 3600
# Pass on only as much of the environment as the strictest client does.
_INHERITED = ("HOME", "PATH", "LANG", "TMPDIR", "SYSTEMROOT", "USERPROFILE", "APPDATA", "TEMP")
_INITIALIZE = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "carnet-doctor", "version": __version__},
}


@dataclass(frozen=True)
class ServerCommand:
    command: tuple[str, ...]
    environment: tuple[tuple[str, str], ...]

    @classmethod
    def of(cls, entry: dict[str, Any]) -> Self:
        parts = (entry["command"], entry.get("args") or [])
        words = (word for part in parts for word in (part if isinstance(part, list) else [part]))
        given = _entry_variables(entry).items()
        return cls(tuple(map(str, words)), tuple((n, v) for n, v in given if v != f"${n}"))

    def lists_tools(self) -> bool:
        answer = self._last_answer([{"method": "tools/list"}])
        # Where Carnet is switched off, a working server lists no tools.
        return "recall" in answer or '"tools": []' in answer

    def saves_and_recalls(self) -> bool:
        """Whether the MCP server can save a test memory and recall it.

        A temporary home is used, to keep the test out of the user's history.
        """
        word = os.urandom(3).hex()
        with tempfile.TemporaryDirectory(prefix="carnet-", ignore_cleanup_errors=True) as home:
            isolated = {"CARNET_HOME": home, "CARNET_DAEMON": "0", "CARNET_EMBEDDING_MODEL": "none"}
            calls = [
                _call("remember", text=f"The trial's mascot is heron {word}", scope="global"),
                _call("recall", query="What is the trial's mascot?"),
            ]
            return word in self._last_answer(calls, **isolated, CARNET_OFF="0")

    def _last_answer(self, requests: list[dict[str, Any]], **settings: str) -> str:
        """Start the MCP server, send the requests, and return the last result as JSON, or "".

        The result is "" on any failure. This avoids the MCP SDK, which is slow to import.
        """
        messages: list[dict[str, Any]] = [
            {"id": 0, "method": "initialize", "params": _INITIALIZE},
            {"method": "notifications/initialized"},
            *({"id": number} | request for number, request in enumerate(requests, 1)),
        ]
        inherited = {name: variables()[name] for name in _INHERITED if name in variables()}
        with (
            suppress(OSError, ValueError, KeyError, TypeError),
            subprocess.Popen(
                self.command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                # In this bare environment a sync would fail, and be recorded as the remote's fault.
                env=inherited | dict(self.environment) | settings | {"CARNET_AUTO_SYNC": "0"},
            ) as server,
        ):
            assert server.stdin
            assert server.stdout
            deadline = threading.Timer(_WAIT_SECONDS, server.kill)
            deadline.start()
            try:
                for message in messages:
                    server.stdin.write(json.dumps({"jsonrpc": "2.0"} | message).encode() + b"\n")
                    server.stdin.flush()
                    if "id" in message:
                        reply = json.loads(server.stdout.readline())
                return json.dumps(reply["result"])
            finally:
                deadline.cancel()
                server.terminate()
        return ""


def _entry_variables(entry: dict[str, Any]) -> dict[str, str]:
    given = entry.get("env") or entry.get("environment")
    return {name: str(value) for name, value in given.items()} if isinstance(given, dict) else {}


def _call(tool: str, **arguments: str) -> dict[str, Any]:
    return {"method": "tools/call", "params": {"name": tool, "arguments": arguments}}


def check_clients(home: Home, clients: Iterable[ClientSettings]) -> Iterator[Check]:
    installer = Installer(home)
    answers: dict[ServerCommand, bool] = {}
    for client in clients:
        entry = registered(client)
        if not entry and not installer.has_connected(client):
            if any(last_heard(home, client.name, source) for source in get_args(Source)):
                yield _hooks_check(home, client, "")
            continue
        remedy = f"Run `carnet setup {client.name}`."
        try:
            outdated = installer.plan(client)
            if not isinstance(entry, dict):
                lost = f"{client.registry.path} has lost Carnet."
                raise CarnetError("config", f"{lost} {remedy} If that was meant, add --remove.")
            if "command" not in entry:
                yield _hooks_check(home, client, "Its server was set up by hand, and not tried.")
                continue
            command = (server := ServerCommand.of(entry)).command
            if not command or not shutil.which(command[0]):
                raise CarnetError("config", f"Its command {entry['command']} is gone. {remedy}")
            if server not in answers:
                answers[server] = server.lists_tools()
            if not answers[server]:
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
        elif taken := _foreign_script(client):
            line = taken.text.splitlines()[-1]
            fault = f"{taken.path} is your own, and does not call Carnet. Have it run: {line}"
        elif variable := _misexpanded_variable(entry):
            fault = f"the client expands the $ in the value of {variable}. Choose one without a $."
        else:
            yield _hooks_check(home, client, "The server answers.")
            continue
        detail = f"The server answers, but {fault} {_when_heard(home, client)}".rstrip()
        yield Check(name=client.name, status="warning", detail=detail)


def _hooks_check(home: Home, client: ClientSettings, about_server: str) -> Check:
    """Check that a client really runs Carnet's hooks.

    It counts as connected only if a hook has run, and the client has not been used since without
    hooks.
    """
    name, heard = client.name, _hooks_heard(home, client)
    check, said = partial(Check, name=name), f"{about_server} {_when_heard(home, client)}".strip()
    if not _has_hooks(client):
        return check(status="ok", detail=f"{said} It has no hooks to show that it runs.".strip())
    # Sessions from before the hooks were written, or still open then, prove nothing.
    since = heard or max(map(_changed, _hook_files(client)), default=0.0)
    started = last_heard(home, name, "plugin-server")
    used = max(started, _latest_transcript(client)) if since else started
    grace = _SILENCE_SECONDS if heard else _OPEN_SESSION_SECONDS
    if (started and not heard) or used > since + grace:
        remedy = client.client.manual_step or f"Update Carnet, and run `carnet setup {name}`."
        undo = f"If it is not meant to use Carnet, run `carnet setup --remove {name}`."
        detail = f"{said} It ran without them at {_local_time(used)}. {remedy} {undo}"
        return check(status="warning", detail=detail)
    if heard:
        return check(status="ok", detail=f"Connected. {said}")
    return check(status="ok", detail=f"{said} Start a session in it, then run `carnet doctor`.")


def _when_heard(home: Home, client: ClientSettings) -> str:
    if not (heard := _hooks_heard(home, client)):
        return "Its hooks have not been heard yet." if _has_hooks(client) else ""
    whose = "plugin's hooks" if heard == last_heard(home, client.name, "plugin-hooks") else "hooks"
    return f"Its {whose} were last heard at {_local_time(heard)}."


def _hooks_heard(home: Home, client: ClientSettings) -> float:
    return max(
        last_heard(home, client.name, "hooks"), last_heard(home, client.name, "plugin-hooks")
    )


def _has_hooks(client: ClientSettings) -> bool:
    return bool(_hook_files(client))


def _hook_files(client: ClientSettings) -> list[Path]:
    return [file.path for file in client.files if "hook" in file.purpose]


def _latest_transcript(client: ClientSettings) -> float:
    """When the client last wrote to a transcript, or 0."""
    from carnet.clients.transcripts.files import files_at

    files = (file for place in client.client.transcripts() for file in files_at(str(place)))
    return max((_changed(file) for file in files if isinstance(file, str)), default=0.0)


def _changed(file: str | Path) -> float:
    with suppress(OSError):
        return os.path.getmtime(file)
    return 0.0


def _local_time(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, local_now().tzinfo):%Y-%m-%d %H:%M}"


def round_trips(clients: Iterable[ClientSettings]) -> Iterator[Check]:
    """Check saving and recalling with each distinct server command that the clients start."""
    servers = (ServerCommand.of(entry) for client in clients if (entry := registered(client)))
    for server in dict.fromkeys(servers):
        if server.saves_and_recalls():
            detail = "A trial memory was saved and recalled as an agent would, then thrown away."
            yield Check(name="round trip", status="ok", detail=detail)
        else:
            command = " ".join(server.command)
            detail = f"`{command}` could not save and recall a memory. Run `carnet doctor`."
            yield Check(name="round trip", status="failed", detail=detail)


def _foreign_script(client: ClientSettings) -> OwnFile | None:
    """The Carnet hook script whose path is taken by a script of the user's own, if any."""
    scripts = (file for file in client.files if isinstance(file, OwnFile) and file.is_program)
    return next((file for file in scripts if b"carnet" not in (read(file.path) or b"")), None)


def _not_forwarded(client: ClientSettings, entry: dict[str, Any]) -> list[str]:
    """The environment variables that Carnet's server needs and its settings entry does not pass on.

    Variables that are currently set come first.
    """
    listed = entry["env_vars"] if isinstance(entry.get("env_vars"), list) else []
    missing = [n for n in client.withheld if n not in listed and n not in _entry_variables(entry)]
    return sorted(missing, key=lambda name: name not in variables())


def _misexpanded_variable(entry: dict[str, Any]) -> str | None:
    """Find a variable passed to the server whose value has a `$`, which the client would expand.

    The client expands the value a second time, despite any quotes.
    """
    forwarded = (name for name, value in _entry_variables(entry).items() if value == f"${name}")
    return next((n for n in forwarded if re.search(r"\$[A-Za-z_{]", variables().get(n, ""))), None)
