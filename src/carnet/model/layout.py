"""The layout of a vault: file paths, folder names, and the scope that each folder means."""

import posixpath
import re
import unicodedata
from dataclasses import dataclass
from typing import Literal
from urllib.parse import unquote

from carnet.errors import CarnetError
from carnet.text.ids import PATTERN, is_id
from carnet.text.plain import checked_label

PERSONAL = "personal"
"""The name of the user's private vault, which always exists."""
SETTINGS = "carnet.toml"
CATALOG = "index.md"
LOG = "log.md"
PROJECT = "_project.md"
TOMBSTONES = "_purged"
MOVED = "_moved"
HANDOFFS = "_handoffs"
CAPABILITIES = "_capabilities"
MARKDOWN = (".md", ".markdown")
TYPES = ("preference", "convention", "decision", "fact", "term", "person", "procedure", "episode")
"""The built-in memory types. Each is also the default topic for memories of that type."""

Kind = Literal["memory", "project", "handoff", "capability", "stray"]

_WINDOWS_DEVICE = re.compile(r"(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|$)")
_MAX_TOPIC_DEPTH = 8


@dataclass(frozen=True)
class Scope:
    project: str | None = None
    """The name of the project's folder."""
    module: str | None = None
    """A folder of the project's repository."""

    @property
    def kind(self) -> str:
        return "module" if self.module else "project" if self.project else "global"

    @property
    def folder(self) -> str:
        if self.module:
            return f"projects/{self.project}/_modules/{_encode_module(self.module)}"
        return f"projects/{self.project}" if self.project else "global"


def _split(path: str) -> tuple[Scope, list[str]]:
    match path.split("/"):
        case ["projects", project, "_modules", module, *rest] if rest:
            return Scope(project, unquote(module)), rest
        case ["projects", project, *rest] if rest:
            return Scope(project), rest
        case ["global", *rest]:
            return Scope(), rest
        case rest:
            return Scope(), rest


def claim(path: str, id: str) -> tuple[bool, int, str]:
    """Return a sort key that decides which of several files with the same id keeps that id.

    The lowest wins: a file named after the id, then the shortest path. Every machine agrees.
    """
    return not path.endswith(f"-{id}.md"), len(path), path


def scope_of(path: str) -> Scope:
    return _split(path)[0]


def topic_of(path: str, id: str) -> str:
    """Return a memory's topic: the folders between its scope's folder and its file.

    The one-character subfolders that a full folder is split into are left out.
    """
    folders = _split(path)[1][:-1]
    for depth in range(min(len(folders) - 1, len(id)), 0, -1):
        if folders[-depth:] == list(id[:depth]):
            return "/".join(folders[:-depth])
    return "/".join(folders)


def kind_of(path: str) -> Kind | None:
    """Classify a vault's file by its path. Return None for a file that is not indexed."""
    scope, rest = _split(path)
    if not path.lower().endswith(MARKDOWN) or rest[-1] in (CATALOG, LOG):
        return None
    if scope.project and scope.project.startswith(("_", ".")):
        return None
    if path == f"{CAPABILITIES}/{rest[-1]}" and not rest[-1].startswith("."):
        return "capability"
    if scope.kind == "project" and rest == [PROJECT]:
        return "project"
    kind: Kind = "handoff" if rest[0] == HANDOFFS and rest[1:] else "memory"
    if any(name.startswith(("_", ".")) for name in rest[kind == "handoff" :]):
        return None
    return "stray" if path.startswith("projects/") and not scope.project else kind


def is_tracked(path: str) -> bool:
    """Whether Carnet commits this file: text that it can screen, and nothing hidden."""
    if any(name.startswith(".") for name in path.split("/")):
        return False
    return path == SETTINGS or path.lower().endswith(MARKDOWN) or bool(tombstone_of(path))


def is_generated(path: str) -> bool:
    return path.rpartition("/")[2] in (CATALOG, LOG)


def tombstone_of(path: str) -> str | None:
    """Return the purged id that a tombstone file records, or None for any other file."""
    folder, _, id = path.partition("/")
    return id if folder == TOMBSTONES and is_id(id) else None


def forwarding_note(id: str) -> str:
    """Return the path of the personal vault's note that says which vault a memory moved to."""
    return f"{MOVED}/moved-{id}.md"


def sibling(path: str, id: str) -> str:
    """Return a path in the same folder for another version of a file, ending in `id`."""
    stem, extension = posixpath.splitext(path)
    return f"{re.sub(f'-{PATTERN}$', '', stem)}-{id}{extension}"


def slug(text: str, fallback: str, limit: int = 48) -> str:
    """Turn text into a short lower-case ASCII name that is safe on every file system."""
    plain = unicodedata.normalize("NFKD", text[:400].casefold())
    words = re.findall(r"[a-z0-9]+", re.sub(r"[\u0300-\u036f'’]", "", plain))
    name = "-".join(words)
    if len(name) > limit:
        name = name[: limit + 1].rpartition("-")[0] or name[:limit]
    return f"{name}-x" if _WINDOWS_DEVICE.match(name) else name or fallback


def checked_topic(topic: str) -> str:
    """Validate a topic and return it as portable folder names. Letters of any script are kept."""
    names = relative_parts(checked_label(topic, "topic"), "topic")
    if not names or len(names) > _MAX_TOPIC_DEPTH or any(n.startswith(("_", ".")) for n in names):
        raise CarnetError(
            "invalid",
            f"The topic {topic[:80]!r} cannot be used. Give up to {_MAX_TOPIC_DEPTH} folder "
            "names, such as backend/database, none beginning with _ or a dot.",
        )
    return "/".join(folder_name(name) for name in names)


def folder_name(text: str) -> str:
    words = re.findall(r"[^\W_]+", unicodedata.normalize("NFC", text.casefold()))
    name = "-".join(words)[:60].rstrip("-") or "notes"
    return f"{name}-x" if _WINDOWS_DEVICE.match(name) else name


def relative_parts(path: str, what: str) -> list[str]:
    """Split a relative path into names. Raise `invalid` if it is absolute or contains `..`."""
    names = path.strip().replace("\\", "/").split("/")
    if ".." in names or "\0" in path or re.match(r"[/\\]|~[/\\]|[A-Za-z]:[/\\]", path.strip()):
        raise CarnetError(
            "invalid",
            f"The {what} {path[:80]!r} leads outside. Give a relative path without '..'.",
        )
    return [name for name in names if name not in ("", ".")]


def _encode_module(module: str) -> str:
    """Encode a module's path as one folder name, reversibly.

    Capitals are escaped too, for case-insensitive file systems.
    """

    def escape(match: re.Match[str]) -> str:
        return "".join(f"%{byte:02x}" for byte in match[0].encode())

    name = re.sub(r"[^a-z0-9_.-]|^[_.]|\.$", escape, module)
    if _WINDOWS_DEVICE.match(name) or name in (CATALOG, LOG):
        name = re.sub(r"^.", escape, name)
    if len(name) > 200:
        raise CarnetError("too_large", "The module's path is too long. Use a folder higher up.")
    return name
