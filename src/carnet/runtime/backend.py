"""The backend interface that every entry point calls, and helpers that build an `Origin`."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, Self

from carnet.clients.registry import client_of
from carnet.errors import CarnetError, disk_errors
from carnet.model.origin import Origin
from carnet.runtime.operations import Operations
from carnet.system.environment import expanded, login_name, starting_environments, using, variables


class Backend(Protocol):
    def call(self, operation: str, arguments: Mapping[str, Any], origin: Origin) -> object:
        """Run the operation that has this name in `operations.TABLE`. Thread-safe."""


@dataclass(frozen=True)
class Requester(Operations):
    """A way to call a backend on behalf of one user or agent, with each operation as a method."""

    backend: Backend
    origin: Origin

    def _send(self, operation: str, arguments: Mapping[str, Any]) -> object:
        return self.backend.call(operation, arguments, self.origin)

    def but(self, **changes: Any) -> Self:
        """Return a copy with some fields of the origin changed."""
        return replace(self, origin=replace(self.origin, **changes))


def origin_at(
    folder: str | os.PathLike[str] | None,
    environment: Mapping[str, str],
    *,
    project: str | None = None,
    actor: str | None = None,
) -> Origin:
    """Build the `Origin` (who asks, and from where) of a request made on this machine.

    The actor defaults to the person who is logged in.
    """
    with using(environment):
        return Origin(
            actor=actor or f"human:{login_name()}",
            environment=environment,
            folder=None if folder is None else existing_folder(expanded(folder)),
            project=project or environment.get("CARNET_PROJECT"),
        )


def local_origin(
    home: str | os.PathLike[str],
    folder: str | os.PathLike[str] | None,
    *,
    project: str | None = None,
    actor: str | None = None,
) -> Origin:
    """Build the `Origin` (who asks, and from where) of a request made by this process.

    If the process runs under a coding client, the actor is that client's agent, never a person.
    """
    origin = origin_at(folder, variables(), project=project, actor=actor)
    client = _client_above(home) if origin.is_human else None
    return replace(origin, actor=f"{client}/shell") if client else origin


def _client_above(home: str | os.PathLike[str]) -> str | None:
    has_terminal = any(map(os.isatty, range(3)))
    if client := client_of(variables(), has_terminal=has_terminal):
        return client
    # A script may have dropped the client's variables, so check the ancestor processes. That
    # matters only in the agent's own home, not in another such as a test suite's.
    for environment in starting_environments():
        if client := client_of(environment, has_terminal=has_terminal):
            with using(environment):
                agents_home = expanded(environment.get("CARNET_HOME") or "~/.carnet")
            if os.path.realpath(agents_home) == os.path.realpath(home):
                return client
    return None


def existing_folder(path: str | Path) -> Path:
    with disk_errors():
        if "\0" not in str(path) and os.path.isdir(path):
            return Path(path).resolve()
    raise CarnetError("not_found", f"{str(path)[:200]!r} is not a folder. Give one that exists.")
