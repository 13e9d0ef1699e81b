"""Turning a vault's pending changes into one commit, with its catalog and log up to date."""

import logging
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from carnet.errors import CarnetError
from carnet.model.dates import format_time, now
from carnet.model.layout import CATALOG, LOG, SETTINGS, is_generated, is_tracked
from carnet.model.memory import Memory
from carnet.model.text import masked
from carnet.vault import journal
from carnet.vault.catalog import MARK, catalog_page, log_page, summarise
from carnet.vault.files import Vault
from carnet.vault.git import listed
from carnet.vault.journal import OUTSIDE, Event
from carnet.vault.objects import EMPTY_TREE, new_commit

log = logging.getLogger("carnet")

Listing = Callable[[str], Sequence[Memory]]
"""The memories directly in a folder."""


def commit_pending(vault: Vault, listing: Listing, id_at: Callable[[str], str], by: str) -> bool:
    """Call it with the lock held. `by` is credited with what was changed outside Carnet.

    Returns whether there was anything to commit.
    """
    git = vault.git
    vault.create()
    git.sweep_locks()
    events = journal.pending(vault)
    head = git.resolve("HEAD")
    base = head or EMPTY_TREE

    paths = {event.path for event in events if event != OUTSIDE} | {SETTINGS}
    if OUTSIDE in events or not head:
        paths.update(git.paths("ls-files", "-z", "--modified", "--others"))
    paths = {path for path in paths if is_tracked(path) and _may_commit(vault, path)}
    git.stage(sorted(paths))
    staged = ("diff-index", "-z", "--cached", "--name-only", "--no-renames")
    changed = set(git.paths(*staged, base))
    if (
        staged_by_hand := changed - paths
        and set(git.paths(*staged, "--diff-filter=d", base)) - paths
    ):
        # What was staged may differ from the file, which is all that can be screened.
        git.run(
            "reset",
            "--quiet",
            "--pathspec-from-file=-",
            "--pathspec-file-nul",
            base,
            input=listed(staged_by_hand),
        )
        accepted = {p for p in staged_by_hand if is_tracked(p) and _may_commit(vault, p)}
        git.stage(sorted(accepted))
        changed -= staged_by_hand - accepted

    committed = False
    stale = {event.path for event in events if event.path and not event.verb}
    if changed or stale:
        events = [event for event in events if event.verb and event.path in changed]
        by_hand = changed - {event.path for event in events}
        events += [
            Event(format_time(now()), "Edit", id_at(path), by, path)
            for path in sorted(by_hand)
            if not is_generated(path) and (head or path != SETTINGS)
        ]
        git.stage(write_pages(vault, changed | stale, listing, events))
        tree = git.text("write-tree")
        if tree != git.resolve(f"{base}^{{tree}}"):
            commit = new_commit(git, tree, [head], _message(events))
            git.run("update-ref", "HEAD", commit, head or "")
            committed = True
    journal.clear(vault)
    git.pack_if_due()
    return committed


def write_pages(
    vault: Vault, changed: Iterable[str], listing: Listing, events: Sequence[Event]
) -> list[str]:
    """Write the catalogs of the folders above these paths, and the log. Returns their paths."""
    folders = {
        "/".join(names[:depth])
        for names in (path.split("/") for path in changed)
        for depth in range(len(names))
    }
    written = []
    # Deepest first: a folder lists those of its subfolders that have a page.
    for folder in sorted(folders, key=len, reverse=True):
        path = f"{folder}/{CATALOG}".lstrip("/")
        before = generated_text(vault, path)
        if before is None:
            continue
        memories, subfolders = listing(folder), _subfolders(vault, folder)
        keep = memories or subfolders or not folder
        page = catalog_page(folder, subfolders, memories) if keep else ""
        if page != before:
            vault.write({path: page or None})
        if not keep:
            with suppress(OSError):
                (vault.root / folder).rmdir()
        written.append(path)
    if (earlier := generated_text(vault, LOG)) is not None:
        vault.write({LOG: log_page([earlier], events)})
        written.append(LOG)
    return written


def generated_text(vault: Vault, path: str) -> str | None:
    """A generated page's text ("" if there is none yet), or None if a person's is in its place."""
    try:
        text = vault.read(path)
    except FileNotFoundError:
        return ""
    except (CarnetError, OSError):
        return None
    return text if MARK in text or not text.strip() else None


def _subfolders(vault: Vault, folder: str) -> list[str]:
    with suppress(FileNotFoundError), os.scandir(vault.root / folder) as entries:
        return [
            entry.name
            for entry in entries
            if entry.is_dir(follow_symlinks=False) and os.path.exists(f"{entry.path}/{CATALOG}")
        ]
    return []


def _may_commit(vault: Vault, path: str) -> bool:
    try:
        vault.read_screened(path)
    except (FileNotFoundError, NotADirectoryError):
        return True
    except (CarnetError, OSError) as error:
        if isinstance(error, CarnetError) and error.code == "secret":
            log.warning("%s: %s", masked(str(vault.root / path)), error)
        return False
    return True


def _message(events: Sequence[Event]) -> str:
    lines = [f"{verb} {what} by {by}" for _, verb, what, by in summarise(events)]
    if len(lines) > 1:
        return f"Record {len(events):,} changes\n\n" + "\n".join(lines) + "\n"
    return f"{lines[0] if lines else 'Update the catalog'}\n"
