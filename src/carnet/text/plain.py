"""Helpers for plain text: decoding, validation, size limits, clipping and hashing."""

import hashlib
import re
import unicodedata
from collections.abc import Sequence

from carnet.errors import CarnetError
from carnet.text.private import without_private

Several = str | Sequence[str] | None
"""The type of an argument that takes one string or several, such as tags or ids."""

MAX_TEXT_BYTES = 64 * 1024
MAX_FILE_BYTES = 10 * 1024 * 1024
MAX_LABEL_CHARS = 500
BYTES_PER_TOKEN = 4

# Escape sequences would drive the reader's terminal; direction overrides would disguise a line.
# Tag characters are invisible to a person who reviews a text, but a model reads them as letters.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\U000e0000-\U000e007f]"
)
# The flags of Britain's countries are spelt with tag characters.
_FLAG = re.compile("(\U0001f3f4\U000e0067\U000e0062[\U000e0061-\U000e007a]{3}\U000e007f)")


def decode(data: bytes) -> str:
    """Decode UTF-8, dropping a BOM and normalising line endings. Raise on other data."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise CarnetError(
            "invalid", f"The text is not UTF-8 (at byte {error.start}). Save it as UTF-8."
        ) from error
    if "\0" in text:
        raise CarnetError("invalid", "The text holds NUL bytes. Save it as plain UTF-8 text.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def checked_text(text: str, what: str = "text", limit: int = MAX_TEXT_BYTES) -> str:
    """Return a caller's text, cleaned as a file's would be, and without its private parts.

    Raise an error if the text is empty or too long.
    """
    data = text[: limit + 1].encode(errors="surrogatepass")
    if len(data) > limit:
        raise CarnetError(
            "too_large",
            f"The {what} is over the limit of {limit:,} bytes. Shorten it or split it up.",
        )
    if not (whole := decode(data).strip()):
        raise CarnetError("invalid", f"The {what} is empty. Give some words.")
    if not (cleaned := without_private(whole).strip()):
        raise CarnetError("invalid", f"All of the {what} is marked <private>, so nothing is left.")
    return cleaned


def checked_label(text: str, what: str) -> str:
    """Validate a short one-line value: a title, tag, key, source or name."""
    label = one_line(checked_text(text, what, MAX_LABEL_CHARS))
    # Imported late, here and below, since a command that the daemon answers screens nothing.
    from carnet.text.secrets import refuse_secret

    refuse_secret(label, what)
    return label


def one_line(text: str) -> str:
    return " ".join(text.split())


def printable(text: str) -> str:
    """Replace control characters other than tab and newline, overrides and tags with `?`."""
    parts = _FLAG.split(text)
    parts[::2] = [_UNPRINTABLE.sub("?", part) for part in parts[::2]]
    return "".join(parts)


def masked(text: str) -> str:
    """Cut a text off at its first secret, so that a message can safely quote it."""
    from carnet.text.secrets import find_secret

    while secret := find_secret(text):
        text = f"{text[: secret.start]}…"
    return text


def folded(text: str) -> str:
    """Normalise a name or key for comparison: case-folded, NFC, and with single spaces."""
    return unicodedata.normalize("NFC", one_line(text).casefold())


def digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=12).hexdigest()


def size(text: str) -> int:
    """A text's length in UTF-8 bytes."""
    return len(text.encode(errors="replace"))


def tokens_in(text: str) -> int:
    return -(-size(text) // BYTES_PER_TOKEN)


def clip(text: str, limit: int) -> str:
    """At most `limit` bytes of the text, cut between words where there are any."""
    if size(text) <= limit:
        return text
    kept = text.encode(errors="replace")[: max(limit - size("…"), 0)].decode(errors="ignore")
    space = kept.rfind(" ")
    return (kept[:space] if space > len(kept) * 0.7 else kept).rstrip() + "…"
