"""Three-way merging: of two commits by memory id, and of one file's frontmatter and text.

`git merge` pairs unrelated memories through their similar frontmatter, and so moves a change onto
the wrong one. Here a file is followed by its id, wherever either side has moved it.
"""

import json
import os
import tomllib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from carnet.errors import CarnetError
from carnet.model.fields import FIELDS, as_list, as_text
from carnet.model.layout import (
    CATALOG,
    LOG,
    MARKDOWN,
    SETTINGS,
    claim,
    is_generated,
    kind_of,
    sibling,
    tombstone_of,
)
from carnet.model.memory import Memory
from carnet.model.policy import ACTIONS
from carnet.store.vault.catalog import MARK, log_page
from carnet.store.vault.files import Vault
from carnet.store.vault.objects import (
    Blob,
    blob_sha,
    contents,
    difference,
    new_blob,
    new_commit,
    tree_with,
)
from carnet.system.files import fold_path
from carnet.text import frontmatter
from carnet.text.frontmatter import Document, Fields
from carnet.text.ids import derived_id
from carnet.text.plain import decode, digest

# A project's file and a vault's settings are merged in the same way as a memory.
_SET_FIELDS = {
    "aliases",
    "uses",
    "rules",
    *(key for key, own in FIELDS.items() if own.merge == "set"),
}
_MAXIMUM_FIELDS = {"format", *(key for key, own in FIELDS.items() if own.merge == "greatest")}
_TABLE_FIELDS = {"modules", "policy"}

_BODY_FIELDS = ("title", "generated")


def merge_fields(base: Fields, ours: Fields, theirs: Fields) -> Fields:
    """Three-way merge two versions of a file's fields against their common `base`.

    Where both sides changed a field, a rule for that field decides.
    """
    # When no other rule decides, the side that was written later wins.
    earlier, later = sorted(
        [ours, theirs], key=lambda side: (_timestamp(side.get("generated")), _sort_key(side))
    )
    merged = {
        name: _merge_field(name, base.get(name), earlier.get(name), later.get(name))
        for name in earlier | later
    }
    return {name: value for name, value in merged.items() if value is not None}


def _merge_field(name: str, base: Any, earlier: Any, later: Any) -> Any:
    if name == "forgotten":
        return max(earlier, later, key=_forget_order)
    if earlier == later or base == earlier:
        return later
    if base == later:
        return earlier
    if name in _SET_FIELDS:
        one, other, before = as_list(earlier), as_list(later), as_list(base)
        kept = [v for v in one if v in other or v not in before]
        return kept + [v for v in other if v not in one and v not in before] or None
    if name in _TABLE_FIELDS and all(
        isinstance(side, dict | None) for side in (base, earlier, later)
    ):
        return merge_fields(base or {}, earlier or {}, later or {})
    if name == "status":
        order = {"draft": 0, "deprecated": 2}
        return max(earlier, later, key=lambda status: order.get(as_text(status).lower(), 1))
    if earlier in ACTIONS and later in ACTIONS:
        return max(earlier, later, key=ACTIONS.index)
    if name in _MAXIMUM_FIELDS:
        return max(earlier, later, key=as_text)
    return earlier if later is None else later


def _forget_order(mark: object) -> tuple[int, bool, str]:
    """Sort key for `forgotten` marks: a higher count is later, and in a tie forgetting wins."""
    if not isinstance(mark, dict):
        return int(bool(mark)), bool(mark), ""
    count = mark.get("count")
    return count if isinstance(count, int) else 1, not mark.get("restored"), _sort_key(mark)


def _timestamp(entry: object) -> str:
    return as_text(entry.get("at")) if isinstance(entry, dict) else ""


def _sort_key(value: object) -> str:
    return json.dumps(value, sort_keys=True, default=str)


