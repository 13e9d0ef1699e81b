"""Where on this machine each project was last worked in, for the dashboard, which is in none."""

import os
from contextlib import suppress
from pathlib import Path

from carnet.domain.text import digest
from carnet.features.projects.caller import Caller
from carnet.features.projects.locate import elsewhere
from carnet.storage.config import replace_file


def note_checkout(caller: Caller) -> None:
    with suppress(OSError):
        if caller.root and caller.project and _last(caller) != caller.root:
            replace_file(_note(caller), os.fsencode(caller.root), durable=False)


def in_checkout(caller: Caller) -> Caller:
    root = _last(caller) if caller.project and not caller.origin.folder else None
    there = elsewhere(caller, folder=root, dry_run=True) if root and root.is_dir() else caller
    return there if there.project == caller.project else caller


def _last(caller: Caller) -> Path | None:
    with suppress(OSError):
        return Path(os.fsdecode(_note(caller).read_bytes()))
    return None


def _note(caller: Caller) -> Path:
    return caller.store.home.cache / f"checkout-{digest(caller.needed_project().folders[0])}"
