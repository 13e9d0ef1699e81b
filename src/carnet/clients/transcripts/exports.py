"""Whole conversations in JSON: ChatGPT's and Claude's exports, and clients' saved sessions."""

from collections.abc import Iterable, Iterator
from typing import Any

from carnet.clients.registry import all_clients
from carnet.clients.transcripts.reading import Bookmark, Reading, objects, parsed
from carnet.model.results import Remark
from carnet.model.turns import Evidence, Turn, at, listed, string

Talk = dict[str, Any]


def read_export(
    file: str, chunks: Iterable[str], *, evidence: bool = False
) -> Iterator[Turn | Evidence | Remark]:
    for number, record in enumerate(objects(chunks), 1):
        if isinstance(talk := parsed(record), str):
            yield Remark(path=f"{file}#{number}", reason=talk)
            continue
        reading = Reading(file, Bookmark(), evidence=evidence)
        id = next((talk[key] for key in ("id", "conversation_id", "uuid") if key in talk), None)
        reading.in_session(id)
        reading.locator = f"#{string(id)[:80] or number}"
        if isinstance(talk.get("mapping"), dict):
            _chatgpt(talk, reading)
        elif "chat_messages" in talk:
            _claude(talk, reading)
        elif client := next(
            (c for c in all_clients() if c.document_key and c.document_key in talk), None
        ):
            for row in [talk, *listed(talk.get("messages"))]:
                client.read_row(row if isinstance(row, dict) else {}, reading)
        else:
            reason = "It is not a conversation of ChatGPT, Claude or Gemini."
            yield Remark(path=f"{file}#{number}", reason=reason)
        yield from reading.found_in(talk)


def _chatgpt(talk: Talk, reading: Reading) -> None:
    last = talk.get("current_node") or next(reversed(talk["mapping"]), None)
    for node in _branch(dict(talk["mapping"]), last, "parent"):
        message = at(node, "message")
        role, parts = at(message, "author", "role"), at(message, "content", "parts")
        if (
            role in ("user", "assistant")
            and at(message, "content", "content_type") in ("text", "multimodal_text")
            and message.get("recipient") in ("all", None)
            and not at(message, "metadata", "is_visually_hidden_from_conversation")
        ):
            time = message.get("create_time") or talk.get("create_time")
            reading.at_row("chatgpt", time, message.get("id"))
            (reading.user if role == "user" else reading.assistant)(parts)


def _claude(talk: Talk, reading: Reading) -> None:
    messages = [message for message in listed(talk["chat_messages"]) if isinstance(message, dict)]
    by_id = {string(message.get("uuid")): message for message in messages}
    if messages and messages[-1].get("parent_message_uuid"):
        last = talk.get("current_leaf_message_uuid") or messages[-1].get("uuid")
        messages = _branch(by_id, last, "parent_message_uuid")
    for message in messages:
        time = message.get("created_at") or talk.get("created_at")
        reading.at_row("claude", time, message.get("uuid"))
        # Prefer `content`, since `text` includes the model's reasoning.
        content = message.get("content") or message.get("text")
        if message.get("sender") in ("human", "user"):
            reading.user(content)
        elif message.get("sender") == "assistant":
            reading.assistant(content)


def _branch(nodes: dict[str, Any], last: object, parent: str) -> list[Any]:
    """The messages from the root to `last`, without edited-away ones. Popping breaks cycles."""
    found = []
    while node := nodes.pop(string(last), None):
        found.append(node)
        last = at(node, parent)
    return found[::-1]
