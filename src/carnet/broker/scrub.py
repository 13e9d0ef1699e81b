"""Removing a secret from what a server sends back, however the server has encoded it.

Bytes are spelled here as the Latin-1 characters of the same numbers. So one pattern finds both the
bytes themselves and the garbled text of a server that took them for Latin-1.
"""

import base64
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from html.entities import codepoint2name
from itertools import groupby
from typing import Any

from carnet.broker.targets import credentials_in

MARK = b"[secret]"

# Wrapped lines, escaped or not, and the zero bytes of UTF-16.
_GAP = rb"(?:[\r\n\0]|\\[rn]){0,3}"
_SHORTEST_FRAGMENT = 5
# A shorter password inside a secret is too likely to be a common word.
_SHORTEST_PASSWORD = 6
_END_CHARS = 64
_MOST_BYTES_FOR_ONE = 32
_LOST = "\ufffd"
# A response need not name its charset, and may name the wrong one.
_CHARSETS = (
    *("utf-8", "utf-16-le", "utf-16-be", "latin-1", "iso8859-2", "iso8859-15", "koi8-r"),
    *(f"cp{page}" for page in (437, 850, 866, 874, 932, 949, 950, *range(1250, 1259))),
    *("mac-roman", "gb18030", "euc-jp"),
)
# Browsers read the five bytes that Windows-1252 leaves out as the controls of the same numbers.
_AS_BROWSERS_READ = {
    byte: bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(0x80, 0xA0)
}


def scrub(data: bytes, *secrets: str) -> bytes:
    for secret in _with_their_parts(secrets):
        data = _pattern(secret).sub(MARK, data)
    return data


@lru_cache(maxsize=32)
def _with_their_parts(secrets: tuple[str, ...]) -> list[str]:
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
def _pattern(secret: str) -> re.Pattern[bytes]:
    forms = {secret}
    # A long stretch of ASCII is alike in every charset, and slow to compile once for each.
    for part in re.split(r"([ -~]{40,})", secret):
        if part == secret or len(part) >= _SHORTEST_FRAGMENT:
            forms |= {part} if part.isascii() else _transcoded(part) | _damaged(part)
    for data in {secret.encode(), _spelled(secret.encode()).encode(), *_in(["latin-1"], secret)}:
        forms |= _wrapped(data)
    # Forms that start alike share the test of their first character, which is most of the search.
    branches = []
    for first, alike in groupby(sorted(forms), key=lambda form: form[0]):
        rests = (_rest(form[1:]) for form in sorted(alike, key=len, reverse=True))
        branches.append(b"%b(?:%b)" % (_character(first), b"|".join(rests)))
    return re.compile(b"|".join(branches))


def _rest(form: str) -> bytes:
    """A pattern for `form`. A long one matches by its ends: a whole token compiles for seconds."""
    if (middle := len(form) - 2 * _END_CHARS) > 0:
        between = rb"(?s:.{%d,%d}?)" % (middle, middle * _MOST_BYTES_FOR_ONE)
        return _rest(form[:_END_CHARS]) + between + _rest(form[-_END_CHARS:])
    return b"".join(_GAP + _character(character) for character in form)


def _spelled(data: bytes) -> str:
    return data.decode("latin-1")


def _in(charsets: Iterable[str], text: str) -> set[bytes]:
    """The text's bytes in each of the charsets that can hold it."""
    found = set()
    for charset in charsets:
        with suppress(UnicodeEncodeError):
            found.add(text.encode(charset))
    return found


def _transcoded(secret: str) -> set[str]:
    """The secret normalised, encoded in other charsets, or sent as UTF-8 and misread."""
    raw = secret.encode()
    normal = {secret, unicodedata.normalize("NFC", secret), unicodedata.normalize("NFD", secret)}
    written = {_spelled(data).replace("\0", "") for data in _in(_CHARSETS, secret)}
    misread = {raw.decode(charset, "replace") for charset in _CHARSETS if "16" not in charset}
    western = {_spelled(raw), _spelled(raw).translate(_AS_BROWSERS_READ)}
    twice = {_spelled(text.encode()) for text in western | normal}
    return normal | written | misread | western | twice


def _damaged(secret: str) -> set[str]:
    """The secret with non-ASCII letters replaced or dropped, if enough is left to reveal it."""
    rest = secret.encode("ascii", "ignore").decode()
    if len(rest) < _SHORTEST_FRAGMENT:
        return set()
    by_letter = (re.sub(beyond, _LOST, secret) for beyond in (r"[^\0-\x7f]", r"[^\0-\xff]"))
    return {rest, secret.encode().decode("ascii", "replace"), *by_letter}


def _wrapped(data: bytes) -> set[str]:
    """The hexadecimal and base64 encodings of `data`."""
    forms = {data.hex(), data.hex().upper()} if len(data) >= _SHORTEST_FRAGMENT else set()
    # Inside longer base64, a secret has one of three spellings, by what comes before it.
    for shift in range(3):
        encoded = base64.b64encode(b"\0" * shift + data).decode()
        fragment = encoded[(0, 2, 3)[shift] : (shift + len(data)) * 4 // 3]
        if len(fragment) >= _SHORTEST_FRAGMENT:
            forms |= {fragment, fragment.translate(str.maketrans("+/", "-_"))}
    return forms


@lru_cache(maxsize=1024)
def _character(character: str) -> bytes:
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
    for data in sorted(_in(["utf-8", "latin-1"], character), key=len, reverse=True):
        ways.append(re.escape(data))
        escapes.append(
            "".join(rf"(?:(?:%(?:25)?|=|\\{{1,2}}x){b:02x}|\\{{1,2}}{b:03o})" for b in data)
        )
    ways.append(rb"(?=[%%=&\\])(?i:%b)" % "|".join(escapes).encode())
    if not character.isalnum():
        ways.append(rb"\\{1,3}" + re.escape(character.encode()))
    if character == " ":
        ways.append(rb"\+")
    if character == _LOST:
        ways.append(_character("?"))
    return b"(?:%b)" % b"|".join(ways)
