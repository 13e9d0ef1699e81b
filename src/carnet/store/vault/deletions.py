"""Keeping bulk deletions made outside Carnet out of git until a person confirms them.

Deleting more than a handful of files is likely an accident.
"""

import json
import os
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress

from carnet.model.layout import is_generated, is_tracked, kind_of
from carnet.store.config import replace_file
from carnet.store.vault.files import Vault
from carnet.store.vault.git import TRACKING
from carnet.store.vault.history import ids_of, revisions
from carnet.store.vault.objects import Blob, Difference

HANDFUL = 5

# Deletions at most this far apart count as one batch, since a script can be slow.
_PAUSE_SECONDS = 3600
_HELD = "deleted.json"
# File names quote their memories, and a purge removes every `.tmp` file.
_RECENTLY_COMMITTED = "deleted-lately.tmp"


def is_holding(vault: Vault) -> bool:
    return (vault.scratch / _HELD).exists()


def held(vault: Vault) -> dict[str, Blob]:
    """Return the deleted files that stay in git until a person confirms their deletion."""
    return _still_missing(vault, _HELD)


def _recently_committed(vault: Vault) -> dict[str, Blob]:
    with suppress(OSError):
        if time.time() - (vault.scratch / _RECENTLY_COMMITTED).stat().st_mtime < _PAUSE_SECONDS:
            return _still_missing(vault, _RECENTLY_COMMITTED)
    return {}


def _still_missing(vault: Vault, record: str) -> dict[str, Blob]:
    with suppress(OSError, ValueError):
        listed = json.loads((vault.scratch / record).read_bytes())
        return {
            path: Blob(*blob)
            for path, blob in listed.items()
            if not os.path.lexists(vault.disk / path)
        }
    return {}


def hold(
    vault: Vault,
    missing: Mapping[str, Blob],
    staged: Difference,
    is_known: Callable[[str], bool],
    agreed: Collection[str],
) -> dict[str, Blob]:
    """Record and return the deleted files that stay in git until a person confirms the deletion.

    That applies once more than `HANDFUL` are gone. Recently committed deletions count too, and then
    go back into git. A moved file does not count.
    """
    recent = _recently_committed(vault)
    arrived = {new.sha for path, (_, new) in staged.items() if new and kind_of(path)}
    candidates = {
        path: blob
        for path, blob in {**recent, **missing}.items()
        if not is_generated(path) and blob.sha not in arrived and path not in agreed
    }
    ids = ids_of(vault, candidates)
    lost = {
        path: blob
        for path, blob in candidates.items()
        if not (is_known(ids[path]) or vault.is_purged(ids[path]))
    }
    before = held(vault)
    waiting = {path: blob for path, blob in lost.items() if len(lost) > HANDFUL or path in before}
    committed = {path: blob for path, blob in lost.items() if path not in waiting}
    if committed != recent:
        replace_file(
            vault.scratch / _RECENTLY_COMMITTED, json.dumps(committed).encode(), durable=False
        )
    file = vault.scratch / _HELD
    if not waiting:
        file.unlink(missing_ok=True)
        return {}
    replace_file(file, json.dumps(waiting).encode())
    return waiting | {path: blob for path, blob in missing.items() if is_generated(path)}


def committed_by_hand(vault: Vault) -> dict[str, Blob]:
    """Return the files deleted by a person's own commits that are not yet pushed."""
    log = revisions(vault.git, f"{TRACKING}..HEAD", kinds="D")
    last = {revision.path: revision for revision in reversed(log)}
    return {
        path: revision.before
        for path, revision in last.items()
        if revision.before
        and revision.by_hand
        and is_tracked(path)
        and not os.path.lexists(vault.disk / path)
    }
