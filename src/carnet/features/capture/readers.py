"""The user's turns in each client's transcripts."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from carnet.domain.memory import time_of
from carnet.domain.results import Remark
from carnet.features.capture.own_words import own_lines, own_words
from carnet.features.capture.records import at, lines, objects, parsed, string

_NOT_TYPED = ("isSidechain", "isMeta", "isCompactSummary", "toolUseResult")
_SPEAKER = re.compile(
    r"[#* ]*(?:(?P<user>user|human|me|you)|assistant|ai|chatgpt|claude|codex|system|tool)"
    r"(?: said)?\**(?::\**\s*|\s*$)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Turn:
    text: str
    source: str
    time: datetime | None = None
    cwd: str = ""


def read_transcript(name: str, chunks: Iterable[str]) -> Iterator[Turn | Remark]:
    """Claude Code's rows and Codex's, which have no type in common."""
    cwd, previous, delegated = "", "", False
    for number, line in enumerate(lines(chunks), 1):
        if not line.strip():
            continue
        if isinstance(row := parsed(line), str):
            yield Remark(path=f"{name}:{number}", reason=row)
            continue
        cwd = string(row.get("cwd") or at(row, "payload", "cwd")) or cwd
        # In a subagent's rollout the "user" is another agent.
        delegated = delegated or bool(at(row, "payload", "source", "subagent"))
        text = "" if delegated else _spoken(_user_content(row))
        # Codex records a message twice, as an item and as an event.
        if text and text != previous:
            previous = text
            yield Turn(text, f"{name}:{number}", _time(row.get("timestamp")), cwd)


def read_export(name: str, chunks: Iterable[str]) -> Iterator[Turn | Remark]:
    for number, record in enumerate(objects(chunks), 1):
        talk = parsed(record)
        if isinstance(talk, str) or not isinstance(talk.get("mapping"), dict):
            reason = talk if isinstance(talk, str) else "It is not a ChatGPT conversation."
            yield Remark(path=f"{name}#{number}", reason=reason)
            continue
        source = f"{name}#{string(talk.get('id') or talk.get('conversation_id')) or number}"
        for message in _last_branch(talk):
            if (
                at(message, "author", "role") == "user"
                and at(message, "content", "content_type") in ("text", "multimodal_text")
                and not at(message, "metadata", "is_visually_hidden_from_conversation")
                and (text := _spoken(at(message, "content", "parts")))
            ):
                time = _time(message.get("create_time") or talk.get("create_time"))
                yield Turn(text, source, time)


def read_text(name: str, chunks: Iterable[str]) -> Iterator[Turn | Remark]:
    for number, line in own_lines(_user_lines(chunks)):
        if re.search("[\0\ud800-\udfff]", line):
            yield Remark(path=f"{name}:{number}", reason="It is not UTF-8. Save it as UTF-8.")
        else:
            yield Turn(line, f"{name}:{number}")


def _user_lines(chunks: Iterable[str]) -> Iterator[tuple[int, str]]:
    """All is the user's, but for what follows another speaker's label."""
    speaking, in_code = True, False
    for number, line in enumerate(lines(chunks), 1):
        in_code ^= line.lstrip().startswith(("```", "~~~"))
        # A label in a code block belongs to a sample.
        if not in_code and (label := _SPEAKER.match(line)):
            speaking, line = bool(label["user"]), line[label.end() :]
            yield number, ""
        yield number, line if speaking else ""


def _user_content(row: dict[str, Any]) -> object:
    match row:
        case {"type": "user", "message": {"role": "user", "content": content}}:
            return None if any(map(row.get, _NOT_TYPED)) else content
        case (
            {"type": "response_item", "payload": {"role": "user", "content": content}}
            | {"type": "event_msg", "payload": {"type": "user_message", "message": content}}
            | {
                "type": "event_msg",
                "payload": {"item": {"type": "UserMessage", "content": content}},
            }
        ):
            return content
    return None


def _spoken(content: object) -> str:
    blocks = content if isinstance(content, list) else [content]
    texts = (at(b, "text") if at(b, "type") in ("text", "input_text") else b for b in blocks)
    return "\n".join(filter(None, (own_words(string(text)) for text in texts)))


def _last_branch(talk: dict[str, Any]) -> list[Any]:
    """Without the messages that the user edited away. Taking each node out ends any cycle."""
    messages, id = [], talk.get("current_node") or next(reversed(talk["mapping"]), None)
    while node := talk["mapping"].pop(string(id), None):
        messages.append(at(node, "message"))
        id = at(node, "parent")
    return messages[::-1]


def _time(value: object) -> datetime | None:
    if isinstance(value, int | float):
        with suppress(ValueError, OverflowError, OSError):
            # As seconds, a count of milliseconds would be after the year 5000.
            return datetime.fromtimestamp(value / 1000 if value > 1e11 else value, UTC)
    return time_of(string(value))
