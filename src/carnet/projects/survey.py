"""What a work tree has and what it has lost: files, and the terms that memories name.

A survey is taken in the background when git's head or index moves. Until it is done, callers that
cannot wait get the one before.
"""

import json
import threading
import time
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass, field, fields
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from carnet.errors import CarnetError
from carnet.projects.caller import Caller
from carnet.projects.repository import Repository, display_path, stamp_of
from carnet.store.config import replace_file
from carnet.store.index.queries import MOST_CODE_TERMS, code_terms
from carnet.text import globs
from carnet.text.plain import digest

_PATIENCE_SECONDS = 5.0
# A small repository is surveyed in less than this, so its first hook after a commit is right too.
_HOOK_SECONDS, _SMALL_FILES = 0.1, 2000
# A hook that has no daemon ends its survey when it exits.
_LONE_HOOK_SECONDS = 0.5
_MOST_RENAMES = 10


class Removal(NamedTuple):
    """When a file or a definition went. One that is only staged has no commit, and is latest."""

    time: float
    commit: str
    successor: str = ""
    """The new path of a file that was renamed."""


UNCOMMITTED = Removal(1e12, "")


@dataclass
class Survey:
    stamps: list[int] = field(default_factory=list)
    head: str = ""
    files: list[str] = field(default_factory=list)
    removed_by_commits: dict[str, Removal] = field(default_factory=dict)
    removed_in_index: dict[str, Removal] = field(default_factory=dict)
    staged: list[str] = field(default_factory=list)
    terms: dict[str, float] = field(default_factory=dict)
    """The strings that were looked for, each with the Unix time from which its removal matters."""
    holders: dict[str, list[str] | None] = field(default_factory=dict)
    """By term: the files that have it, other than documents, or None if very many do."""
    definers: dict[str, list[str]] = field(default_factory=dict)
    """By identifier: the files that define it."""
    undefined: dict[str, Removal] = field(default_factory=dict)
    """By identifier: the last removal of a definition of it."""

    @cached_property
    def removed(self) -> dict[str, Removal]:
        return self.removed_by_commits | self.removed_in_index

    def ending_in(self, tail: str) -> list[str]:
        alike = self._by_name.get(tail.rpartition("/")[2].casefold(), [])
        return [path for path in alike if ends_in(path, tail)]

    def count(self, pattern: str) -> int:
        """Count the files that a glob matches."""
        if pattern not in self._counts:
            self._counts[pattern] = len(globs.matching(pattern, self.files))
        return self._counts[pattern]

    def removed_matching(self, pattern: str) -> list[str]:
        if pattern not in self._removed_matching:
            self._removed_matching[pattern] = globs.matching(pattern, self.removed)
        return self._removed_matching[pattern]

    def is_in_few_files(self, term: str, most: int) -> bool:
        """Whether at most `most` files have a term. False if it has not been looked for yet."""
        holders = self.holders.get(term)
        return holders is not None and len(holders) <= most

    def successor(self, path: str) -> str:
        """Return where a removed file is now, or "" if it was deleted."""
        for _ in range(_MOST_RENAMES):
            if path in self.removed and not self._has(path):
                path = self.removed[path].successor
        return path

    def former_paths(self, path: str) -> list[str]:
        """Return a file's earlier paths, and those that it would have had in a renamed folder."""
        found = list(self._renamed.get(path, ()))
        for end in (n for n, character in enumerate(path) if character == "/"):
            found += [old + path[end:] for old in self._renamed_folders.get(path[:end], ())]
        return list(dict.fromkeys(found))[:_MOST_RENAMES]

    def prepared(self) -> "Survey":
        """Build the look-up tables now, so that no hook has to."""
        _ = self._by_name, self._renamed_folders
        return self

    def _has(self, path: str) -> bool:
        return path in self._by_name.get(path.rpartition("/")[2].casefold(), ())

    @cached_property
    def _counts(self) -> dict[str, int]:
        return {}

    @cached_property
    def _removed_matching(self) -> dict[str, list[str]]:
        return {}

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for path in self.files:
            found[path.rpartition("/")[2].casefold()].append(path)
        return found

    @cached_property
    def _renamed(self) -> dict[str, list[str]]:
        """By path: a file's earlier paths."""
        found = defaultdict(list)
        for old in self.removed:
            if (new := self.successor(old)) not in ("", old):
                found[new].append(old)
        return found

    @cached_property
    def _renamed_folders(self) -> dict[str, set[str]]:
        """By folder: the folders that went into it whole, and are no more."""
        folders = {path.rpartition("/")[0] for path in self.files} if self._renamed else set()
        folders |= {own[:n] for own in folders for n, mark in enumerate(own) if mark == "/"}
        targets = defaultdict(set)
        for new, olds in self._renamed.items():
            for old in olds:
                (before, _, name), (after, _, new_name) = old.rpartition("/"), new.rpartition("/")
                while name == new_name and before and after and before not in folders:
                    targets[before].add(after)
                    before, _, name = before.rpartition("/")
                    after, _, new_name = after.rpartition("/")
        found = defaultdict(set)
        for old, news in targets.items():
            if len(news) == 1:
                found[news.pop()].add(old)
        return found


