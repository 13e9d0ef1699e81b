"""Merging two commits by memory id.

`git merge` pairs unrelated memories through their similar frontmatter, and so moves a change onto
the wrong one. Here a file is followed by its id, wherever either side has moved it.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

from carnet.model.layout import CATALOG, claim, is_generated, sibling
from carnet.store.vault.catalog import MARK
from carnet.store.vault.files import Vault
from carnet.store.vault.objects import Blob, contents, difference, new_blob, new_commit, tree_with
from carnet.sync.versions import Version, merge_versions
from carnet.system.files import folded
from carnet.text.ids import derived_id

Versions = dict[str, Version]
"""File versions by memory id, or by path for a file that has no id."""


@dataclass(frozen=True)
class Merge:
    commit: str
    stale_catalogs: list[str]


def merge(vault: Vault, ours: str | None, theirs: str) -> Merge:
    git = vault.git
    base = git.text("merge-base", ours, theirs, may_fail=True) or None if ours else None
    if ours and base == theirs:
        return Merge(ours, [])
    if not ours or base == ours:
        return _without_case_collisions(vault, ours, Merge(theirs, []))

    our_changes, their_changes = (difference(git, base, tip) for tip in (ours, theirs))
    blobs = [b for pair in (*our_changes.values(), *their_changes.values()) for b in pair if b]
    data = dict(contents(git, (blob.sha for blob in blobs if blob.is_file)))

    def versions(blobs: Iterable[tuple[str, Blob | None]]) -> list[Version]:
        return [Version(path, data.get(blob.sha), blob) for path, blob in blobs if blob]

    changed = our_changes | their_changes
    before = _by_id(versions((path, old) for path, (old, _) in changed.items()), {})
    # Look at every path that either side touched, so that a copy is not taken for a move.
    our_files, their_files = (
        _by_id(versions((p, own[p][1] if p in own else changed[p][0]) for p in changed), before)
        for own in (our_changes, their_changes)
    )
    merged: list[Version] = []
    for key in sorted(our_files | their_files):
        merged += _merge_one(before.get(key), our_files.get(key), their_files.get(key))
    placed = _placed(_without_circles(merged))

    entries: dict[str, Blob | None] = dict.fromkeys(changed)
    entries |= {path: v.blob or new_blob(git, v.data or b"") for path, v in placed.items()}
    commit = new_commit(git, tree_with(vault.git, ours, entries), [ours, theirs], "Merge\n")
    folders = {os.path.dirname(path) for path in entries}
    return _without_case_collisions(vault, ours, Merge(commit, _catalogs(folders)))


def _by_id(versions: list[Version], before: Versions) -> Versions:
    """Key versions by id. If a person has copied a file, the id stays with the original."""

    def rank(version: Version) -> tuple[object, ...]:
        id = version.memory.id if version.memory else ""
        had_it = id in before and before[id].path == version.path
        return not had_it, *claim(version.path, id)

    found: Versions = {}
    for version in sorted(versions, key=rank):
        id = version.memory.id if version.memory else None
        found[id if id and id not in found else f"/{version.path}"] = version
    return found


def _merge_one(base: Version | None, ours: Version | None, theirs: Version | None) -> list[Version]:
    if ours and theirs:
        return merge_versions(base, ours, theirs)
    survivor = ours or theirs
    # An edit beats a deletion.
    return [survivor] if survivor and survivor != base else []


def _without_circles(versions: list[Version]) -> list[Version]:
    """Break `supersedes` cycles, which arise when two machines settle a conflict oppositely."""
    edges = {v.memory.id: v.memory.ids("supersedes") for v in versions if v.memory}

    def reaches(start: str, goal: str) -> bool:
        seen, waiting = set(), [start]
        while waiting and goal not in seen:
            seen.add(id := waiting.pop())
            waiting += [older for older in edges.get(id, ()) if older not in seen]
        return goal in seen

    circular = {(id, older) for id in edges for older in edges[id] if reaches(older, id)}
    kept = {id: [older for older in edges[id] if (id, older) not in circular] for id in edges}
    freed = {older for _, older in circular}.difference(*kept.values())
    changes = {id: {"supersedes": kept[id] or None} for id, _ in circular}
    return [
        v.revised(changes[v.memory.id] | ({"status": None} if v.memory.id in freed else {}))
        if v.memory and v.memory.id in changes
        else v
        for v in versions
    ]


def _placed(versions: list[Version]) -> dict[str, Version]:
    """Give each version a path, renaming any that collides with another file or with a folder."""
    folders = {v.path[:end] for v in versions for end, c in enumerate(v.path) if c == "/"}
    placed: dict[str, Version] = {}
    for version in sorted(versions, key=lambda version: (version.blob is None, version.sha)):
        path, taken = version.path, placed.get(version.path)
        if taken and taken.memory and version.memory and taken.memory.id == version.memory.id:
            continue  # The same conflict copy, made once more.
        if taken or path in folders:
            path = sibling(path, derived_id(path, version.sha))
        placed[path] = replace(version, path=path)
    return placed


def _without_case_collisions(vault: Vault, ours: str | None, merge: Merge) -> Merge:
    """Rename an arriving file that macOS or Windows could not tell from another."""
    changes = difference(vault.git, ours, merge.commit)
    added = {path: new for path, (old, new) in changes.items() if new and not old}
    taken = set()
    for folder in {vault.spelled(os.path.dirname(path)) for path in added}:
        with suppress(OSError):
            paths = (f"{folder}/{name}".lstrip("/") for name in os.listdir(vault.disk / folder))
            taken |= {folded(p) for p in paths if p not in changes or all(changes[p])}
    renames: dict[str, Blob | None] = {}
    pages = dict(contents(vault.git, (b.sha for p, b in added.items() if is_generated(p))))
    for path in sorted(added, reverse=True):
        # Never rename a generated page: it would become a memory, and losing it does no harm.
        if MARK.encode() in (pages.get(added[path].sha) or b""):
            continue
        if folded(path) in taken and not os.path.basename(path).startswith("."):
            renames |= {path: None, sibling(path, derived_id(path)): added[path]}
        taken.add(folded(path))
    if not renames:
        return merge
    tree = tree_with(vault.git, merge.commit, renames)
    commit = new_commit(vault.git, tree, [merge.commit], "Rename files that differ only in case\n")
    return Merge(commit, merge.stale_catalogs + _catalogs(map(os.path.dirname, renames)))


def _catalogs(folders: Iterable[str]) -> list[str]:
    return [f"{folder}/{CATALOG}".lstrip("/") for folder in folders]
