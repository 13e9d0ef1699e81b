"""`forget --purge`: erasing a memory's text from files, history, the index, caches and archive."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress

from carnet.conversations.purged_words import note_purged
from carnet.errors import CarnetError
from carnet.memory.lineage import drawn_from, history, predecessors, successors, variants
from carnet.model.layout import PERSONAL, TOMBSTONES
from carnet.model.memory import Memory
from carnet.model.results import Changed
from carnet.model.sameness import fingerprint
from carnet.projects.caller import Caller
from carnet.store import curation
from carnet.store.changes import Change
from carnet.store.config import replace_file
from carnet.store.store import ITSELF, Store
from carnet.store.vault import deletions
from carnet.store.vault.files import Vault
from carnet.store.vault.git import TRACKING, Git
from carnet.store.vault.objects import absent
from carnet.store.vault.sync_record import has_remote
from carnet.sync.checks import push_objections
from carnet.sync.hub_client import check_purge
from carnet.sync.merge import Version
from carnet.sync.rewrite import Tombstones, Topics, purged_versions, read_tombstones, rewrite
from carnet.system.environment import login_name
from carnet.system.files import remove
from carnet.text.ids import derived_id, is_id, typed_id

PURGE_LIMITS_NOTE = (
    "A purge cannot reach a remote's own tags and other branches, or its unreachable objects until "
    "its gc. Nor clones that never sync again, backups and exports, or what an agent has already "
    "read. If it was a secret, rotate it."
)

_STASH = "refs/stash"
_LEFT_BEHIND = "refs/carnet/left-behind/"


def purge(caller: Caller, references: Sequence[str]) -> Changed:
    store = caller.store
    ids = {_full_id(caller, reference) for reference in references}
    known = [memory for id in ids for memory in store.files.with_id(id)]
    for memory in known:
        store.writable(memory.vault)
    ids |= {variant.id for memory in known for variant in variants(store.files, memory)}
    # A copy in other letter case gives the text away too, even where the case is part of code.
    copies = [
        copy
        for memory in known
        for copy in store.files.with_fact(memory.content)
        if fingerprint(copy.content) == fingerprint(memory.content)
    ]
    ids |= {copy.id for copy in copies if copy.state == "forgotten"}
    kept = {old.id for memory in known for old in history(store.files, memory)}
    kept = kept.union(copy.id for copy in copies) - ids

    drawn = {m.id for handoff in known for m in drawn_from(store.files, handoff)} - ids

    for vault in _writable_vaults(store):
        store.reconcile(vault)
    # A memory that was moved to another vault is still in the history of the first.
    traces = {vault: _find_versions(store, vault, ids) for vault in _writable_vaults(store)}
    if unknown := ids.difference(*traces.values()):
        raise CarnetError("not_found", f"No memory has or had the id {min(unknown)}.")
    for vault, found in traces.items():
        check_purge(vault, found)
    notes = [PURGE_LIMITS_NOTE]
    for vault, found in traces.items():
        notes += _purge_from_vault(store, vault, found, caller.actor)

    store.on_commit()
    if any(found and has_remote(vault) for vault, found in traces.items()):
        notes.insert(0, "The remote, and each other machine, follows at its next sync.")
    if kept:
        notes.append(f"Copies and earlier versions remain: {', '.join(sorted(kept)[:10])}.")
    if drawn:
        notes.append(f"Memories that were drawn from it remain: {', '.join(sorted(drawn))}.")
    notes += erase_conversations(store)
    return Changed(status="purged", ids=sorted(ids), paths=[], notes=notes)


def purge_shared_copies(store: Store, ids: set[str]) -> None:
    """Purge these ids from shared vaults too, after their purge arrived in the personal vault.

    This machine may have moved those memories to a shared vault before it heard of the purge.
    """
    for vault in _writable_vaults(store):
        moved = {id for id in ids if any(m.vault == vault.name for m in store.files.with_id(id))}
        if moved and vault.name != PERSONAL:
            _purge_from_vault(
                store, vault, _find_versions(store, vault, moved), f"human:{login_name()}"
            )


def tombstone_local_catalogs(store: Store, vault: Vault, theirs: str) -> bool:
    """Extend an incoming purge to this clone's catalog pages that name a purged topic folder.

    A machine that was behind has versions of those pages that the purge's record (its tombstone) in
    `theirs` does not list. Add them to it, and return whether there were any.
    """
    git = vault.git
    arriving = read_tombstones(git, theirs)
    if not (ids := {id for id in arriving.ids if not vault.is_purged(id)}):
        return False
    versions = list(purged_versions(git, Tombstones(ids, arriving.blobs), "HEAD", None))
    _record_purged_words(store, versions)
    if not versions or not (unknown := Topics(git, versions).catalogs() - arriving.blobs.keys()):
        return False
    id = min(ids)
    text = "".join(
        f"{line}\n" for line in [*(f"blob {sha}" for sha in sorted(unknown)), f"purged {id}"]
    )
    with store.writing():
        store.save([Change(vault.name, f"{TOMBSTONES}/{id}", text, "Purge", id)], ITSELF)
        replace_file(vault.purge_marker, b"")
        store.commit(vault)
    return True


def finish_if_idle(store: Store, vault: Vault) -> None:
    """Finish a purge that a crash interrupted, unless a running sync will finish it."""
    with suppress(CarnetError), vault.sync_lock.held(patience=0), store.writing():
        if vault.purge_marker.exists():
            finish(store, vault)


def finish(store: Store, vault: Vault) -> None:
    """Complete a purge: rewrite this clone's history, and erase the other copies of the text.

    Call with the sync and write locks held.
    """
    store.reconcile(vault)
    git = vault.git
    head, tracked = git.resolve("HEAD"), git.resolve(TRACKING)
    if head and (tombstones := read_tombstones(git, head)).ids:
        refs = ["HEAD", *([TRACKING] if tracked else [])]
        rewritten = rewrite(git, tombstones, refs)
        if head in rewritten:
            store.advance(vault, head, rewritten[head])
        if tracked and tracked in rewritten:
            git.run("update-ref", TRACKING, rewritten[tracked])
    erase_leftovers(store, vault)


def _writable_vaults(store: Store) -> list[Vault]:
    vaults = (v for name, v in store.vaults.items() if not store.config.vaults[name].read_only)
    return [vault for vault in vaults if vault.git.folder.is_dir()]


def _purge_from_vault(
    store: Store, vault: Vault, found: dict[str, list[Version]], by: str
) -> list[str]:
    """Purge the `found` memories from one vault, and return notes on what remains of them."""
    if not found:
        return []
    with vault.sync_lock.held(), store.writing():
        store.reconcile(vault)
        replace_file(vault.purge_marker, b"")
        versions = [version for group in found.values() for version in group]
        _record_purged_words(store, versions)
        topics = Topics(vault.git, versions)
        store.save(_purge_changes(store, vault, found, topics.catalogs()), by)
        finish(store, vault)
        folders = [f"The history keeps the folder name {name}." for name in topics.remaining()]
        return [*tag_and_worktree_warnings(vault), *folders]


def _record_purged_words(store: Store, versions: list[Version]) -> None:
    """Record purged words, so that the conversation archive can erase them and keep them out."""
    if store.is_local:
        note_purged(store.home, (version.memory for version in versions if version.memory))


def _former_ids(store: Store, vault: Vault, versions: list[Version]) -> set[str]:
    """Return the ids that these files had before they were renamed.

    A file with no id in its frontmatter gets one from its path, so a rename changes it.
    """
    nameless = [v.sha for v in versions if v.memory and not v.memory.text("id")]
    finding = [f"--find-object={sha}" for sha in nameless]
    log = ("log", "-z", "--format=", "--name-only", "--no-renames", *finding, "HEAD", "--")
    paths = os.fsdecode(vault.git.run(*log, may_fail=True)).split("\0") if finding else []
    return {derived_id(path) for path in paths if path and not store.files.stamps(vault.name, path)}


def _full_id(caller: Caller, reference: str) -> str:
    """Return the full id for an id or its prefix.

    A full id is not looked up, since its file may be unindexed, deleted or already purged.
    """
    typed = typed_id(reference)
    return typed if is_id(typed) else caller.find(reference).id


def _find_versions(store: Store, vault: Vault, ids: set[str]) -> dict[str, list[Version]]:
    """Return the versions of each memory id in a vault's git history and unindexed files."""
    wanted = Tombstones(ids, {})
    found: dict[str, list[Version]] = {id: [] for id in ids if vault.is_purged(id)}
    committed = [
        *purged_versions(vault.git, wanted, "--all", None),
        *purged_versions(vault.git, wanted, "--reflog", "--all"),
    ]
    for version in [*committed, *unreadable_versions(store, vault)]:
        if owner := wanted.owner(version):
            # A conflict copy belongs to its original, and has an id of its own too.
            for id in ids & {owner[0], version.memory.id if version.memory else ""}:
                found.setdefault(id, []).append(version)
    former = _former_ids(store, vault, [version for group in found.values() for version in group])
    return _find_versions(store, vault, ids | former) if former - ids else found


