"""Three-way merging of one file: its frontmatter, its text, and the special files of a vault."""

import json
import os
import tomllib
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from carnet.errors import CarnetError
from carnet.model.fields import FIELDS, as_list, as_text
from carnet.model.layout import CATALOG, LOG, MARKDOWN, SETTINGS, kind_of, sibling, tombstone_of
from carnet.model.memory import Memory
from carnet.model.policy import ACTIONS
from carnet.store.vault.catalog import MARK, log_page
from carnet.store.vault.objects import Blob, blob_sha
from carnet.text import frontmatter
from carnet.text.frontmatter import Document, Fields
from carnet.text.ids import derived_id
from carnet.text.plain import decode, digest

# A project's file and a vault's settings are merged in the same way as a memory.
_SETS = {"aliases", "uses", "rules", *(key for key, own in FIELDS.items() if own.merge == "set")}
_GREATEST = {"format", *(key for key, own in FIELDS.items() if own.merge == "greatest")}
_TABLES = {"modules", "policy"}

_OF_THE_BODY = ("title", "generated")


def merge_fields(base: Fields, ours: Fields, theirs: Fields) -> Fields:
    # When no other rule decides, the side that was written later wins.
    earlier, later = sorted(
        [ours, theirs], key=lambda side: (_at(side.get("generated")), _key(side))
    )
    merged = {
        name: _merge(name, base.get(name), earlier.get(name), later.get(name))
        for name in earlier | later
    }
    return {name: value for name, value in merged.items() if value is not None}


def _merge(name: str, base: Any, earlier: Any, later: Any) -> Any:
    if name == "forgotten":
        return max(earlier, later, key=_forget_order)
    if earlier == later or base == earlier:
        return later
    if base == later:
        return earlier
    if name in _SETS:
        one, other, before = as_list(earlier), as_list(later), as_list(base)
        kept = [v for v in one if v in other or v not in before]
        return kept + [v for v in other if v not in one and v not in before] or None
    if name in _TABLES and all(isinstance(side, dict | None) for side in (base, earlier, later)):
        return merge_fields(base or {}, earlier or {}, later or {})
    if name == "status":
        order = {"draft": 0, "deprecated": 2}
        return max(earlier, later, key=lambda status: order.get(as_text(status).lower(), 1))
    if earlier in ACTIONS and later in ACTIONS:
        return max(earlier, later, key=ACTIONS.index)
    if name in _GREATEST:
        return max(earlier, later, key=as_text)
    return earlier if later is None else later


def _forget_order(mark: object) -> tuple[int, bool, str]:
    """Sort key for `forgotten` marks: a higher count is later, and in a tie forgetting wins."""
    if not isinstance(mark, dict):
        return int(bool(mark)), bool(mark), ""
    count = mark.get("count")
    return count if isinstance(count, int) else 1, not mark.get("restored"), _key(mark)


def _at(entry: object) -> str:
    return as_text(entry.get("at")) if isinstance(entry, dict) else ""


def _key(value: object) -> str:
    return json.dumps(value, sort_keys=True, default=str)


@dataclass(frozen=True)
class Version:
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
    """The merged file, and after it a copy of whatever text could not be merged into it.

    In a conflict the text of `stays` keeps the path. Without `stays`, all machines choose alike.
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
        return [replace(_with(kept, fields), path=path)]
    if not kept.memory:
        return [_with(kept, fields, "\n\n".join(sorted(bodies)))]
    [rival], id = rivals, kept.memory.id
    assert rival.memory
    # Random ids would make another copy each time that a machine repeats this merge.
    copy_id = derived_id(id, rival.memory.body)
    original = next(iter(kept.memory.ids("conflict_of")), id)
    own = [{name: m.fields.get(name) for name in _OF_THE_BODY} for m in (kept.memory, rival.memory)]
    copy = _with(rival, fields | own[1] | {"id": copy_id, "conflict_of": original})
    return [
        replace(_with(kept, fields | own[0] | {"id": id}), path=path),
        replace(copy, path=sibling(path, copy_id)),
    ]


def _with(version: Version, fields: Fields, body: str | None = None) -> Version:
    """The version with exactly these fields, and its own layout where they agree."""
    before = version.document.fields if version.document else {}
    changes = {
        name: fields.get(name) for name in before | fields if before.get(name) != fields.get(name)
    }
    return version.revised(changes, body) if changes or body else version
