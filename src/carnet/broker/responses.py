"""The response of a server or a program: removing secrets from it, and fitting it to a reply.

Secrets are found however the server has encoded them. The patterns spell each byte as the Latin-1
character of the same number, so one pattern finds both the bytes themselves and the garbled text of
a server that took them for Latin-1.
"""

import base64
import json
import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from html.entities import codepoint2name
from itertools import groupby
from typing import Any, Literal

from carnet.broker.results import Invoked
from carnet.broker.targets import credentials_in
from carnet.errors import CarnetError
from carnet.model.capability import JSON
from carnet.store.artifacts import Artifacts
from carnet.text.plain import clip, masked, one_line, size

INLINE_BYTES = 2600
MAX_RESPONSE_BYTES = 10 * 1024 * 1024

_MAX_ATTACHMENTS = 10
_SHOWN_PARAMS_BYTES = 1000
_USUAL_HEADER_BYTES = 400

_PROTOCOL_KEYS = "io.modelcontextprotocol/"
# The keys under which MCP servers repeat a plain text result as structured content.
_WRAPPERS = ("result", "content")

REDACTED = b"[secret]"

# What may come between a secret's characters: line breaks, escaped or not, and UTF-16's zero bytes.
_GAP = rb"(?:[\r\n\0]|\\[rn]){0,3}"
_SHORTEST_FRAGMENT = 5
# A shorter password inside a secret is too likely to be a common word.
_SHORTEST_PASSWORD = 6
_END_CHARS = 64
_MAX_BYTES_PER_CHARACTER = 32
_REPLACEMENT_CHARACTER = "\ufffd"
# A response need not name its charset, and may name the wrong one.
_CHARSETS = (
    *("utf-8", "utf-16-le", "utf-16-be", "latin-1", "iso8859-2", "iso8859-15", "koi8-r"),
    *(f"cp{page}" for page in (437, 850, 866, 874, 932, 949, 950, *range(1250, 1259))),
    *("mac-roman", "gb18030", "euc-jp"),
)
# Browsers read the five bytes that Windows-1252 leaves out as the controls of the same numbers.
_WINDOWS_1252 = {
    byte: bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(0x80, 0xA0)
}


@dataclass(frozen=True)
class Response:
    """The response of an API, a program or an MCP server, with secrets already removed."""

    kind: Literal["http", "command", "mcp"]
    status: int
    content: str | bytes
    media: str = "text/plain"
    headers: dict[str, str] = field(default_factory=dict)
    exit_code: int | None = None
    attachments: list[tuple[bytes, str]] = field(default_factory=list)
    """The binary parts of the response, each with its media type."""
    wait: float | None = None
    """The seconds to wait before a retry, if the server refused the request with `Retry-After`."""
    missing_scopes: tuple[str, ...] | None = None
    """The OAuth scopes that the server asked for, if it refused the request for lack of a scope."""
    notes: tuple[str, ...] = ()
    """Carnet's own advice to the caller."""

    @property
    def outcome(self) -> str:
        """The call's result as the audit log records it."""
        if self.kind == "mcp":
            return "ok" if self.status == 200 else "error"
        return f"exit {self.exit_code}" if self.kind == "command" else str(self.status)


def to_result(
    answer: Response, label: str, params: object, by: str, artifacts: Artifacts
) -> Invoked:
    """Convert a server's or a program's response to the result of `invoke`.

    Attachments and a long or binary body are saved as artifacts: files that can be read later.
    """
    notes = list(answer.notes)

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
    if rest := attachments[_MAX_ATTACHMENTS:]:
        packed = [{"type": media, "base64": base64.b64encode(own).decode()} for own, media in rest]
        attachments = [*attachments[:_MAX_ATTACHMENTS], (json.dumps(packed).encode(), JSON)]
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


def revoked_error(name: str, doubt: str) -> CarnetError:
    """The error for a call stopped because its approval or secret was revoked or changed."""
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


