"""Each project's last checkout on this machine, for callers outside it such as the dashboard."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from carnet.model.memory import Memory
from carnet.projects.caller import Caller
from carnet.projects.locate import elsewhere
from carnet.store.config import replace_file
from carnet.text.plain import digest


def note_checkout(caller: Caller) -> None:
    with suppress(OSError):
        if caller.root and caller.project and _last(caller) != caller.root:
            replace_file(_note(caller), os.fsencode(caller.root), durable=False)


def in_checkout(caller: Caller) -> Caller:
    root = _last(caller) if caller.project and not caller.origin.folder else None
    there = elsewhere(caller, folder=root, dry_run=True) if root and root.is_dir() else caller
    return there if there.project == caller.project else caller


def in_project_of(caller: Caller, memory: Memory) -> Caller:
    """Relocate a person to the last checkout of a memory's project, unless they are in it."""
    project = memory.scope.project
    if not (project and caller.is_human) or (caller.root and caller.is_own_project(memory.scope)):
        return caller
    nowhere = replace(caller.origin, folder=None)
    known = caller.project_of(project)
    return in_checkout(Caller(caller.store, nowhere, caller.projects, known))


def _last(caller: Caller) -> Path | None:
    with suppress(OSError):
        return Path(os.fsdecode(_note(caller).read_bytes()))
    return None


def _note(caller: Caller) -> Path:
    return caller.store.home.cache / f"checkout-{digest(caller.needed_project().folders[0])}"
