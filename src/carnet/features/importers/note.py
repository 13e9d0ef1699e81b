"""What the readers of other formats hand over."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from carnet.domain.frontmatter import Fields
from carnet.domain.private import without_private


@dataclass(frozen=True)
class Place:
    """Where another tool had filed a memory."""

    project: str | None
    """None for what holds everywhere."""
    folders: tuple[str, ...] = ()
    """Where that project was worked on, if the tool says."""
    or_worktree_of: str | None = None
    """The project to use if this one, named `parent/child`, turns out to be its worktree."""
    is_parent_known: bool = False
    """The tool has memories of that parent too."""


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
    is_rule_file: bool = False
    """Its links lead to files of its repository, and stay as they are."""
    store: str | None = None
    """The file of another tool that holds it. Its origin is then the same in any such file."""
    place: Place | None = None
    is_snapshot: bool = False
    """Its store lists all that the tool holds, so whatever the store lacks has been deleted."""
    is_concept: bool = False
    """It is part of an OKF bundle, whose authors and verifications a person's import keeps."""
    lacks_user: bool = False
    """Its store mixes the memories of all users, and does not say whose this one is."""


@dataclass(frozen=True)
class Skip:
    path: str
    reason: str
    is_foreign: bool = False
    """No reader made anything of it, as opposed to one that had its reasons to leave it out."""


@dataclass(frozen=True)
class Notice:
    """Something to tell the user about the source as a whole."""

    text: str
    is_partial: bool = False
    """The source is only a part of what its tool holds."""


def public(value: Any) -> Any:
    """A field's value, or a whole mapping of fields, without any `<private>` text."""
    if isinstance(value, dict):
        return {name: public(part) for name, part in value.items()}
    if isinstance(value, list):
        return [public(part) for part in value]
    return without_private(value) if isinstance(value, str) else value
