"""The parts of a transcript that are never stored, but can show which values are secret."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from carnet.model.turns import unwrapped

# Skip Claude Code's second copy of an output, encrypted reasoning, images and token counts.
_SKIPPED = frozenset(["toolUseResult", "signature", "encrypted_content", "base64", "usage"])
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")
_LINE_NUMBER = re.compile(r"\n *+\d++(?:→|\t|\| |: )")
_CREDENTIALS = re.compile(
    r"(?<!process)(?<!meta)\.env(?:rc)?\b(?!\.(?:example|sample|template))|printenv|^\$ env\b"
    r"|secret|passw|token(?!i[sz])|credential|pgpass|netrc|(?:_|api.?)key"
    r"|\b(?:op read|pass show|openssl rand)"
)


def readable_texts(value: object) -> Iterator[str]:
    """Every text in a parsed row, whichever client wrote it, except ids and encoded data."""
    # Only containers are queued, since a row has dozens of short fields.
    waiting: list[Iterable[tuple[str, object]]] = [[("", value)]]
    while waiting:
        for name, field in waiting.pop():
            if name in _SKIPPED or not field:
                continue
            if isinstance(field, str):
                if field[0] == "{" and (inner := unwrapped(field)) is not field:
                    waiting.append([(name, inner)])
                elif len(field) < 500 and _is_secret_field(name):
                    yield f'{name[:80]} = "{field}"'
                elif " " in field or "\n" in field or _may_be_setting(field):
                    yield undecorated(field)
            elif isinstance(field, dict):
                waiting.append(field.items())
            elif isinstance(field, list):
                waiting.append([(name, part) for part in field])


def _may_be_setting(word: str) -> bool:
    """Whether text with no space may be an assignment, a URL, an XML element or a .pgpass line."""
    return len(word) < 2000 and ("=" in word or "@" in word or "<" in word or word.count(":") > 3)


def undecorated(output: str) -> str:
    """Remove colour codes and the client's line numbers, which would hide an output's syntax."""
    plain = (_COLOUR.sub("", output) if "\x1b" in output else output).replace("\ufeff", "")
    return _LINE_NUMBER.sub("\n", f"\n{plain}")[1:]


def asks_for_credentials(call: str) -> bool:
    """Whether a command, or the path of a file that is read, is likely to give credentials."""
    return bool(_CREDENTIALS.search(call.lower()))


@lru_cache(maxsize=1024)
def _is_secret_field(name: str) -> bool:
    return bool(re.search(r"pass|pwd|secret|token|key|credential|auth|cookie", name.lower()))
