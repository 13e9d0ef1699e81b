"""The versions of each file that Carnet has overwritten, and that an editor may still have open."""

import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from carnet.model.layout import is_generated
from carnet.store.vault.files import Vault
from carnet.text.plain import digest

STALE_SAVE = "!"
"""Follows the hash of a version that was saved from an old buffer, and so was never in force."""
BY_OTHERS = "?"
"""Follows the hash of a version that a sync or an agent replaced, perhaps unnoticed."""
GONE = "-"
"""In place of the last hash, for a file that Carnet has moved away or deleted."""

_MOST_VERSIONS = 50
_KEPT_SECONDS = 30 * 24 * 3600


def note(
    vault: Vault, changes: Mapping[str, tuple[str | None, str | None]], *, by_others: bool
) -> None:
    """Record each file's blob hashes before and after a write. Call it with the files' lock."""
    for path, (before, after) in changes.items():
        if before and before != after and not is_generated(path):
            known = versions(vault, path)
            earlier = known[:-1] if known[-1:] == [before] else []
            record(
                vault, path, [*earlier, before + (BY_OTHERS if by_others else ""), after or GONE]
            )


def versions(vault: Vault, path: str) -> list[str]:
    """The blob hashes since the file's last edit by hand. The last is the one that Carnet left."""
    with suppress(OSError, ValueError):
        if time.time() - (file := _file(vault, path)).stat().st_mtime < _KEPT_SECONDS:
            return file.read_text(encoding="ascii").split()
    return []


def record(vault: Vault, path: str, hashes: list[str]) -> None:
    # The write that this is about must not fail for it.
    with suppress(OSError):
        (file := _file(vault, path)).parent.mkdir(exist_ok=True)
        file.write_text(" ".join(hashes[-_MOST_VERSIONS:]), encoding="ascii")


def _file(vault: Vault, path: str) -> Path:
    """Named by a digest, because a path quotes its memory and a purge would miss it here."""
    return vault.scratch / "overwritten" / digest(ascii(path))
