"""Reaching a home's daemon, and starting it.

A hook imports this, so it uses only what Python has loaded already or has built in: `socket` and
`json` would each take longer than the answer does.
"""

from __future__ import annotations

import marshal
import os
import sys
import time

from carnet.system import channel
from carnet.system.home_root import local_folder, was_moved_away

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

MOST_BYTES = 256 * 1024 * 1024
"""The size limit of one message."""

_POLL_SECONDS = 0.25
_STARTING_SECONDS = 2.0
_HUNG_SECONDS = 15.0
_SIGKILL = 9


class Lost(Exception):
    """The daemon went away before it had answered."""


def is_wanted(environment: Mapping[str, str]) -> bool:
    chosen = environment.get("CARNET_DAEMON", "").strip().lower()
    return chosen not in ("0", "false", "no", "off")


def installation() -> str:
    """Return an id of the installed code, which an upgrade changes even for a running process."""
    file = os.path.join(__file__.rsplit(os.sep, 3)[0], "__init__.py")
    status = os.stat(file)
    return f"{status.st_dev}:{status.st_ino}:{status.st_mtime_ns}:{os.path.realpath(sys.prefix)}"


class Address:
    def __init__(self, home: str) -> None:
        self.home = home
        self.folder = os.path.join(local_folder(home) or os.path.join(home, "state"), "daemon")
        self.lock = os.path.join(self.folder, "lock")
        """The lock file, which the daemon holds, writes its pid to, and touches as a heartbeat."""
        self.log = os.path.join(self.folder, "log")

    def holder(self) -> int | None:
        """Return the daemon's pid from the lock file, or None if it is not written there."""
        with open(self.lock, "rb") as file:
            pid = file.read().partition(b"\n")[2]
        return int(pid) if pid else None

    def give_up_if_hung(self, silent_since: float) -> bool:
        """Whether to give up on the daemon. A hung one is killed: it may hold the home's lock."""
        silence = time.monotonic() - silent_since
        try:
            if not (pid := self.holder()):
                # The daemon is starting, or has made way for a successor and is finishing its work.
                return silence > 4 * _HUNG_SECONDS
            # Both must be long: after a laptop's sleep the file is old but the daemon is healthy.
            age = time.time() - os.stat(self.lock).st_mtime
            if min(age, silence) <= _HUNG_SECONDS and not channel.is_stopped(pid):
                return False
            os.kill(pid, _SIGKILL)
        except OSError:
            pass
        return True


class Connection:
    """A connection between a caller and the daemon, which carries length-prefixed messages."""

    def __init__(self, socket: channel.Stream, address: Address | None = None) -> None:
        """Wrap a socket. Callers pass `address`, so that they do not wait for a hung daemon."""
        self.socket = socket
        self._address = address

    def send(self, message: Mapping[str, Any]) -> None:
        data = marshal.dumps(message, 4)  # type: ignore[arg-type]
        self.write(len(data).to_bytes(4, "big") + data)

    def receive(self) -> dict[str, Any]:
        if (length := int.from_bytes(self._exactly(4), "big")) > MOST_BYTES:
            raise Lost
        message: dict[str, Any] = marshal.loads(self._exactly(length))
        return message

    def write(self, data: bytes) -> None:
        rest, since = memoryview(data), time.monotonic()
        while rest:
            try:
                rest = rest[self.socket.send(rest) :]
            except TimeoutError:
                self.end_if_hung(since)
            except OSError as error:
                raise Lost from error

    def read(self, most: int) -> bytes:
        since = time.monotonic()
        while True:
            try:
                if data := self.socket.recv(most):
                    return data
                raise Lost
            except TimeoutError:
                self.end_if_hung(since)
            except OSError as error:
                raise Lost from error

    def end_if_hung(self, silent_since: float) -> None:
        if not self._address or self._address.give_up_if_hung(silent_since):
            raise Lost

    def close(self) -> None:
        self.socket.close()

    def _exactly(self, length: int) -> bytes:
        data = bytearray()
        while len(data) < length:
            data += self.read(min(length - len(data), 1 << 20))
        return bytes(data)


def ask(
    home: str, request: Mapping[str, Any], *, start: bool
) -> tuple[Connection, dict[str, Any]] | None:
    """Send a request to this installation's daemon. Return the connection and answer, or None.

    Raise `Lost` if a daemon took the request and went away, since it may have acted on it.
    `displaced` in the answer means that another daemon had to exit first.
    """
    address = Address(home)
    for attempt in range(2):
        if not (connection := _started(address) if start else connect(address)):
            return None
        try:
            connection.send({**request, "installation": installation()})
            if not (answer := connection.receive()).get("leaving"):
                return connection, answer | {"displaced": bool(attempt)}
        except BaseException:
            connection.close()
            raise
        connection.close()
    return None


def connect(address: Address) -> Connection | None:
    try:
        return _connected(address)
    except OSError:
        return None


def _connected(address: Address) -> Connection:
    since = time.monotonic()
    while True:
        try:
            return Connection(channel.connect(address.lock, _POLL_SECONDS), address)
        except TimeoutError:
            if address.give_up_if_hung(since) or time.monotonic() - since > 4 * _HUNG_SECONDS:
                raise


def own_folder() -> str:
    """Return the working folder, or "" if it was deleted. Code that needs it reports the error."""
    try:
        return os.getcwd()
    except OSError:
        return ""


def _started(address: Address) -> Connection | None:
    deadline = time.monotonic() + _STARTING_SECONDS
    while time.monotonic() < deadline:
        try:
            try:
                return _connected(address)
            except (FileNotFoundError, ConnectionRefusedError, BlockingIOError):
                if _start(address) and (connection := connect(address)):
                    return connection
                time.sleep(0.01)
        except OSError:
            break
    return None


def _start(address: Address) -> bool:
    """Start the daemon. Return False if another process is already starting it.

    The socket is opened first and handed to the daemon, so that callers can connect at once.
    """
    if was_moved_away(address.home):
        raise FileNotFoundError(address.home)
    os.makedirs(address.home, mode=0o700, exist_ok=True)
    for folder in (os.path.join(address.home, "state"), address.folder):
        os.makedirs(folder, mode=0o700, exist_ok=True)
    # -P, so that no module of the user's current folder is imported by accident.
    arguments = ["-P", "-m", "carnet.daemon", address.home]
    # The daemon outlives this caller, and gets each caller's secrets key with each request.
    environment = {k: v for k, v in os.environ.items() if k != "CARNET_SECRETS_KEY"}
    return channel.start(address.lock, address.log, arguments, environment)
