"""Markdown links from one file of a vault to another."""

import posixpath
import re
from collections.abc import Callable, Mapping
from urllib.parse import quote, unquote

from carnet.model.layout import MARKDOWN
from carnet.text.sections import marked_lines

# Inline links and reference definitions, with or without angle brackets.
_LINK = re.compile(
    r"(\]\(|^ {0,3}\[[^\]\n]{1,200}+\]: ++)(?:<([^>#\n]{1,500})|([^\s)#<]{1,500}))", re.M
)
_WIKI_LINK = re.compile(r"\[\[([^\[\]|#\n]{1,200}+)[^\[\]\n]{0,200}+\]\]")


def linked_paths(path: str, body: str) -> list[str]:
    """Return the files that the body at `path` links to, relative to the same root as `path`."""
    targets = (_resolved(path, link) for link in _LINK.finditer(body)) if "]" in body else ()
    return list(dict.fromkeys(filter(None, targets)))


def linked_names(body: str) -> list[str]:
    """The targets of `[[name]]` links, without any `#heading` or `|alias`."""
    # In a table, the `|` before an alias is escaped with a backslash.
    return [name.rstrip("\\").strip() for name in _WIKI_LINK.findall(body)]


def relinked(path: str, body: str, moves: Mapping[str, str], exists: Callable[[str], bool]) -> str:
    """Return a file's body with its links updated after files have moved.

    `moves` maps old paths to new ones, and may include the file at `path` itself.
    """

    def place(target: str) -> str | None:
        return moves.get(target) or (target if path in moves and exists(target) else None)

    return redirected(path, moves.get(path, path), body, place)


def redirected(path: str, new_path: str, body: str, place: Callable[[str], str | None]) -> str:
    """Return a file's body with its links rewritten to work from `new_path`.

    `place` maps a link's target to its new path, or to None to leave the link alone.
    """

    def rewrite(link: re.Match[str]) -> str:
        if not (target := _resolved(path, link)) or not (target := place(target)):
            return link[0]
        from_top, folder = (link[2] or link[3]).startswith("/"), posixpath.dirname(new_path)
        written = f"/{target}" if from_top else posixpath.relpath(f"/{target}", f"/{folder}")
        return link[1] + ("<" if link[2] else "") + quote(written)

    if not linked_paths(path, body):
        return body
    lines = marked_lines(body)
    return "\n".join(line if in_code else _LINK.sub(rewrite, line) for line, in_code in lines)


def without_paths(body: str) -> str:
    """Return the body with the paths removed from its links to other Markdown files."""
    if "]" not in body:
        return body
    return _LINK.sub(lambda link: link[1] if _resolved("", link) else link[0], body)


def _resolved(path: str, link: re.Match[str]) -> str | None:
    target = unquote(link[2] or link[3])
    if ":" in target or not target.lower().endswith(MARKDOWN):
        return None
    return posixpath.normpath(posixpath.join(posixpath.dirname(path), target)).lstrip("/")
