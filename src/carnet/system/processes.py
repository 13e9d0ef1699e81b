"""Programs: finding them, starting them apart from this one, and ending them with their own."""

import _thread
import marshal
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import IO, Any, TypeVar, cast

T = TypeVar("T")

SSH_AGENT_IS_NAMED = sys.platform != "win32"
"""By SSH_AUTH_SOCK."""

_PACKAGE_FOLDERS = ("/opt/homebrew/bin", "/usr/local/bin", "/opt/local/bin", "~/.local/bin")
_GIT_FOLDERS = {"PROGRAMFILES": r"Git\cmd", "LOCALAPPDATA": r"Programs\Git\cmd"}
_CAN_ADOPT_ORPHANS = sys.platform == "linux"


def search_path(environment: Mapping[str, str]) -> str:
    """The PATH, with what a terminal would have and an app that a click has started may lack."""
    folders = environment.get("PATH", os.defpath).split(os.pathsep)
    usual: list[str] = []
    if sys.platform == "darwin":
        usual = [folder.replace("~", environment.get("HOME", "")) for folder in _PACKAGE_FOLDERS]
    elif sys.platform == "win32":
        usual = [
            os.path.join(environment[n], f) for n, f in _GIT_FOLDERS.items() if n in environment
        ]
    # Without Apple's developer tools, the git in /usr/bin only offers to install them.
    at = folders.index("/usr/bin") if "/usr/bin" in folders else len(folders)
    folders[at:at] = [folder for folder in usual if folder not in folders and os.path.isdir(folder)]
    return os.pathsep.join(folders)


def find_program(name: str, path: str) -> str | None:
    """Never in the current folder, where Windows would look first."""
    if sys.platform != "win32":
        return shutil.which(name, path=path)
    endings = (".com", ".exe", ".bat", ".cmd")
    names = [name] if name.lower().endswith(endings) else [name + ending for ending in endings]
    folders = [""] if os.path.isabs(name) else filter(os.path.isabs, path.split(os.pathsep))
    return next(filter(os.path.isfile, (os.path.join(f, n) for f in folders for n in names)), None)


def executable(name: str, environment: Mapping[str, str]) -> str:
    """The first word of a command. Windows would not seek it on the PATH that it is given."""
    if sys.platform != "win32":
        return name
    if found := find_program(f"{name}.exe", environment.get("PATH", "")):
        return found
    raise FileNotFoundError(name)


def would_be_interpreted(program: str, argument: str) -> bool:
    """Windows gives the arguments of a batch file to its shell, and no quoting is safe there."""
    is_batch = sys.platform == "win32" and program.lower().endswith((".bat", ".cmd"))
    return is_batch and bool(re.search(r'["%!^&|<>()\r\n]', argument))


def inheritable(descriptors: tuple[int, ...]) -> tuple[int, ...]:
    """For `pass_fds`, which Windows lacks."""
    return () if sys.platform == "win32" else descriptors


def start_detached(command: Sequence[str], **options: Any) -> "subprocess.Popen[bytes]":
    """It has no terminal, and outlives this process."""
    options = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL) | options
    if sys.platform != "win32":
        return subprocess.Popen(command, start_new_session=True, **options)
    # A hidden console: with none at all, each git that it runs would open a window.
    flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
    # A client may keep its children in a job, and may forbid them to leave it.
    with suppress(PermissionError):
        leaving = flags | subprocess.CREATE_BREAKAWAY_FROM_JOB
        return subprocess.Popen(command, creationflags=leaving, **options)
    return subprocess.Popen(command, creationflags=flags, **options)


def end_after(seconds: int, *, by_exception: bool = False) -> None:
    """End this process then, whatever it is doing. Call it from the main thread."""
    if sys.platform == "win32":
        timer = threading.Timer(
            seconds, lambda: _thread.interrupt_main() if by_exception else os._exit(1)
        )
        timer.daemon = True
        timer.start()
    else:
        if by_exception:
            signal.signal(signal.SIGALRM, lambda *_: sys.exit(1))
        signal.alarm(seconds)


