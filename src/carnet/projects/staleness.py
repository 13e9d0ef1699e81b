"""Checking a memory against a checkout: changed or removed files, and unmerged branches."""

import hashlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import pairwise
from pathlib import Path

from carnet.errors import CarnetError
from carnet.model.fields import as_list, as_text
from carnet.model.layout import Scope, relative_parts
from carnet.model.memory import Memory
from carnet.model.triggers.paths import Named, named_paths
from carnet.projects.caller import Caller
from carnet.projects.repository import Repository, stamp_of
from carnet.store.config import replace_file
from carnet.store.vault.git import run_git
from carnet.system.files import change_stamp
from carnet.text import globs
from carnet.text.frontmatter import Fields
from carnet.text.globs import is_glob
from carnet.text.plain import digest
from carnet.text.prose import sentence_at

# Recall checks the watched files for each result, so they have to be few.
_MAX_FILES = 500
_MAX_BYTES = 50 * 1024 * 1024

_HISTORY_COMMITS = 1000
"""How many commits back to look for deleted files."""
_REMOVAL_OPTIONS = ("-z", "--name-status", "--diff-filter=DR", "-M", "-l100", "--no-ext-diff")

RemovedFiles = dict[str, tuple[float, str]]
"""By path: when the file was removed, and its new path if it was renamed."""

NO_BRANCH_FIELDS: Fields = dict.fromkeys(("on_branch", "branch_has", "branch_from"))

_BRANCHES = ("refs/heads", "refs/remotes")
_MAX_COMPARED = 6

_MENTIONS_REMOVAL = re.compile(
    r"\b(?:removed|deleted|renamed|moved|replaced|is gone|dropped|retired|formerly|no longer"
    r"|used to)\b|\0`? ?(?:→|->)|удал[её]н|переименован",
    re.IGNORECASE,
)


def watch(caller: Caller, scope: Scope, paths: Iterable[str]) -> list[Fields]:
    """Build a memory's `watch` field: each path with a digest of its content, to detect changes.

    A path may be relative to the caller's folder or to the repository's root.
    """
    watched = []
    for path in paths:
        if not (root := _root_for(caller, scope)):
            raise CarnetError(
                "no_project", "Only a project's memory can watch files, from inside that project."
            )
        tries = [(root / caller.folder / path).resolve(), (root / path).resolve()]
        file = next((file for file in tries if file.is_relative_to(root) and file.exists()), None)
        if not file:
            raise CarnetError("not_found", f"{path} is not a file or folder of this repository.")
        name = file.relative_to(root).as_posix()
        watched.append({"path": name, "digest": _digest(root, name)})
    return watched


def changed_paths(caller: Caller, memory: Memory) -> list[str]:
    """Return the paths that a memory watches whose content has changed since it was recorded.

    The list is empty if the caller is outside the memory's own project.
    """
    root = _root_for(caller, memory.scope) if "watch" in memory.fields else None
    return [
        as_text(entry.get("path"))
        for entry in memory.entries("watch")
        if root and _digest_now(root, entry) != entry.get("digest")
    ]


def refreshed_watch(caller: Caller, memory: Memory) -> list[Fields] | None:
    """Return a memory's watched files with fresh content digests, dropping those that are gone."""
    root, entries = _root_for(caller, memory.scope), memory.entries("watch")
    if root:
        entries = [e | {"digest": now} for e in entries if (now := _digest_now(root, e))]
    return entries or None


def _root_for(caller: Caller, scope: Scope) -> Path | None:
    return caller.root if caller.is_own_project(scope) else None


def _digest_now(root: Path, entry: Fields) -> str | None:
    # The path comes from a vault, which may be somebody else's.
    try:
        name = "/".join(relative_parts(as_text(entry.get("path")), "path"))
        return _digest(root, name) if (root / name).resolve().is_relative_to(root) else None
    except (CarnetError, OSError, RuntimeError):
        return None


def _digest(root: Path, name: str) -> str:
    names = _files_in(root, name) if (root / name).is_dir() else [name]
    files = {name: (root / name).stat() for name in names}
    if len(files) > _MAX_FILES or sum(status.st_size for status in files.values()) > _MAX_BYTES:
        raise CarnetError(
            "too_large", f"{name} holds over {_MAX_FILES} files or 50 MB. Watch less of it."
        )
    return digest(
        "\0".join(f"{name}\0{_content(root / name, change_stamp(s))}" for name, s in files.items())
    )


