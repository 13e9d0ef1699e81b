"""Starting and reaching a daemon on Windows, with a named pipe and an exclusive lock file.

The lock's first line has the pipe's name, and the second its holder's pid. By Windows' default
rights, another user can neither write to the pipe nor add an instance to it. Hooks import this
module, so its top-level imports are only modules that are built in or already loaded.
"""

from __future__ import annotations

import _thread
import _winapi
import msvcrt
import os
import sys

assert sys.platform == "win32"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

_BUFFER_BYTES = 1 << 16
_BOTH_WAYS = _winapi.GENERIC_READ | _winapi.GENERIC_WRITE
_SHARE_READING_AND_DELETING = 0x1 | 0x4
_CREATE_ALWAYS = 2
_REJECT_REMOTE_CLIENTS = 0x8
_NO_IMPERSONATION = 0x100000
_SHARING_VIOLATION = 32


class Stream:
    """A socket-like pipe. Use it from one thread: Windows cancels the I/O of a thread that ends.

    A pipe cannot be half-closed, so an empty message stands for that.
    """

    def __init__(self, handle: int) -> None:
        self._handle = handle
        self._seconds: float | None = None
        self._reading: _winapi.Overlapped | None = None
        self._writing: _winapi.Overlapped | None = None
        self._arrived = b""
        self._has_ended = False

    def settimeout(self, seconds: float | None) -> None:
        self._seconds = seconds

    def recv(self, most: int) -> bytes:
        if not _is_signalled(self.read_event(), self._seconds):
            raise TimeoutError
        if reading := self._reading:
            self._reading = None
            try:
                reading.GetOverlappedResult(True)
                self._arrived = reading.getbuffer() or b""
            except OSError:
                self._arrived = b""
            self._has_ended = not self._arrived
        data, self._arrived = self._arrived[:most], self._arrived[most:]
        return data

    def send(self, data: bytes | bytearray | memoryview) -> int:
        """Start a write to the pipe, once the last one is done. Return how many bytes it took."""
        if not _is_signalled(self.write_event(), self._seconds):
            raise TimeoutError
        part, earlier, self._writing = bytes(data[:_BUFFER_BYTES]), self._writing, None
        try:
            if earlier:
                earlier.GetOverlappedResult(True)
            self._writing = _winapi.WriteFile(self._handle, part, overlapped=True)[0]
        except OSError as error:
            raise BrokenPipeError from error
        return len(part)

    def shutdown(self, how: int) -> None:
        self.send(b"")

    def close(self) -> None:
        if self._handle:
            _is_signalled(self.write_event(), self._seconds)
            # Dropping the pending operations cancels them, which needs the handle still open.
            self._reading = self._writing = None
            _winapi.CloseHandle(self.detach())

    def detach(self) -> int:
        handle, self._handle = self._handle, 0
        return handle

    def read_event(self) -> int | None:
        """Return the event that signals data for `recv`, or None if it would not block now."""
        if not (self._reading or self._arrived or self._has_ended):
            try:
                self._reading = _winapi.ReadFile(self._handle, _BUFFER_BYTES, overlapped=True)[0]
            except OSError:
                self._has_ended = True
        return self._reading.event if self._reading else None

    def write_event(self) -> int | None:
        """Return the event that signals room for `send`, or None if it would not block now."""
        return self._writing.event if self._writing else None


def endpoint(lock: str) -> str:
    """The name of the pipe for the daemon that has this lock file."""
    with open(lock, "rb") as file:
        name, is_whole, _ = file.read().partition(b"\n")
    if not is_whole or not name.isalnum():
        raise FileNotFoundError("no daemon has named a pipe")
    return _pipe(name.decode())


def connect(lock: str, seconds: float) -> Stream:
    """Connect to the daemon's pipe. Raise TimeoutError if it exists but accepts no caller."""
    name = endpoint(lock)
    try:
        stream = _open(name)
    except OSError as error:
        if error.winerror != _winapi.ERROR_PIPE_BUSY:
            raise
        from contextlib import suppress

        with suppress(OSError):
            _winapi.WaitNamedPipe(name, int(seconds * 1000))
        raise TimeoutError from error
    try:
        # Anyone can take the name of a daemon that has died, and would be sent our environment.
        if not _is_held(lock) or endpoint(lock) != name:
            raise ConnectionRefusedError("the pipe is not the daemon's")
    except OSError:
        stream.close()
        raise
    stream.settimeout(seconds)
    return stream


def start(lock: str, log: str, arguments: list[str], environment: Mapping[str, str]) -> bool:
    """Start a daemon with these Python arguments. Return False if another holds the lock."""
    import subprocess
    from contextlib import ExitStack

    from carnet.system.processes import start_detached

    try:
        held = _winapi.CreateFile(
            lock, _BOTH_WAYS, _SHARE_READING_AND_DELETING, 0, _CREATE_ALWAYS, 0, 0
        )
    except OSError as error:
        if error.winerror != _SHARING_VIOLATION:
            raise
        return False
    with ExitStack() as stack:
        stack.callback(_winapi.CloseHandle, held)
        listening = _create_pipe(_pipe(name := os.urandom(16).hex()), is_first=True)
        stack.callback(_winapi.CloseHandle, listening)
        _winapi.WriteFile(held, f"{name}\n".encode())
        for handle in (handed := [held, listening]):
            os.set_handle_inheritable(handle, True)
        daemon = start_detached(
            # Bypass a virtual environment's launcher, which would hold both handles while it ran.
            [getattr(sys, "_base_executable", sys.executable), *arguments, *map(str, handed)],
            env={**environment, "__PYVENV_LAUNCHER__": sys.executable},
            stderr=stack.enter_context(open(log, "wb")),
            startupinfo=subprocess.STARTUPINFO(lpAttributeList={"handle_list": handed}),
        )
        # Nobody waits for the daemon, so suppress Python's warning that it is still running.
        daemon.returncode = 0
    return True


