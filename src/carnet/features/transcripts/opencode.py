"""opencode's database. It holds credentials too, and only its conversations' tables are read."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from carnet.domain.results import Remark
from carnet.domain.turns import Evidence, Turn
from carnet.features.transcripts.reading import Bookmark, Reading
from carnet.features.transcripts.records import at, parsed

# A message's parts are written a moment after it. What is read twice is kept once.
_OVERLAP_MILLISECONDS = 60_000
_ABANDONED_MILLISECONDS = 3_600_000
_MESSAGES = (
    "SELECT message.id, session.id, directory, message.time_created, message.time_updated, data,"
    " parent_id"
    " FROM message JOIN session ON session.id = session_id"
    " WHERE message.time_updated >= ?"
    " ORDER BY session.id, message.time_created, message.id"
)


def read_opencode(
    file: str, bookmark: Bookmark, *, evidence: bool = False
) -> Iterator[Turn | Evidence | Remark]:
    """The bookmark's offset is the time of the latest change that was read."""
    try:
        with closing(sqlite3.connect(f"{Path(file).as_uri()}?mode=ro", uri=True)) as database:
            yield from _turns(file, database, bookmark, evidence)
    except sqlite3.Error as error:
        yield Remark(path=file, reason=f"It cannot be read as opencode's database: {error}.")


def _turns(
    file: str, database: sqlite3.Connection, bookmark: Bookmark, evidence: bool
) -> Iterator[Turn | Evidence | Remark]:
    latest = bookmark.offset
    rows = database.execute(_MESSAGES, (latest - _OVERLAP_MILLISECONDS,))
    for id, session, cwd, created, updated, data, parent in rows:
        if isinstance(message := parsed(str(data)), str):
            yield Remark(path=f"{file}#{session}", reason=message)
            continue
        role, updated = message.get("role"), updated if isinstance(updated, int) else 0
        is_recent = time.time() * 1000 - updated < _ABANDONED_MILLISECONDS
        is_under_way = at(message, "time", "created") and not at(message, "time", "completed")
        if role != "user" and (message.get("summary") is True or (is_under_way and is_recent)):
            continue
        latest = max(latest, updated)
        reading = Reading(file, Bookmark(delegated=parent is not None), evidence=evidence)
        reading.in_session(f"opencode session {parent or session}", cwd)
        reading.at_row("opencode", created, id)
        reading.locator = f"#{session}"
        for (text,) in database.execute(
            "SELECT data FROM part WHERE message_id = ? ORDER BY id", (id,)
        ):
            if isinstance(part := parsed(str(text)), str):
                yield Remark(path=f"{file}#{session}", reason=part)
            else:
                _read_part(part, role == "user", reading)
                yield from reading.found_in(part)
    bookmark.offset = latest


def _read_part(part: dict[str, Any], is_user_s: bool, reading: Reading) -> None:
    if part.get("type") == "text" and not (part.get("synthetic") or part.get("ignored")):
        (reading.user if is_user_s else reading.assistant)(part.get("text"))
    elif part.get("type") == "tool":
        id, state = part.get("callID"), part.get("state")
        reading.call(id, part.get("tool"), at(state, "input"))
        reading.output(id, at(state, "output"))
        if at(state, "status") == "error" or at(state, "metadata", "exit"):
            reading.failure(id, at(state, "error") or at(state, "output"))
