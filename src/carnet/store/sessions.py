"""The disposable files in which hooks keep track of a client's session."""

import time
from contextlib import suppress
from pathlib import Path

from carnet.model.origin import Origin
from carnet.store.config import Home
from carnet.text.plain import digest

_KEPT_SECONDS = 7 * 86400


def session_file(home: Home, origin: Origin, suffix: str = "") -> Path:
    return home.cache / "sessions" / f"{digest(origin.session or '')}{suffix}"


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
    with suppress(OSError):
        for old in (home.cache / "sessions").iterdir():
            if time.time() - old.stat().st_mtime > _KEPT_SECONDS:
                old.unlink()
