"""Importing, as a session starts, the memory folders that clients keep writing by themselves."""

import json
from contextlib import suppress
from pathlib import Path

from carnet.clients.registry import all_clients
from carnet.projects.caller import Caller
from carnet.system.files import change_mark
from carnet.text.plain import digest


def pick_up(caller: Caller, cwd: Path) -> None:
    """Import each memory folder that a client uses here, if it has changed."""
    root = caller.repository.main if caller.repository else cwd
    for folder, is_shared in filter(None, (client.memory_in_use(root) for client in all_clients())):
        if is_shared:
            _import_changes(caller, folder, "global", ())
        elif caller.project:
            _import_changes(caller, folder, None, caller.project.folders)


def _import_changes(
    caller: Caller, folder: Path, scope: str | None, projects: tuple[str, ...]
) -> None:
    files = {f.relative_to(folder).as_posix(): change_mark(f.lstat()) for f in folder.rglob("*.md")}
    seen = caller.store.home.cache / f"claude-{digest(repr([folder, projects]))}"
    before = {}
    with suppress(OSError, ValueError, TypeError):
        before = dict(json.loads(seen.read_bytes()))
    if files != before:
        from carnet.importers.run import Target, import_path

        target = Target(scope=scope, embed=False, deleted=tuple(before.keys() - files.keys()))
        import_path(caller.acting_as("process:import"), folder, target)
        seen.write_text(json.dumps(files), encoding="utf-8")
