"""Conversation turns from any client, and helpers that read messages and tool calls."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any, Literal, NamedTuple

Kind = Literal["user", "assistant", "tool"]

RAN = "$ "
"""The prefix of a tool turn that ran a command."""
FAILED = "\nfailed: "
"""The separator in a tool turn between the call and the start of its error."""
COMMITTED = "committed "
"""The prefix of a tool turn with the hash and the subject of a commit that git reported."""
REMEMBERED = f"{RAN}carnet remember"
HASHED = "sha256:"
"""The prefix of a working folder of which the client recorded only the path's SHA-256."""

GIT_COMMIT = re.compile(r"(?<![\w-])git (?:-[Cc] \S+ )*commit\b")

_PATH_KEYS = ("file_path", "filePath", "path", "notebook_path", "target_file", "absolute_path")
_TEXT_BLOCKS = ("text", "input_text", "output_text", "Text", None)
_PATCHED = r"(?m)^\*\*\* (?:(?:Update|Add|Delete) File|Move to): (.+)$"


class Turn(NamedTuple):
    kind: Kind
    text: str
    file: str
    locator: str
    """The turn's place in the file: `:LINE`, or `#CONVERSATION` if lines are not meaningful."""
    time: datetime | None = None
    cwd: str = ""
    client: str = ""
    session: str = ""
    """The session's id, which is the same in every copy of the conversation."""
    id: str = ""
    """The client's id for this message, if it has one."""
    remote: str = ""
    """The remote of the working folder's repository, if the client recorded it."""
    details: str = ""
    """Lines like a tool turn's, for what `text` omits of a call. Used only to find its folders."""
    is_delegated: bool = False
    """Whether a subagent of `session` made this turn. It is used only to find its folders."""

    @property
    def seconds(self) -> float | None:
        return self.time.timestamp() if self.time else None


class Rewind(NamedTuple):
    """The user took back the turns of a session in a range of lines and times, ends included.

    Lines alone would not do, since a session can go on in another file or over a truncated one.
    """

    session: str
    first_line: int
    last_line: int
    since: float
    until: float
    is_recorded: bool = True
    """Whether a transcript may still hold the turns, so that they must be kept out from now on."""

    def covers(self, locator: str, seconds: float | None) -> bool:
        """Whether this takes back its session's turn with that locator and time."""
        line = int(locator[1:]) if locator.startswith(":") else 0
        return self.first_line <= line <= self.last_line and (
            seconds is None or self.since <= seconds <= self.until
        )

    def takes_back(self, turn: Turn) -> bool:
        return turn.session == self.session and self.covers(turn.locator, turn.seconds)


class LiftedRewind(NamedTuple):
    """What was reported as a rewind was none, so the turns that it covers count again."""

    rewind: Rewind


class Evidence(NamedTuple):
    """Text that is not stored, such as a tool's output. It can show that a value is secret."""

    text: str
    session: str
    is_credentials: bool = False
    """Whether the text is output of a call like `cat .env`, where any value may be secret."""


def files_and_command(tool: str, arguments: object) -> tuple[list[str], str | None]:
    arguments, tool = unwrapped(arguments), tool.lower()
    if "patch" in tool:
        return [file for text in texts_in(arguments) for file in re.findall(_PATCHED, text)], None
    if not isinstance(arguments, dict):
        return [], None
    files = [file for key in _PATH_KEYS if (file := arguments.get(key)) and isinstance(file, str)]
    command = arguments.get("command") or arguments.get("cmd")
    if isinstance(command, list):
        import shlex

        command = shlex.join(map(str, command))
    return files, command if isinstance(command, str) and not (files and "edit" in tool) else None


def unwrapped(value: object) -> object:
    """Parse a string that holds a JSON object, as some clients send. Return other values as is."""
    if isinstance(value, str) and value.startswith("{"):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def texts_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from texts_in(part)


def texts_of(content: object) -> list[str]:
    """The texts of a message, which is a string or a list of blocks, without a model's thoughts."""
    if not isinstance(content, list):
        return [string(content)]
    return [
        block if isinstance(block, str) else string(at(block, "text"))
        for block in content
        if at(block, "type") in _TEXT_BLOCKS and not at(block, "thought")
    ]


def at(value: Any, *names: str) -> Any:
    """The value under these nested keys, or None."""
    for name in names:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def string(value: object) -> str:
    return value if isinstance(value, str) else ""


def listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
