"""`undo`: reversing one recorded change, while keeping the changes that came after it."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import islice

from carnet.errors import CarnetError
from carnet.memory.results import Reversal, Undone
from carnet.memory.writes import mark
from carnet.model.card import CARD
from carnet.model.layout import SETTINGS, kind_of, tombstone_of
from carnet.model.memory import Memory
from carnet.projects.caller import Caller, mention
from carnet.store import curation
from carnet.store.changes import CURATOR, PURGE, Change, RecordedChange, Step
from carnet.store.notices import held_deletions
from carnet.store.store import Store
from carnet.store.vault.files import Vault
from carnet.store.vault.history import as_memory, ids_of, named_id, revisions
from carnet.store.vault.objects import contents
from carnet.text import frontmatter
from carnet.text.dates import format_time
from carnet.text.frontmatter import Fields
from carnet.text.ids import is_id, typed_id

# Normal use changes these fields often, so they do not stop an earlier edit from being undone.
_INCIDENTAL = ("verified", "stale_after", "related", "watch", "curated")
_MOST_SHOWN = 200
# The actor of the automatic import at a session's start. `carnet import` uses its caller's name.
_AUTOMATIC = "process:import"

_MOST_MOVES_SEARCHED = 10
_COMMITS = re.compile(r"[0-9a-f]{40}(?:-[0-9a-f]{40})?")


@dataclass(frozen=True)
class _File:
    step: Step
    before: bytes | None
    after: bytes | None
    now: bytes | None

    def read(self, data: bytes | None) -> Memory | None:
        return as_memory(self.step.vault, self.step.path, data) if kind_of(self.step.path) else None


class _ChangedSince(Exception):
    pass


def undo(caller: Caller, reference: str | None = None, *, dry_run: bool = False) -> Undone:
    store = caller.store
    with store.writing():
        if not store.is_local:
            return take_back(caller, _change_on_hub(caller, reference or ""), dry_run=dry_run)
        # Committing also records the latest edits by hand as a change.
        store.commit()
        if not reference and (
            held := next(filter(None, map(held_deletions, store.vaults.values())), "")
        ):
            # The user means these held-back deletions, which have no recorded change yet.
            raise CarnetError("needs_confirmation", f"Nothing was undone. {held}")
        done = take_back(caller, _change_to_undo(store, reference), dry_run=dry_run)
        for run in curation.runs(store.home) if done.by == CURATOR and not dry_run else ():
            if run.id == done.change:
                run.left = done.left
                curation.save_run(store.home, run)
        return done


def take_back(caller: Caller, change: RecordedChange, *, dry_run: bool) -> Undone:
    """Undo a recorded change. Call inside `store.writing()`."""
    store = caller.store
    files, left = _files(store, change), []
    changes: dict[Step, Change] = {}
    for file in files:
        try:
            if (text := _contents_after_undo(caller, file, files)) != file.now:
                written = None if text is None else text.decode(errors="replace")
                step = file.step
                changes[step] = Change(step.vault, step.path, written, "Undo", step.id)
        except _ChangedSince:
            left.append(file.step.id)
    is_bulk = all(_is_of_many(change, file.step) for file in files if is_id(file.step.id))
    # What a memory that stays has replaced must not be reported as brought back.
    staying = (file.read(file.now) for file in files if file.step.id in left and not file.before)
    replaced = {id for memory in staying if memory for id in memory.ids("supersedes")}
    if change.by == CURATOR:
        left += [step.id for step in changes if step.id in replaced]
        changes = {step: own for step, own in changes.items() if step.id not in replaced}
    if left and not (is_bulk and changes):
        raise _changed_since_error(change, left[0])
    done = _report(caller, change, [file for file in files if file.step in changes], left)
    if not dry_run:
        _save_undo(caller, change, files, list(changes.values()))
    return done if dry_run else replace(done, status="undone")


def _change_to_undo(store: Store, reference: str | None) -> RecordedChange:
    """Return the change named, or else the latest not yet undone, skipping automatic imports."""
    wanted, undone, purge = typed_id(reference or ""), set(), None
    changes = (c for c in store.changes.newest_first() if wanted or c.by != _AUTOMATIC)
    for position, change in enumerate(changes):
        if wanted and change.id.startswith(wanted) and len(wanted) > 3:
            if change.id in undone:
                raise CarnetError("undone", f"The change {change.id} has been undone already.")
            return change
        if change.id in undone:
            continue
        if change.undoes:
            undone.add(change.undoes)
        elif not wanted and _is_purged(change):
            # Right after a purge, the user means the purge and not an earlier change.
            purge = purge if position else change
        elif not wanted and purge:
            raise _purged(purge, f"`carnet undo {change.id}` takes back the one before it.")
        elif not wanted:
            return change
    if purge:
        return purge
    missing = (
        "No change made on this machine has that id." if wanted else "There is nothing to undo."
    )
    raise CarnetError("not_found", f"{missing} `carnet audit` lists the changes.")


def _is_erased(step: Step) -> bool:
    return step.verb == PURGE or bool(tombstone_of(step.path))


def _is_of_many(change: RecordedChange, step: Step) -> bool:
    """Whether a step is an import's or the curator's, whose others can be undone without it."""
    return step.verb == "Import" or change.by == CURATOR


def _is_purged(change: RecordedChange) -> bool:
    """Whether a purge prevents undoing a change."""
    steps = change.steps
    return any(map(_is_erased, steps)) and not any(_is_of_many(change, step) for step in steps)


def _purged(change: RecordedChange, advice: str) -> CarnetError:
    return CarnetError(
        "purged",
        f"The change {change.id} cannot be undone, because it purged a memory or changed one that "
        f"has since been purged. {advice}",
    )


def _files(store: Store, change: RecordedChange) -> list[_File]:
    """Return the files that a change wrote, each once, with their old, new and present bytes."""
    steps: dict[tuple[str, str], Step] = {}
    for step in change.steps:
        first = steps.get((step.vault, step.path), step)
        steps[step.vault, step.path] = first._replace(after=step.after)
    if _is_purged(change):
        raise _purged(change, "`carnet audit` lists the others.")
    kept = [step for step in steps.values() if not _is_erased(step)]
    # Another machine may have memories in a project that this change was the first to use.
    if any(is_id(step.id) for step in kept):
        kept = [step for step in kept if step.before or kind_of(step.path) != "project"]
    kept = [step for step in kept if step.before or step.path != SETTINGS]
    files = []
    for name in dict.fromkeys(step.vault for step in kept):
        vault, own = store.vaults[store.writable(name)], [s for s in kept if s.vault == name]
        store.reconcile(vault)
        data = dict(contents(vault.git, (sha for s in own for sha in (s.before, s.after) if sha)))
        if None in data.values():
            raise CarnetError("not_found", f"Git no longer has what {change.id} replaced.")
        for step in own:
            before, after = (data.get(sha or "") for sha in (step.before, step.after))
            # An unreadable file still exists, so give it contents that match no version.
            now = vault.committable(step.path) or (b"" if vault.scan(step.path) else None)
            files.append(_File(step, before, after, now))
    return files


def _contents_after_undo(caller: Caller, file: _File, all_files: list[_File]) -> bytes | None:
    """Return a file's contents after the undo, or None if it is to be deleted."""
    store, step = caller.store, file.step
    before, after, now = map(file.read, (file.before, file.after, file.now))
    if file.now is None and is_id(step.id):
        elsewhere = {(m.vault, m.path) for m in store.files.with_id(step.id)}
        is_moved = elsewhere and not any(f.step.id == step.id and f.now for f in all_files)
        if is_moved or (file.before and store.vaults[step.vault].is_purged(step.id)):
            raise _ChangedSince
    if file.now == file.before:
        return file.now
    if file.before is None and after and now and _is_untouched(after, now):
        return None
    if not (before and after and now):
        if file.now != file.after:
            raise _ChangedSince
        return file.before
    old, new, present = _contents(before), _contents(after), _contents(now)
    names = [name for name in old | new if old.get(name) != new.get(name)]
    if any(present.get(n) not in (old.get(n), new.get(n)) for n in names if n not in _INCIDENTAL):
        raise _ChangedSince
    if step.verb == "Import" and "" in names and not _is_untouched(after, now):
        raise _ChangedSince
    # Raise the count, or another machine's `forgotten` field would win the next merge.
    forgotten = mark(caller, now) | ({} if old.get("forgotten") else {"restored": True})
    marked: Fields = {"forgotten": forgotten} if "forgotten" in names else {}
    if file.now == file.after and not marked:
        return file.before
    fields = {name: before.fields.get(name) for name in names if name} | marked
    text = store.vaults[step.vault].read(step.path)
    return frontmatter.revise(text, fields, before.body if "" in names else None).encode()