def _purge_changes(
    store: Store, vault: Vault, found: dict[str, list[Version]], catalogs: set[str]
) -> list[Change]:
    """Return the file changes that purge the `found` memories from a vault.

    The tombstones, which record the purged ids, come first, so any later sync can finish the job.
    """
    files = store.files
    memories = [m for id in found for m in files.with_id(id) if m.vault == vault.name]
    changes = []
    for id, versions in found.items():
        lines = {f"blob {v.sha}" for v in versions if not (v.memory and v.memory.text("id"))}
        lines |= {f"blob {sha}" for sha in catalogs if id == min(found)}
        lines |= {
            f"supersedes {old}" for m in memories if m.id == id for old in m.ids("supersedes")
        }
        with suppress(FileNotFoundError):
            lines.update(vault.read(f"{TOMBSTONES}/{id}").splitlines())
        text = "".join(f"{line}\n" for line in sorted(lines | {f"purged {id}"}))
        changes.append(Change(vault.name, f"{TOMBSTONES}/{id}", text, "Purge", id))
    for memory in memories:
        changes += _relink_history(store, memory, set(found))
    tombstones = Tombstones(set(found), {})
    for id, versions in found.items():
        for path in {version.path for version in versions}:
            with suppress(CarnetError, OSError):
                if tombstones.owner(Version(path, vault.read_bytes(path))):
                    changes.append(Change(vault.name, path, None, "Purge", id))
    return changes


