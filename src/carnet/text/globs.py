"""Patterns for paths, as rule files write them: `*`, `?`, `**`, `[ab]` and `{a,b}`."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

_CHOICE = re.compile(r"\{([^{}]*,[^{}]*)\}")
_LISTED = re.compile(r"(?:\{[^{}]*\}|[^,\n])+")
_WILD = re.compile(r"[*?\[]")
_MAX_CHOICES = 64


def listed_globs(value: object) -> list[str]:
    """Read globs from a list, or from a comma-separated line, which Cursor does not quote."""
    if isinstance(value, str):
        inner = value[1:-1] if value.startswith("[") and value.endswith("]") else value
        value = [glob.strip().removeprefix("- ").strip("\"' ") for glob in _LISTED.findall(inner)]
    globs = value if isinstance(value, list) else []
    return [glob for glob in globs if glob and isinstance(glob, str)]


@lru_cache(maxsize=4096)
def choices(pattern: str) -> tuple[str, ...]:
    """Expand a pattern's `{a,b}` alternatives, and turn its backslashes into slashes."""
    done: list[str] = []
    waiting = [pattern[:500].replace("\\", "/").removeprefix("./")]
    while waiting and len(done) < _MAX_CHOICES:
        if choice := _CHOICE.search(text := waiting.pop()):
            before, after = text[: choice.start()], text[choice.end() :]
            waiting += [before + part.strip() + after for part in reversed(choice[1].split(","))]
        else:
            done.append(text)
    return tuple(done)


def is_glob(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern


def matches(pattern: str, path: str) -> bool:
    """Match a path as `.gitignore` does: a bare name at any depth, a folder for all its files."""
    return any(_matches(choice.casefold(), path.casefold()) for choice in choices(pattern))


def matching(pattern: str, paths: Iterable[str]) -> list[str]:
    parts = {own.lstrip("*") for own in anchors_of([pattern])}
    near = (path for path in paths if any(map(path.casefold().__contains__, parts)))
    return [path for path in near if matches(pattern, path)]


def selecting(patterns: Sequence[str], *spellings: str) -> str | None:
    """Return the pattern of a list that selects a path, which may have several spellings.

    The last that matches decides, and one with `!` excludes. A list that opens with an exclusion
    selects all else.
    """
    for pattern in reversed(patterns):
        if any(matches(pattern.removeprefix("!"), path) for path in spellings):
            return None if pattern.startswith("!") else pattern
    return patterns[0] if patterns and patterns[0].startswith("!") else None


def _matches(pattern: str, path: str) -> bool:
    wanted = ["**"] * ("/" not in pattern.rstrip("/")) + pattern.strip("/").split("/")
    names, reached = path.split("/"), {0}
    for part in wanted:
        if part == "**":
            reached = set(range(min(reached), len(names) + 1))
        else:
            # Also compare literally, since web frameworks put brackets in real file names.
            fitting = (n for n in reached if n < len(names))
            reached = {n + 1 for n in fitting if part == names[n] or fnmatchcase(names[n], part)}
        if not reached:
            return False
    # A pattern that matches a folder matches all that is in it.
    return min(reached) < len(names) or not (pattern.endswith("/") or wanted[-1] == "**")


def anchor(pattern: str) -> str:
    """Return the key under which a glob is indexed: a literal name in it, `*.ext` or `*`.

    `anchors` gives that key for every path that the glob matches. Expand any `{a,b}` first.
    """
    parts = pattern.casefold().strip("/").split("/")
    literal = next((part for part in reversed(parts) if not _WILD.search(part)), None)
    ending = parts[-1].rpartition(".")[2]
    is_typed = "." in parts[-1] and is_glob(parts[-1]) and not _WILD.search(ending)
    return literal or (f"*.{ending}" if is_typed and not pattern.endswith("/") else "*")


def anchors_of(patterns: Iterable[str]) -> set[str]:
    included = (pattern for pattern in patterns if not pattern.startswith("!"))
    return {anchor(choice) for pattern in included for choice in choices(pattern)}


def anchors(path: str) -> list[str]:
    """The index keys under which a pattern that matches this path can be stored. See `anchor`."""
    names = path.casefold().split("/")
    endings = (f"*.{name.rpartition('.')[2]}" for name in names if "." in name)
    return list(dict.fromkeys(filter(None, [*names, names[-1].rpartition(".")[0], *endings, "*"])))
