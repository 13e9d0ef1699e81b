"""Starting a program so that it can be ended together with every process that it starts.

Windows has job objects for that, and other systems process groups and `supervisor.py`. Hooks and
the MCP relay must not import this module, since it loads pywin32 on Windows.
"""

import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

if sys.platform == "win32":
    import psutil
    import pywintypes
    import win32con
    import win32job

    class ProcessGroup(subprocess.Popen[bytes]):
        """A program with no terminal, in a job object that also holds all its descendants."""

        _LIMIT_FLAGS = 0

        def __init__(self, command: Sequence[str], **options: Any) -> None:
            # It starts suspended, or it could start a child before it is in the job.
            flags = subprocess.CREATE_NO_WINDOW | win32con.CREATE_SUSPENDED
            super().__init__(command, creationflags=flags, **options)
            try:
                self._job = _create_job(self._LIMIT_FLAGS)
                win32job.AssignProcessToJobObject(self._job, self._handle)  # type: ignore[attr-defined]
                # Popen has closed the handle of the main thread, which ResumeThread would need.
                psutil.Process(self.pid).resume()
            except (OSError, pywintypes.error, psutil.Error) as error:
                self.kill()
                raise OSError(0, f"it could not be started in a job object: {error}") from error

        def kill_all(self) -> None:
            with suppress(pywintypes.error):
                win32job.TerminateJobObject(self._job, 1)

        def release(self) -> None:
            self._job.Close()

    class SupervisedProcess(ProcessGroup):
        """A program whose descendants all end when it is stopped, or when this process dies."""

        _LIMIT_FLAGS = win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE

        def __init__(self, command: Sequence[str], *, lease: str = "", **options: Any) -> None:
            """Start the program. On Windows, the caller must watch the `lease` file itself."""
            super().__init__(command, **options)

        def exit_code(self, seconds: float) -> int | None:
            """Wait for the program's exit code. Return None if it still runs after `seconds`."""
            with suppress(subprocess.TimeoutExpired):
                return self.wait(seconds)
            return None

        def stop(self) -> None:
            self.kill_all()
            self.wait()
            self.release()

    def _create_job(limit_flags: int) -> Any:
        """Return the handle of a new job object that has no name."""
        # pywin32's type stubs say that this returns nothing.
        job: Any = win32job.CreateJobObject(None, "")  # type: ignore[func-returns-value]
        information_class = win32job.JobObjectExtendedLimitInformation
        limits = win32job.QueryInformationJobObject(job, information_class)
        limits["BasicLimitInformation"]["LimitFlags"] |= limit_flags
        win32job.SetInformationJobObject(job, information_class, limits)
        return job

else:
    import json
    import os
    import signal
    import socket
    import threading
    from collections.abc import Mapping
    from contextlib import ExitStack
    from importlib.util import find_spec
    from typing import IO

    _CAN_ADOPT_ORPHANS = sys.platform == "linux"

    class ProcessGroup(subprocess.Popen[bytes]):
        """A program with no terminal, in a process group of its own."""

        def __init__(self, command: Sequence[str], **options: Any) -> None:
            super().__init__(command, start_new_session=True, **options)

        def kill_all(self) -> None:
            with suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)

        def release(self) -> None:
            """Do nothing. On Windows this closes the job object."""

    class SupervisedProcess(ProcessGroup):
        """A program whose descendants all end when it is stopped, or when this process dies.

        The direct child is `supervisor.py`, which starts the program and passes its streams on.
        """

        def __init__(
            self, command: Sequence[str], *, env: Mapping[str, str], lease: str = "", **options: Any
        ) -> None:
            """Start the program under a supervisor, which stops it if the file `lease` goes."""
            psutil = find_spec("psutil")
            assert psutil
            assert psutil.origin
            launch = {
                "command": list(map(os.fspath, command)),
                "env": dict(env),
                "lease": lease,
                "parent": os.getpid(),
                "adopt": _CAN_ADOPT_ORPHANS,
                "libraries": os.path.dirname(os.path.dirname(psutil.origin)),
            }
            script = os.path.join(os.path.dirname(__file__), "supervisor.py")
            # Pass only the variables that Python needs to start, and to encode text as it does
            # here.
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
                # Send the command over the socket, since every user can read a process's arguments.
                self._channel.sendall(f"{json.dumps(launch)}\n".encode())
                if failure := json.loads(reports.readline() or b'[0, "its supervisor failed"]'):
                    raise OSError(*failure)
                on_failure.pop_all()
            self._exit_code: int | None = None
            self._exited = threading.Event()
            threading.Thread(target=self._await_exit, args=(reports,), daemon=True).start()

        def exit_code(self, seconds: float) -> int | None:
            """Wait for the program's exit code. Return None if it still runs after `seconds`."""
            self._exited.wait(seconds)
            return self._exit_code

        def stop(self) -> None:
            self._ask_to_stop()
            self.wait()
            self._exited.wait()
            self._channel.close()

        def _ask_to_stop(self) -> None:
            with suppress(OSError):
                self._channel.shutdown(socket.SHUT_WR)

        def _await_exit(self, reports: IO[bytes]) -> None:
            code = -int(signal.SIGKILL)
            with reports, suppress(OSError, ValueError):
                code = int(reports.readline())
            self._exit_code = code
            self._exited.set()
