"""Reading mem0's memories: the output of `get_all`, or the history that it keeps in SQLite."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from carnet.importers.note import Note, Notice, Skip, ToolScope
from carnet.importers.tools.records import Row, Tables, mapping, record, rows, tags_of, typed
from carnet.model.fields import as_text
from carnet.model.memory import Memory, time_of, title_of
from carnet.projects.repository import display_path
from carnet.system.environment import login_name
from carnet.text.dates import format_time, now
from carnet.text.plain import clip, digest, folded

TABLES = ("history",)

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_OWNERS = ("user", "agent", "app")
_SESSION_START_TYPES = ("preference", "convention", "decision")
_MOST_NAMED = 5


def is_item(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("memory"), str) and "text" not in value


def read_items(
    file: Path, items: list[tuple[str, Row]], *, is_a_page: bool
) -> Iterator[Note | Skip | Notice]:
    """Yield a note for each item of a mem0 export, labelling those of other users with their name.

    If there are several users, only the one with this machine's login name counts as Carnet's user.
    One page of an export counts as having several users, since other pages may have more.
    """
    # In a group chat, all speakers share one user id.
    has_speakers = len({as_text(item.get("actor_id")) for _, item in items} - {""}) > 1
    fields = ("actor_id", "user_id") if has_speakers else ("user_id",)
    users = [next(filter(None, (as_text(item.get(f)) for f in fields)), "") for _, item in items]
    named = set(users) - {""}
    is_shared = len(named) > 1 or is_a_page
    others = {user for user in named if is_shared and folded(user) != folded(login_name())}
    for (path, item), user in zip(items, users, strict=True):
        found = _read_item(file, path, item)
        yield _attributed(found, user) if user in others and isinstance(found, Note) else found
    if others:
        names = ", ".join(clip(name, 40) for name in sorted(others)[:_MOST_NAMED])
        yield Notice(
            f"The store may have several users. The memories of {names}"
            f"{' and others' if len(others) > _MOST_NAMED else ''} name their user, and start no "
            "session. If one of them is you, import a whole export of that user alone as well."
        )


def with_user_of(memory: Memory, note: Note) -> Note:
    """Copy the user and type of `memory`, imported from a mem0 export, to the same record's `note`.

    The note comes from mem0's history database, which does not record users.
    """
    if user := memory.text("source_user"):
        return _attributed(note, user)
    if any(tag.partition(":")[0] in _OWNERS for tag in memory.tags):
        return replace(note, fields=note.fields | {"type": memory.type})
    return note


def _attributed(note: Note, user: str) -> Note:
    """Mark a note as another user's: prefix their name, and keep it out of session starts."""
    kind = "person" if note.fields["type"] in _SESSION_START_TYPES else note.fields["type"]
    text = f"{user}: {note.text}"
    own = {"type": kind, "title": title_of(text), "source_user": user}
    return replace(note, text=text, fields=note.fields | own)


def _read_item(file: Path, path: str, item: Row) -> Note | Skip:
    metadata = mapping(item.get("metadata"))
    owners = [f"{who}:{name}" for who in _OWNERS if (name := as_text(item.get(f"{who}_id")))]
    labels = (metadata.get(name) for name in ("tags", "category", "categories"))
    expiry = time_of(item.get("expiration_date"))
    fields = typed(metadata.get("type"), {}) | {
        "date": item.get("updated_at") or item.get("created_at"),
        "tags": tags_of(item.get("categories"), *labels, owners),
        "stale_after": expiry and format_time(expiry),
        # mem0 keeps showing a memory until the end of its expiry day.
        "status": "deprecated" if expiry and expiry.date() < now().date() else None,
        "source_metadata": metadata,
        "source_run": as_text(item.get("run_id")),
    }
    tool_scope = ToolScope(project) if (project := as_text(metadata.get("project"))) else None
    name = _name(item.get("id"), item["memory"])
    return record(file.name, path, name, item["memory"], fields, tool_scope=tool_scope)


def is_history(tables: Tables) -> bool:
    return "history" in tables and all("new_memory" in row for row in rows(tables, "history"))


def read_history(file: Path, tables: Tables) -> Iterator[Note | Skip | Notice]:
    """Yield a note for every version of every memory in mem0's history database.

    The notes have no user or metadata, which only mem0's vector store has.
    """
    if rows(tables, "history"):
        yield Notice(
            "mem0's history does not say whose a memory is, so none of them starts a session. "
            "Import an export of your own memories for that."
        )
    events: dict[str, list[Row]] = defaultdict(list)
    for row in rows(tables, "history"):
        events[as_text(row.get("memory_id"))].append(row)
    for id, changes in events.items():
        # The history also has an event for each update that changed only metadata.
        said = [row for row in changes if row.get("new_memory")]
        pairs = zip([{}, *said], said, strict=False)
        wordings = [row for before, row in pairs if before.get("new_memory") != row["new_memory"]]
        older: list[str] = []
        for row in wordings:
            name, fields = _name(id, id), {"date": _date(said[-1])}
            if row is not wordings[-1]:
                name += f":{as_text(row.get('id'))}"
                fields = {"date": _date(row), "status": "deprecated"}
            elif changes[-1].get("event") == "DELETE":
                fields["deleted"] = _date(changes[-1]) or True
            path = f"{display_path(file)}#{id}"
            found = record(file.name, path, name, row["new_memory"], fields, replaces=older)
            yield _of_no_known_user(found) if isinstance(found, Note) else found
            older = [name]


def _of_no_known_user(note: Note) -> Note:
    kind = "fact" if note.fields["type"] in _SESSION_START_TYPES else note.fields["type"]
    return replace(note, fields=note.fields | {"type": kind}, lacks_user=True)


def _name(id: object, text: str) -> str:
    """A stable name for a mem0 memory: its UUID, or a hash of its text if the id is no UUID.

    An id such as 1 is not unique across stores.
    """
    return f"mem0:{id if _UUID.fullmatch(as_text(id)) else digest(text)}"


def _date(row: Row) -> object:
    return row.get("updated_at") or row.get("created_at")
