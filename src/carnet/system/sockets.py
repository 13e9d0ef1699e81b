"""Starting and reaching a daemon on Linux and macOS, with a Unix socket and a lock file.

The lock's first line has its holder's namespaces, and the second its pid. Hooks import this module,
so its top-level imports are only modules that are built in or already loaded.
"""

from __future__ import annotations

import _socket
import os
import sys

assert sys.platform != "win32"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

Stream = _socket.socket

# The longest socket path that macOS allows. Linux allows 107.
_LONGEST_PATH = 103


def endpoint(lock: str) -> str:
    """The path of the socket for the daemon that has this lock file."""
    path = os.path.join(os.path.dirname(lock), "socket")
    if len(os.fsencode(path)) <= _LONGEST_PATH:
        return path
    # Avoid TMPDIR, which differs from one client to the next, and on macOS is long itself.
    status = os.stat(lock)
    return f"/tmp/carnet-{os.getuid()}/{status.st_dev}-{status.st_ino}"


def connect(lock: str, seconds: float) -> Stream:
    """Connect to the daemon's socket. Raise OSError if it is another user's or sandbox's."""
    path = endpoint(lock)
    _check_private(os.path.dirname(path))
    stream = Stream(_socket.AF_UNIX)
    try:
        stream.settimeout(seconds)
        stream.connect(path)
        with open(lock, "rb") as file:
            if file.read().partition(b"\n")[0] not in (b"", _namespaces()):
                raise PermissionError("the daemon sees other folders and other pids")
    except OSError:
        stream.close()
        raise
    return stream


def start(lock: str, log: str, arguments: list[str], environment: Mapping[str, str]) -> bool:
    """Start a daemon with these Python arguments. Return False if another holds the lock."""
    import fcntl
    import subprocess

    _check_private(os.path.dirname(lock))
    with open(lock, "ab") as held:
        try:
            fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        held.truncate(0)
        os.write(held.fileno(), _namespaces() + b"\n")
        os.makedirs(folder := os.path.dirname(path := endpoint(lock)), mode=0o700, exist_ok=True)
        _check_private(folder)
        if os.path.lexists(path):
            os.unlink(path)
        listener = Stream(_socket.AF_UNIX)
        try:
            listener.bind(path)
            listener.listen(128)
            # A sandbox may allow listening but not connecting, and no daemon should start there.
            connect(lock, 1).close()
            handed = (held.fileno(), listener.fileno())
            with open(log, "wb") as errors:
                failed = subprocess.call(
                    [sys.executable, *arguments, *map(str, handed)],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=errors,
                    pass_fds=handed,
                    start_new_session=True,
                    env=environment,
                )
        finally:
            listener.close()
    if failed:
        raise OSError("the daemon did not start")
    return True


class Listener:
    """The daemon's listening socket and lock file. Creating it forks, and the parent exits."""

    def __init__(self, lock: str, held: int, listening: int) -> None:
        # Fork, so that the starter has no child to wait for, and no client takes it for its own.
        if os.fork():
            os._exit(0)
        os.write(held, str(os.getpid()).encode())
        import socket

        self._lock, self._held = lock, held
        self._socket = socket.socket(fileno=listening)
        self._path = self._socket.getsockname()

    def accept(self) -> Stream:
        """Accept a connection from this user.

        The folder's permissions keep other users out, and on Linux root is refused too.
        """
        while True:
            stream = self._socket.accept()[0]
            if sys.platform == "linux":
                peer = stream.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
                if memoryview(peer).cast("I")[1] != os.getuid():
                    stream.close()
                    continue
            return stream

    def touch(self) -> None:
        os.utime(self._held)

    def has_its_lock(self) -> bool:
        return os.path.samestat(os.fstat(self._held), os.stat(self._lock))

    def is_reachable(self) -> bool:
        return self.has_its_lock() and os.path.exists(self._path)

    def release(self) -> None:
        """Release the lock and remove the socket, so that another daemon can start."""
        import fcntl
        from contextlib import suppress

        with suppress(OSError):
            if self._path.startswith("/tmp/carnet-") or self.is_reachable():
                os.unlink(self._path)
        os.ftruncate(self._held, 0)
        fcntl.flock(self._held, fcntl.LOCK_UN)


def pair() -> tuple[Stream, Stream]:
    return _socket.socketpair()


class Input:
    """This process's standard input, which can be waited for together with a stream."""

    def read(self, most: int) -> bytes:
        return os.read(0, most)

    def wait(
        self, stream: Stream | None, seconds: float | None, *, writing: bool
    ) -> tuple[bool, bool, bool]:
        """Wait, and return whether stdin has input, and the stream is readable and writable."""
        import select

        other = [stream.fileno()] if stream else []
        readable, writable, _ = select.select([0, *other], other * writing, [], seconds)
        return 0 in readable, any(readable), bool(writable)


def is_readable(stream: Stream, seconds: float) -> bool:
    import select

    return bool(select.select([stream.fileno()], [], [], seconds)[0])


async def becomes_readable(stream: Stream, seconds: float) -> bool:
    import anyio

    with anyio.move_on_after(seconds) as waiting:
        await anyio.wait_readable(stream.fileno())
    return not waiting.cancelled_caught


def is_stopped(pid: int) -> bool:
    """Whether a process is suspended, as by Ctrl-Z."""
    if sys.platform == "linux":
        with open(f"/proc/{pid}/stat", "rb") as file:
            return file.read().rpartition(b")")[2].split()[0] == b"T"
    import subprocess

    state = subprocess.run(["/bin/ps", "-o", "state=", "-p", str(pid)], capture_output=True).stdout
    return state.strip().startswith(b"T")


def _namespaces() -> bytes:
    """Identify this process's namespaces, which differ inside a sandbox or container."""
    try:
        return b" ".join(os.readlink(b"/proc/self/ns/" + name) for name in (b"mnt", b"pid"))
    except OSError:
        return b"none"


def _check_private(folder: str) -> None:
    """Raise unless the socket's folder is this user's alone, which under sudo it is not.

    Callers send their environment over the socket, so it must not be another user's.
    """
    status = os.lstat(folder)
    if status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise PermissionError(f"{folder} is not this user's alone")
