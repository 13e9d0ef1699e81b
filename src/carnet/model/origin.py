"""The origin of a request: who is calling, and from where."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from carnet.errors import CarnetError

Progress = Callable[[str, int, int], None]
"""A callback that takes a stage's name, the amount done and the total."""
SignIn = Callable[[str, str], None]
"""A callback that takes the URL for the user to open, and the code to enter there, if any."""


@dataclass(frozen=True)
class Shown:
    """The memories that a dashboard form acts on, with the versions and paths that it showed."""

    ids: Sequence[str]
    versions: Sequence[str] = ()
    places: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class Origin:
    actor: str
    """`human:NAME`, or an agent's name and version."""
    environment: Mapping[str, str] = field(repr=False)
    """The whole environment, since git's credential helpers and ssh may read any variable."""
    folder: Path | None = None
    """The caller's working folder. None for a caller on another machine."""
    project: str | None = None
    """A project's name, which overrides the project detected from `folder`."""
    only_project: bool = False
    """Whether operations that span all projects are limited to `project`. Set by `--project`."""
    module: str | None = None
    session: str | None = None
    """The coding client's session id, when the caller is a hook."""
    transcript: str | None = None
    """The path of the coding client's transcript of the session."""
    is_command: bool = False
    """Whether the request was typed in a shell, where advice on other commands is useful."""
    first_sent: float | None = None
    """For a retry: when the original request went to a daemon that never answered."""
    shown: Shown | None = None
    """A precondition, like HTTP's `If-Match`: the write fails if these memories have changed."""
    progress: Progress | None = None
    """The progress callback. Only for operations that run in the caller's own process."""
    sign_in: SignIn | None = None
    """The sign-in callback. Only for operations that run in the caller's own process."""

    @property
    def is_human(self) -> bool:
        return self.actor.startswith("human:")

    def require_person(self, action: str) -> None:
        """Raise unless the caller is a person. `action` completes "Only a person can"."""
        if not self.is_human:
            where = " to do it in a terminal of their own" if self.is_command else ""
            raise CarnetError("policy", f"Only a person can {action}. Ask the user{where}.")
