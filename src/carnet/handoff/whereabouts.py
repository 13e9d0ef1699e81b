"""Recording and reporting a handoff's unpushed and uncommitted work, which other clones lack."""

import os

from carnet.model.fields import as_list, as_text
from carnet.model.memory import Memory
from carnet.model.results import counted
from carnet.projects.caller import Caller
from carnet.projects.repository import shown
from carnet.store.vault.git import run_git
from carnet.text.frontmatter import Fields
from carnet.text.plain import clip, folded, masked

_MOST_FILES = 20
_MOST_NAMED = 4


def whereabouts(caller: Caller) -> Fields:
    if not (repository := caller.repository):
        return {}
    ahead = repository.ask("rev-list", "--count", "HEAD", "--not", "--remotes", "--")
    # Not through `ask`: `git status` can run a repository's filters, so keep the ownership check.
    looking = ["-c", "core.fsmonitor=false", "--no-optional-locks", "status", "--porcelain", "-z"]
    entries = run_git([*looking, "--no-renames"], repository.root).stdout.split(b"\0")
    changed = [masked(shown(os.fsdecode(entry[3:]))) for entry in entries if entry]
    return {
        "machine": caller.store.config.machine,
        "unpushed": int(ahead or 0),
        "changed": changed[:_MOST_FILES],
        "changed_count": len(changed),
    }


def warning(handoff: Memory) -> list[str]:
    said = "Another machine will not have {}. Commit and push if the work is to go on there."
    return [said.format(work)] if (work := _local_work(handoff, with_commits=True)) else []


def for_briefing(caller: Caller, handoff: Memory, *, has_commit: bool) -> str:
    machine = as_text(_where(handoff).get("machine"))
    if folded(machine) == caller.store.config.machine:
        work = _local_work(handoff, with_commits=True)
        return work and f"left on this machine: {work}"
    # The commits may have been pushed since.
    if work := _local_work(handoff, with_commits=not has_commit):
        return f"NOT HERE, left on the machine {clip(machine, 40)}: {work}"
    return ""


def _where(handoff: Memory) -> Fields:
    return next(iter(handoff.entries("where")), {})


def _local_work(handoff: Memory, *, with_commits: bool) -> str:
    where, parts = _where(handoff), []
    commits, count = where.get("unpushed"), where.get("changed_count")
    if with_commits and isinstance(commits, int) and commits:
        parts.append(f"{counted(commits, 'unpushed commit')} (to {handoff.text('commit')[:8]})")
    if isinstance(count, int) and count:
        names = [clip(as_text(name), 60) for name in as_list(where.get("changed"))[:_MOST_NAMED]]
        more = ", …" * (count > len(names))
        parts.append(f"{counted(count, 'uncommitted file')} ({', '.join(names)}{more})")
    return " and ".join(parts)
