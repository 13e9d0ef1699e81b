"""`carnet mcp`: a relay between an agent and the daemon, which survives the daemon's restarts.

It reads only a message's id and method, in order to replay the handshake and unanswered requests to
a new daemon. A client waits for it at start-up, so it imports next to nothing.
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
from carnet.system.presence import mark_in_use

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

_OPENING = ("initialize", "notifications/initialized")
_CONNECTION_CLOSED = -32000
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
            # This id distinguishes two sessions of one client, and survives a daemon restart.
            "session": os.urandom(8).hex(),
        }
        self._home_id = ""
        self._input = channel.Input()
        self._daemon: Connection | None = None
        self._is_own = False
        """Whether a thread of this process stands in for the daemon."""
        self._opening: list[tuple[object, bytes]] = []
        self._unanswered: dict[object, tuple[bytes, float]] = {}
        """Each unanswered request by id, with the time when it was first sent to a daemon."""
        self._listening: dict[object, bytes] = {}
        """The open subscription requests, by id. They await no answer, so they start no daemon."""
        self._answered_before: set[object] = set()
        self._losses = 0
        """How often the daemon was lost since the last answer. A request may be what kills it."""
        self._displaced = 0
        """How many daemons have exited to make way for one that can serve this relay.

        It is limited, since two installations could replace each other's daemon for ever.
        """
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
        """Send the remaining input, and relay answers until the daemon commits and disconnects."""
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
        """Queue the agent's input for the daemon. Return False once that input is closed."""
        data = self._input.read(_MOST_AT_ONCE)
        for line in _whole_lines(self._from_agent, data or b"\n" * bool(self._from_agent)):
            if not self._daemon:
                self._connect()
            message = _parsed(line)
            id, method = message.get("id"), message.get("method")
            if method in _OPENING:
                self._opening = [*self._opening[: _OPENING.index(method)], (id, line)]
            if method == "notifications/cancelled" and isinstance(message.get("params"), dict):
                for requests in (self._unanswered, self._listening):
                    requests.pop(_key(message["params"].get("requestId")), None)
            elif method == "subscriptions/listen" and _key(id) is not None:
                self._listening[id] = line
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
            # A daemon that leaves ends its subscriptions, and the next one takes them over.
            if id in self._listening and message.get("error", {}).get("code") == _CONNECTION_CLOSED:
                continue
            # After a slow start a client may try both protocols, and one handshake is refused.
            if "error" in message and self._opening and id == self._opening[0][0]:
                self._opening = []
            self._unanswered.pop(id, None)
            self._listening.pop(id, None)
            self._losses = 0
            try:
                sys.stdout.buffer.write(line)
                sys.stdout.buffer.flush()
            except OSError:
                raise SystemExit from None

    def _lose(self) -> None:
        """Drop a lost daemon's connection, and reconnect only if a request is unanswered."""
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
        # A daemon would recreate a moved home, empty. The in-process server refuses to.
        has_moved = self._home_id and self._home_id != home_id(self._home)
        shared = None if has_moved else self._shared(greeting)
        self._note_home()
        self._daemon = shared or _own_server(self._home, self._home_id, greeting)
        self._is_own = not shared
        self._heard = time.monotonic()
        opening = [(id, line) for id, line in self._opening if _key(id) not in self._unanswered]
        self._answered_before = {id for id, _ in opening if _key(id) is not None}
        lines = [line for line, _ in self._unanswered.values()]
        # An unanswered `initialize` must be replayed before the messages that followed it.
        is_open = len(opening) == len(self._opening)
        said = [line for _, line in opening]
        self._unsent += b"".join(said + lines if is_open else lines[:1] + said + lines[1:])
        self._unsent += b"".join(self._listening.values())

    def _note_home(self) -> None:
        """Mark Carnet's home folder as in use, once it exists.

        If the folder is then moved, hooks and commands do not create an empty one in its place.
        """
        if not self._home_id and (found := home_id(self._home)):
            self._home_id = found
            mark_in_use(self._home)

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
        # Exit at once, since a thread that is loading the embedder cannot be stopped.
        os._exit(0)


def _own_server(home: str, id: str, greeting: dict[str, Any]) -> Connection:
    import threading
    from functools import cache

    from carnet.mcp.stream import serve
    from carnet.runtime.local import LocalBackend
    from carnet.store.config import Home

    (pinned := Home(home)).pin(id)
    backend = cache(lambda: LocalBackend(pinned, lasting=True, is_server=True))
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
    """Parse a message, or return {} if it is malformed, which is for the server to report."""
    try:
        message = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return message if isinstance(message, dict) else {}


def _key(id: object) -> object:
    return id if type(id) in (str, int) else None
