"""Merging a file that was saved from an editor's old buffer with the change that it overwrote.

A save does not say which version it began from, so that is worked out from its contents.
"""

import json
import logging
import re
from collections import Counter
from functools import reduce
from itertools import pairwise
from operator import and_, or_

from carnet.domain.concerns import has_conflict_markers
from carnet.domain.dates import format_time, now
from carnet.domain.frontmatter import Fields
from carnet.domain.memory import as_list
from carnet.features.sync.versions import Version, merge_versions
from carnet.storage.vault import journal, overwritten
from carnet.storage.vault.branch import detour
from carnet.storage.vault.files import Vault
from carnet.storage.vault.objects import blob_sha, contents
from carnet.storage.vault.overwritten import STALE_SAVE

Parts = Counter[tuple[str, str, str]]
"""What a file is compared by: its fields' values, and the pairs of adjacent words in its text."""

log = logging.getLogger("carnet")


def merge_stale_save(vault: Vault, path: str) -> list[str]:
    """Look at a file that was changed from outside, and return the paths that this rewrote.

    Call it with the files' lock, before the file is indexed.
    """
    hashes = overwritten.versions(vault, path)
    data = vault.committable(path) if hashes else None
    # An editor may empty the file before it writes the text.
    if not data or blob_sha(data) == hashes[-1] or detour(vault.git):
        return []
    saved, known = Version(path, data), _read(vault, path, hashes)
    if has_conflict_markers(saved.text or ""):
        return []
    current = known.get(hashes[-1])
    if not current or not (base := _base(saved, current, known)):
        overwritten.record(vault, path, [])
        return []
    merged, *copies = merge_versions(base, saved, current, stays=saved)
    if merged.memory:
        # An edit that keeps this field was made after the merge, and is taken as it is.
        merged = merged.revised({"merged": format_time(now())})
    journal.record(vault, [journal.OUTSIDE])
    journal.keep(vault, {path: data}, own=False)
    if vault.committable(path) != data:
        return merge_stale_save(vault, path)
    vault.write({version.path: version.data for version in (*copies, merged)})
    overwritten.record(vault, path, [*hashes, saved.sha + STALE_SAVE, merged.sha])
    outcome = "Both texts are kept, as a conflict." if copies else "Both changes are kept."
    log.warning("%s was saved from an older copy. %s Reload it.", vault.root / path, outcome)
    return [version.path for version in (merged, *copies)]


def _read(vault: Vault, path: str, hashes: list[str]) -> dict[str, Version]:
    """Those that the journal or git still has, newest first."""
    shas = {entry: entry.removesuffix(STALE_SAVE) for entry in reversed(hashes)}
    data = dict(contents(vault.git, shas.values()))
    if journal.is_pending(vault):
        data |= {blob_sha(text): text for text in journal.pending(vault).versions.get(path, ())}
    return {entry: Version(path, data[sha]) for entry, sha in shas.items() if data.get(sha)}


def _base(saved: Version, current: Version, known: dict[str, Version]) -> Version | None:
    """The older version that a save began from. None for an ordinary edit, and for a revert."""
    own, parts = _parts(saved), {entry: _parts(version) for entry, version in known.items()}
    older = [entry for entry, version in known.items() if _predates(saved, version, current)]
    if not older:
        return None
    nearest = min(older, key=lambda entry: ((own - parts[entry]) + (parts[entry] - own)).total())
    # A revert, by hand or with git, adds nothing new and removes nothing that was always there.
    is_revert = reduce(and_, parts.values()) <= own <= reduce(or_, parts.values())
    return None if is_revert and not nearest.endswith(STALE_SAVE) else known[nearest]


def _predates(saved: Version, older: Version, current: Version) -> bool:
    """Whether a save is of the older version, and lacks what has changed since."""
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
    text = version.document.body if version.document else version.text or ""
    parts = Counter(("words", *pair) for pair in pairwise(["", *re.findall(r"\w+|\S", text)]))
    for name, value in _fields(version).items():
        parts.update(("field", name, json.dumps(item, sort_keys=True)) for item in as_list(value))
    return parts