class Listener:
    """The daemon's listening pipe and lock file, which the process that started it handed over."""

    def __init__(self, lock: str, held: int, listening: int) -> None:
        for handle in (held, listening):
            os.set_handle_inheritable(handle, False)
        self._lock, self._held = lock, msvcrt.open_osfhandle(held, os.O_APPEND)
        os.write(self._held, str(os.getpid()).encode())
        self._name, self._status, self._waiting = endpoint(lock), os.stat(lock), listening

    def accept(self) -> Stream:
        try:
            _winapi.ConnectNamedPipe(self._waiting, overlapped=True).GetOverlappedResult(True)
        except OSError as error:
            # ERROR_NO_DATA means that the caller has already left, which the first read will show.
            if error.winerror != _winapi.ERROR_NO_DATA:
                raise
        taken, self._waiting = self._waiting, _create_pipe(self._name, is_first=False)
        return Stream(taken)

    def touch(self) -> None:
        os.utime(self._lock)

    def has_its_lock(self) -> bool:
        return os.path.samestat(self._status, os.stat(self._lock))

    is_reachable = has_its_lock

    def release(self) -> None:
        """Release the lock, so that another daemon can start."""
        os.ftruncate(self._held, 0)
        os.close(self._held)


def pair() -> tuple[Stream, Stream]:
    far = _create_pipe(name := _pipe(os.urandom(16).hex()), is_first=True)
    return _open(name), Stream(far)


class Input:
    """This process's standard input. Windows cannot wait for that, so a thread reads it."""

    def __init__(self) -> None:
        # Loading a library or starting a program looks at descriptor 0, and hangs while it is read.
        descriptor = os.dup(0)
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        self._near, far = pair()
        _thread.start_new_thread(_copy, (descriptor, far))

    def read(self, most: int) -> bytes:
        return self._near.recv(most)

    def wait(
        self, stream: Stream | None, seconds: float | None, *, writing: bool
    ) -> tuple[bool, bool, bool]:
        """Wait, and return whether stdin has input, and the stream is readable and writable."""
        events = [self._near.read_event()]
        if stream:
            events += [stream.read_event(), *[stream.write_event()] * writing]
        if all(events):
            _winapi.WaitForMultipleObjects([*filter(None, events)], False, _milliseconds(seconds))
        has_input, readable, writable, *_ = *(_is_signalled(e, 0) for e in events), False, False
        return has_input, readable, writable


def is_readable(stream: Stream, seconds: float) -> bool:
    return _is_signalled(stream.read_event(), seconds)


async def becomes_readable(stream: Stream, seconds: float) -> bool:
    import anyio.to_thread

    return await anyio.to_thread.run_sync(_is_signalled, stream.read_event(), seconds)


def is_stopped(pid: int) -> bool:
    """Return False: on Windows, a suspended daemon is noticed only by its silence."""
    return False


def _pipe(name: str) -> str:
    return rf"\\.\pipe\carnet-{name}"


def _create_pipe(name: str, *, is_first: bool) -> int:
    access = _winapi.PIPE_ACCESS_DUPLEX | _winapi.FILE_FLAG_OVERLAPPED
    return _winapi.CreateNamedPipe(
        name,
        access | _winapi.FILE_FLAG_FIRST_PIPE_INSTANCE * is_first,
        _winapi.PIPE_TYPE_MESSAGE | _winapi.PIPE_READMODE_MESSAGE | _REJECT_REMOTE_CLIENTS,
        _winapi.PIPE_UNLIMITED_INSTANCES,
        _BUFFER_BYTES,
        _BUFFER_BYTES,
        0,
        0,
    )


def _open(name: str) -> Stream:
    flags = _winapi.FILE_FLAG_OVERLAPPED | _NO_IMPERSONATION
    handle = _winapi.CreateFile(name, _BOTH_WAYS, 0, 0, _winapi.OPEN_EXISTING, flags, 0)
    _winapi.SetNamedPipeHandleState(handle, _winapi.PIPE_READMODE_MESSAGE, None, None)
    return Stream(handle)


def _is_held(lock: str) -> bool:
    try:
        open(lock, "r+b").close()
    except PermissionError:
        return True
    return False


def _copy(descriptor: int, stream: Stream) -> None:
    try:
        while data := os.read(descriptor, _BUFFER_BYTES):
            stream.send(data)
    finally:
        stream.close()


def _is_signalled(event: int | None, seconds: float | None) -> bool:
    if not event:
        return True
    return _winapi.WaitForSingleObject(event, _milliseconds(seconds)) != _winapi.WAIT_TIMEOUT


def _milliseconds(seconds: float | None) -> int:
    return _winapi.INFINITE if seconds is None else int(seconds * 1000)