def _files_in(root: Path, folder: str) -> list[str]:
    """List a folder's files through git, so that ignored build products do not count."""
    listing = ["ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", folder or "."]
    done = run_git(["-c", "core.fsmonitor=false", "--literal-pathspecs", *listing], root)
    if done.returncode:
        raise CarnetError("invalid", f"{folder} is a folder outside git. Watch its files instead.")
    names = sorted(set(os.fsdecode(done.stdout).split("\0")))
    return [name for name in names if (root / name).is_file() and not (root / name).is_symlink()]


@lru_cache(maxsize=4096)
def _content(file: Path, changed: int) -> str:
    # Normalise line endings, so that a Windows checkout does not count as a change.
    data = file.read_bytes() if file.is_file() else b""
    return hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()


class FileListing:
    """A repository's tracked and removed files, cached for one state of git's index."""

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
    def gone(self) -> RemovedFiles:
        staged = self._repository.ask("diff-index", "--cached", *_REMOVAL_OPTIONS, "HEAD", "--")
        return self._gone_in_history() | _parse_removals(staged)

    def _gone_in_history(self) -> RemovedFiles:
        """Return the files that commits removed. Cached on disk: a long history takes a second."""
        ask, gone, seen = self._repository.ask, {}, ""
        file = self._cache / f"gone-{digest(str(self._repository.root))}"
        with suppress(OSError, ValueError, TypeError):
            known, listed = json.loads(file.read_bytes())
            seen, gone = known, {path: (when, new) for path, (when, new) in dict(listed).items()}
        if not (head := self._repository.commit()) or head == seen:
            return gone
        if not seen or ask("merge-base", seen, head) != seen:
            seen, gone = (
                ask("rev-list", "--first-parent", f"-{_HISTORY_COMMITS}", head, "--").split()[-1],
                {},
            )
        span = f"{seen}..{head}"
        log = ask(
            "log",
            "--first-parent",
            "-m",
            "--reverse",
            "--format=%ct",
            *_REMOVAL_OPTIONS,
            span,
            "--",
        )
        gone |= _parse_removals(log)
        with suppress(OSError):
            replace_file(file, json.dumps([head, gone]).encode(), durable=False)
        return gone


def file_listing(repository: Repository, cache: Path) -> FileListing:
    """The repository's `FileListing`, reused until git's index or HEAD changes."""
    marker = repository.root / ".git"
    own = marker if marker.is_dir() else _linked_folder(repository, stamp_of(marker))
    return _listing(repository, cache, stamp_of(own / "index"), stamp_of(own / "logs/HEAD"))


def ends_in(path: str, tail: str) -> bool:
    return f"/{path}".casefold().endswith(f"/{tail}".casefold())


@lru_cache(maxsize=8)
def _listing(repository: Repository, cache: Path, *stamps: int) -> FileListing:
    return FileListing(repository, cache)


@lru_cache(maxsize=64)
def _linked_folder(repository: Repository, stamp: int) -> Path:
    return repository.root / repository.ask("rev-parse", "--git-dir")


def _parse_removals(changes: str) -> RemovedFiles:
    """Parse git's deletions and renames. Uncommitted ones count as later than any commit."""
    gone: RemovedFiles = {}
    fields, when = iter(changes.split("\0")), 1e12
    for field in map(str.strip, fields):
        if field.isdigit():
            when = int(field)
        elif field[:1] in ("D", "R"):
            path = next(fields, "")
            gone[path] = when, next(fields, "") if field[0] == "R" else ""
    return gone


def tie_to_branch(caller: Caller) -> Fields:
    """The fields that limit a memory to the current branch until that is merged."""
    repository = caller.repository
    if not (repository and (branch := repository.branch())):
        raise CarnetError(
            "no_project", "To limit a memory to a branch, check out that branch first."
        )
    holders = repository.ask("for-each-ref", "--contains=HEAD", "--format=%(refname)", *_BRANCHES)
    is_own = all(name.endswith(f"/{branch}") for name in holders.split())
    # A branch with no commit of its own yet would look merged from the start.
    return {"on_branch": branch, "branch_has" if is_own else "branch_from": repository.commit()}


