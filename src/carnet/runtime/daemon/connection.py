"""Reaching a home's daemon, and starting it.

A hook imports this, so it uses only what Python has loaded already or has built in: `socket` and
`json` would each take longer than the answer does.
"""

from __future__ import annotations

import _socket
import marshal
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

MOST_BYTES = 256 * 1024 * 1024
"""Of one message."""

# On macOS. Linux allows 107.
_LONGEST_SOCKET_PATH = 103
_LOOK_SECONDS = 0.25
_STARTING_SECONDS = 2.0
_HUNG_SECONDS = 15.0
_SIGKILL = 9


class Lost(Exception):
    """The daemon went away before it had answered."""


def is_wanted(environment: Mapping[str, str]) -> bool:
    chosen = environment.get("CARNET_DAEMON", "").strip().lower()
    return os.name == "posix" and chosen not in ("0", "false", "no", "off")


def installation() -> str:
    """It differs after an upgrade, also for a process that was started before it."""
    file = os.path.join(__file__.rsplit(os.sep, 3)[0], "__init__.py")
    status = os.stat(file)
    return f"{status.st_dev}:{status.st_ino}:{status.st_mtime_ns}:{os.path.realpath(sys.prefix)}"


class Address:
    def __init__(self, home: str) -> None:
        self.home = home
        self.folder = os.path.join(home, "state", "daemon")
        self.lock = os.path.join(self.folder, "lock")
        """The daemon holds it, says in it who it is, and keeps touching it."""
        self.log = os.path.join(self.folder, "log")

    def socket(self) -> str:
        path = os.path.join(self.folder, "socket")
        if len(os.fsencode(path)) <= _LONGEST_SOCKET_PATH:
            return path
        # Not TMPDIR, which differs from one client to the next.
        status = os.stat(self.lock)
        return f"/tmp/carnet-{os.getuid()}/{status.st_dev}-{status.st_ino}"

    def holder(self) -> tuple[bytes, int | None]:
        """Its namespaces and its pid, as far as they have been written."""
        with open(self.lock, "rb") as file:
            namespaces, _, pid = file.read().partition(b"\n")
        return namespaces, int(pid) if pid else None


class Connection:
    """Messages, each with its length first."""

    def __init__(self, socket: _socket.socket, address: Address | None = None) -> None:
        """A caller gives the `address`, so that a daemon that has hung is not waited for."""
        self.socket = socket
        self._address = address
        if address:
            socket.settimeout(_LOOK_SECONDS)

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
        """It may hold the home's lock, which nobody could take while it lives."""
        if not self._address:
            raise Lost
        try:
            silence = time.monotonic() - silent_since
            if not (pid := self._address.holder()[1]):
                # It is starting, or has made room for a successor and is finishing its work.
                if silence > 4 * _HUNG_SECONDS:
                    raise Lost
                return
            # Both, since after a laptop's sleep the file is old and the daemon is well.
            age = time.time() - os.stat(self._address.lock).st_mtime
            if min(age, silence) > _HUNG_SECONDS or _is_stopped(pid):
                os.kill(pid, _SIGKILL)
                raise Lost
        except OSError as error:
            raise Lost from error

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
    """The first answer of a daemon of this installation, or None if none can be had.

    Raises `Lost` if one took the request, and may have acted on it. `displaced` in the answer
    says that another daemon had to leave first.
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
    path = address.socket()
    _check_private(os.path.dirname(path))
    connection = Connection(_socket.socket(_socket.AF_UNIX), address)
    try:
        connection.socket.connect(path)
        if address.holder()[0] not in (b"", _namespaces()):
            raise PermissionError("the daemon sees other folders and other pids")
    except OSError:
        connection.close()
        raise
    return connection


def _namespaces() -> bytes:
    """They differ between a sandbox or container and what is outside it."""
    try:
        return b" ".join(os.readlink(b"/proc/self/ns/" + name) for name in (b"mnt", b"pid"))
    except OSError:
        return b"none"


def own_folder() -> str:
    """Empty if it has been deleted, which is for whoever needs it to say."""
    try:
        return os.getcwd()
    except OSError:
        return ""


def _check_private(folder: str) -> None:
    """Or a caller's environment could go to another user's process, as under sudo."""
    status = os.lstat(folder)
    if status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise PermissionError(f"{folder} is not this user's alone")


def _started(address: Address) -> Connection | None:
    deadline = time.monotonic() + _STARTING_SECONDS
    while time.monotonic() < deadline:
        try:
            try:
                return _connected(address)
            except (FileNotFoundError, ConnectionRefusedError, BlockingIOError):
                if not _start(address):
                    time.sleep(0.01)
        except OSError:
            break
    return None


def _start(address: Address) -> bool:
    """False if another caller is at it. It listens here, so nobody waits for the daemon to load."""
    import fcntl
    import subprocess

    os.makedirs(address.home, mode=0o700, exist_ok=True)
    for folder in (os.path.dirname(address.folder), address.folder):
        os.makedirs(folder, mode=0o700, exist_ok=True)
    _check_private(address.folder)
    with open(address.lock, "ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        lock.truncate(0)
        os.write(lock.fileno(), _namespaces() + b"\n")
        os.makedirs(folder := os.path.dirname(path := address.socket()), mode=0o700, exist_ok=True)
        _check_private(folder)
        if os.path.lexists(path):
            os.unlink(path)
        listener = _socket.socket(_socket.AF_UNIX)
        try:
            listener.bind(path)
            listener.listen(128)
            # A sandbox may allow the one and not the other, and no daemon should start inside it.
            _connected(address).close()
            handed = (lock.fileno(), listener.fileno())
            with open(address.log, "wb") as log:
                failed = subprocess.call(
                    # -P, so that no module of the user's current folder is imported by accident.
                    [sys.executable, "-P", "-m", "carnet.doors.daemon", address.home]
                    + [str(descriptor) for descriptor in handed],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=log,
                    pass_fds=handed,
                    start_new_session=True,
                    # It outlives this caller, and is given each caller's with each request.
                    env={k: v for k, v in os.environ.items() if k != "CARNET_SECRETS_KEY"},
                )
        finally:
            listener.close()
    if failed:
        raise OSError("the daemon did not start")
    return True


def _is_stopped(pid: int) -> bool:
    if sys.platform == "linux":
        with open(f"/proc/{pid}/stat", "rb") as file:
            return file.read().rpartition(b")")[2].split()[0] == b"T"
    import subprocess

    state = subprocess.run(["/bin/ps", "-o", "state=", "-p", str(pid)], capture_output=True).stdout
    return state.strip().startswith(b"T")
