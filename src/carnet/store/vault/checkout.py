"""Bringing a vault's files from one commit to another, so that a crash at any point loses nothing.

Git's own checkout leaves empty files when it is killed. Here the two commits are recorded first,
each file is replaced by a rename, and a process that finds the record repeats the checkout.
"""

import os
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from carnet.errors import CarnetError
from carnet.model.layout import is_generated, kind_of, sibling, tombstone_of
from carnet.store.config import replace_file
from carnet.store.vault import journal, overwritten
from carnet.store.vault.catalog import generated_text
from carnet.store.vault.files import FORBIDDEN_NAME, Vault
from carnet.store.vault.git import listed
from carnet.store.vault.history import as_memory
from carnet.store.vault.objects import (
    EMPTY_TREE,
    Blob,
    Difference,
    blob_sha,
    contents,
    difference,
    oversize,
    set_entries,
)
from carnet.system.files import is_forbidden, remove, replace
from carnet.text import frontmatter
from carnet.text.ids import derived_id
from carnet.text.plain import decode

_TOO_LARGE = "It is over the limit of 10 MB."
_WRITTEN_AT_ONCE = 500


class Overtaken(Exception):
    """The error for a checkout that conflicts with a save made since the last commit.

    No file was changed. Commit and merge again, inside `Store.writing`.
    """


@dataclass
class Checkout:
    """The paths that a checkout changed."""

    paths: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    """The paths that stay in git without being written to disk, each with the reason."""
    deleted: set[str] = field(default_factory=set)

    @property
    def arrived(self) -> list[str]:
        return [p for p in self.paths if p not in self.deleted and p not in self.skipped]


def is_interrupted(vault: Vault) -> bool:
    return (vault.scratch / "checkout").exists()


def has_files_to_write(vault: Vault) -> bool:
    """Whether a checkout died before it had written all its files. Ask with the files lock held."""
    try:
        return not (vault.scratch / "checkout").read_bytes().endswith(b"\n")
    except (FileNotFoundError, NotADirectoryError):
        return False


def check_out(vault: Vault, old: str | None, new: str) -> Checkout:
    """Update a vault's files from commit `old` to `new`. Commit pending changes first.

    Raises `Overtaken` if a save since that commit conflicts with the checkout.
    """
    changes, may_be_overtaken = difference(vault.git, old, new), not vault.files_lock.is_held
    with vault.files_lock.held():
        if may_be_overtaken and journal.is_pending(vault):
            is_purge = any(map(tombstone_of, changes))
            if is_purge or not journal.pending(vault).paths.isdisjoint(changes):
                raise Overtaken
        replace_file(vault.scratch / "checkout", f"{new} {old or ''}".encode())
        done = _write_files(vault, changes)
        # The line break tells `has_files_to_write` that only git's own records remain to be made.
        with (vault.scratch / "checkout").open("ab") as note:
            note.write(b"\n")
    return _record(vault, old, new, changes, done)


def resume(vault: Vault) -> Checkout:
    new, _, old = (vault.scratch / "checkout").read_text(encoding="ascii").strip().partition(" ")
    changes = difference(vault.git, old or None, new)
    return _record(vault, old, new, changes, _write_files(vault, changes))


def _write_files(vault: Vault, changes: Difference) -> Checkout:
    git = vault.git
    done = Checkout(list(changes), deleted={p for p, (_, after) in changes.items() if not after})
    purged = {id for path in changes if (id := tombstone_of(path))}
    if purged:
        replace_file(vault.purge_marker, b"")
    arriving: dict[str, list[str]] = defaultdict(list)
    gone: dict[str, bytes | None] = {}
    large = oversize(git, (after.sha for _, after in changes.values() if after))
    for path, (before, after) in changes.items():
        # If the new version is skipped, delete the old one, or it would be served as current.
        if after and not (reason := _objection(path, after, large)):
            arriving[after.sha].append(path)
            continue
        if after:
            done.skipped[path] = reason or ""
        here = _on_disk(vault, path)
        # An edit beats a deletion, but not a purge.
        if here is not None and (_is(here, before) or _id_of(path, here) in purged):
            gone[path] = None
    vault.write(gone)
    _remove_empty_folders(vault, gone)

    files: dict[str, bytes] = {}
    for sha, data in contents(git, arriving):
        for path in arriving[sha]:
            if data is None:
                done.skipped[path] = "Git cannot read it."
            elif obstacle := vault.obstacle(path):
                done.skipped[path] = obstacle
            else:
                files |= _arrival(vault, path, changes[path][0], data, done)
        if len(files) >= _WRITTEN_AT_ONCE:
            vault.write(files)
            files = {}
    vault.write(files)
    shas = {path: (a.sha, b.sha if b else None) for path, (a, b) in changes.items() if a}
    overwritten.note(vault, shas, by_others=True)
    if any(vault.spelled(path) != path for path in done.arrived):
        # A file went into a folder that is spelled differently here, so git must be updated.
        journal.record(vault, [journal.OUTSIDE])
    return done


