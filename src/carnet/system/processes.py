"""Finding, starting and inspecting other programs, where operating systems differ."""

import _thread
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

USES_SSH_AUTH_SOCK = sys.platform != "win32"
"""Whether ssh finds its agent through SSH_AUTH_SOCK. On Windows the agent is a fixed pipe."""

_PACKAGE_FOLDERS = ("/opt/homebrew/bin", "/usr/local/bin", "/opt/local/bin", "~/.local/bin")
_GIT_FOLDERS = {"PROGRAMFILES": r"Git\cmd", "LOCALAPPDATA": r"Programs\Git\cmd"}


def search_path(environment: Mapping[str, str]) -> str:
    """Return the PATH, plus the usual folders that an app started from the desktop may lack."""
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
    """Find a program on `path`, and never in the current folder, where Windows looks first."""
    if sys.platform != "win32":
        return shutil.which(name, path=path)
    endings = (".com", ".exe", ".bat", ".cmd")
    names = [name] if name.lower().endswith(endings) else [name + ending for ending in endings]
    folders = [""] if os.path.isabs(name) else filter(os.path.isabs, path.split(os.pathsep))
    return next(filter(os.path.isfile, (os.path.join(f, n) for f in folders for n in names)), None)


def executable(name: str, environment: Mapping[str, str]) -> str:
    """Return the name or path by which Popen finds a program on the PATH in `environment`.

    On Windows that is the full path, since Windows ignores the PATH in the child's `env`.
    """
    if sys.platform != "win32":
        return name
    if found := find_program(f"{name}.exe", environment.get("PATH", "")):
        return found
    raise FileNotFoundError(name)


def would_be_interpreted(program: str, argument: str) -> bool:
    """Whether Windows' shell would act on this argument of a batch file, however it is quoted."""
    is_batch = sys.platform == "win32" and program.lower().endswith((".bat", ".cmd"))
    return is_batch and bool(re.search(r'["%!^&|<>()\r\n]', argument))


def inheritable(descriptors: tuple[int, ...]) -> tuple[int, ...]:
    """Return the descriptors to give Popen as `pass_fds`: none on Windows, which lacks that."""
    return () if sys.platform == "win32" else descriptors


def start_detached(command: Sequence[str], **options: Any) -> "subprocess.Popen[bytes]":
    """Start a program that has no terminal and outlives this process."""
    options = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL) | options
    if sys.platform != "win32":
        return subprocess.Popen(command, start_new_session=True, **options)
    # Give it a hidden console: with none at all, each git that it runs would open a window.
    flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
    # A client may keep its children in a job, and may forbid them to leave it.
    with suppress(PermissionError):
        leaving = flags | subprocess.CREATE_BREAKAWAY_FROM_JOB
        return subprocess.Popen(command, creationflags=leaving, **options)
    return subprocess.Popen(command, creationflags=flags, **options)


def end_after(seconds: int, *, by_exception: bool = False) -> None:
    """End this process after `seconds`, whatever it is doing. Call this from the main thread."""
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


def suspended_user_of(file: Path) -> int | None:
    """The id of a process that has this file open and is stopped, by Ctrl-Z or a debugger."""
    if sys.platform == "win32":
        # Windows has no job control, and suspends idle apps whose open files are slow to list.
        return None
    import psutil

    path = os.path.realpath(file)
    for pid in psutil.pids():
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            is_stopped = process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
            if is_stopped and any(opened.path == path for opened in process.open_files()):
                return pid
    return None
