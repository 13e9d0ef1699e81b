"""Who asks, and from where."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from carnet.errors import CarnetError

Progress = Callable[[str, int, int], None]
"""Told the stage, how much of it is done, and how much there is."""
SignIn = Callable[[str, str], None]
"""Told the page that the person is to open, and the code to enter there, if there is one."""


@dataclass(frozen=True, kw_only=True)
class Origin:
    actor: str
    """`human:NAME`, or an agent's name and version."""
    environment: Mapping[str, str] = field(repr=False)
    """All of it, since git's credential helpers and ssh's settings may read any variable."""
    folder: Path | None = None
    """None for a caller on another machine."""
    project: str | None = None
    """A name wins over what the folder says."""
    only_project: bool = False
    """Set by `--project`: what would otherwise cover every project keeps to this one."""
    module: str | None = None
    session: str | None = None
    """The coding client's, for a hook."""
    transcript: str | None = None
    """Where that client records the session."""
    is_command: bool = False
    """Typed in a shell, where advice on other commands is of use."""
    first_sent: float | None = None
    """Set when this repeats a request that a daemon took at that time, and never answered."""
    progress: Progress | None = None
    """Only for the operations that stay in the caller's own process."""
    sign_in: SignIn | None = None
    """Likewise."""

    @property
    def is_human(self) -> bool:
        return self.actor.startswith("human:")

    def require_person(self, action: str) -> None:
        """Refuse an agent. `action` completes "Only a person can"."""
        if not self.is_human:
            where = " to do it in a terminal of their own" if self.is_command else ""
            raise CarnetError("policy", f"Only a person can {action}. Ask the user{where}.")
