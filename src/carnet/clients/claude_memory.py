"""Claude Code keeps writing a memory folder of its own. Its changes are picked up here."""

import json
import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from carnet.model.text import digest
from carnet.project.caller import Caller


def pick_up(caller: Caller, cwd: Path) -> None:
    """Import this project's folder if it has changed. Looking costs a few stats."""
    folder = _folder(caller.repository.main if caller.repository else cwd)
    if not caller.project or not folder.is_dir():
        return
    files = {f.relative_to(folder).as_posix(): f.lstat().st_ctime_ns for f in folder.rglob("*.md")}
    seen = caller.store.home.cache / f"claude-{digest(repr([folder, caller.project.folders]))}"
    before = {}
    with suppress(OSError, ValueError, TypeError):
        before = dict(json.loads(seen.read_bytes()))
    if files != before:
        from carnet.importers.run import Target, import_path

        target = Target(embed=False, deleted=tuple(before.keys() - files.keys()))
        import_path(replace(caller, actor="process:import"), folder, target, lambda *_: None)
        seen.write_text(json.dumps(files), encoding="utf-8")


def _folder(root: Path) -> Path:
    claude = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")
    return claude / "projects" / re.sub(r"[^A-Za-z0-9]", "-", str(root)) / "memory"
