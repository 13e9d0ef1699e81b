"""The user's registered programs and MCP servers, the running ones, and their leases.

A lease is a file that names the capability and secrets that a running program uses. Revoking the
lease stops the program.

To start a program, take a lease first, then check its approval and read its secrets. To withdraw an
approval or a secret, do that first, then revoke the leases. However the two interleave, nothing is
left running.
"""

import json
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, fields
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol, TypeVar

from carnet.errors import CarnetError, disk_errors
from carnet.model.capability import Target, Upstream
from carnet.store.config import Home, replace_file
from carnet.store.locks import Lock
from carnet.system import files

T = TypeVar("T", Target, Upstream)

_COMMANDS = "programs.json"

_FOLDER = "leases"
_HELD, _REVOKED = ".held", ".revoked"
_STOPPING_SECONDS = 5.0


class Programs:
    """The MCP servers and programs that the user has registered in this home."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._folder = home.state / "upstreams"

    def file_of(self, name: str) -> Path:
        return self._folder / f"{name}.json"

    def upstreams(self) -> dict[str, Upstream]:
        """Return the registered MCP servers by name, except those that `damaged` lists."""
        return {name: own for name, own in self._read_all().items() if own}

    def damaged(self) -> list[str]:
        return [name for name, own in self._read_all().items() if not own]

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Lock the registry of programs and servers, to read, change and save it as one step.

        The lock is the registry's own, so this needs no `Store`.
        """
        with disk_errors():
            self._home.create()
            self._folder.mkdir(mode=0o700, exist_ok=True)
            with Lock(self._folder / "lock").held():
                yield

    def save(self, upstream: Upstream) -> None:
        replace_file(self.file_of(upstream.name), json.dumps(asdict(upstream), indent=1).encode())

    def program_of(self, capability: str) -> Target | None:
        """Return the program that a command capability runs, given its file's `vault/path`."""
        saved = self._home.read_state(_COMMANDS).get(capability)
        try:
            return _from_fields(Target, saved) if saved else None
        except (TypeError, AttributeError) as error:
            path = self._home.state / _COMMANDS
            raise CarnetError("config", f"{path} is damaged. Restore it or delete it.") from error

    def name_program(self, capability: str, program: Target | None) -> None:
        with self.changing():
            named = self._home.read_state(_COMMANDS) | {capability: program and asdict(program)}
            kept = {key: own for key, own in named.items() if own}
            self._home.save_state(_COMMANDS, json.dumps(kept, indent=1))

    def _read_all(self) -> dict[str, Upstream | None]:
        found = {}
        for file in sorted(self._folder.glob("*.json")):
            with suppress(FileNotFoundError):
                status = file.stat()
                found[file.stem] = _read(file, (status.st_ino, status.st_mtime_ns, status.st_size))
        return found


@lru_cache(maxsize=256)
def _read(file: Path, stamp: tuple[int, ...]) -> Upstream | None:
    try:
        saved = json.loads(file.read_bytes())
        return _from_fields(
            Upstream, saved | {"name": file.stem, "target": _from_fields(Target, saved["target"])}
        )
    except (ValueError, TypeError, KeyError, AttributeError):
        return None


def _from_fields(kind: type[T], saved: dict[str, Any]) -> T:
    """Build a dataclass from saved fields, ignoring any that a later release added."""
    known = {own.name for own in fields(kind)}
    return kind(**{name: value for name, value in saved.items() if name in known})


class Server(Protocol):
    @property
    def is_alive(self) -> bool: ...

    def stop(self) -> None:
        """Stop the server. Safe to call twice, and from any thread."""


S = TypeVar("S", bound=Server)

# How often to check for a server that lost its lease, or ended and may have left children.
_POLL_SECONDS = 0.1


@dataclass(eq=False)
class _Started:
    name: str
    version: str
    server: Any
    idle_seconds: float
    users: int = 1
    last_used: float = field(default_factory=time.monotonic)


class RunningServers:
    """The servers that this process has started, each stopped when it has been idle."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._starting: dict[tuple[str, str], threading.Lock] = defaultdict(threading.Lock)
        self._started: list[_Started] = []

    @contextmanager
    def use(
        self, name: str, version: str, start: Callable[[], S], idle_seconds: float
    ) -> Iterator[S]:
        """Yield a server, started if need be. `version` identifies its settings and secrets."""
        with self._lock:
            starting = self._starting[name, version]
        with starting:
            if not (started := self._claim(name, version)):
                started = _Started(name, version, start(), idle_seconds)
                with self._lock:
                    self._started.append(started)
                threading.Thread(target=self._watch, args=(started,), daemon=True).start()
        try:
            yield started.server
        finally:
            with self._lock:
                started.users, started.last_used = started.users - 1, time.monotonic()

    def stop(self) -> None:
        with self._lock:
            chosen = list(self._started)
        stoppers = [threading.Thread(target=own.server.stop, daemon=True) for own in chosen]
        for stopper in stoppers:
            try:
                stopper.start()
            except RuntimeError:
                # Python starts no thread while it exits.
                stopper.run()
        for stopper in stoppers:
            if stopper.ident:
                stopper.join()

    def _claim(self, name: str, version: str) -> _Started | None:
        with self._lock:
            for started in self._started:
                if (started.name, started.version) == (name, version) and started.server.is_alive:
                    started.users += 1
                    return started
        return None

    def _watch(self, started: _Started) -> None:
        while True:
            time.sleep(min(_POLL_SECONDS, started.idle_seconds / 2))
            with self._lock:
                is_idle = time.monotonic() - started.last_used >= started.idle_seconds
                if not started.users and (is_idle or not started.server.is_alive):
                    self._started.remove(started)
                    break
        started.server.stop()


class Lease:
    """A file that says which capability and secrets a process is using, so it can be revoked."""

    def __init__(self, home: Home, capability: str, secrets: Iterable[str], account: str) -> None:
        """Create the lease file. `capability` is a server's name or a command's `vault/path`."""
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
        """Delete the lease file, once its processes have stopped. A second call does nothing."""
        self._was_revoked = self.is_revoked
        for file in (self.file, self.file.with_suffix(_REVOKED)):
            with suppress(OSError):
                file.unlink()


def revoke_capability(home: Home, capability: str) -> None:
    """Stop a capability's programs, whichever process started them, and wait for them to end."""
    _revoke(home, capability)


def revoke_secret(home: Home, secret: str, account: str) -> None:
    """Stop the programs given a secret, whichever process started them, and wait for them."""
    _revoke(home, f"{secret}@{account.lower()}")


def _revoke(home: Home, need: str) -> None:
    revoked = []
    for file in (home.state / _FOLDER).glob(f"*{_HELD}"):
        with suppress(FileNotFoundError, ValueError):
            if need in json.loads(file.read_bytes()):
                files.replace(file, file.with_suffix(_REVOKED))
                revoked.append(file.with_suffix(_REVOKED))
    # A suspended holder never releases its lease, but the supervisor still stops its program.
    deadline = time.monotonic() + _STOPPING_SECONDS
    while any(map(_is_awaited, revoked)) and time.monotonic() < deadline:
        time.sleep(0.01)
    for file in revoked:
        with suppress(OSError):
            file.unlink()


def _is_awaited(file: Path) -> bool:
    import psutil

    return file.exists() and psutil.pid_exists(int(file.name.partition("-")[0]))
