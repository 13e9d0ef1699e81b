"""Turning all parts of an MCP tool's result into one answer, without the secrets."""

import base64
import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from carnet.domain.text import clip, one_line
from carnet.features.broker.answers import Answer
from carnet.features.broker.scrub import scrub, scrub_json, scrub_text

_PROTOCOL_KEYS = "io.modelcontextprotocol/"
# The keys under which servers repeat a plain text as structured content.
_WRAPPERS = ("result", "content")


def answer_of(result: dict[str, Any], secrets: Sequence[str]) -> Answer:
    """`result` is a `CallToolResult` as JSON."""
    lines, texts, attachments = [], [], []

    def add_json(label: str, value: Any) -> None:
        # Before encoding too, which would escape once more a secret that is escaped already.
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
