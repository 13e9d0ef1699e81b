"""The parts of a transcript that are never stored, but can show which values are secret."""

import re
from collections.abc import Iterator
from functools import lru_cache

from carnet.domain.tool_calls import unwrapped

# Claude Code's second copy of an output, encrypted thoughts, images and counts of tokens.
_SKIPPED = frozenset(["toolUseResult", "signature", "encrypted_content", "base64", "usage"])
_SETTING = re.compile(r"[=@<]|:.*:.*:.*:")
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")
_LINE_NUMBER = re.compile(r"\n *\d+(?:→|\t|\| |: )")
_CREDENTIALS = re.compile(
    r"(?<!process)(?<!meta)\.env(?:rc)?\b(?!\.(?:example|sample|template))|printenv|^\$ env\b"
    r"|secret|passw|token(?!i[sz])|credential|pgpass|netrc|(?:_|api.?)key"
    r"|\b(?:op read|pass show|openssl rand)"
)


def readable_texts(value: object) -> Iterator[str]:
    """Every text in a parsed row, whichever client wrote it, except ids and encoded data."""
    waiting = [("", value)]
    while waiting:
        name, value = waiting.pop()
        if isinstance(value, dict):
            waiting += [field for field in value.items() if field[0] not in _SKIPPED]
        elif isinstance(value, list):
            waiting += [(name, part) for part in value]
        elif not isinstance(value, str) or not value:
            continue
        elif value[0] == "{" and (inner := unwrapped(value)) is not value:
            waiting.append((name, inner))
        elif len(value) < 500 and _is_secret_field(name):
            yield f'{name[:80]} = "{value}"'
        elif " " in value or "\n" in value or (len(value) < 2000 and _SETTING.search(value)):
            yield undecorated(value)


def undecorated(output: str) -> str:
    """Without colour codes and the client's line numbers, which would hide its syntax."""
    plain = _COLOUR.sub("", output).replace("\ufeff", "")
    return _LINE_NUMBER.sub("\n", f"\n{plain}")[1:]


def asks_for_credentials(call: str) -> bool:
    """Whether a command, or the path of a file that is read, is likely to give credentials."""
    return bool(_CREDENTIALS.search(call.lower()))


@lru_cache(maxsize=1024)
def _is_secret_field(name: str) -> bool:
    return bool(re.search(r"pass|pwd|secret|token|key|credential|auth|cookie", name.lower()))