def from_tool_result(result: dict[str, Any], secrets: Sequence[str]) -> Response:
    """Convert an MCP `CallToolResult`, given as JSON, to a `Response` without the secrets."""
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
            attachments.append((scrub(_decode_base64(coded), *secrets), clip(one_line(media), 100)))
        if rest := {key: value for key, value in about.items() if key not in ("type", "resource")}:
            add_json(f"[{part['type']}] ", rest)
        if text is not None:
            texts.append(text)
            lines.append(text)
    structured = result.get("structuredContent")
    if structured is not None and not any(
        _duplicates_structured(text, structured) for text in texts
    ):
        add_json("[structured content] " if lines else "", structured)
    meta = result.get("_meta", {})
    if own := {key: value for key, value in meta.items() if not key.startswith(_PROTOCOL_KEYS)}:
        add_json("[metadata] ", own)
    body = scrub_text("\n".join(lines), *secrets)
    return Response("mcp", 500 if result.get("isError") else 200, body, attachments=attachments)


def _duplicates_structured(text: str, structured: Any) -> bool:
    """Whether an MCP result's structured content only repeats `text`, one of its text parts."""
    values = [text]
    with suppress(ValueError, RecursionError):
        values.append(json.loads(text))
    return any(structured in (own, *({key: own} for key in _WRAPPERS)) for own in values)


def _decode_base64(text: str) -> bytes:
    try:
        return base64.b64decode(text)
    except ValueError:
        return text.encode(errors="replace")


def scrub(data: bytes, *secrets: str) -> bytes:
    """Replace every occurrence of the secrets in `data`, in any known encoding, with `[secret]`."""
    for secret in _with_embedded_passwords(secrets):
        data = _secret_pattern(secret).sub(REDACTED, data)
    return data


@lru_cache(maxsize=32)
def _with_embedded_passwords(secrets: tuple[str, ...]) -> list[str]:
    """The secrets and the passwords inside them, longest first since one may contain another."""
    parts = {part for own in secrets for part in credentials_in(own)}
    parts = {part for part in parts if len(part) >= _SHORTEST_PASSWORD}
    return sorted({*filter(None, secrets), *parts}, key=len, reverse=True)


def scrub_text(text: str, *secrets: str) -> str:
    return scrub(text.encode(errors="replace"), *secrets).decode(errors="replace")


def scrub_json(value: Any, *secrets: str) -> Any:
    if isinstance(value, dict):
        return {scrub_json(k, *secrets): scrub_json(part, *secrets) for k, part in value.items()}
    if isinstance(value, list):
        return [scrub_json(part, *secrets) for part in value]
    return scrub_text(value, *secrets) if isinstance(value, str) else value


@lru_cache(maxsize=32)
def _secret_pattern(secret: str) -> re.Pattern[bytes]:
    forms = {secret}
    # A long stretch of ASCII is alike in every charset, and slow to compile once for each.
    for part in re.split(r"([ -~]{40,})", secret):
        if part == secret or len(part) >= _SHORTEST_FRAGMENT:
            forms |= {part} if part.isascii() else _transcoded(part) | _lossy_forms(part)
    for data in {
        secret.encode(),
        _as_latin1(secret.encode()).encode(),
        *_encodings(["latin-1"], secret),
    }:
        forms |= _hex_and_base64(data)
    # Forms that start alike share the test of their first character, which is most of the search.
    branches = []
    for first, alike in groupby(sorted(forms), key=lambda form: form[0]):
        rests = (_tail_pattern(form[1:]) for form in sorted(alike, key=len, reverse=True))
        branches.append(b"%b(?:%b)" % (_character_pattern(first), b"|".join(rests)))
    return re.compile(b"|".join(branches))


def _tail_pattern(form: str) -> bytes:
    """A regex for one encoded form of a secret, allowing escapes and line breaks inside it.

    A long form is matched only by its two ends, since a whole token takes seconds to compile.
    """
    if (middle := len(form) - 2 * _END_CHARS) > 0:
        between = rb"(?s:.{%d,%d}?)" % (middle, middle * _MAX_BYTES_PER_CHARACTER)
        return _tail_pattern(form[:_END_CHARS]) + between + _tail_pattern(form[-_END_CHARS:])
    return b"".join(_GAP + _character_pattern(character) for character in form)


