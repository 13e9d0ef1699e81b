"""Precedence among the current values of a key: which one applies, and when they conflict."""

from dataclasses import replace

from carnet.memory.feedback import disputes_of
from carnet.memory.lineage import forks, overriders
from carnet.memory.related import possible_replacements
from carnet.model.memory import Memory, is_due
from carnet.model.results import Entry
from carnet.model.sameness import is_same_text
from carnet.projects.caller import Caller, mention
from carnet.projects.gone import commits_of, described, gone_from
from carnet.projects.staleness import changed_paths, is_on_unmerged_branch
from carnet.store.config import KINDS
from carnet.store.index.files import Files
from carnet.text.dates import now

_BINDING, _MODULE, _PROJECT, _USED, _GLOBAL, _OTHER_MODULE = range(6)
_MOST_QUOTED, _QUOTED_BYTES = 3, 300


def flagged(caller: Caller, memory: Memory) -> Entry:
    """Return a memory's entry, with flags that say whether the caller can rely on it."""
    if memory.state != "current":
        return caller.entry(memory)
    gone = gone_from(caller, memory)
    flags = _precedence_flags(caller, memory)
    flags += ["stale"] if gone or _has_lapsed(caller, memory) else []
    flags += ["disputed"] if disputes_of(caller, memory).wrong else []
    flags += ["other-branch"] if is_on_unmerged_branch(caller, memory) else []
    newer = [
        mention(m, _QUOTED_BYTES) for m in possible_replacements(caller, memory)[:_MOST_QUOTED]
    ]
    return replace(
        caller.entry(memory),
        flags=flags,
        gone=described(gone),
        gone_in=commits_of(gone),
        questioned_by=newer,
    )


def is_stale(caller: Caller, memory: Memory) -> bool:
    """Whether a memory is due for review, or watches a changed file, or names what is gone."""
    return _has_lapsed(caller, memory) or bool(gone_from(caller, memory))


def _has_lapsed(caller: Caller, memory: Memory) -> bool:
    return is_due(memory, now()) or bool(changed_paths(caller, memory))


def _precedence_flags(caller: Caller, memory: Memory) -> list[str]:
    if exceptions(caller, memory):
        return ["overridden"]
    best = winners(caller, memory)
    if best and not any(is_same_text(m.content, memory.content) for m in best):
        # Another module's value counts as overridden only by this module's, or a binding rule.
        elsewhere = _rank(caller, memory)[0] == _OTHER_MODULE
        if not elsewhere or _rank(caller, best[0])[0] <= _MODULE:
            return ["overridden"]
    disputed = is_disputed(caller.store.files, memory)
    return ["conflict"] if disputed or rivals(caller, memory) else []


def exceptions(caller: Caller, memory: Memory) -> list[Memory]:
    """Return the memories that override this one in a narrower scope that applies to the caller."""
    found = overriders(caller.store.files, memory) if memory.state == "current" else []
    return [
        m for m in found if caller.visibility().sees(m) and _rank(caller, m) < _rank(caller, memory)
    ]


def winners(caller: Caller, memory: Memory) -> list[Memory]:
    """Return the values of this memory's key that take precedence for the caller."""
    if (
        not memory.key
        or memory.state != "current"
        or not (visibility := caller.visibility()).sees(memory)
    ):
        return []
    values = [m for m in caller.store.files.with_key(memory.key, "current") if visibility.sees(m)]
    best = min((_rank(caller, value) for value in values), default=None)
    if not best or best[0] == _OTHER_MODULE:
        return []
    return [value for value in values if _rank(caller, value) == best]


def rivals(caller: Caller, memory: Memory) -> list[Memory]:
    """Return the current memories that contradict this one with equal precedence."""
    if memory.state != "current":
        return []
    files = caller.store.files
    # One id is in two vaults when it was moved on one machine and edited on another.
    twins = files.with_id(memory.id) if len(caller.store.config.vaults) > 1 else []
    found = [*forks(files, memory), *(m for m in twins if m.state == "current")]
    if not (found or memory.key):
        return []
    if memory.key:
        found += [
            m for m in files.with_key(memory.key, "current") if caller.same_location(memory, m)
        ]
        tied = winners(caller, memory)
        found += tied if memory in tied else []
    visibility = caller.visibility(all_projects=True)
    return list(
        {
            (other.vault, other.id): other
            for other in found
            if visibility.sees(other) and not is_same_text(other.content, memory.content)
        }.values()
    )


def is_disputed(files: Files, memory: Memory) -> bool:
    """Whether a change that would replace or forget this memory awaits review."""
    if memory.state != "current":
        return False
    proposals = files.linking_to(memory.id, "supersedes")
    drafts = (m for m in proposals if m.state == "draft" and m.vault == memory.vault)
    return bool(memory.entries("disputed")) or any(drafts)


def _rank(caller: Caller, memory: Memory) -> tuple[int, ...]:
    """Return a memory's precedence as a sort key. The lowest wins."""
    vault, scope = caller.store.config.vaults[memory.vault], memory.scope
    own = caller.is_own_project(scope)
    if scope.module:
        level = _MODULE if own and caller.is_inside(scope.module) else _OTHER_MODULE
    else:
        level = _PROJECT if own else _USED if scope.project else _GLOBAL
    place = (level, -len(scope.module or ""))
    sharers, everywhere = KINDS.index(vault.kind), memory.machine is None
    if caller.binds(memory) and level != _OTHER_MODULE:
        return _BINDING, -sharers, *place, everywhere
    return *place, sharers, everywhere