@dataclass(frozen=True)
class Version:
    """One version of a file in a vault, parsed when it is first needed."""

    path: str
    data: bytes | None
    """The contents, or None if this is not a regular file or is too large to read."""
    blob: Blob | None = None
    """The git blob, or None until git has stored the contents."""

    @cached_property
    def text(self) -> str | None:
        with suppress(CarnetError):
            return None if self.data is None else decode(self.data)
        return None

    @cached_property
    def document(self) -> Document | None:
        if self.text is not None and self.path.lower().endswith(MARKDOWN):
            with suppress(CarnetError):
                return frontmatter.parse(self.text)
        return None

    @cached_property
    def memory(self) -> Memory | None:
        if not self.document or kind_of(self.path) not in ("memory", "handoff"):
            return None
        return Memory.of_file("", self.path, self.document.fields, self.document.body)

    @property
    def sha(self) -> str:
        return self.blob.sha if self.blob else blob_sha(self.data or b"")

    def revised(self, fields: Fields, body: str | None = None) -> "Version":
        return Version(self.path, frontmatter.revise(self.text or "", fields, body).encode())


def merge_versions(
    base: Version | None, ours: Version, theirs: Version, stays: Version | None = None
) -> list[Version]:
    """Three-way merge a file. Return the result, then a copy with any text that conflicts.

    In a conflict, the text of the version `stays` keeps the path. Without `stays` the choice is
    deterministic, so all machines agree.
    """
    paths = {ours.path, theirs.path}
    path = min(paths - {base.path} or paths if base else paths)
    first, second = sorted([ours, theirs], key=lambda version: version.sha)
    if first.sha == second.sha or (base and base.sha == second.sha):
        return [replace(first, path=path)]
    if base and base.sha == first.sha:
        return [replace(second, path=path)]
    if (text := _merge_special(base, first, second)) is not None:
        return [Version(path, text.encode())]
    if first.document and second.document and (first.memory or kind_of(path) == "project"):
        return _merge_documents(base.document if base else None, first, second, path, stays)
    aside = sibling(path, derived_id(path, second.sha))
    return [replace(first, path=path), replace(second, path=aside)]


def _merge_special(base: Version | None, first: Version, second: Version) -> str | None:
    one, other = first.text, second.text
    if one is None or other is None:
        return None
    if tombstone_of(first.path):
        return "".join(f"{line}\n" for line in sorted({*one.splitlines(), *other.splitlines()}))
    if first.path == SETTINGS:
        return _merge_settings(base.text or "" if base else "", one, other)
    if os.path.basename(first.path) not in (CATALOG, LOG) or not (MARK in one or MARK in other):
        return None
    if MARK in one and MARK in other:
        # A catalog is written again once the merged files are in place.
        return log_page([one, other], []) if first.path == LOG else one
    return other if MARK in one else one


def _merge_settings(base: str, one: str, other: str) -> str | None:
    import tomlkit

    with suppress(tomllib.TOMLDecodeError):
        merged = merge_fields(*map(tomllib.loads, (base, one, other)))
        # The file with more settings is the one with a person's comments.
        document = tomlkit.parse(max(one, other, key=lambda text: len(str(tomllib.loads(text)))))
        before = document.unwrap()
        for name in before.keys() - merged.keys():
            del document[name]
        document.update({name: new for name, new in merged.items() if before.get(name) != new})
        return tomlkit.dumps(document)
    return None


