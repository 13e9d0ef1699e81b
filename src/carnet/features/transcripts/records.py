"""Cutting a stream into JSON records."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from carnet.domain.structured import load_json

MAX_RECORD_CHARS = 32_000_000

_TO_BRACE = re.compile(r'(?>[^"{}]++|"(?>[^"\\]++|\\.)*+")*+([{}"]|\Z)', re.DOTALL)


def lines(chunks: Iterable[bytes]) -> Iterator[tuple[bytes, int]]:
    """Each with its length in the stream. One over the cap is cut short, and stays over it."""
    held: list[bytes] = []
    length = 0
    for chunk in chunks:
        start = 0
        while (end := chunk.find(b"\n", start)) >= 0:
            if length:
                yield b"".join([*held, chunk[start:end]]), length + end + 1 - start
                held, length = [], 0
            else:
                yield chunk[start:end], end + 1 - start
            start = end + 1
        if length <= MAX_RECORD_CHARS and start < len(chunk):
            held.append(chunk[start:])
        length += len(chunk) - start
    if length:
        yield b"".join(held), length


def objects(chunks: Iterable[str]) -> Iterator[str]:
    """The objects of a JSON array. Found by their braces, so a faulty one spoils no other."""
    depth, held, carried = 0, "", ""
    for chunk in chunks:
        text, start, carried = carried + chunk, len(carried), ""
        for found in _TO_BRACE.finditer(text):
            if found[1] == '"':
                # The string goes on in the next chunk, perhaps in the middle of an escape.
                carried = '"' + "\\" * ((len(text) - len(text.rstrip("\\"))) % 2)
                break
            if found[1] == "{":
                start, depth = start if depth else found.start(1), depth + 1
            elif found[1] == "}" and depth:
                depth -= 1
                if not depth:
                    yield held + text[start : found.end()]
                    held = ""
        held += text[start:] if depth and len(held) <= MAX_RECORD_CHARS else ""
    if depth:
        yield held


def parsed(record: str) -> dict[str, Any] | str:
    """The object, or why there is none."""
    if len(record) > MAX_RECORD_CHARS:
        return f"It is over the limit of {MAX_RECORD_CHARS:,} characters."
    try:
        value = load_json(record)
    except ValueError as error:
        return f"It is not one whole JSON object: {error}."
    return value if isinstance(value, dict) else "It is not one whole JSON object."
