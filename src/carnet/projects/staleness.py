"""Checking a memory against a checkout: watched files that changed, and unmerged branches."""

import hashlib
import os
import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

from carnet.errors import CarnetError
from carnet.model.fields import as_text
from carnet.model.layout import Scope, relative_parts
from carnet.model.memory import Memory
from carnet.projects.caller import Caller
from carnet.projects.repository import Repository
from carnet.store.vault.git import run_git
from carnet.system.files import change_stamp
from carnet.text.frontmatter import Fields
from carnet.text.plain import digest

# Recall checks the watched files for each result, so they have to be few.
_MAX_FILES = 500
_MAX_BYTES = 50 * 1024 * 1024

NO_BRANCH_FIELDS: Fields = dict.fromkeys(("on_branch", "branch_has", "branch_from"))

_BRANCHES = ("refs/heads", "refs/remotes")
_MAX_COMPARED = 6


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
