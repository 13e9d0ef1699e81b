"""The files that a repository has, and those that it once had."""

import json
from collections import defaultdict
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path

from carnet.domain import globs
from carnet.domain.text import digest
from carnet.features.projects.repository import Repository, stamp_of
from carnet.storage.config import replace_file

_COMMITS = 1000
"""So far back are deletions looked for."""
_CHANGES = ("-z", "--name-status", "--diff-filter=DR", "-M", "-l100", "--no-ext-diff")

Gone = dict[str, tuple[float, str]]
"""By path: when it went, and its new path if it was renamed."""


class Listing:
    """As of one state of git's index."""

    def __init__(self, repository: Repository, cache: Path) -> None:
        self._repository, self._cache = repository, cache
        self._counts: dict[str, int] = {}

    @cached_property
    def files(self) -> list[str]:
        return list(filter(None, self._repository.ask("ls-files", "-z").split("\0")))

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for path in self.files:
            found[path.rpartition("/")[2].casefold()].append(path)
        return found

    def ending_in(self, tail: str) -> list[str]:
        alike = self._by_name.get(tail.rpartition("/")[2].casefold(), [])
        return [path for path in alike if ends_in(path, tail)]

    def count(self, pattern: str) -> int:
        if pattern not in self._counts:
            part = globs.anchor(pattern).lstrip("*")
            near = (path for path in self.files if part in path.casefold())
            self._counts[pattern] = sum(globs.matches(pattern, path) for path in near)
        return self._counts[pattern]

    @cached_property
    def gone(self) -> Gone:
        staged = self._repository.ask("diff-index", "--cached", *_CHANGES, "HEAD", "--")
        return self._gone_in_history() | _parsed(staged)

    def _gone_in_history(self) -> Gone:
        """Kept on disk and added to, since a long history takes a second to read."""
        ask, gone, seen = self._repository.ask, {}, ""
        file = self._cache / f"gone-{digest(str(self._repository.root))}"
        with suppress(OSError, ValueError, TypeError):
            known, listed = json.loads(file.read_bytes())
            seen, gone = known, {path: (when, new) for path, (when, new) in dict(listed).items()}
        if not (head := self._repository.commit()) or head == seen:
            return gone
        if not seen or ask("merge-base", seen, head) != seen:
            seen, gone = (
                ask("rev-list", "--first-parent", f"-{_COMMITS}", head, "--").split()[-1],
                {},
            )
        span = f"{seen}..{head}"
        log = ask("log", "--first-parent", "-m", "--reverse", "--format=%ct", *_CHANGES, span, "--")
        gone |= _parsed(log)
        with suppress(OSError):
            replace_file(file, json.dumps([head, gone]).encode(), durable=False)
        return gone


def listing(repository: Repository, cache: Path) -> Listing:
    marker = repository.root / ".git"
    own = marker if marker.is_dir() else _linked_folder(repository, stamp_of(marker))
    return _listing(repository, cache, stamp_of(own / "index"), stamp_of(own / "logs/HEAD"))


def ends_in(path: str, tail: str) -> bool:
    return f"/{path}".casefold().endswith(f"/{tail}".casefold())


@lru_cache(maxsize=8)
def _listing(repository: Repository, cache: Path, *stamps: int) -> Listing:
    return Listing(repository, cache)


@lru_cache(maxsize=64)
def _linked_folder(repository: Repository, stamp: int) -> Path:
    return repository.root / repository.ask("rev-parse", "--git-dir")


def _parsed(changes: str) -> Gone:
    """What is not committed yet has no time, and counts as later than anything."""
    gone: Gone = {}
    fields, when = iter(changes.split("\0")), 1e12
    for field in map(str.strip, fields):
        if field.isdigit():
            when = int(field)
        elif field[:1] in ("D", "R"):
            path = next(fields, "")
            gone[path] = when, next(fields, "") if field[0] == "R" else ""
    return gone
