"""The disposable files in which hooks keep track of a client's session."""

import json
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from carnet.model.origin import Origin
from carnet.store.config import Home, replace_file
from carnet.store.locks import Lock
from carnet.text.plain import digest

_DAY_SECONDS = 86400
# Claude Code and Gemini can resume a session for 30 days.
_KEPT_SECONDS = 31 * _DAY_SECONDS
_LOCK_SECONDS = 1.5
_MOST_RECENT = 100

T = TypeVar("T")


def session_file(home: Home, origin: Origin, suffix: str = "") -> Path:
    return home.cache / "sessions" / f"{digest(origin.session or '')}{suffix}"


def read_state(file: Path, kind: Callable[..., T]) -> T:
    """Load a dataclass from JSON. If the file is missing or damaged, return a new one."""
    with suppress(OSError, ValueError, TypeError):
        return kind(**json.loads(file.read_bytes()))
    return kind()


@contextmanager
def locked_state(file: Path, kind: Callable[..., T]) -> Iterator[T]:
    """Load a dataclass under a lock, as hooks run in parallel. Save it unless the block raises.

    Disk errors are ignored: on a full disk, delivering a memory twice is better than never.
    """
    lock = Lock(file.with_name(f"{file.name}.lock"))
    with suppress(OSError):
        if not file.parent.is_dir():
            # Do not use `parents`, which would recreate a home that is gone.
            file.parents[1].mkdir(mode=0o700, exist_ok=True)
            file.parent.mkdir(exist_ok=True)
        lock.acquire(_LOCK_SECONDS)
    try:
        state = read_state(file, kind)
        before = json.dumps(vars(state))
        yield state
        with suppress(OSError):
            if (after := json.dumps(vars(state))) != before:
                replace_file(file, after.encode(), durable=False)
    finally:
        lock.release()


def owe_start(home: Home, origin: Origin) -> None:
    """Mark a session's opening context as undelivered, before work that may outlast the hook."""
    with suppress(OSError):
        session_file(home, origin, ".owed").touch(0o600)


def is_start_owed(home: Home, origin: Origin) -> bool:
    return session_file(home, origin, ".owed").exists()


def settle_start(home: Home, origin: Origin) -> None:
    with suppress(OSError):
        session_file(home, origin, ".owed").unlink()


def drop_old(home: Home) -> None:
    """Delete the files of sessions that ended a month ago. Only one call a day looks for them."""
    stamp = home.cache / "sessions" / "cleaned"
    with suppress(OSError):
        if stamp.exists() and abs(time.time() - stamp.stat().st_mtime) < _DAY_SECONDS:
            return
        stamp.touch(0o600)
        for old in stamp.parent.iterdir():
            if time.time() - old.stat().st_mtime > _KEPT_SECONDS:
                old.unlink(missing_ok=True)


@dataclass
class Activity:
    """What this machine's sessions did last, for calls over MCP, which name no session."""

    edited: dict[str, float] = field(default_factory=dict)
    """By absolute path: when an agent last edited the file."""
    places: dict[str, list[str]] = field(default_factory=dict)
    """By memory id: where it last arrived, and a digest of the trigger that brought it."""
    sessions: dict[str, str] = field(default_factory=dict)
    """By work tree: the session that last started there."""


def activity(home: Home) -> Activity:
    return read_state(home.cache / "sessions" / "activity", Activity)


@contextmanager
def changing_activity(home: Home) -> Iterator[Activity]:
    with locked_state(home.cache / "sessions" / "activity", Activity) as state:
        yield state
        for recent in vars(state).values():
            for oldest in list(recent)[:-_MOST_RECENT]:
                del recent[oldest]


def note_latest(recent: dict[str, T], new: Mapping[str, T]) -> None:
    """Update one of `Activity`'s tables, which are kept in the order of their last change."""
    for key, value in new.items():
        recent.pop(key, None)
        recent[key] = value
