"""Turning a vault's pending changes into one commit, with its catalog and log up to date."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile, zip_longest

from carnet.errors import CarnetError
from carnet.model.layout import SETTINGS, is_generated, is_tracked, kind_of, tombstone_of
from carnet.store.vault import deletions, journal
from carnet.store.vault.catalog import Listing, summarise, write_pages
from carnet.store.vault.checkout import unwritten
from carnet.store.vault.files import Vault
from carnet.store.vault.git import listed
from carnet.store.vault.history import MACHINE_TRAILER, as_memory, ids_of, was_purged
from carnet.store.vault.journal import OUTSIDE, Event, Pending
from carnet.store.vault.objects import (
    EMPTY_TREE,
    PLAIN,
    Blob,
    Difference,
    blob_sha,
    contents,
    new_blob,
    new_commit,
    set_entries,
    staged_difference,
    tree_with,
)
from carnet.system.files import IGNORES_NAME_CASE, fold_path
from carnet.text.concerns import has_conflict_markers
from carnet.text.dates import format_time, now
from carnet.text.plain import masked, one_line

log = logging.getLogger("carnet")


@dataclass
class Commit:
    """The outcome of committing a vault's pending changes."""

    made: bool = False
    by_hand: list[tuple[Event, Blob | None, Blob | None]] = field(default_factory=list)
    """The changes made outside Carnet, with each file's blob before and after."""
    followed_at: str = ""
    """The time of Carnet's first change after the edits by hand, or "" if there was none."""


def commit_pending(
    vault: Vault,
    listing: Listing,
    is_known: Callable[[str], bool],
    by: str,
    agreed: Collection[str] = (),
    machine: str = "",
) -> Commit:
    """Commit a vault's pending changes. Call it in `running_git`, with the vault on its branch.

    `by` is credited with what was changed outside Carnet. `is_known` says whether an id still has
    a file, and `agreed` has the paths whose deletion a person has confirmed. The message names
    the `machine`, so that the sides of a conflict can be told apart.
    """
    git = vault.git
    vault.create()
    git.sweep_locks()
    with vault.files_lock.held():
        lines = journal.lines(vault)
    pending = journal.parsed(lines)
    head = git.resolve("HEAD")
    base = head or EMPTY_TREE

    own = {event.path for event in pending.events if event.verb}
    paths = {event.path for event in pending.events if event != OUTSIDE} | {SETTINGS}
    look_around = git.reset_index(base) or OUTSIDE in pending.events or not head
    if look_around:
        paths.update(git.paths("ls-files", "-z", "--modified", "--others"))
    if IGNORES_NAME_CASE:
        paths = _respelled(vault, paths)
    git.stage(sorted(p for p in paths if is_tracked(p) and _may_commit(vault, p, own=p in own)))
    staged = staged_difference(git, base)
    if unseen := [p for p, data in pending.written.items() if data and p not in staged]:
        # A person may have marked these files as assume-unchanged in git.
        git.run(
            "update-index",
            "--no-assume-unchanged",
            "-z",
            "--stdin",
            input=listed(unseen),
            may_fail=True,
        )
        git.stage(path for path in map(vault.spelled, unseen) if _may_commit(vault, path, own=True))
        staged = staged_difference(git, base)
    with vault.files_lock.held():
        # What was saved while git looked may or may not be staged, and is left for the next commit.
        late = journal.parsed(journal.lines(vault)[len(lines) :]).paths
        pending = journal.parsed(lines, without=late) if late else pending
        unstaged = {path: staged.pop(path)[0] for path in late & staged.keys()}
        passing = _passing_versions(vault, pending, staged)
    if unstaged:
        set_entries(git, unstaged)
    own -= {path for path, data in pending.written.items() if _is_overtaken(staged, path, data)}
    kept = _not_deleted(vault, staged, own, is_known, agreed) if look_around else {}
    if kept:
        set_entries(git, kept)
        staged = staged_difference(git, base)

    events = [e for e in pending.events if e.verb and (e.path in staged or e.path in passing)]
    outside = {
        path: change
        for path, change in staged.items()
        if path not in own and path not in kept and not is_generated(path)
    }
    later = takewhile(lambda event: event != OUTSIDE, reversed(pending.events))
    done = Commit(followed_at=min((event.at for event in later if event.verb), default=""))
    # A person may have changed what Carnet had just written, and an undo must go back to that.
    written = {
        path: Blob(PLAIN, blob_sha(data)) if data else None
        for path, data in pending.written.items()
        if path in outside
    }
    done.by_hand = [
        (event, written.get(event.path, outside[event.path][0]), outside[event.path][1])
        for event in _events_of(vault, outside, by)
        if head or event.path != SETTINGS
    ]
    stale = {event.path for event in pending.events if event.path and not event.verb}
    if changed := (staged.keys() - kept.keys()) | passing.keys() | stale:
        events += [event for event, _, _ in done.by_hand]
        git.stage(write_pages(vault, changed, listing, events))
    if changed or staged:
        parent, tree = _commit_passing(vault, head, passing), git.text("write-tree")
        if tree != git.resolve(f"{parent or EMPTY_TREE}^{{tree}}"):
            message = _message(events) if changed else "Hold back deletions\n"
            message += f"\n{MACHINE_TRAILER}: {one_line(machine)}\n" if machine else ""
            git.run("update-ref", "HEAD", new_commit(git, tree, [parent], message), head or "")
            done.made = True
    journal.clear(vault, len(lines), but=late)
    git.pack_if_due()
    return done


