"""A marked block that Carnet keeps in someone else's Markdown file, such as AGENTS.md."""

import re
from typing import NamedTuple

from carnet.errors import CarnetError


class Markers(NamedTuple):
    begin: str
    end: str


CONTEXT_MARKERS = Markers("<!-- carnet:begin -->", "<!-- carnet:end -->")
"""The markers of the block that `context --write` keeps."""


def escaped(text: str) -> str:
    """Return a text that can neither end a block nor have a client include a file by `@path`."""
    return re.sub(r"(?<!\S)@(?=\S)", r"\\@", text.replace("<!--", "<! --"))


def unescaped(text: str) -> str:
    return re.sub(r"(?<!\S)\\@", "@", text.replace("<! --", "<!--"))


def split(text: str, markers: Markers) -> tuple[str, str | None, str]:
    """Return the text before, inside and after a block. Without a block, the inside is None."""
    before, found, rest = text.partition(markers.begin)
    inside, ended, after = rest.partition(markers.end)
    return (before, inside, after) if found and ended else (text, None, "")


def with_block(text: str, markers: Markers, inside: str | None, name: str) -> str:
    """Return the text of the file `name` with its block replaced, appended, or for None removed.

    All other text is left as it is, and the block gets the file's line endings.
    """
    if re.findall("|".join(map(re.escape, markers)), text) not in ([], list(markers)):
        raise CarnetError(
            "invalid",
            f"{name} must hold {markers.begin} and then {markers.end}, once each or not at all.",
        )
    newline = "\r\n" if "\r\n" in text else "\n"
    before, old, after = split(text, markers)
    if inside is None:
        # Take back the line breaks that came with the block.
        is_apart = old is not None and (not before or before.endswith(newline * 2))
        return (
            before.removesuffix(newline) + after.removeprefix(newline)
            if is_apart
            else before + after
        )
    block = "\n".join(filter(None, [markers.begin, inside, markers.end])).replace("\n", newline)
    if old is not None:
        return before + block + after
    gap = newline * (2 - text.endswith("\n")) if text.strip() else ""
    return text + gap + block + newline
