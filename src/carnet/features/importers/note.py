"""What the readers of other formats hand over."""

from dataclasses import dataclass, field
from pathlib import Path

from carnet.domain.frontmatter import Fields


@dataclass(frozen=True)
class Note:
    """One memory to be, as its source has it."""

    path: str
    """The file that it came from (with `:line` for a part of one), for the import's account."""
    origin: str
    """Names it among the notes of its source, so that importing again updates it."""
    text: str
    fields: Fields = field(default_factory=dict)
    """Frontmatter in Carnet's terms: type, title, valid_from, status, and all unknown keys."""
    topic: str | None = None
    replaces: tuple[str, ...] = ()
    """The origins of the notes that this one supersedes."""
    warning: str | None = None
    """What was wrong with the file, though it could be read."""
    folder: Path | None = None
    """Set if it applies to this folder alone, as a nested AGENTS.md does."""


@dataclass(frozen=True)
class Skip:
    path: str
    reason: str
