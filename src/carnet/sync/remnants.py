"""Erasing purged text that git, SQLite, caches and the archive keep outside the vault's branch."""

import os
from collections.abc import Iterator
from contextlib import suppress

from carnet.errors import CarnetError
from carnet.store.store import Store
from carnet.store.vault import deletions
from carnet.store.vault.files import Vault
from carnet.store.vault.git import TRACKING, Git
from carnet.store.vault.objects import absent
from carnet.sync.inspection import screened
from carnet.sync.rewrite import Tombstones, purged_versions, read_tombstones, rewrite
from carnet.sync.versions import Version
from carnet.system.files import remove

_STASH = "refs/stash"
_LEFT_BEHIND = "refs/carnet/left-behind/"


def erase_remnants(store: Store, vault: Vault, *, is_disposable: bool = False) -> None:
    """Erase the remaining copies of purged text. Hold the sync and write locks.

    The user's branches, stashes and reflog-only commits are rewritten, unless `is_disposable`.
    """
    git = vault.git
    git.sweep_locks()
    if deletions.is_holding(vault):
        store.reconcile(vault)
    store.commit(vault)
    tombstones = read_tombstones(git, git.resolve("HEAD"))
    if not is_disposable:
        _rewrite_side_work(git, tombstones)
    leftovers = [
        *(git.folder / name for name in ("ORIG_HEAD", "FETCH_HEAD", "COMMIT_EDITMSG")),
        *(log for log in git.folder.glob("logs/**/*") if log != git.folder / "logs" / _STASH),
        *git.folder.glob("objects/pack/*.keep"),
        *git.folder.glob("objects/pack/tmp_*"),
        *git.folder.glob("objects/pack/.tmp-*"),
        *vault.scratch.glob("*.tmp"),
        store.home.state / "unsaved-edit.md",
        *store.home.cache.glob("claude-*"),
        *store.home.cache.glob("sessions/*.memo"),
    ]
    for path in filter(os.path.isfile, leftovers):
        remove(path)
    git.run("repack", "-a", "-d", "-q")
    git.run("prune", "--expire=now")
    store.changes.erase(vault.name, lambda shas: absent(git, shas))
    store.refresh()
    if held := list(unreadable_versions(store, vault)):
        vault.write({v.path: None for v in held if (tombstones.owner(v) or ("", False))[1]})
        store.refresh()
    store.database.erase_deleted()
    vault.purge_marker.unlink(missing_ok=True)


def erase_conversations(store: Store) -> list[str]:
    """Erase purged words from the archive, and return notes. It is slow, so hold no vault's lock.

    If this fails, the archive erases them before it next serves anything.
    """
    from carnet.conversations.scrubbing import scrub

    try:
        if not (store.is_local and store.archive.open()):
            return []
        scrub(store)
    except CarnetError as error:
        return [f"The archive of conversations has yet to erase the same words. {error.message}"]
    return [
        "The same words are erased from the archive of conversations. If it was said in other "
        "words too, `carnet conversations forget` erases those."
    ]


def holders(vault: Vault) -> Iterator[str]:
    """Yield warnings about tags and worktrees that may hold purged text. Carnet leaves those."""
    git = vault.git
    head = git.resolve("HEAD")
    for name, kind, _ in _refs(git):
        if kind == "tag" and any(purged_versions(git, read_tombstones(git, head), name, head)):
            yield (
                f"The git tag {name.removeprefix('refs/tags/')} in {vault.root} still holds "
                "purged text. Delete it, and purge again."
            )
    trees = git.text("worktree", "list", "--porcelain").splitlines()[1:]
    for tree in (line[9:] for line in trees if line.startswith("worktree ")):
        yield f"The git worktree {tree} may still hold purged text. Remove it, and purge again."


def unreadable_versions(store: Store, vault: Vault) -> Iterator[Version]:
    """Yield the vault's files that are held back, and so are in neither git nor the index."""
    for name, path, _ in store.files.problems():
        if name == vault.name:
            with suppress(CarnetError, OSError):
                yield Version(path, vault.read_bytes(path))


def _rewrite_side_work(git: Git, tombstones: Tombstones) -> None:
    """Rewrite the user's branches and stashes too, since they build on the old history."""
    own = (git.text("symbolic-ref", "HEAD"), TRACKING, _STASH)
    refs = {name: sha for name, kind, sha in _refs(git) if kind == "commit" and name not in own}
    log = git.text("log", "--walk-reflogs", "--format=%H %gs", _STASH, "--", may_fail=True)
    stashes = [(line[:40], line[41:]) for line in log.split("\n") if line]
    strays = _strays(git, [sha for sha, _ in stashes])
    tips = [*refs.values(), *(sha for sha, _ in stashes), *strays]
    new = rewrite(git, tombstones, tips) if tips and tombstones.ids else {}
    for name, sha in refs.items():
        if sha in new:
            git.run("update-ref", name, new[sha], sha)
    if any(sha in new for sha, _ in stashes):
        # Add the new stashes first, so that a crash may duplicate a stash but never loses one.
        for sha, message in reversed(stashes):
            git.run("update-ref", "--create-reflog", "-m", message, _STASH, new.get(sha, sha))
        for _ in stashes:
            git.run("reflog", "delete", "--rewrite", f"{_STASH}@{{{len(stashes)}}}")
    for sha in (new.get(stray, stray) for stray in strays):
        if not git.leads_to(sha, "HEAD") and not any(screened(git, sha, "HEAD")):
            git.run("update-ref", _LEFT_BEHIND + sha, sha)


def _refs(git: Git) -> list[tuple[str, str, str]]:
    """The name, object type and hash of each ref that is not symbolic."""
    listing = git.text("for-each-ref", "--format=%(refname) %(objecttype) %(objectname) %(symref)")
    lines = (line.split() for line in listing.splitlines())
    return [(words[0], words[1], words[2]) for words in lines if len(words) == 3]


def _strays(git: Git, stashes: list[str]) -> list[str]:
    """The tips of commits that only the reflog reaches, after a reset, rebase or detached HEAD."""
    listing = git.text("rev-list", "--parents", "--reflog", "--not", "--all", *stashes, "--")
    commits = [line.split() for line in listing.splitlines()]
    parents = {parent for commit in commits for parent in commit[1:]}
    return [commit[0] for commit in commits if commit[0] not in parents]
