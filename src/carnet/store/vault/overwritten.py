"""The versions of each file that Carnet has overwritten, and that an editor may still have open."""

import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from carnet.model.layout import is_generated
from carnet.store.vault.files import Vault
from carnet.text.plain import digest

STALE_SAVE = "!"
"""The suffix on the hash of a version that an editor saved from a stale buffer, to no effect."""
BY_OTHERS = "?"
"""The suffix on the hash of a version that a sync or an agent replaced, perhaps unnoticed."""
GONE = "-"
"""The stand-in for the last hash of a file that Carnet has moved away or deleted."""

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
    """Return the hashes of a file's versions since its last manual edit, ending with the newest."""
    with suppress(OSError, ValueError):
        if time.time() - (file := _file(vault, path)).stat().st_mtime < _KEPT_SECONDS:
            return file.read_text(encoding="ascii").split()
    return []


def record(vault: Vault, path: str, hashes: list[str]) -> None:
    # A failure here must not fail the write that is being recorded.
    with suppress(OSError):
        (file := _file(vault, path)).parent.mkdir(exist_ok=True)
        file.write_text(" ".join(hashes[-_MOST_VERSIONS:]), encoding="ascii")


def _file(vault: Vault, path: str) -> Path:
    """Return the path of the file that lists the overwritten versions of a vault's file.

    It is named by a digest, since a purge would miss a name that quotes a memory.
    """
    return vault.scratch / "overwritten" / digest(ascii(path))
