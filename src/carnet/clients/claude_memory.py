"""Claude Code keeps writing a memory folder of its own. Its changes are picked up here."""

import os
import re
from dataclasses import replace
from pathlib import Path

from carnet.model.text import digest
from carnet.project.caller import Caller


def pick_up(caller: Caller, cwd: Path) -> None:
    """Import this project's folder if it has changed. Looking costs a few stats."""
    folder = _folder(caller.repository.main if caller.repository else cwd)
    if not caller.project or not folder.is_dir():
        return
    files = [(str(file), file.stat().st_ctime_ns) for file in sorted(folder.rglob("*.md"))]
    version = digest(repr([caller.project.folders, files]))
    seen = caller.store.home.cache / f"claude-{digest(str(folder))}"
    if not seen.is_file() or seen.read_bytes() != version.encode():
        from carnet.importers.run import Target, import_path

        importer = replace(caller, actor="process:import")
        import_path(importer, folder, Target(embed=False), lambda *_: None)
        seen.write_bytes(version.encode())


def _folder(root: Path) -> Path:
    claude = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")
    return claude / "projects" / re.sub(r"[^A-Za-z0-9]", "-", str(root)) / "memory"