def _relink_history(store: Store, memory: Memory, purged: set[str]) -> list[Change]:
    """Return changes that close the gap that a purged memory leaves in a chain of corrections.

    The memories that it replaced stay superseded, and are linked to those that replaced it.
    """
    older = [m for m in predecessors(store.files, memory) if m.id not in purged]
    older = [] if memory.status == "draft" else older
    changes = [
        store.revision(m, "Deprecation", {"status": "deprecated"})
        for m in older
        if m.status == "stable"
    ]
    for newer in successors(store.files, memory):
        if older and newer.id not in purged:
            ids = list(dict.fromkeys([*newer.ids("supersedes"), *(m.id for m in older)]))
            changes.append(store.revision(newer, "Update", {"supersedes": ids}))
    return changes


def erase_leftovers(store: Store, vault: Vault, *, is_disposable: bool = False) -> None:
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
        _rewrite_branches_and_stashes(git, tombstones)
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
    curation.erase(store.home, lambda step: not tombstones.ids.isdisjoint(step.ids))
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


def tag_and_worktree_warnings(vault: Vault) -> Iterator[str]:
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
    """Yield the vault's files that have a problem, and so are in neither git nor the index."""
    for name, path, _ in store.files.problems():
        if name == vault.name:
            with suppress(CarnetError, OSError):
                yield Version(path, vault.read_bytes(path))


def _rewrite_branches_and_stashes(git: Git, tombstones: Tombstones) -> None:
    """Rewrite the user's branches and stashes too, since they build on the old history."""
    own = (git.text("symbolic-ref", "HEAD"), TRACKING, _STASH)
    refs = {name: sha for name, kind, sha in _refs(git) if kind == "commit" and name not in own}
    log = git.text("log", "--walk-reflogs", "--format=%H %gs", _STASH, "--", may_fail=True)
    stashes = [(line[:40], line[41:]) for line in log.split("\n") if line]
    strays = _reflog_only_tips(git, [sha for sha, _ in stashes])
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
        if not git.leads_to(sha, "HEAD") and not any(push_objections(git, sha, "HEAD")):
            git.run("update-ref", _LEFT_BEHIND + sha, sha)


def _refs(git: Git) -> list[tuple[str, str, str]]:
    """The name, object type and hash of each ref that is not symbolic."""
    listing = git.text("for-each-ref", "--format=%(refname) %(objecttype) %(objectname) %(symref)")
    lines = (line.split() for line in listing.splitlines())
    return [(words[0], words[1], words[2]) for words in lines if len(words) == 3]


def _reflog_only_tips(git: Git, stashes: list[str]) -> list[str]:
    """The tips of commits that only the reflog reaches, after a reset, rebase or detached HEAD."""
    listing = git.text("rev-list", "--parents", "--reflog", "--not", "--all", *stashes, "--")
    commits = [line.split() for line in listing.splitlines()]
    parents = {parent for commit in commits for parent in commit[1:]}
    return [commit[0] for commit in commits if commit[0] not in parents]
