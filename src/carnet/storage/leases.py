"""Leases: the files by which one process stops the servers and programs that another has started.

Whoever starts one takes a lease first, and then checks its approval and reads its secrets. Whoever
withdraws an approval or a secret does that first, and then revokes the leases. So in any order of
the two, nothing is left running.
"""

import json
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from carnet.storage.config import Home, replace_file
from carnet.system import files

_FOLDER = "leases"
_HELD, _REVOKED = ".held", ".revoked"
_STOPPING_SECONDS = 5.0


class Lease:
    def __init__(self, home: Home, capability: str, secrets: Iterable[str], account: str) -> None:
        """`capability` is an upstream's name, or the `vault/path` of a command's file."""
        folder = home.state / _FOLDER
        folder.mkdir(mode=0o700, exist_ok=True)
        self.file = folder / f"{os.getpid()}-{os.urandom(8).hex()}{_HELD}"
        self._was_revoked: bool | None = None
        needs = [capability, *(f"{secret}@{account}" for secret in secrets)]
        replace_file(self.file, json.dumps(needs).encode(), durable=False)

    @property
    def is_revoked(self) -> bool:
        is_gone = not os.path.exists(self.file)
        return is_gone if self._was_revoked is None else self._was_revoked

    def release(self) -> None:
        """Call it once everything has stopped. A second call does nothing."""
        self._was_revoked = self.is_revoked
        for file in (self.file, self.file.with_suffix(_REVOKED)):
            with suppress(OSError):
                file.unlink()


def revoke_capability(home: Home, capability: str) -> None:
    """Stop what runs for a capability, in any process, and wait for that."""
    _revoke(home, capability)


def revoke_secret(home: Home, secret: str, account: str) -> None:
    """Stop what was given a secret, in any process, and wait for that."""
    _revoke(home, f"{secret}@{account.lower()}")


def _revoke(home: Home, need: str) -> None:
    revoked = []
    for file in (home.state / _FOLDER).glob(f"*{_HELD}"):
        with suppress(FileNotFoundError, ValueError):
            if need in json.loads(file.read_bytes()):
                files.replace(file, file.with_suffix(_REVOKED))
                revoked.append(file.with_suffix(_REVOKED))
    # A holder that is suspended never answers. Its program's supervisor stops that all the same.
    deadline = time.monotonic() + _STOPPING_SECONDS
    while any(map(_is_awaited, revoked)) and time.monotonic() < deadline:
        time.sleep(0.01)
    for file in revoked:
        with suppress(OSError):
            file.unlink()


def _is_awaited(file: Path) -> bool:
    import psutil

    return file.exists() and psutil.pid_exists(int(file.name.partition("-")[0]))
