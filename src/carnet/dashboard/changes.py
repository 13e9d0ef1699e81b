"""Changes made from the dashboard, each checked against what the page showed, and their undo.

Undo uses a machine's record of its changes, or on a hub the commit made for each change.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from carnet.errors import CarnetError
from carnet.memory.compose import labels
from carnet.memory.decisions import confirm
from carnet.memory.edit import edit
from carnet.memory.forget import changed, find_all, forget, restore, version_of
from carnet.memory.move import move
from carnet.memory.remember import remember
from carnet.memory.requests import Edit, Remember
from carnet.memory.undo import take_back, undo
from carnet.model.layout import kind_of
from carnet.model.memory import Memory
from carnet.model.results import Changed, ProjectInfo, Remembered, Undone
from carnet.model.views import Choices, LastChange
from carnet.projects.caller import Caller
from carnet.projects.checkouts import in_project_of
from carnet.store.changes import Recorded, Step
from carnet.store.vault.files import Vault
from carnet.store.vault.history import ids_of, named_id, revisions
from carnet.text.dates import format_time

_LATEST = 10
_COMMITS = re.compile(r"[0-9a-f]{40}(?:-[0-9a-f]{40})?")


def choices(caller: Caller) -> Choices:
    projects, vaults = caller.projects.all, caller.store.config.vaults
    return Choices(
        projects=[
            ProjectInfo(name=project.name, folders=list(project.folders))
            for project in sorted(projects, key=lambda project: project.name.casefold())
        ],
        vaults=list(vaults),
        writable=[name for name, vault in vaults.items() if not vault.read_only],
    )


def place_of(memory: Memory) -> str:
    return f"{memory.vault}/{memory.path}"


def correct(caller: Caller, id: str, text: str, seen: str) -> Remembered:
    """Replace a memory whose fact has changed. The old memory stays as history."""
    memory = caller.find(id)
    _check_seen([memory], [seen])
    if text.strip() == memory.content:
        raise CarnetError("invalid", "The text is the same. If it still holds, say Still true.")
    where = memory.scope
    request = Remember(text=text, replaces=memory.id, scope=where.kind, module=where.module)
    return remember(in_project_of(caller, memory), request)


@dataclass(frozen=True, kw_only=True)
class Moving:
    id: str
    place: str = ""
    """The vault and path that the page showed for the memory."""
    is_global: bool = False
    module: str = ""
    topic: str | None = None
    vault: str = ""


def move_one(caller: Caller, asked: Moving) -> Changed:
    memory = caller.find(asked.id)
    _check_places([memory], [asked.place])
    # A form that moves a memory to global scope still names its old module.
    module = "" if asked.is_global and asked.module == memory.scope.module else asked.module
    if module and asked.is_global:
        raise CarnetError("invalid", "A module belongs to a project. Choose one.")
    scope = "module" if module else "global" if asked.is_global else "project"
    return move(
        caller,
        [memory.id],
        scope=scope,
        module=module or None,
        topic=asked.topic,
        vault=asked.vault,
    )


@dataclass(frozen=True, kw_only=True)
class Acting:
    ids: Sequence[str]
    act: str
    seen: Sequence[str] = ()
    places: Sequence[str] = ()
    tag: str = ""
    vault: str = ""
    scope: str = ""
    """A move's target: `global`, the caller's `project`, or empty to keep each memory's scope."""


def act_on(caller: Caller, asked: Acting) -> Changed:
    """Apply an action to the chosen memories as one change, so that one undo reverts it."""
    if not asked.ids:
        raise CarnetError("invalid", "Tick at least one memory.")
    with caller.store.writing():
        memories = find_all(caller, asked.ids)
        _check_seen(memories, asked.seen)
        if asked.act == "move":
            _check_places(memories, asked.places)
        for vault in {memory.vault for memory in memories}:
            caller.store.writable(vault)
        if at_once := {"confirm": confirm, "forget": forget, "restore": restore}.get(asked.act):
            return at_once(caller, asked.ids)
        done = _act_on_each(caller, memories, asked)
    statuses = {own.status for own in done}
    status = {"pin": "pinned", "unpin": "unpinned", "tag": "tagged", "move": "moved"}[asked.act]
    status = "pending" if "pending" in statuses else status
    acted = [
        memory for memory, own in zip(memories, done, strict=True) if own.status != "unchanged"
    ]
    return changed(caller, status if acted else "unchanged", acted or memories)


def _act_on_each(caller: Caller, memories: list[Memory], asked: Acting) -> list[Changed]:
    done: list[Changed] = []
    for memory in memories:
        try:
            done.append(_act(caller, memory, asked))
        except CarnetError as error:
            if not (count := sum(own.status != "unchanged" for own in done)):
                raise
            so_far = f"It stopped at {memory.id}, having changed {count} of {len(memories)}."
            raise CarnetError(error.code, f"{error.message} {so_far}") from error
    return done


def _act(caller: Caller, memory: Memory, asked: Acting) -> Changed:
    if asked.act in ("pin", "unpin"):
        return edit(caller, Edit(memory.id, pin=asked.act == "pin"))
    if asked.act == "tag":
        if not (tags := labels(asked.tag.split(","), "tag")):
            raise CarnetError("invalid", "Give a tag to add.")
        return edit(caller, Edit(memory.id, tag=[*memory.tags, *tags]))
    if asked.act == "move":
        return move(caller, [memory.id], scope=asked.scope, vault=asked.vault)
    raise CarnetError("not_found", "There is no such action.")


def _check_places(memories: list[Memory], places: Sequence[str]) -> None:
    for memory in memories:
        if any(places) and place_of(memory) not in places:
            raise CarnetError(
                "changed", f"{memory.id} has been moved since you opened it. Look again."
            )


def _check_seen(memories: list[Memory], seen: Sequence[str]) -> None:
    for memory in memories:
        if any(seen) and version_of(memory) not in seen:
            raise CarnetError(
                "changed", f"{memory.id} was changed since you opened it, so nothing was saved."
            )


def last_change(caller: Caller, id: str) -> LastChange:
    memory, store = caller.find(id), caller.store
    if not store.is_local:
        return LastChange(reference="-".join(_last_commits(caller, memory)))
    for change in islice(store.changes.newest_first(), _LATEST):
        if any(step.id == memory.id for step in change.steps):
            return LastChange(reference=change.id if change.by == caller.actor else "")
    return LastChange(reference="")


def undo_change(caller: Caller, change: str, *, dry_run: bool = False) -> Undone:
    if caller.store.is_local and change:
        return undo(caller, change, dry_run=dry_run)
    commits = change.split("-") if _COMMITS.fullmatch(change) else []
    with caller.store.writing():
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
        return take_back(
            caller, Recorded(change[:8], at, caller.actor, None, steps), dry_run=dry_run
        )


def _last_commits(caller: Caller, memory: Memory) -> list[str]:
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
