"""Reading the observations in an engram database, or in the output of `engram export`."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from carnet.importers.note import Note, Skip, ToolScope
from carnet.importers.tools.records import Row, Tables, record, rows, typed
from carnet.model.fields import as_text
from carnet.projects.repository import display_path

TABLES = ("observations", "sessions", "memory_relations")

_TYPES = {
    "architecture": "decision",
    "pattern": "convention",
    **dict.fromkeys(("config", "discovery", "learning"), "fact"),
    **dict.fromkeys(("bugfix", "session_summary", "tool_use", "command", "search"), "episode"),
    **dict.fromkeys(("file_change", "file_read"), "episode"),
}


def is_store(tables: Tables) -> bool:
    has_tables = "observations" in tables and "sessions" in tables
    return has_tables and all("content" in row for row in rows(tables, "observations"))


def read(file: Path, tables: Tables) -> Iterator[Note | Skip]:
    sessions = {as_text(row.get("id")): row for row in rows(tables, "sessions")}
    folders: dict[str, dict[str, None]] = defaultdict(dict)
    for session in reversed(sessions.values()):
        folders[as_text(session.get("project"))][str(session.get("directory") or "")] = None
    observations, replaced = rows(tables, "observations"), _replaced(tables)
    for row in observations:
        session = sessions.get(as_text(row.get("session_id")), {})
        project = as_text(row.get("project") or session.get("project"))
        own = str(session.get("directory") or "") if session.get("project") == project else ""
        is_everywhere = not project or row.get("scope") in ("personal", "global")
        tool_scope = (
            ToolScope(None) if is_everywhere else _tool_scope(project, own, tuple(folders[project]))
        )
        fields = typed(row.get("type"), _TYPES) | {
            "title": row.get("title"),
            "key": as_text(row.get("topic_key")),
            "date": row.get("updated_at") or row.get("created_at"),
            "deleted": row.get("deleted_at"),
        }
        path, name = f"{display_path(file)}#{as_text(row.get('id'))}", _name(row)
        text = row["content"] or row.get("title")
        yield record(
            file.name,
            path,
            name,
            text,
            fields,
            tool_scope=tool_scope,
            replaces=replaced.get(name, ()),
        )


@lru_cache(maxsize=256)
def _tool_scope(project: str, own: str, folders: tuple[str, ...]) -> ToolScope:
    """The project of an engram record made in the folder `own`, one of the project's `folders`.

    If two repositories share the project's name, each is called `parent-folder/name`.
    """
    top = _top(project, own)
    tops = {_top(project, folder) for folder in folders}
    # Compare only paths under the same home folder: others are from another machine.
    if top and any(other != top and other[:3] == top[:3] for other in tops):
        return ToolScope(
            "/".join(top[-2:]), tuple(f for f in (own, *folders) if _top(project, f) == top)
        )
    return ToolScope(project, (own, *folders))


def _top(project: str, folder: str) -> tuple[str, ...]:
    """The parts of a folder's path up to the last one named `project`, or () if there is none."""
    parts = tuple(re.split(r"[/\\]", folder))
    ends = [end for end, part in enumerate(parts, 1) if part.casefold() == project.casefold()]
    return parts[: ends[-1]] if ends else ()


def _name(row: Row) -> str:
    """A unique name for an observation. The id is not enough: every database counts from 1."""
    return "engram:" + as_text([row.get("id"), row.get("session_id"), row.get("created_at")])


def _replaced(tables: Tables) -> dict[str, list[str]]:
    """Map each observation's name to those it supersedes, from engram's agent-judged relations."""
    names = {as_text(row.get("sync_id")): _name(row) for row in rows(tables, "observations")}
    replaced = defaultdict(list)
    for row in rows(tables, "memory_relations"):
        new, old = (names.get(as_text(row.get(end)) or "?") for end in ("source_id", "target_id"))
        is_judged = row.get("judgment_status") == "judged"
        if new and old and is_judged and row.get("relation") == "supersedes":
            replaced[new].append(old)
    return replaced
