"""Environment variables: the caller's, and those that this process's ancestors started with.

In the daemon, the caller's variables differ from the process's own.
"""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import datetime, tzinfo

from carnet.system import HOME_VARIABLE

_current: ContextVar[Mapping[str, str]] = ContextVar("environment", default=os.environ)


def variables() -> Mapping[str, str]:
    """Return the environment of the caller being served, or else this process's own.

    A new thread sees the process's own, so call this before starting one.
    """
    return _current.get()


@contextmanager
def using(environment: Mapping[str, str]) -> Iterator[None]:
    """Make `variables()` return a caller's environment inside the block."""
    token = _current.set(environment)
    try:
        yield
    finally:
        _current.reset(token)


def expanded(path: str | os.PathLike[str]) -> str:
    """Expand a leading `~` in a path to the caller's home folder."""
    path, user = os.fspath(path), variables().get(HOME_VARIABLE)
    is_own = user and (path == "~" or path.startswith(("~/", f"~{os.sep}")))
    return f"{user}{path[1:]}" if is_own else os.path.expanduser(path)


def login_name() -> str:
    names = (variables().get(name) for name in ("USER", "LOGNAME", "USERNAME"))
    return next(filter(None, names), "user")


def time_zone() -> tzinfo:
    from dateutil import tz

    # Given no name, gettz would read this process's own TZ. ":" asks for the system's zone.
    return tz.gettz(variables().get("TZ") or ":") or tz.UTC


def local_now() -> datetime:
    return datetime.now(time_zone())


def starting_environments() -> Iterator[dict[str, str]]:
    """Yield the environments of this process and then its ancestors, except unreadable ones."""
    if sys.platform == "linux":
        # Importing psutil would add a tenth to the time of every command.
        yield from _from_proc()
    else:
        import psutil

        with suppress(psutil.Error):
            for process in [psutil.Process(), *psutil.Process().parents()]:
                with suppress(psutil.Error, OSError):
                    yield process.environ()


def _from_proc() -> Iterator[dict[str, str]]:
    process = "self"
    with suppress(OSError):
        while process != "0":
            with suppress(PermissionError), open(f"/proc/{process}/environ", "rb") as file:
                pairs = (pair.partition("=") for pair in os.fsdecode(file.read()).split("\0"))
                yield {name: value for name, _, value in pairs}
            with open(f"/proc/{process}/stat", "rb") as file:
                # The program's name, in brackets, may hold spaces.
                process = file.read().rpartition(b")")[2].split()[1].decode()
