"""What an imported file may claim, and what it may overrule.

An agent may have written any file, so a file has an agent's authority whoever imports it. The
exception is a person's import of an export or an OKF bundle, whose fields are kept.
"""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from carnet.domain.dates import format_time, now
from carnet.domain.frontmatter import Fields
from carnet.domain.layout import PERSONAL
from carnet.domain.memory import Memory, as_text
from carnet.features.projects.caller import Caller
from carnet.features.remember.screen import draft_fields, protection

IMPORTER = "process:import"
"""The author of imported memories, and the actor of the import at a session's start."""

_RESERVED = ("verified", "pinned", "stop", "binding", "disputed", "conflict_of")

Protection = Callable[[Memory], str | None]


def is_claude_memory(folder: Path) -> bool:
    """Whether this is where Claude Code keeps its memory of one project."""
    return folder.name == "memory" and folder.parent.parent.name == "projects"


def is_written_by_agents(path: Path) -> bool:
    """Whether a file or folder belongs to the memory that a coding client keeps for itself."""
    path = path.resolve()
    return os.path.isfile(path / "MEMORY.md") or any(map(is_claude_memory, (path, *path.parents)))


def without_authority(memory: Memory) -> Memory:
    """The memory with every claim that only a person may make renamed to `source_…`."""
    claims = [name for name in _RESERVED if name in memory.fields]
    # A file that names no author would count as one that a person typed.
    if not memory.by or memory.by.lower().startswith("human:"):
        claims += ["generated"] if "generated" in memory.fields else []
        own: Fields = {"generated": {"by": IMPORTER, "at": format_time(now())}}
        own |= {"valid_from": format_time(memory.date)} if memory.date else {}
    else:
        own = {}
    dropped = (*claims, "forgotten")
    fields = {name: value for name, value in memory.fields.items() if name not in dropped}
    if memory.state == "forgotten":
        # A higher count would outvote a person's restore when two machines merge.
        when = next((as_text(mark.get("at")) for mark in memory.entries("forgotten")), "")
        own["forgotten"] = {"count": 1, "by": IMPORTER} | ({"at": when} if when else {})
    renamed = {f"source_{name}": memory.fields[name] for name in claims}
    return replace(memory, fields=fields | renamed | own)


def protection_from_files(caller: Caller, memory: Memory) -> str | None:
    """Why an imported file can only propose to change this memory."""
    # A person who imports into a shared vault has agreed to that write, but not to lose their word.
    as_personal = replace(memory, vault=PERSONAL)
    return protection(caller, memory) or protection(caller.acting_as(IMPORTER), as_personal)


def as_proposal_if_overruling(caller: Caller, new: Memory, protected: Protection) -> Memory:
    """The memory, as a draft if its links or its key would displace a protected memory."""
    files, reasons = caller.store.files, []
    replaced = [old for id in new.ids("supersedes") for old in files.with_id(id)]
    for old in (old for old in replaced if old.vault == new.vault):
        if new.state == old.state == "current" and not caller.beside(new, old):
            reasons.append(f"It replaces {old.id} in another scope, so a person has to agree.")
        elif (reason := protected(old)) and new.state == old.state == "current":
            reasons.append(reason)
        elif reason and new.state != "draft" and old.state != "outdated":
            # History is never reviewed, and its link alone would retire the other memory.
            others = [id for id in new.ids("supersedes") if id != old.id]
            new = replace(new, fields=new.fields | {"supersedes": others})
    if new.state != "current":
        return new
    rivals = [old for id in new.ids("overrides") for old in files.with_id(id)]
    holders = files.with_key(new.key, "current") if new.key else []
    rivals += [old for old in holders if old.id != new.id and _may_meet(caller, old, new)]
    reasons += filter(None, map(protected, rivals))
    return replace(new, fields=new.fields | draft_fields(reasons[0])) if reasons else new


def _may_meet(caller: Caller, old: Memory, new: Memory) -> bool:
    """Whether the old memory applies in the new one's project, where a narrower key would win."""
    folders = caller.project_of(new.scope.project).folders if new.scope.project else ()
    return not old.scope.project or old.scope.project in folders
