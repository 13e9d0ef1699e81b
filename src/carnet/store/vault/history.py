"""Reading earlier versions of a vault's files from its git history."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from carnet.errors import CarnetError
from carnet.model.layout import kind_of
from carnet.model.memory import Memory
from carnet.store.screening import for_the_index
from carnet.store.vault.files import Vault
from carnet.store.vault.git import EMAIL, Git
from carnet.store.vault.objects import Blob, contents, raw_change
from carnet.text import frontmatter
from carnet.text.ids import PATTERN, derived_id, is_id
from carnet.text.plain import decode

MACHINE_TRAILER = "Machine"
_NAMED = re.compile(rf"-({PATTERN})\.md$")


class Revision(NamedTuple):
    """What one commit did to one file."""

    path: str
    before: Blob | None
    after: Blob | None
    commit: str
    at: datetime
    by_hand: bool

    @property
    def is_note(self) -> bool:
        return kind_of(self.path) in ("memory", "handoff")


def revisions(
    git: Git, *selection: str, kinds: str = "AMD", paths: Sequence[str] = ()
) -> list[Revision]:
    """List file revisions, newest first. Merges add none, as their texts come from a parent."""
    flags = ("-z", "--raw", "--no-abbrev", "--no-renames", "--date-order", "--format=%H %ct %ce")
    chosen = (f"--diff-filter={kinds}", *selection, "--", *paths)
    output = git.run("log", *flags, *chosen, may_fail=True)
    words = iter(os.fsdecode(output).split("\0")[:-1])
    found: list[Revision] = []
    commit, at, by_hand = "", datetime.now(UTC), False
    for word in words:
        if (word := word.lstrip("\n")).startswith(":"):
            found.append(Revision(next(words), *raw_change(word), commit, at, by_hand))
        elif word:
            commit, seconds, email = word.split(" ", 2)
            at, by_hand = datetime.fromtimestamp(int(seconds), UTC), email != EMAIL
    return found


def revisions_of(git: Git, memory: Memory) -> list[Revision]:
    """List the revisions that wrote a memory, across moves, without reading the whole log."""
    found: list[Revision] = []
    path, start = memory.path, "HEAD"
    while own := revisions(git, start, kinds="AM", paths=[path]):
        found += own
        left = revisions(git, "--no-walk", "--grep=^Move ", own[-1].commit, kinds="D")
        if not (path := next((r.path for r in left if named_id(r.path) == memory.id), "")):
            break
        start = f"{own[-1].commit}^"
    return found


def machines_of(vault: Vault, memories: Sequence[Memory]) -> dict[str, str]:
    """By id: the machine that first committed each memory's text, where a commit says so.

    A merge moves one side of a conflict to a new file, so each text is sought in all their files.
    """
    written = revisions(vault.git, "--full-history", "HEAD", paths=[own.path for own in memories])
    commits = {(own.path, own.after): own.commit for own in written if own.after}
    versions = list(read_versions(vault, list(commits)))
    first = {old.content: commits[old.path, blob] for old, blob, _ in versions}
    trailer = f"--format=%(trailers:key={MACHINE_TRAILER},valueonly)"
    return {
        own.id: vault.git.text("log", "--no-walk", trailer, first[own.content], "--").strip()
        for own in memories
        if own.content in first
    }


def everywhere(git: Git, kinds: str) -> list[Revision]:
    """List the revisions on all branches, in stashes, and in commits left by a reset or rebase."""
    return revisions(git, "--all", "--reflog", kinds=kinds) + _stashed(git, kinds)


def named_id(path: str) -> str | None:
    """Return the memory id in a file's name, or None. Most look-ups then need not read the file."""
    return named[1] if (named := _NAMED.search(path)) else None


def as_memory(vault: str, path: str, data: bytes | None) -> Memory | None:
    with suppress(CarnetError):
        if data is not None:
            document = frontmatter.parse(for_the_index(decode(data)))
            return Memory.of_file(vault, path, document.fields, document.body)
    return None


def was_purged(vault: Vault, memory: Memory) -> bool:
    """Whether a file has a purged memory's id written in it, as when an editor saves it again."""
    return is_id(memory.text("id").lower()) and vault.is_purged(memory.id)


def read_versions(
    vault: Vault, versions: list[tuple[str, Blob]]
) -> Iterator[tuple[Memory, Blob, bytes]]:
    """Yield the file versions that can be read as memories, in the order given."""
    data = dict(contents(vault.git, (blob.sha for _, blob in versions if blob.is_file)))
    for path, blob in versions:
        if (raw := data.get(blob.sha)) and (memory := as_memory(vault.name, path, raw)):
            yield memory, blob, raw


def ids_of(vault: Vault, files: Mapping[str, Blob]) -> dict[str, str]:
    unnamed = [(path, blob) for path, blob in files.items() if not named_id(path)]
    written = {memory.path: memory.id for memory, _, _ in read_versions(vault, unnamed)}
    return {path: named_id(path) or written.get(path) or derived_id(path) for path in files}


def _stashed(git: Git, kinds: str) -> list[Revision]:
    """List the revisions in stashes, which are merges with unstaged changes in no parent."""
    flags = ("--walk-reflogs", "--first-parent", "-m")
    return revisions(git, *flags, "refs/stash", kinds=kinds) if git.resolve("refs/stash") else []