def ends_in(path: str, tail: str) -> bool:
    return f"/{path}".casefold().endswith(f"/{tail}".casefold())


def survey_of(caller: Caller, terms: Collection[str] = (), seconds: float | None = None) -> Survey:
    """Return the survey of the caller's work tree, which should cover `terms`.

    If it is outdated, start a new one, and wait until that has run for `seconds` at most. Give
    those for the terms of a memory that has just been written.
    """
    if not caller.repository:
        return Survey()
    surveyor = _surveyor(caller.repository, caller.store.home.cache)
    # The first survey that is waited for may be an earlier caller's, which lacks the terms.
    for _ in range(2):
        if not (running := surveyor.update(caller, terms, are_new=seconds is not None)):
            break
        patience = _patience(caller, surveyor.survey) if seconds is None else seconds
        running.join(patience and max(surveyor.began + patience - time.monotonic(), 0))
        if running.is_alive():
            break
    return surveyor.survey


def _patience(caller: Caller, known: Survey) -> float | None:
    if not caller.actor.endswith("/hook"):
        return _PATIENCE_SECONDS if caller.store.has_upkeep else None
    seconds = _HOOK_SECONDS if caller.store.has_upkeep else _LONE_HOOK_SECONDS
    return seconds if len(known.files) <= _SMALL_FILES else 0


class _Surveyor:
    """Keeps one work tree's survey, in memory and in the cache, and has one thread renew it."""

    def __init__(self, repository: Repository, cache: Path) -> None:
        self._repository = repository
        # A purge deletes the files with this suffix, since the terms are from memories.
        self._file = cache / "sessions" / f"survey-{digest(display_path(repository.root))}.memo"
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._saved = 0
        self.survey, self.began = Survey(), 0.0

    def update(
        self, caller: Caller, terms: Collection[str], *, are_new: bool
    ) -> threading.Thread | None:
        """Return the thread that renews the survey, or None if the survey is good as it is.

        Unless the terms `are_new`, one that is lacking suggests that many are, as after a sync.
        """
        with self._lock:
            if (saved := stamp_of(self._file)) != self._saved:
                self.survey, self._saved = self._read(), saved
            stamps = self._repository.stamps()
            lacking = [term for term in terms if term not in self.survey.holders]
            is_full = len(self.survey.terms) >= MOST_CODE_TERMS and not are_new
            if stamps == self.survey.stamps and (is_full or not lacking):
                return None
            if not (self._thread and self._thread.is_alive()):
                wanted = dict.fromkeys(terms, time.time()) | self.survey.terms
                if (lacking and not are_new) or not self.survey.stamps:
                    stored = code_terms(caller.store.database, caller.visibility())
                    wanted = dict.fromkeys(terms, time.time()) | stored
                self.began = time.monotonic()
                self._thread = threading.Thread(
                    target=copy_context().run, args=(self._renew, stamps, wanted), daemon=True
                )
                self._thread.start()
            return self._thread

    def _renew(self, stamps: list[int], terms: dict[str, float]) -> None:
        from carnet.projects.surveying import renewed

        with suppress(CarnetError, OSError):
            saved, survey = self._saved, renewed(self._repository, self.survey, terms).prepared()
            survey.stamps = stamps
            content = json.dumps({own.name: getattr(survey, own.name) for own in fields(survey)})
            with self._lock:
                # If a purge has deleted the file meanwhile, these terms must not come back.
                if stamp_of(self._file) or not saved:
                    self.survey = survey
                    self._file.parent.mkdir(exist_ok=True)
                    replace_file(self._file, content.encode(), durable=False)
                    self._saved = stamp_of(self._file)

    def _read(self) -> Survey:
        with suppress(OSError, ValueError, TypeError, AttributeError):
            survey = Survey(**json.loads(self._file.read_bytes()))
            for removals in (survey.removed_by_commits, survey.removed_in_index, survey.undefined):
                removals.update({name: Removal(*own) for name, own in removals.items()})
            return survey
        return Survey()


_surveyor = lru_cache(maxsize=8)(_Surveyor)
