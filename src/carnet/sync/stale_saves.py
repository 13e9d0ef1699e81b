"""Merging a file that was saved from an editor's old buffer with the change that it overwrote.

A save does not say which version it began from, so that is worked out from its contents.
"""

import json
import logging
import re
from collections import Counter
from dataclasses import replace
from functools import reduce
from itertools import pairwise
from operator import and_, or_

from carnet.model.fields import as_list
from carnet.model.layout import sibling
from carnet.store.vault import journal, overwritten
from carnet.store.vault.files import Vault
from carnet.store.vault.git import detour
from carnet.store.vault.objects import blob_sha, contents
from carnet.store.vault.overwritten import BY_OTHERS, GONE, STALE_SAVE
from carnet.sync.merge import Version, merge_versions
from carnet.text.concerns import has_conflict_markers
from carnet.text.dates import format_time, now
from carnet.text.frontmatter import Fields

Parts = Counter[tuple[str, str, str]]
"""A file split up for comparison: its fields' values, and the pairs of adjacent words in it."""

log = logging.getLogger("carnet")


def merge_stale_save(vault: Vault, path: str) -> list[str]:
    """If a file was saved from an editor's outdated buffer, merge back what the save overwrote.

    Return the rewritten paths. Call with the files lock held, before the file is indexed.
    """
    hashes = overwritten.versions(vault, path)
    data = vault.committable(path) if hashes else None
    # An editor may empty the file before it writes the text.
    if not data or blob_sha(data) == hashes[-1] or detour(vault.git):
        return []
    saved, known = Version(path, data), _read(vault, path, hashes)
    if has_conflict_markers(saved.text or ""):
        return []
    current = _moved(vault, saved) if hashes[-1] == GONE else known.get(hashes[-1])
    if current and current.path != path:
        known = {current.sha: current} | known
    base = current and _base(saved, current, known)
    is_revert = base and _is_revert(saved, base, known)
    if not current or not base or (is_revert and _is_deliberate(vault, saved, base, known)):
        overwritten.record(vault, path, [])
        return []
    # An old text with nothing new may be a revert or an accident, so with no base both are kept.
    is_unsure = is_revert and _body(base) != _body(current)
    merged, *copies = merge_versions(None if is_unsure else base, saved, current, stays=saved)
    if current.path != path:
        merged = replace(merged, path=current.path)
        copies = [replace(own, path=sibling(current.path, _id(own))) for own in copies]
    if merged.memory:
        # An edit that keeps this field was made after the merge, and is taken as it is.
        merged = merged.revised({"merged": format_time(now())})
    journal.record(vault, [journal.OUTSIDE])
    journal.keep(vault, {path: data}, own=False)
    if vault.committable(path) != data:
        return merge_stale_save(vault, path)
    files = {version.path: version.data for version in (*copies, merged)}
    vault.write(files | {path: files.get(path)})
    last = merged.sha if merged.path == path else GONE
    older = [entry for entry in hashes if entry != GONE]
    overwritten.record(vault, path, [*older, saved.sha + STALE_SAVE, last])
    outcome = "Both texts are kept, as a conflict." if copies else "What changed since is kept."
    remedy = "Reload it." if merged.path == path else f"It is now {vault.root / merged.path}."
    log.warning("%s was saved from an older copy. %s %s", vault.root / path, outcome, remedy)
    return list(files)


def _moved(vault: Vault, saved: Version) -> Version | None:
    """Find where the saved memory was moved to. Carnet puts the id in a moved file's name."""
    for file in vault.root.glob(f"[!.]*/**/*-{_id(saved)}.md") if saved.memory else ():
        path = file.relative_to(vault.root).as_posix()
        if path != saved.path and _id(found := Version(path, vault.committable(path))) == _id(
            saved
        ):
            return found
    return None


def _is_deliberate(vault: Vault, saved: Version, base: Version, known: dict[str, Version]) -> bool:
    """Whether saving an old version of a file was intended, and is not to be merged.

    It was if it undoes only the person's own changes, or if git made and staged it.
    """
    since = list(known)[: list(known.values()).index(base) + 1]
    if not saved.memory or not any(entry.endswith(BY_OTHERS) for entry in since):
        return True
    return saved.sha in vault.git.text("ls-files", "--stage", "--", saved.path, may_fail=True)


def _id(version: Version) -> str:
    return version.memory.id if version.memory else ""


def _body(version: Version) -> str:
    return version.document.body if version.document else version.text or ""


def _read(vault: Vault, path: str, hashes: list[str]) -> dict[str, Version]:
    """The versions in `hashes` that the journal or git still has, newest first."""
    shas = {
        entry: entry.rstrip(STALE_SAVE + BY_OTHERS) for entry in reversed(hashes) if entry != GONE
    }
    data = dict(contents(vault.git, shas.values()))
    if journal.is_pending(vault):
        data |= {blob_sha(text): text for text in journal.pending(vault).versions.get(path, ())}
    return {entry: Version(path, data[sha]) for entry, sha in shas.items() if data.get(sha)}


def _base(saved: Version, current: Version, known: dict[str, Version]) -> Version | None:
    """Return the older version of a file that `saved` was edited from, or None for the current."""
    own = _parts(saved)
    older = [
        version
        for version in known.values()
        if version is not current
        and (saved.path != current.path or _predates(saved, version, current))
    ]
    differences = [((own - (parts := _parts(v))) + (parts - own)).total() for v in older]
    return older[differences.index(min(differences))] if older else None


def _is_revert(saved: Version, base: Version, known: dict[str, Version]) -> bool:
    """Whether a saved file only goes back to what its earlier versions had.

    It must add nothing that none of them had, and remove nothing that all of them had.
    """
    parts = [_parts(version) for version in known.values()]
    was_in_force = not any(v is base and e.endswith(STALE_SAVE) for e, v in known.items())
    return was_in_force and reduce(and_, parts) <= _parts(saved) <= reduce(or_, parts)


def _predates(saved: Version, older: Version, current: Version) -> bool:
    """Whether a save is based on the `older` version, and lacks what has changed since."""
    own, then, latest = map(_fields, (saved, older, current))
    if own.get("id") != then.get("id"):
        return False
    # Nobody types an old timestamp back in.
    if own.get("generated") == then.get("generated") != latest.get("generated"):
        return True
    parts, before, after = map(_parts, (saved, older, current))
    added, removed = after - before, before - after
    has, lacks = (parts - before) & added, (before - parts) & removed
    if any(kind == "field" for kind, _, _ in has):
        return False
    # A few words can agree by chance.
    return 3 * (has + lacks).total() < (added + removed).total()


def _fields(version: Version) -> Fields:
    return version.document.fields if version.document else {}


def _parts(version: Version) -> Parts:
    words = re.findall(r"\w+|\S", _body(version))
    parts = Counter(("words", *pair) for pair in pairwise(["", *words]))
    for name, value in _fields(version).items():
        parts.update(("field", name, json.dumps(item, sort_keys=True)) for item in as_list(value))
    return parts
