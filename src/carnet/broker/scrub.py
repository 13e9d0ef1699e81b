"""Removing a secret from what a server sends back, however the server has encoded it."""

import base64
import html
import re
from functools import lru_cache

MARK = b"[secret]"

# Wrapped lines, escaped or not, and the zero bytes of UTF-16.
_GAP = rb"(?:[\r\n\0]|\\[rn]){0,3}"
_SHORTEST_FRAGMENT = 5


def scrub(data: bytes, secret: str) -> bytes:
    return _pattern(secret).sub(MARK, data) if secret else data


def scrub_text(text: str, secret: str) -> str:
    return scrub(text.encode(errors="replace"), secret).decode(errors="replace")


@lru_cache(maxsize=32)
def _pattern(secret: str) -> re.Pattern[bytes]:
    raw = secret.encode()
    forms = {secret, raw.hex(), raw.hex().upper()} if len(raw) >= _SHORTEST_FRAGMENT else {secret}
    # Inside longer base64, a secret has one of three spellings, by what comes before it.
    for shift in range(3):
        encoded = base64.b64encode(b"\0" * shift + raw).decode()
        fragment = encoded[(0, 2, 3)[shift] : (shift + len(raw)) * 4 // 3]
        if len(fragment) >= _SHORTEST_FRAGMENT:
            forms |= {fragment, fragment.translate(str.maketrans("+/", "-_"))}
    spellings = (_GAP.join(map(_character, form)) for form in sorted(forms, key=len, reverse=True))
    return re.compile(b"|".join(spellings))


@lru_cache(maxsize=256)
def _character(character: str) -> bytes:
    """A character as itself, or escaped once or twice for a URL, JSON or HTML."""
    data, code = character.encode(), ord(character)
    units = character.encode("utf-16-be").hex(" ", 2).split()
    escapes = [
        "".join(f"%(?:25)?{byte:02x}" for byte in data),
        "".join(rf"\\{{1,2}}u{unit}" for unit in units),
        f"&#(?:0{{0,3}}{code}|x0{{0,3}}{code:x});",
    ]
    ways = [re.escape(data), b"(?i:%b)" % "|".join(escapes).encode()]
    if not character.isalnum():
        ways += [rb"\\{1,3}" + re.escape(data), re.escape(html.escape(character).encode())]
    if character == " ":
        ways.append(rb"\+")
    return b"(?:%b)" % b"|".join(dict.fromkeys(ways))