def _contents(memory: Memory) -> Fields:
    """Return a memory's fields, with its body under the empty key."""
    return memory.fields | {"": memory.body, "forgotten": memory.state == "forgotten" or None}


def _is_untouched(made: Memory, now: Memory) -> bool:
    """Whether a memory is still as it was created, apart from its links and the curator's verdict.

    If anyone has edited, saved again or confirmed it since, they expect it to stay.
    """
    first, last = _contents(made), _contents(now)
    ignored = {"related", "curated"}
    # The curator gives its own memories their cards without becoming their author again.
    if made.by == CURATOR:
        ignored |= {*CARD, "find_by", "names", "distinct_from"}
    return all(first.get(n) == last.get(n) for n in first | last if n not in ignored)


def _save_undo(
    caller: Caller, change: RecordedChange, files: list[_File], changes: list[Change]
) -> None:
    store = caller.store
    store.changes.undoes = change.id
    # Record the undo even if no file changes, so that the next undo goes further back.
    store.changes.record(caller.actor, [])
    for file in files:
        if file.step.verb == "Approval" and (approved := file.read(file.after)):
            store.admit(approved, withdraw=True)
    # New files first: a crash in between leaves a copy, never a loss.
    store.save(sorted(changes, key=lambda change: change.text is None), caller.actor)


