"""Writing the marked block that `carnet context --write` keeps in a file such as AGENTS.md."""

import os
import subprocess
from pathlib import Path

from carnet.errors import CarnetError
from carnet.store.config import replace_file
from carnet.system.processes import executable
from carnet.text.blocks import CONTEXT_MARKERS, escaped, with_block
from carnet.text.plain import decode


def would_be_committed(file: Path) -> bool:
    """Whether the file is in a work tree, and git does not say that it ignores it."""
    if not (os.environ.get("GIT_DIR") or any((up / ".git").exists() for up in file.parents)):
        return False
    # Ask git, since the user's settings may name an ignore file. A tracked file is never ignored.
    try:
        command = [executable("git", os.environ), "check-ignore", "--quiet", "--", f"./{file.name}"]
        asked = subprocess.run(
            command, cwd=file.parent, capture_output=True, timeout=30, check=False
        )
    except (OSError, subprocess.TimeoutExpired):
        return True
    return asked.returncode != 0


def write_block(file: Path, text: str) -> None:
    """Write `text` between Carnet's begin and end markers in a file, appending them if absent.

    Every other byte of the file is left as it is.
    """
    if not file.parent.is_dir():
        raise CarnetError("not_found", f"The folder {file.parent} does not exist.")
    before = file.read_bytes() if file.exists() else b""
    decode(before)
    after = with_block(before.decode(), CONTEXT_MARKERS, escaped(text), str(file)).encode()
    if after != before:
        replace_file(file, after, file.stat().st_mode & 0o777 if file.exists() else 0o644)
