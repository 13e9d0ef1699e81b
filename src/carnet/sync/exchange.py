"""One sync of one vault: fetch, merge, push, and try again when another machine was quicker."""

import random
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace

from carnet.errors import CarnetError, disk_errors
from carnet.model.layout import PERSONAL, is_generated, tombstone_of
from carnet.store.config import replace_file
from carnet.store.store import Store
from carnet.store.vault import journal
from carnet.store.vault.checkout import Overtaken
from carnet.store.vault.files import Vault
from carnet.store.vault.git import BRANCH, TRACKING, checked_version, refuse_detour
from carnet.store.vault.objects import new_commit
from carnet.store.vault.sync_record import SyncRecord, sync_record
from carnet.sync import purge
from carnet.sync.checks import check_incoming, pushable_commit, refuse_unmerged
from carnet.sync.merge import merge
from carnet.sync.purge import erase_conversations, erase_leftovers, tag_and_worktree_warnings
from carnet.sync.remote import Remote, publish_sync_time
from carnet.sync.rewrite import purged_versions, read_tombstones, rewrite
from carnet.text.dates import format_time, now

_MAX_RACES = 12
# A remote that is taking another machine's push refuses for a moment, without having moved yet.
_MAX_REFUSALS = 3

HISTORY_KEPT = (
    "The remote refuses rewritten history, so purged memories were deleted but are still in its "
    f"history and in every clone's. Allow force pushes to {BRANCH}, then purge those ids again."
)


@dataclass
class VaultSync:
    """One sync of one vault, and its results.

    Call `run` with the vault's sync lock held. It never holds the home's locks over the network.
    """

    store: Store
    vault: Vault
    remote: Remote
    received: set[str] = field(default_factory=set)
    deleted: set[str] = field(default_factory=set)
    skipped: dict[str, str] = field(default_factory=dict)
    pushed: bool = False
    notes: list[str] = field(default_factory=list)

    def run(self) -> None:
        record = replace(sync_record(self.vault), last_attempt=time.time())
        record.save(self.vault)
        try:
            with disk_errors():
                self._exchange()
        except CarnetError as error:
            failures = record.failures + 1
            failed = replace(
                record, last_error=error.message, error_code=error.code, failures=failures
            )
            failed.save(self.vault)
            raise
        finally:
            if self.vault.name == PERSONAL:
                purge.purge_shared_copies(
                    self.store, set(filter(None, map(tombstone_of, self.received)))
                )
            if any(map(tombstone_of, self.received)):
                self.notes += erase_conversations(self.store)
        # Keep the sync's start time, since later commits may not have been pushed.
        SyncRecord(record.last_attempt, format_time(now().replace(microsecond=0))).save(self.vault)
        if self.vault.name == PERSONAL:
            publish_sync_time(self.vault, self.store.config.machine)

    def _exchange(self) -> None:
        checked_version(self.vault.home.root)
        with self.store.writing():
            refuse_detour(self.vault.git, "Nothing was synced.")
            self.vault.git.sweep_locks()
            self.vault.git.guard_against_merges()
            if self.vault.purge_marker.exists():
                purge.finish(self.store, self.vault)
        try:
            self._converge(self.remote.fetch())
        except CarnetError:
            # What was fetched may hold purged text again.
            purge.finish_if_idle(self.store, self.vault)
            raise
        else:
            if self.vault.purge_marker.exists():
                with self.store.writing():
                    refuse_detour(self.vault.git, "A purge has yet to be finished.")
                    erase_leftovers(self.store, self.vault)
                    self.notes += tag_and_worktree_warnings(self.vault)

    def _converge(self, theirs: str | None) -> None:
        refusals, may_rewrite = 0, True
        for race in range(_MAX_RACES):
            tip, base = self._merge(theirs, may_rewrite)
            if tip == theirs or self.store.config.vaults[self.vault.name].read_only:
                return
            refusal = self.remote.push(tip, theirs)
            if not refusal:
                self.pushed = True
                return
            time.sleep(random.uniform(0, 0.05 * (race + 1)))
            before, theirs = theirs, self.remote.fetch()
            refusals = refusals + 1 if theirs == before else 0
            if refusals == _MAX_REFUSALS and base == theirs:
                raise refusal
            if refusals == _MAX_REFUSALS:
                refusals, may_rewrite = 0, False
                self.notes.append(HISTORY_KEPT)
        raise CarnetError("busy", "Other machines kept pushing first. Sync again in a moment.")

    def _merge(self, theirs: str | None, may_rewrite: bool) -> tuple[str, str | None]:
        """Merge the remote's commit. Return the commit to push, and the one that it builds on."""
        store, vault = self.store, self.vault
        if theirs:
            check_incoming(vault, theirs)
        # A stale editor buffer saved during the fetch must be merged before it is committed.
        store.refresh()
        with store.running_git():
            with suppress(Overtaken):
                return self._merge_now(theirs, may_rewrite)
            with store.writing():
                return self._merge_now(theirs, may_rewrite)

    def _merge_now(self, theirs: str | None, may_rewrite: bool) -> tuple[str, str | None]:
        store, vault, git = self.store, self.vault, self.vault.git
        store.reconcile(vault)
        head = git.resolve("HEAD")
        if head and head == theirs:
            return head, theirs
        base = theirs
        if head and theirs and purge.tombstone_local_catalogs(store, vault, theirs):
            head = git.resolve("HEAD")
        if theirs:
            ours, base = self._without_purged(head, theirs)
            merged = merge(vault, ours, base)
            commit = merged.commit
            if base != theirs and not may_rewrite:
                commit, base = self._on_top_of(theirs, commit), theirs
            if merged.stale_catalogs:
                journal.record(vault, map(journal.stale, merged.stale_catalogs))
            self._advance(head, commit)
        store.settle(vault)
        tip = git.resolve("HEAD") or ""
        if tip != base and not store.config.vaults[vault.name].read_only:
            refuse_unmerged(vault, store.files, tip, base)
            if (fit := pushable_commit(vault, tip, base)) != tip:
                self.notes.append("Local commits that held a secret were left behind.")
                replace_file(vault.purge_marker, b"")
                self._advance(tip, fit)
            return fit, base
        return tip, base

    def _without_purged(self, ours: str | None, theirs: str) -> tuple[str | None, str]:
        """Return our commit and the remote's, with purged memories removed from their histories.

        Both histories are rewritten in the same way, and only if one holds a purged memory.
        """
        git = self.vault.git
        tombstones = read_tombstones(git, ours, theirs)
        sides = ((ours, theirs), (theirs, ours)) if tombstones.ids and ours else ()
        if not any(next(purged_versions(git, tombstones, *side), None) for side in sides):
            return ours, theirs
        replace_file(self.vault.purge_marker, b"")
        rewritten = rewrite(git, tombstones, ["HEAD", TRACKING])
        return rewritten.get(ours or "", ours), rewritten.get(theirs, theirs)

    def _on_top_of(self, theirs: str, commit: str) -> str:
        """Return a commit with the files of `commit` on top of `theirs`, to avoid a force push."""
        git = self.vault.git
        if git.resolve(f"{commit}^{{tree}}") == git.resolve(f"{theirs}^{{tree}}"):
            return theirs
        return new_commit(git, f"{commit}^{{tree}}", [theirs], "Record local changes\n")

    def _advance(self, head: str | None, commit: str) -> None:
        if commit != head:
            done = self.store.advance(self.vault, head, commit)
            self.received.update(path for path in done.arrived if not is_generated(path))
            self.deleted.update(path for path in done.deleted if not is_generated(path))
            self.skipped |= done.skipped
