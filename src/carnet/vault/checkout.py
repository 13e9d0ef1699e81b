"""Bringing a vault's files from one commit to another, so that a crash at any point loses nothing.

Git's own checkout leaves empty files when it is killed. Here the two commits are noted first, each
file is replaced by a rename, and whoever finds the note does it all again.
"""

import os
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

from carnet.config import replace_file
from carnet.errors import CarnetError
from carnet.model import frontmatter
from carnet.model.ids import derived_id
from carnet.model.layout import is_generated, kind_of, sibling, tombstone_of
from carnet.model.memory import Memory
from carnet.model.text import decode
from carnet.vault import journal
from carnet.vault.files import Vault
from carnet.vault.git import listed
from carnet.vault.objects import Blob, blob_sha, contents, difference, index_lines

_WRITTEN_AT_ONCE = 500


@dataclass
class Checkout:
    paths: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    """What stays in git without being written, and why."""


def is_interrupted(vault: Vault) -> bool:
    return (vault.scratch / "checkout").exists()


def check_out(vault: Vault, old: str | None, new: str) -> Checkout:
    """Call it with the lock held and nothing pending."""
    replace_file(vault.scratch / "checkout", f"{new} {old or ''}".encode())
    return resume(vault)


def resume(vault: Vault) -> Checkout:
    git, note = vault.git, vault.scratch / "checkout"
    new, _, old = note.read_text(encoding="ascii").partition(" ")
    git.sweep_locks()
    changes = difference(git, old or None, new)
    done = Checkout(list(changes))
    purged = {id for path in changes if (id := tombstone_of(path))}
    if purged:
        replace_file(vault.purge_marker, b"")
    arriving: dict[str, list[str]] = defaultdict(list)
    gone: dict[str, bytes | None] = {}
    for path, (before, after) in changes.items():
        if after and not (reason := _objection(path, after)):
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
                done.skipped[path] = "It is over the limit of 10 MB."
            elif obstacle := vault.obstacle(path):
                done.skipped[path] = obstacle
            elif (here := _on_disk(vault, path)) != data:
                if here is not None and not _is(here, changes[path][0]) and not is_generated(path):
                    files |= _set_aside(vault, path, here, done)
                files[path] = data
        if len(files) >= _WRITTEN_AT_ONCE:
            vault.write(files)
            files = {}
    vault.write(files)

    entries = {path: after for path, (_, after) in changes.items()}
    git.run("update-index", "--add", "--replace", "-z", "--index-info", input=index_lines(entries))
    if done.skipped:
        # Otherwise their absence would be committed as a deletion.
        git.run("update-index", "--skip-worktree", "-z", "--stdin", input=listed(done.skipped))
    if len(changes) > _WRITTEN_AT_ONCE:
        git.run("update-index", "-q", "--refresh", may_fail=True)
    git.run("update-ref", "HEAD", new)
    note.unlink()
    return done


def _objection(path: str, blob: Blob) -> str | None:
    if not blob.is_file:
        return "It is a symbolic link or a submodule."
    names = path.split("/")
    if any(name.startswith(".") or "\\" in name for name in names):
        return "Its name is hidden or unsafe."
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
    with suppress(CarnetError):
        return Memory.of_file("", path, frontmatter.parse(decode(data)).fields, "").id
    return None


def _set_aside(vault: Vault, path: str, data: bytes, done: Checkout) -> dict[str, bytes]:
    """A file that matches neither commit was edited by hand meanwhile, and becomes a rival."""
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
                (vault.root / path).rmdir()