if sys.platform == "win32":
    import ctypes
    from ctypes import wintypes

    _KERNEL = ctypes.WinDLL("kernel32", use_last_error=True)
    _KERNEL.CreateJobObjectW.restype = wintypes.HANDLE
    _SUSPENDED = 0x4
    _EXTENDED_LIMITS = 9
    _KILL_ON_CLOSE = 0x2000

    def _checked(result: int) -> int:
        if not result:
            raise ctypes.WinError(ctypes.get_last_error())
        return result

    class Family(subprocess.Popen[bytes]):
        """A program with no terminal, and all that it starts: a job object."""

        def __init__(self, command: Sequence[str], **options: Any) -> None:
            # Suspended, or it could start a child before it is in the job.
            flags = subprocess.CREATE_NO_WINDOW | _SUSPENDED
            super().__init__(command, creationflags=flags, **options)
            process = wintypes.HANDLE(self._handle)  # type: ignore[attr-defined]
            try:
                self._job = wintypes.HANDLE(_checked(_KERNEL.CreateJobObjectW(None, None)))
                _checked(_KERNEL.AssignProcessToJobObject(self._job, process))
            except OSError:
                self.kill()
                raise
            ctypes.WinDLL("ntdll").NtResumeProcess(process)

        def end(self) -> None:
            _KERNEL.TerminateJobObject(self._job, 1)

        def release(self) -> None:
            _KERNEL.CloseHandle(self._job)

    class Supervised(Family):
        """A program whose descendants all end when it is stopped, or this process dies."""

        def __init__(self, command: Sequence[str], *, lease: str = "", **options: Any) -> None:
            """Nothing else watches the `lease` here, so the caller must."""
            super().__init__(command, **options)
            # The structure has 144 bytes, of which the flags are the fifth four.
            limits = (wintypes.DWORD * 36)(0, 0, 0, 0, _KILL_ON_CLOSE)
            try:
                _checked(_KERNEL.SetInformationJobObject(self._job, _EXTENDED_LIMITS, limits, 144))
            except OSError:
                self.stop()
                raise

        def exit_code(self, seconds: float) -> int | None:
            with suppress(subprocess.TimeoutExpired):
                return self.wait(seconds)
            return None

        def stop(self) -> None:
            self.end()
            self.wait()
            self.release()

else:

    class Family(subprocess.Popen[bytes]):
        """A program with no terminal, and its process group."""

        def __init__(self, command: Sequence[str], **options: Any) -> None:
            super().__init__(command, start_new_session=True, **options)

        def end(self) -> None:
            with suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)

        def release(self) -> None:
            """Only Windows has something to free."""

    class Supervised(Family):
        """A program whose descendants all end when it is stopped, or this process dies.

        The child process is `supervisor.py`, and the program has its streams.
        """

        def __init__(
            self, command: Sequence[str], *, env: Mapping[str, str], lease: str = "", **options: Any
        ) -> None:
            """It is also stopped once the file `lease` is gone."""
            import json
            import socket
            from importlib.util import find_spec

            psutil = find_spec("psutil")
            assert psutil
            assert psutil.origin
            order = {
                "command": list(map(os.fspath, command)),
                "env": dict(env),
                "lease": lease,
                "parent": os.getpid(),
                "adopt": _CAN_ADOPT_ORPHANS,
                "libraries": os.path.dirname(os.path.dirname(psutil.origin)),
            }
            script = os.path.join(os.path.dirname(__file__), "supervisor.py")
            # Only what this Python needs to start, and to encode text as it does here.
            needed = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "LANG", "LC_ALL", "LC_CTYPE")
            self._channel, theirs = socket.socketpair()
            with ExitStack() as on_failure:
                on_failure.callback(self._channel.close)
                with theirs:
                    super().__init__(
                        [sys.executable, "-I", "-S", script, str(theirs.fileno())],
                        pass_fds=[theirs.fileno()],
                        env={n: v for n, v in os.environ.items() if n in needed},  # noqa: TID251
                        **options,
                    )
                on_failure.enter_context(self)
                reports = on_failure.enter_context(self._channel.makefile("rb"))
                on_failure.callback(self._ask_to_stop)
                # Not as arguments, which every user can read.
                self._channel.sendall(f"{json.dumps(order)}\n".encode())
                if failure := json.loads(reports.readline() or b'[0, "its supervisor failed"]'):
                    raise OSError(*failure)
                on_failure.pop_all()
            self._exit_code: int | None = None
            self._exited = threading.Event()
            threading.Thread(target=self._await_exit, args=(reports,), daemon=True).start()

        def exit_code(self, seconds: float) -> int | None:
            """The program's, or None if it still runs after so long."""
            self._exited.wait(seconds)
            return self._exit_code

        def stop(self) -> None:
            self._ask_to_stop()
            self.wait()
            self._exited.wait()
            self._channel.close()

        def _ask_to_stop(self) -> None:
            import socket

            with suppress(OSError):
                self._channel.shutdown(socket.SHUT_WR)

        def _await_exit(self, reports: IO[bytes]) -> None:
            code = -int(signal.SIGKILL)
            with reports, suppress(OSError, ValueError):
                code = int(reports.readline())
            self._exit_code = code
            self._exited.set()


def forked(work: Callable[[], T]) -> Callable[[], T]:
    """Start work in a copy of this process. Returns what waits for it. It must use no database.

    Where a fork is not safe, or it fails, the work is done by whoever waits for it.
    """
    if sys.platform != "linux" or threading.active_count() > 1:
        return work
    reading, writing = os.pipe()
    try:
        child = os.fork()
    except OSError:
        child = -1
    if not child:
        try:
            os.close(reading)
            with open(writing, "wb") as pipe:
                pipe.write(marshal.dumps(cast(Any, work())))
        finally:
            os._exit(0)
    os.close(writing)

    def result() -> T:
        with open(reading, "rb") as pipe:
            data = pipe.read()
        # It is gone already if whoever started this process has SIGCHLD ignored.
        with suppress(ChildProcessError):
            if child > 0:
                os.waitpid(child, 0)
        try:
            return cast(T, marshal.loads(data))
        except EOFError:
            return work()

    return result