def _respelled(vault: Vault, paths: set[str]) -> set[str]:
    """Return the paths to stage as the disk spells them, and unstage their other spellings.

    On a disk that ignores case, git would otherwise keep one file under several names.
    """
    known = vault.git.paths("ls-files", "-z")
    spellings = Counter(map(fold_path, {*known, *paths}))
    paths = paths | {path for path in known if spellings[fold_path(path)] > 1}
    if wrong := {path for path in paths if vault.spelled(path) != path}:
        set_entries(vault.git, dict.fromkeys(wrong))
    return (paths - wrong) | set(map(vault.spelled, wrong))


def _may_commit(vault: Vault, path: str, *, own: bool) -> bool:
    try:
        text = vault.read_screened(path)
    except (FileNotFoundError, NotADirectoryError):
        return True
    except (CarnetError, OSError) as error:
        if isinstance(error, CarnetError) and error.code == "secret":
            log.warning("%s: %s", masked(str(vault.root / path)), error)
        return False
    if own:
        return True
    memory = as_memory(vault.name, path, text.encode()) if kind_of(path) else None
    return not (has_conflict_markers(text) or (memory and was_purged(vault, memory)))


def _is_overtaken(staged: Difference, path: str, written: bytes | None) -> bool:
    """Whether someone has changed a file again since Carnet wrote it."""
    after = staged[path][1] if path in staged else None
    return path in staged and (after and after.sha) != (written and blob_sha(written))


def _not_deleted(
    vault: Vault,
    staged: Difference,
    own: set[str],
    is_known: Callable[[str], bool],
    agreed: Collection[str],
) -> dict[str, Blob]:
    """Return the files that are missing from disk, but whose deletion must not be committed.

    They are purge tombstones (which this restores), files that a checkout skips on this machine,
    and bulk deletions that a person has yet to confirm.
    """
    missing = deletions.committed_by_hand(vault)
    missing |= {p: old for p, (old, new) in staged.items() if old and not new and p not in own}
    # Without its tombstone, a purged memory could come back from a machine that was offline.
    tombstones = {path: missing.pop(path) for path in list(missing) if tombstone_of(path)}
    data = dict(contents(vault.git, (blob.sha for blob in tombstones.values())))
    vault.write({path: data[blob.sha] for path, blob in tombstones.items()})
    never_there = {path: missing.pop(path) for path in unwritten(vault, missing)}
    return tombstones | never_there | deletions.hold(vault, missing, staged, is_known, agreed)


def _passing_versions(vault: Vault, pending: Pending, staged: Difference) -> dict[str, list[bytes]]:
    """Return the versions of each file that were saved and then replaced between two commits."""
    passing = {}
    for path, versions in pending.versions.items():
        known = {blob.sha for blob in staged.get(path, ()) if blob}
        if path not in staged and (unchanged := vault.committable(path)):
            known = {blob_sha(unchanged)}
        if lost := [data for data in dict.fromkeys(versions) if blob_sha(data) not in known]:
            passing[path] = lost
    return passing


def _commit_passing(
    vault: Vault, head: str | None, passing: Mapping[str, list[bytes]]
) -> str | None:
    git = vault.git
    for versions in zip_longest(*passing.values()):
        head = head or new_commit(git, git.text("mktree"), [], "Begin\n")
        entries = {
            p: new_blob(git, data) for p, data in zip(passing, versions, strict=True) if data
        }
        head = new_commit(git, tree_with(git, head, entries), [head], "Keep earlier versions\n")
    return head


def _events_of(vault: Vault, changes: Difference, by: str) -> list[Event]:
    blobs = {path: blob for path, (old, new) in changes.items() if (blob := new or old)}
    ids = ids_of(
        vault, {p: blob for p, blob in blobs.items() if kind_of(p) in ("memory", "handoff")}
    )
    staying = {ids.get(path) for path, (_, new) in changes.items() if new}
    leaving = {ids.get(path) for path, (_, new) in changes.items() if not new}
    moved = (staying & leaving) - {None}
    events = []
    for path, (old, new) in sorted(changes.items()):
        verb = "Move" if ids.get(path) in moved else "Edit" if old and new else "Deletion"
        verb = "Addition" if verb == "Deletion" and new else verb
        events.append(Event(format_time(now()), verb, ids.get(path, "a file"), by, path))
    return events


def _message(events: Sequence[Event]) -> str:
    lines = [f"{verb} {what} by {by}" for _, verb, what, by in summarise(events)]
    if len(lines) > 1:
        return f"Record {len(events):,} changes\n\n" + "\n".join(lines) + "\n"
    return f"{lines[0] if lines else 'Update the catalog'}\n"
