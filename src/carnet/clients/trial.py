"""Starting the server that a client's settings name, as the client would, and talking to it."""

import json
import os
import subprocess
import tempfile
import threading
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from carnet import __version__
from carnet.system.environment import variables

_WAIT_SECONDS = 30
# Pass on only as much of the environment as the strictest client does.
_INHERITED = ("HOME", "PATH", "LANG", "TMPDIR", "SYSTEMROOT", "USERPROFILE", "APPDATA", "TEMP")
_HELLO = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "carnet-doctor", "version": __version__},
}


@dataclass(frozen=True)
class Launch:
    command: tuple[str, ...]
    environment: tuple[tuple[str, str], ...]

    @classmethod
    def of(cls, entry: dict[str, Any]) -> Self:
        parts = (entry["command"], entry.get("args") or [])
        words = (word for part in parts for word in (part if isinstance(part, list) else [part]))
        given = variables_of(entry).items()
        return cls(tuple(map(str, words)), tuple((n, v) for n, v in given if v != f"${n}"))

    def lists_tools(self) -> bool:
        return "recall" in self._last_answer([{"method": "tools/list"}])

    def remembers(self) -> bool:
        """Whether the server saves and recalls. Uses a temporary home, to keep history clean."""
        word = os.urandom(3).hex()
        with tempfile.TemporaryDirectory(prefix="carnet-", ignore_cleanup_errors=True) as home:
            apart = {"CARNET_HOME": home, "CARNET_DAEMON": "0", "CARNET_EMBEDDING_MODEL": "none"}
            calls = [
                _call("remember", text=f"The trial's mascot is heron {word}", scope="global"),
                _call("recall", query="What is the trial's mascot?"),
            ]
            return word in self._last_answer(calls, **apart)

    def _last_answer(self, requests: list[dict[str, Any]], **settings: str) -> str:
        """The last request's result, or "" on failure. Avoids the SDK, which is slow to import."""
        messages: list[dict[str, Any]] = [
            {"id": 0, "method": "initialize", "params": _HELLO},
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


def variables_of(entry: dict[str, Any]) -> dict[str, str]:
    given = entry.get("env") or entry.get("environment")
    return {name: str(value) for name, value in given.items()} if isinstance(given, dict) else {}


def _call(tool: str, **arguments: str) -> dict[str, Any]:
    return {"method": "tools/call", "params": {"name": tool, "arguments": arguments}}
