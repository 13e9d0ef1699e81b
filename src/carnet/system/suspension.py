"""Finding a suspended process that others are waiting for."""

import os
import sys
from contextlib import suppress
from pathlib import Path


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
