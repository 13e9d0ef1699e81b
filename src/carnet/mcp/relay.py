"""`carnet mcp`: it passes an agent's lines to the daemon and back, and outlives any one daemon.

It reads no more of a message than its id and method, so as to tell a new daemon what the last one
had been told. A client waits for it as it starts, so it imports next to nothing.
"""

from __future__ import annotations

import json
import os
import sys
import time
from contextlib import closing, suppress

from carnet.runtime.daemon.connection import Connection, Lost, ask, is_wanted, own_folder
from carnet.system import channel
from carnet.system.home_root import home_id, home_root
from carnet.system.presence import announce

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

_OPENING = ("initialize", "notifications/initialized")
_LOOK_SECONDS = 0.25
_PARTING_SECONDS = 10.0
_MOST_TRIES = 3
_MOST_AT_ONCE = 1 << 16


class Relay:
    def __init__(self, project: str | None) -> None:
        self._home = home_root()
        self._greeting = {
            "door": "mcp",
            "home": self._home,
            "folder": own_folder(),
            "environment": dict(os.environ),
            "project": project,
            # It tells two sessions of one client apart, and outlasts a restart of the daemon.
            "session": os.urandom(8).hex(),
        }
        self._home_id = ""
        self._input = channel.Input()
        self._daemon: Connection | None = None
        self._is_own = False
        """Whether a thread of this process stands in for the daemon."""
        self._opening: list[tuple[object, bytes]] = []
        self._unanswered: dict[object, tuple[bytes, float]] = {}
        """By id: each request, and when a daemon was first given it."""
        self._answered_before: set[object] = set()
        self._losses = 0
        """Daemons lost since the last answer. One request may be what kills them."""
        self._displaced = 0
        """Two installations that both have agents would put each other's daemon out for ever."""
        self._unsent = bytearray()
        self._from_agent, self._from_daemon = bytearray(), bytearray()
        self._heard = time.monotonic()

    def run(self) -> None:
        self._connect()
        while True:
            patience = _LOOK_SECONDS if self._unanswered else None
            has_input, readable, writable = self._input.wait(
                self._daemon.socket if self._daemon else None, patience, writing=bool(self._unsent)
            )
            try:
                if self._daemon and readable:
                    self._pass_back(self._daemon)
                elif self._daemon and writable:
                    del self._unsent[: self._daemon.socket.send(self._unsent[:_MOST_AT_ONCE])]
                elif self._daemon and not (has_input or self._is_own):
                    self._daemon.end_if_hung(self._heard)
            except (Lost, ConnectionError):
                self._lose()
            if has_input and not self._pass_on():
                return

    def finish(self) -> None:
        """The daemon answers what it has begun, commits, and then hangs up."""
        deadline = time.monotonic() + _PARTING_SECONDS
        try:
            if self._daemon:
                self._daemon.write(bytes(self._unsent))
                self._daemon.socket.shutdown(1)
            while self._daemon and time.monotonic() < deadline:
                if channel.is_readable(self._daemon.socket, _LOOK_SECONDS):
                    self._pass_back(self._daemon)
        except (Lost, OSError):
            pass

    def _pass_on(self) -> bool:
        """False once the agent has closed its end."""
        data = self._input.read(_MOST_AT_ONCE)
        for line in _whole_lines(self._from_agent, data or b"\n" * bool(self._from_agent)):
            if not self._daemon:
                self._connect()
            message = _parsed(line)
            id, method = message.get("id"), message.get("method")
            if method in _OPENING:
                self._opening = [*self._opening[: _OPENING.index(method)], (id, line)]
            if method == "notifications/cancelled" and isinstance(message.get("params"), dict):
                self._unanswered.pop(_key(message["params"].get("requestId")), None)
            elif method and _key(id) is not None:
                self._heard = self._heard if self._unanswered else time.monotonic()
                self._unanswered[id] = line, time.time()
            self._unsent += line
        return bool(data)

    def _pass_back(self, daemon: Connection) -> None:
        self._heard = time.monotonic()
        self._note_home()
        for line in _whole_lines(self._from_daemon, daemon.read(_MOST_AT_ONCE)):
            message = _parsed(line)
            id = None if "method" in message else _key(message.get("id"))
            if id in self._answered_before:
                self._answered_before.remove(id)
                continue
            # A client that tires of a slow start tries both protocols, and one is refused.
            if "error" in message and self._opening and id == self._opening[0][0]:
                self._opening = []
            self._unanswered.pop(id, None)
            self._losses = 0
            try:
                sys.stdout.buffer.write(line)
                sys.stdout.buffer.flush()
            except OSError:
                raise SystemExit from None

    def _lose(self) -> None:
        """With nothing to ask, no daemon is started until there is."""
        if self._is_own or not self._daemon:
            sys.exit()
        self._daemon.close()
        self._daemon = None
        self._unsent.clear()
        self._from_daemon.clear()
        self._losses += 1
        if self._unanswered:
            self._connect()

    def _connect(self) -> None:
        repeats = {id: sent for id, (_, sent) in self._unanswered.items()}
        greeting = self._greeting | {"repeats": repeats}
        # A daemon would make a new, empty home in a moved one's place. Its own server refuses.
        has_moved = self._home_id and self._home_id != home_id(self._home)
        shared = None if has_moved else self._shared(greeting)
        self._note_home()
        self._daemon = shared or _own_server(self._home, self._home_id, greeting)
        self._is_own = not shared
        self._heard = time.monotonic()
        opening = [(id, line) for id, line in self._opening if _key(id) not in self._unanswered]
        self._answered_before = {id for id, _ in opening if _key(id) is not None}
        lines = [line for line, _ in self._unanswered.values()]
        # An opening that is itself unanswered comes before what followed it.
        is_open = len(opening) == len(self._opening)
        said = [line for _, line in opening]
        self._unsent += b"".join(said + lines if is_open else lines[:1] + said + lines[1:])

    def _note_home(self) -> None:
        """Once there is a home, keep hooks and commands from making a new one if it is moved."""
        if not self._home_id and (found := home_id(self._home)):
            self._home_id = found
            announce(self._home)

    def _shared(self, greeting: dict[str, Any]) -> Connection | None:
        while is_wanted(os.environ) and max(self._losses, self._displaced) < _MOST_TRIES:
            try:
                if not (reached := ask(self._home, greeting, start=True)):
                    break
                self._displaced += reached[1]["displaced"]
                return reached[0]
            except Lost:
                self._losses += 1
        return None