def _record(
    vault: Vault, old: str | None, new: str, changes: Difference, done: Checkout
) -> Checkout:
    git = vault.git
    git.sweep_locks()
    git.reset_index(old or EMPTY_TREE)
    set_entries(git, {path: after for path, (_, after) in changes.items()})
    if done.skipped:
        # Keep git from showing the skipped files as deleted.
        git.run("update-index", "--skip-worktree", "-z", "--stdin", input=listed(done.skipped))
    if len(changes) > _WRITTEN_AT_ONCE:
        git.run("update-index", "-q", "--refresh", may_fail=True)
    git.run("update-ref", "HEAD", new)
    remove(vault.scratch / "checkout")
    return done


def unwritten(vault: Vault, missing: Mapping[str, Blob]) -> dict[str, str]:
    """Return those of the `missing` files that a checkout skips on this machine, with reasons."""
    large = oversize(vault.git, (blob.sha for blob in missing.values()))
    reasons = {
        path: _objection(path, blob, large) or vault.obstacle(path)
        for path, blob in missing.items()
    }
    return {path: reason for path, reason in reasons.items() if reason}


def _arrival(
    vault: Vault, path: str, before: Blob | None, data: bytes, done: Checkout
) -> dict[str, bytes]:
    """Return the files to write when a checkout brings a new version of `path`.

    They include a conflict copy if the file on disk was edited, so that no local edit is lost.
    """
    here = _on_disk(vault, path)
    if here == data:
        return {}
    if here is None and (vault.disk / path).is_file():
        # Too large to read, so it can only be moved.
        replace(vault.disk / path, vault.disk / sibling(path, derived_id(path, blob_sha(data))))
    elif here is not None and not _is(here, before):
        if not is_generated(path):
            return _set_aside(vault, path, here, done) | {path: data}
        if generated_text(vault, path) is None:
            journal.record(vault, [journal.OUTSIDE])
            return {}
    return {path: data}


def _objection(path: str, blob: Blob, large: set[str]) -> str | None:
    if blob.sha in large:
        return _TOO_LARGE
    if not blob.is_file:
        return "It is a symbolic link or a submodule."
    names = path.split("/")
    if any(name.startswith(".") or "\\" in name for name in names):
        return "Its name is hidden or unsafe."
    if any(map(is_forbidden, names)):
        return FORBIDDEN_NAME
    return "Its name is too long." if max(len(os.fsencode(n)) for n in names) > 255 else None


def _on_disk(vault: Vault, path: str) -> bytes | None:
    if any(name.startswith(".") for name in path.split("/")):
        return None
    try:
        return vault.read_bytes(path)
    except (OSError, CarnetError):
        return None


def _is(data: bytes, blob: Blob | None) -> bool:
    return bool(blob and blob.sha == blob_sha(data))


def _id_of(path: str, data: bytes) -> str | None:
    memory = as_memory("", path, data)
    return memory.id if memory else None


def _set_aside(vault: Vault, path: str, data: bytes, done: Checkout) -> dict[str, bytes]:
    """Return a conflict copy of a file that was edited by hand and matches neither commit."""
    id = derived_id(path, blob_sha(data))
    if kind_of(path) == "memory" and (original := _id_of(path, data)):
        text = frontmatter.revise(decode(data), {"id": id, "conflict_of": original})
        data = text.encode()
    done.paths.append(sibling(path, id))
    journal.record(vault, [journal.OUTSIDE])
    return {done.paths[-1]: data}


def _remove_empty_folders(vault: Vault, paths: dict[str, bytes | None]) -> None:
    for path in sorted(paths, key=len, reverse=True):
        with suppress(OSError):
            while path := path.rpartition("/")[0]:
                (vault.disk / path).rmdir()