def _as_latin1(data: bytes) -> str:
    return data.decode("latin-1")


def _encodings(charsets: Iterable[str], text: str) -> set[bytes]:
    """The text encoded in each of the charsets that can represent it."""
    found = set()
    for charset in charsets:
        with suppress(UnicodeEncodeError):
            found.add(text.encode(charset))
    return found


def _transcoded(secret: str) -> set[str]:
    """A secret's forms when Unicode-normalised, put in another charset, or misdecoded."""
    raw = secret.encode()
    normal = {secret, unicodedata.normalize("NFC", secret), unicodedata.normalize("NFD", secret)}
    written = {_as_latin1(data).replace("\0", "") for data in _encodings(_CHARSETS, secret)}
    misread = {raw.decode(charset, "replace") for charset in _CHARSETS if "16" not in charset}
    western = {_as_latin1(raw), _as_latin1(raw).translate(_WINDOWS_1252)}
    twice = {_as_latin1(text.encode()) for text in western | normal}
    return normal | written | misread | western | twice


def _lossy_forms(secret: str) -> set[str]:
    """The forms that a secret takes when its non-ASCII letters are replaced or dropped.

    There are none if too little of the secret is left to reveal it.
    """
    rest = secret.encode("ascii", "ignore").decode()
    if len(rest) < _SHORTEST_FRAGMENT:
        return set()
    by_letter = (
        re.sub(beyond, _REPLACEMENT_CHARACTER, secret) for beyond in (r"[^\0-\x7f]", r"[^\0-\xff]")
    )
    return {rest, secret.encode().decode("ascii", "replace"), *by_letter}


def _hex_and_base64(data: bytes) -> set[str]:
    """The hexadecimal and base64 encodings of `data`."""
    forms = {data.hex(), data.hex().upper()} if len(data) >= _SHORTEST_FRAGMENT else set()
    # Inside longer base64, a secret has one of three spellings, depending on its offset.
    for shift in range(3):
        encoded = base64.b64encode(b"\0" * shift + data).decode()
        fragment = encoded[(0, 2, 3)[shift] : (shift + len(data)) * 4 // 3]
        if len(fragment) >= _SHORTEST_FRAGMENT:
            forms |= {fragment, fragment.translate(str.maketrans("+/", "-_"))}
    return forms


@lru_cache(maxsize=1024)
def _character_pattern(character: str) -> bytes:
    """A pattern for a character, plain or escaped up to twice for URLs, JSON, HTML or literals."""
    code = ord(character)
    units = character.encode("utf-16-be").hex(" ", 2).split()
    name = "apos" if character == "'" else codepoint2name.get(code)
    escapes = [
        "".join(rf"(?:\\{{1,2}}|%)u{unit}" for unit in units),
        f"&(?:amp;)?(?:#0{{0,3}}{code}|#x0{{0,3}}{code:x}{f'|{name}' if name else ''});",
    ]
    if code > 0x7F:
        escapes.append(rf"\\{{1,2}}u(?:{code:08x}|\{{0{{0,3}}{code:x}\}})")
    if 0x7F < code <= 0xFF:
        # How Python writes a byte that it could not decode.
        escapes.append(rf"\\{{1,2}}udc{code:02x}")
    ways = []
    for data in sorted(_encodings(["utf-8", "latin-1"], character), key=len, reverse=True):
        ways.append(re.escape(data))
        escapes.append(
            "".join(rf"(?:(?:%(?:25)?|=|\\{{1,2}}x){b:02x}|\\{{1,2}}{b:03o})" for b in data)
        )
    ways.append(rb"(?=[%%=&\\])(?i:%b)" % "|".join(escapes).encode())
    if not character.isalnum():
        ways.append(rb"\\{1,3}" + re.escape(character.encode()))
    if character == " ":
        ways.append(rb"\+")
    if character == _REPLACEMENT_CHARACTER:
        ways.append(_character_pattern("?"))
    return b"(?:%b)" % b"|".join(ways)
