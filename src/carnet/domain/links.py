"""Markdown links from one file of a vault to another."""

import posixpath
import re
from collections.abc import Callable, Mapping
from urllib.parse import quote, unquote

from carnet.domain.layout import MARKDOWN

# Inline links and reference definitions, with or without angle brackets.
_LINK = re.compile(
    r"(\]\(|^ {0,3}\[[^\]\n]{1,200}+\]: ++)(?:<([^>#\n]{1,500})|([^\s)#<]{1,500}))", re.M
)
_WIKI_LINK = re.compile(r"\[\[([^\[\]|#\n]{1,200}+)[^\[\]\n]{0,200}+\]\]")


def linked_paths(path: str, body: str) -> list[str]:
    """The files that the body of the file at `path` links to, from the same top."""
    targets = (_resolved(path, link) for link in _LINK.finditer(body)) if "]" in body else ()
    return list(dict.fromkeys(filter(None, targets)))


def linked_names(body: str) -> list[str]:
    """The targets of `[[name]]` links."""
    return [name.strip() for name in _WIKI_LINK.findall(body)]


def relinked(path: str, body: str, moves: Mapping[str, str], exists: Callable[[str], bool]) -> str:
    """The body with its links still working once some files, perhaps its own, have moved."""

    def rewrite(link: re.Match[str]) -> str:
        target = _resolved(path, link)
        if not target or not (target in moves or (path in moves and exists(target))):
            return link[0]
        target, folder = moves.get(target, target), posixpath.dirname(moves.get(path, path))
        from_top = (link[2] or link[3]).startswith("/")
        written = f"/{target}" if from_top else posixpath.relpath(f"/{target}", f"/{folder}")
        return link[1] + ("<" if link[2] else "") + quote(written)

    return _LINK.sub(rewrite, body)


def _resolved(path: str, link: re.Match[str]) -> str | None:
    target = unquote(link[2] or link[3])
    if ":" in target or not target.lower().endswith(MARKDOWN):
        return None
    return posixpath.normpath(posixpath.join(posixpath.dirname(path), target)).lstrip("/")
