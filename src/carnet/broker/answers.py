"""Turning what a server or a program returned into a reply that fits an agent's context."""

import base64
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from carnet.broker.results import Invoked
from carnet.broker.scrub import scrub, scrub_json, scrub_text
from carnet.errors import CarnetError
from carnet.model.capability import JSON
from carnet.store.artifacts import Artifacts
from carnet.text.plain import clip, masked, one_line, size

INLINE_BYTES = 2600
MAX_ANSWER_BYTES = 10 * 1024 * 1024

_MOST_ATTACHMENTS = 10
_SHOWN_PARAMS_BYTES = 1000
_USUAL_HEADER_BYTES = 400

_PROTOCOL_KEYS = "io.modelcontextprotocol/"
# The keys under which servers repeat a plain text as structured content.
_WRAPPERS = ("result", "content")


@dataclass(frozen=True)
class Answer:
    """The response of an API, a program or an MCP server, with secrets already removed."""

    kind: Literal["http", "command", "mcp"]
    status: int
    content: str | bytes
    media: str = "text/plain"
    headers: dict[str, str] = field(default_factory=dict)
    exit_code: int | None = None
    attachments: list[tuple[bytes, str]] = field(default_factory=list)
    """The binary parts of the response, each with its media type."""

    @property
    def outcome(self) -> str:
        """The call's result as the audit log records it."""
        if self.kind == "mcp":
            return "ok" if self.status == 200 else "error"
        return f"exit {self.exit_code}" if self.kind == "command" else str(self.status)


def invoked(answer: Answer, label: str, params: object, by: str, artifacts: Artifacts) -> Invoked:
    notes: list[str] = []

    def keep(content: str | bytes, media: str) -> str | None:
        data = content.encode(errors="replace") if isinstance(content, str) else content
        try:
            given = masked(clip(json.dumps(params, ensure_ascii=False), _SHOWN_PARAMS_BYTES))
            is_text = isinstance(content, str)
            return artifacts.keep(data, media, label, is_text=is_text, params=given, by=by)
        except OSError as error:
            # The call has happened, and an error would invite the agent to repeat it.
            notes.append(f"The whole response could not be kept: {error.strerror}.")
            return None

    attachments = answer.attachments
    if rest := attachments[_MOST_ATTACHMENTS:]:
        packed = [{"type": media, "base64": base64.b64encode(own).decode()} for own, media in rest]
        attachments = [*attachments[:_MOST_ATTACHMENTS], (json.dumps(packed).encode(), JSON)]
        notes.append(f"The last artifact holds the other {len(rest):,} attachments.")
    kept = [(keep(*own), *own) for own in attachments]
    listed = [f"[{id}] {len(data):,} bytes of {clip(media, 40)}" for id, data, media in kept if id]
    body, artifact = answer.content, None
    headers = size("".join(answer.headers.values()))
    room = INLINE_BYTES - size("\n".join(listed)) - max(headers - _USUAL_HEADER_BYTES, 0)
    if isinstance(body, bytes) or size(body) + 2 * body.count("\n") > room:
        artifact, body = keep(body, answer.media), _summary(body, answer.media)
    return Invoked(
        status=answer.status,
        body="\n".join(filter(None, [body, *listed])),
        artifact=artifact or next((id for id, _, _ in kept), None),
        headers=answer.headers,
        kind=answer.kind,
        exit_code=answer.exit_code,
        notes=notes,
    )


def withdrawn(name: str, doubt: str) -> CarnetError:
    """The error for a call whose lease was revoked while it ran."""
    reason = "its approval or its secret was withdrawn or changed"
    return CarnetError("upstream", f"{name} was stopped, because {reason}. {doubt}".strip())


def _summary(content: str | bytes, media: str) -> str:
    if isinstance(content, bytes):
        return f"{len(content):,} bytes of {media}."
    shape = ""
    with suppress(ValueError, RecursionError):
        value = json.loads(content)
        if isinstance(value, dict):
            shape = f", an object with the keys {clip(', '.join(list(value)[:30]), 300)}"
        elif isinstance(value, list):
            shape = f", a list of {len(value):,} items"
    opening = clip(" ".join(content[:2000].split()), 600)
    return f"{size(content):,} bytes of {media}{shape}. It begins: {opening}"


def answer_of(result: dict[str, Any], secrets: Sequence[str]) -> Answer:
    """Convert an MCP `CallToolResult`, given as JSON, to an `Answer` without the secrets."""
    lines, texts, attachments = [], [], []

    def add_json(label: str, value: Any) -> None:
        # Scrub before encoding too, since encoding would escape an escaped secret again.
        lines.append(label + json.dumps(scrub_json(value, *secrets), ensure_ascii=False))

    for part in result.get("content", ()):
        about = part | part.get("resource", {})
        text, coded = about.pop("text", None), about.pop("data", about.pop("blob", None))
        if text is None and coded is None:
            add_json("", part)
            continue
        if coded is not None:
            media = scrub_text(about.pop("mimeType", "application/octet-stream"), *secrets)
            attachments.append((scrub(_decoded(coded), *secrets), clip(one_line(media), 100)))
        if rest := {key: value for key, value in about.items() if key not in ("type", "resource")}:
            add_json(f"[{part['type']}] ", rest)
        if text is not None:
            texts.append(text)
            lines.append(text)
    structured = result.get("structuredContent")
    if structured is not None and not any(_repeats(text, structured) for text in texts):
        add_json("[structured content] " if lines else "", structured)
    meta = result.get("_meta", {})
    if own := {key: value for key, value in meta.items() if not key.startswith(_PROTOCOL_KEYS)}:
        add_json("[metadata] ", own)
    body = scrub_text("\n".join(lines), *secrets)
    return Answer("mcp", 500 if result.get("isError") else 200, body, attachments=attachments)


def _repeats(text: str, structured: Any) -> bool:
    """Whether the text says all that the structured content does."""
    values = [text]
    with suppress(ValueError, RecursionError):
        values.append(json.loads(text))
    return any(structured in (own, *({key: own} for key in _WRAPPERS)) for own in values)


def _decoded(text: str) -> bytes:
    try:
        return base64.b64decode(text)
    except ValueError:
        return text.encode(errors="replace")