def _changed_since_error(change: RecordedChange, id: str) -> CarnetError:
    return CarnetError(
        "changed",
        f"Nothing was undone, because {id} has changed again since {change.id}. "
        "If that was on this machine, undo it first (see `carnet audit`). "
        f"`carnet history {id}` has the earlier texts.",
    )


def _report(caller: Caller, change: RecordedChange, files: list[_File], left: list[str]) -> Undone:
    times = Counter(file.step.id for file in files)
    is_move = {id for id, count in times.items() if count > 1 and is_id(id)}
    listed = [file for file in files if file.before or file.step.id not in is_move]
    listed = [file for file in listed if is_id(file.step.id)] or listed
    reversals = [_reversal(file, file.step.id in is_move) for file in listed[:_MOST_SHOWN]]
    notes = (
        [f"Changed or repeated since, and left as they are: {', '.join(left[:20])}."]
        if left
        else []
    )
    verbs = Counter(step.verb for step in change.steps if is_id(step.id) or not is_move)
    return Undone(
        status="planned",
        change=change.id,
        action=next(iter(v for v in verbs if v != "Update"), "Update").lower(),
        at=change.at,
        by=change.by,
        reversals=reversals,
        omitted=len(listed) - len(reversals),
        left=left,
        notes=[*notes, *caller.store.notices()],
    )


def _reversal(file: _File, is_move: bool) -> Reversal:
    memory = file.read(file.before or file.after)
    effect = "remove" if not file.before else "bring back" if not file.after else "revert"
    return Reversal(
        id=file.step.id,
        effect="move back" if is_move else effect,
        text=mention(memory).text if memory and is_id(file.step.id) else file.step.path,
    )


def _change_on_hub(caller: Caller, change: str) -> RecordedChange:
    """Return the caller's change on a hub. Its id is one commit hash, or two joined by `-`."""
    commits = change.split("-") if _COMMITS.fullmatch(change) else []
    found = [
        (vault, commit)
        for commit in commits
        for vault in caller.store.vaults.values()
        if _is_own_commit(caller, vault, commit) and vault.git.leads_to(commit, "HEAD")
    ]
    steps = [step for vault, commit in found for step in _steps_of_commit(vault, commit)]
    if not steps or len(found) != len(commits):
        raise CarnetError("not_found", "You have made no such change, or it has been purged.")
    at = format_time(revisions(found[0][0].git, "--no-walk", commits[0])[0].at)
    return RecordedChange(change[:8], at, caller.actor, None, steps)


def last_commits(caller: Caller, memory: Memory, since: float) -> list[str]:
    """Return the commits that made the caller's last change to a memory, for `undo` on a hub.

    A move between vaults has two, and undoing only one would lose the memory. The list is empty if
    one of them is missing, or if the last change is someone else's or was made before `since`.
    """
    vault = caller.store.vaults[memory.vault]
    latest = revisions(vault.git, "-1", "HEAD", paths=[memory.path])
    is_recent = latest and latest[0].at.timestamp() >= int(since)
    if not (is_recent and _is_own_commit(caller, vault, latest[0].commit)):
        return []
    moves = (f"-{_MOST_MOVES_SEARCHED}", "--grep=^Move ", "HEAD")
    left = (
        revision.commit
        for other in caller.store.vaults.values()
        if other is not vault and not latest[0].before
        for revision in revisions(other.git, *moves, kinds="D")
        if named_id(revision.path) == memory.id
    )
    commits = [latest[0].commit, *islice(left, 1)]
    steps = _steps_of_commit(vault, commits[0]) if not commits[1:] and not latest[0].before else []
    is_half = (
        "Move " in _commit_message(vault, commits[0])
        and steps
        and all(step.after for step in steps)
    )
    return [] if is_half else commits


def _is_own_commit(caller: Caller, vault: Vault, commit: str) -> bool:
    return f" by {caller.actor}\n" in f"{_commit_message(vault, commit)}\n"


def _commit_message(vault: Vault, commit: str) -> str:
    return vault.git.text("log", "--no-walk", "--format=%B", commit, "--", may_fail=True)


def _steps_of_commit(vault: Vault, commit: str) -> list[Step]:
    own = [found for found in revisions(vault.git, "--no-walk", commit) if kind_of(found.path)]
    ids = ids_of(vault, {r.path: blob for r in own if r.is_note and (blob := r.after or r.before)})
    return [
        Step(
            vault.name,
            found.path,
            ids.get(found.path, "a project"),
            "Update",
            found.before.sha if found.before else None,
            found.after.sha if found.after else None,
        )
        for found in own
    ]