def serve_stdio(project: str | None) -> NoReturn:
    import _signal  # type: ignore[import-not-found]

    for stop in (_signal.SIGTERM, _signal.SIGINT):
        _signal.signal(stop, lambda *_: sys.exit())
    relay = Relay(project)
    try:
        with suppress(SystemExit):
            relay.run()
        relay.finish()
    finally:
        # No thread that loads the embedder will stop.
        os._exit(0)


def _own_server(home: str, id: str, greeting: dict[str, Any]) -> Connection:
    import threading
    from functools import cache

    from carnet.mcp.stream import serve
    from carnet.runtime.local import LocalBackend
    from carnet.store.config import Home

    (pinned := Home(home)).pin(id)
    backend = cache(lambda: LocalBackend(pinned, lasting=True))
    near, far = channel.pair()

    def run() -> None:
        with closing(far):
            serve(backend, greeting, far, threading.Event())
            if backend.cache_info().currsize:
                backend().close()

    threading.Thread(target=run, daemon=True).start()
    near.settimeout(_PARTING_SECONDS)
    return Connection(near)


def _whole_lines(waiting: bytearray, data: bytes) -> list[bytes]:
    waiting += data
    if b"\n" not in data:
        return []
    *lines, rest = bytes(waiting).split(b"\n")
    waiting[:] = rest
    return [line + b"\n" for line in lines]


def _parsed(line: bytes) -> dict[str, Any]:
    """What is wrong with a message is the server's to say."""
    try:
        message = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return message if isinstance(message, dict) else {}


def _key(id: object) -> object:
    return id if type(id) in (str, int) else None
