"""Finding a change in a hub's vaults, where each change is a commit, in order to undo it."""

import re
from itertools import islice

from carnet.errors import CarnetError
from carnet.model.layout import kind_of
from carnet.model.memory import Memory
from carnet.projects.caller import Caller
from carnet.store.changes import Recorded, Step
from carnet.store.vault.files import Vault
from carnet.store.vault.history import ids_of, named_id, revisions
from carnet.text.dates import format_time

_LATEST = 10
_COMMITS = re.compile(r"[0-9a-f]{40}(?:-[0-9a-f]{40})?")


def recorded(caller: Caller, change: str) -> Recorded:
    """Read one of the caller's changes, given its commits as `last_commits` names them."""
    commits = change.split("-") if _COMMITS.fullmatch(change) else []
    found = [
        (vault, commit)
        for commit in commits
        for vault in caller.store.vaults.values()
        if _is_own(caller, vault, commit) and vault.git.leads_to(commit, "HEAD")
    ]
    steps = [step for vault, commit in found for step in _steps(vault, commit)]
    if not steps or len(found) != len(commits):
        raise CarnetError("not_found", "You have made no such change, or it has been purged.")
    at = format_time(revisions(found[0][0].git, "--no-walk", commits[0])[0].at)
    return Recorded(change[:8], at, caller.actor, None, steps)


def last_commits(caller: Caller, memory: Memory) -> list[str]:
    """The commits to undo a memory's last change. A move between vaults needs both, or loses it."""
    vault = caller.store.vaults[memory.vault]
    latest = revisions(vault.git, "-1", "HEAD", paths=[memory.path])
    if not (latest and _is_own(caller, vault, latest[0].commit)):
        return []
    moves = (f"-{_LATEST}", "--grep=^Move ", "HEAD")
    left = (
        revision.commit
        for other in caller.store.vaults.values()
        if other is not vault and not latest[0].before
        for revision in revisions(other.git, *moves, kinds="D")
        if named_id(revision.path) == memory.id
    )
    commits = [latest[0].commit, *islice(left, 1)]
    steps = _steps(vault, commits[0]) if not commits[1:] and not latest[0].before else []
    is_half = "Move " in _message(vault, commits[0]) and steps and all(step.after for step in steps)
    return [] if is_half else commits


def _is_own(caller: Caller, vault: Vault, commit: str) -> bool:
    return f" by {caller.actor}\n" in f"{_message(vault, commit)}\n"


def _message(vault: Vault, commit: str) -> str:
    return vault.git.text("log", "--no-walk", "--format=%B", commit, "--", may_fail=True)


def _steps(vault: Vault, commit: str) -> list[Step]:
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
