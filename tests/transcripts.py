"""Transcripts in the shape that Claude Code writes."""

import json
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from carnet.clients.transcripts.files import read_file
from carnet.clients.transcripts.reading import Bookmark
from carnet.model.turns import Turn
from helpers import write_lines

_START = datetime.now(UTC) - timedelta(hours=2)
QUESTION = {
    "id": "database",
    "question": "Which database?",
    "options": [{"label": "Postgres (Recommended)", "description": "For many writers"}],
}


class Ran(NamedTuple):
    command: str
    error: str = ""
    output: str = "ok"


class Edited(NamedTuple):
    path: object
    error: str = ""


def row(role, content, **more):
    return {"type": role, "message": {"role": role, "content": content}} | more


def rows_of(turns):
    """Texts are the user's and the assistant's in turn. A call or a dict stands for itself."""
    role = "user"
    for n, turn in enumerate(turns):
        if isinstance(turn, dict):
            yield turn
        elif isinstance(turn, Ran | Edited):
            if isinstance(turn, Ran):
                call, output = {"name": "Bash", "input": {"command": turn.command}}, turn.output
            else:
                call, output = {"name": "Edit", "input": {"file_path": str(turn.path)}}, "ok"
            call["id"] = f"call-{n}"
            yield row("assistant", [{"type": "tool_use"} | call])
            result = {"tool_use_id": call["id"], "content": turn.error or output}
            yield row("user", [{"type": "tool_result", "is_error": bool(turn.error)} | result])
        else:
            yield row(role, turn if role == "user" else [{"type": "text", "text": turn}])
            role = "assistant" if role == "user" else "user"


def transcript(path, *turns, cwd="", at=None):
    """Write one, or add to it. By default it is from two hours ago."""
    path.parent.mkdir(parents=True, exist_ok=True)
    start = at or datetime.now(UTC) - timedelta(hours=2)
    with path.open("a", encoding="utf-8") as file:
        for n, own in enumerate(rows_of(turns)):
            time = (start + timedelta(seconds=n)).isoformat()
            fields = {"sessionId": f"session-{path.stem}-of-a-test", "cwd": str(cwd)}
            file.write(json.dumps(fields | {"timestamp": time} | own) + "\n")
    return path


def said(result):
    return [passage.text for passage in result.passages]


def users_words(path, bookmark=None):
    found = read_file(str(path), bookmark or Bookmark())
    return [turn.text for turn in found if isinstance(turn, Turn) and turn.kind == "user"]


def archived(memory):
    """The text of every turn in the archive, the latest conversation's first."""
    listed = memory.conversations(all_projects=True).conversations
    return [text for own in listed for text in said(memory.conversation(own.id))]


def follow_rows(memory, path, rows):
    """Archive a transcript as it grows by one row at a time. Returns each state of the archive."""
    states = []
    for count in range(len(rows)):
        memory.add_conversations(write_lines(path, rows[: count + 1]))
        states.append(archived(memory))
    return states


def clock(second):
    return (_START + timedelta(seconds=second)).isoformat()


def days_ago(days):
    return datetime.now(UTC) - timedelta(days)
