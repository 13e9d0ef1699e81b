"""The files, folders and globs that a text names."""

import re
from functools import lru_cache
from typing import NamedTuple

from carnet.text.globs import choices, is_glob

READ_CHARS = 100_000
"""How many characters of a note are searched for triggers."""

_MOST = 1000
_URL = re.compile(r"\b[a-z]{2,9}://\S+")
_PART = r"(?:[\w@$+~*.-]|\{[\w ,./*-]{1,300}\}|\[[\w.\[\]-]{1,60}\](?!\()|(?<=/)\([\w.-]{1,60}\))"
_TOKEN = re.compile(rf"(?>{_PART}|/)++")
_FILE = re.compile(r".*[\w*\])]\.[A-Za-z][A-Za-z0-9]{0,9}|\.[A-Za-z][\w.-]+|[A-Z][a-z]+file")
_START = re.compile(r"^(?:(?:\.{1,3}|@)?/)+|^@(?=[\w.-]+$)")
_BOLD = re.compile(r"^\*\*(?![/.])|(?<![/*])\*{1,2}$")


class Named(NamedTuple):
    path: str
    """The path as written, relative to an unknown folder. A folder's path may end in a slash."""
    start: int

    @property
    def is_file(self) -> bool:
        return not is_glob(self.path) and bool(_FILE.fullmatch(self.path.rpartition("/")[2]))


@lru_cache(maxsize=1024)
def named_paths(text: str) -> tuple[Named, ...]:
    """Return everything in a text that looks like a path, even `and/or`.

    Only a look at the repository can show which of them are real.
    """
    found: dict[str, Named] = {}
    text = _URL.sub(lambda url: " " * len(url[0]), text[:READ_CHARS])
    for token in _TOKEN.finditer(text):
        if len(token[0]) > 300 or not any(sign in token[0] for sign in (".", "/", "file")):
            continue
        for choice in choices(_BOLD.sub("", token[0].rstrip(".")).rstrip(".")):
            path = _START.sub("", choice)
            is_path = "/" in path or _FILE.fullmatch(path)
            if is_path and re.search(r"[^\W\d_]{2}", path) and len(found) < _MOST:
                found.setdefault(path, Named(path, token.start()))
    return tuple(found.values())