def is_on_unmerged_branch(caller: Caller, memory: Memory) -> bool:
    """Whether a memory is tied to a branch that is neither checked out nor merged into HEAD."""
    if not (branch := memory.text("on_branch")):
        return False
    if not (repository := caller.repository) or not caller.is_own_project(memory.scope):
        return True
    if repository.branch() == branch:
        return False
    names = (f"refs/heads/{branch}", f"refs/remotes/*/{branch}")
    tips = repository.ask("for-each-ref", "--format=%(objectname)", *names).split()
    tips = tips or [_last_checked_out_commit(repository, branch) or memory.text("branch_has")]
    own = set(tips) - {memory.text("branch_from")}
    commits = frozenset(commit for commit in own if re.fullmatch(r"[0-9a-f]{40,64}", commit))
    return not _is_merged(repository, repository.commit(), branch, commits)


def _last_checked_out_commit(repository: Repository, branch: str) -> str:
    """Return a branch's last checked-out commit from the reflog, even if it was deleted."""
    moves = repository.ask("reflog", "-2000", "--format=%H %gs").split("\n")
    left = (old for new, old in pairwise(moves) if f" checkout: moving from {branch} to " in new)
    return next(left, "").partition(" ")[0]


@lru_cache(maxsize=256)
def _is_merged(repository: Repository, head: str | None, branch: str, tips: frozenset[str]) -> bool:
    if tips:
        return any(_has_work_of(repository, tip) for tip in tips)
    # The branch may have been deleted, and then only the merge's message is left of it.
    subjects = repository.ask("log", "-20", "--merges", "--format=%s", "-F", f"--grep={branch}")
    merged = rf"(?:branch '(?:origin/)?|from \S+?/){re.escape(branch)}(?:'|$)"
    return bool(re.search(merged, subjects, re.MULTILINE))


def _has_work_of(repository: Repository, tip: str) -> bool:
    """Whether the branch that ends at the commit `tip` has been merged into HEAD.

    File contents are compared too, to detect a squash or a rebase.
    """
    if (base := repository.ask("merge-base", tip, "HEAD")) in (tip, ""):
        return base == tip
    changes = repository.ask("diff-tree", "-r", "-z", "--diff-filter=AM", base, tip).split("\0")
    files = list(zip(changes[::2], changes[1::2], strict=False))[:_MAX_COMPARED]
    looking = ("--literal-pathspecs", "log", "-1", "--format=%H", f"{base}..HEAD")
    return bool(files) and all(
        repository.ask(*looking, f"--find-object={about.split()[3]}", "--", path)
        for about, path in files
    )


def removed_files(caller: Caller, memory: Memory) -> dict[str, str]:
    """Map each removed file that a memory names to its new path, or to "" if it was deleted."""
    if not (caller.repository and caller.is_own_project(memory.scope)) or memory.state != "current":
        return {}
    declared = (Named(path, -1) for path in memory.paths if not is_glob(path))
    accepted = as_list(memory.fields.get("known_gone"))
    names = [n for n in (*declared, *named_paths(memory.content)) if n.is_file]
    if not (names := [named for named in names if named.path not in accepted]):
        return {}
    root, files = caller.repository.root, file_listing(caller.repository, caller.store.home.cache)
    # An undated note was written some time before it was imported.
    is_dated = "imported" not in memory.fields or "valid_from" in memory.fields
    since = int(memory.date.timestamp()) if memory.date and is_dated else 0
    found = {}
    for named in names:
        listed = files.ending_in(named.path)
        if any(os.path.lexists(root / path) for path in [*listed[:20], named.path]):
            continue
        successor = "" if listed and not _is_sparse(caller) else _successor(files, named, since)
        said = sentence_at(memory.content, named.start) if named.start >= 0 else ""
        if successor is not None and not _MENTIONS_REMOVAL.search(said.replace(named.path, "\0")):
            found[named.path] = successor
    return found


def describe_removed(gone: dict[str, str]) -> list[str]:
    return [f"{old} (now {new})" if new else old for old, new in gone.items()]


def _is_sparse(caller: Caller) -> bool:
    """Whether the checkout is sparse, so that git lists files that are not on disk."""
    return bool(caller.repository and (caller.repository.common / "info/sparse-checkout").exists())


def _successor(files: FileListing, named: Named, since: int) -> str | None:
    """Return the new path of a file that a memory names, or "" if the file was deleted.

    Return None if git shows no rename or deletion of it at or after the Unix time `since`.
    """
    name = named.path.rpartition("/")[2]
    went = [went for old, went in files.gone.items() if name in old and ends_in(old, named.path)]
    when, new = max(went, default=(-1, ""))
    for _ in range(10):
        if new in files.gone and not files.ending_in(new):
            new = files.gone[new][1]
    return new if when >= since else None
