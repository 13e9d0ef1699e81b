"""Memory ids: twelve characters of Crockford's base32."""

import hashlib
import os
import re

_ALPHABET = "0123456789abcdefghjkmnpqrstvwxyz"
PATTERN = f"[{_ALPHABET}]{{12}}"
_ID = re.compile(PATTERN)
_MISREAD = str.maketrans("ilo", "110")


def new_id() -> str:
    return _encode(os.urandom(12))


def derived_id(*parts: str) -> str:
    """Return an id hashed from the given strings, so every machine computes the same one."""
    return _encode(hashlib.sha256("\0".join(parts).encode(errors="surrogatepass")).digest())


def is_id(text: str) -> bool:
    return _ID.fullmatch(text) is not None


def typed_id(text: str) -> str:
    """Normalise an id or prefix as a person typed it: in brackets, in capitals, O for zero."""
    return text.strip().strip("[]").lower().translate(_MISREAD)


def _encode(data: bytes) -> str:
    return "".join(_ALPHABET[byte % 32] for byte in data[:12])