def _merge_documents(
    base: Document | None, first: Version, second: Version, path: str, stays: Version | None
) -> list[Version]:
    assert first.document
    assert second.document
    fields = merge_fields(
        base.fields if base else {}, first.document.fields, second.document.fields
    )
    if first.memory and path != first.path:
        fields["id"] = first.memory.id
    bodies = {version.document.body: version for version in (first, second) if version.document}
    if base and len(bodies) > 1:
        bodies.pop(base.body, None)
    order = sorted(bodies, key=lambda body: (bodies[body] is not stays, digest(body)))
    kept, *rivals = (bodies[body] for body in order)
    if not rivals:
        return [replace(_with_fields(kept, fields), path=path)]
    if not kept.memory:
        return [_with_fields(kept, fields, "\n\n".join(sorted(bodies)))]
    [rival], id = rivals, kept.memory.id
    assert rival.memory
    # Random ids would make another copy each time that a machine repeats this merge.
    copy_id = derived_id(id, rival.memory.body)
    original = next(iter(kept.memory.ids("conflict_of")), id)
    own = [{name: m.fields.get(name) for name in _BODY_FIELDS} for m in (kept.memory, rival.memory)]
    copy = _with_fields(rival, fields | own[1] | {"id": copy_id, "conflict_of": original})
    return [
        replace(_with_fields(kept, fields | own[0] | {"id": id}), path=path),
        replace(copy, path=sibling(path, copy_id)),
    ]


def _with_fields(version: Version, fields: Fields, body: str | None = None) -> Version:
    """Return a file version with exactly these frontmatter fields, keeping unchanged lines."""
    before = version.document.fields if version.document else {}
    changes = {
        name: fields.get(name) for name in before | fields if before.get(name) != fields.get(name)
    }
    return version.revised(changes, body) if changes or body else version


Versions = dict[str, Version]
"""File versions by memory id, or by path for a file that has no id."""


@dataclass(frozen=True)
class Merge:
    """A merged commit, and the paths of the catalog pages that must be generated again."""

    commit: str
    stale_catalogs: list[str]


def merge(vault: Vault, ours: str | None, theirs: str) -> Merge:
    """Merge the commit `theirs` with `ours`. It writes git objects, and changes no ref or file."""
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
    placed = _assign_paths(_without_cycles(merged))

    entries: dict[str, Blob | None] = dict.fromkeys(changed)
    entries |= {path: v.blob or new_blob(git, v.data or b"") for path, v in placed.items()}
    commit = new_commit(git, tree_with(vault.git, ours, entries), [ours, theirs], "Merge\n")
    folders = {os.path.dirname(path) for path in entries}
    return _without_case_collisions(vault, ours, Merge(commit, _catalogs(folders)))


def _by_id(versions: list[Version], before: Versions) -> Versions:
    """Return file versions by memory id. If a file was copied, the original keeps the id."""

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


def _without_cycles(versions: list[Version]) -> list[Version]:
    """Break `supersedes` cycles, left when two machines pick opposite winners of a conflict."""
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


def _assign_paths(versions: list[Version]) -> dict[str, Version]:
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
    """Rename each incoming file whose path would collide with another on macOS or Windows."""
    changes = difference(vault.git, ours, merge.commit)
    added = {path: new for path, (old, new) in changes.items() if new and not old}
    taken = set()
    for folder in {vault.spelled(os.path.dirname(path)) for path in added}:
        with suppress(OSError):
            paths = (f"{folder}/{name}".lstrip("/") for name in os.listdir(vault.disk / folder))
            taken |= {fold_path(p) for p in paths if p not in changes or all(changes[p])}
    renames: dict[str, Blob | None] = {}
    pages = dict(contents(vault.git, (b.sha for p, b in added.items() if is_generated(p))))
    for path in sorted(added, reverse=True):
        # Never rename a generated page: it would become a memory, and losing it does no harm.
        if MARK.encode() in (pages.get(added[path].sha) or b""):
            continue
        if fold_path(path) in taken and not os.path.basename(path).startswith("."):
            renames |= {path: None, sibling(path, derived_id(path)): added[path]}
        taken.add(fold_path(path))
    if not renames:
        return merge
    tree = tree_with(vault.git, merge.commit, renames)
    commit = new_commit(vault.git, tree, [merge.commit], "Rename files that differ only in case\n")
    return Merge(commit, merge.stale_catalogs + _catalogs(map(os.path.dirname, renames)))


def _catalogs(folders: Iterable[str]) -> list[str]:
    return [f"{folder}/{CATALOG}".lstrip("/") for folder in folders]
