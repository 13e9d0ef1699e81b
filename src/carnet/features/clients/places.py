"""Folders that the environment can move. The hooks need them, and cannot wait for the catalog."""

import os
from pathlib import Path

from carnet.storage.environment import expanded, variables


def claude_folder() -> Path:
    return folder_from("CLAUDE_CONFIG_DIR", Path(expanded("~")) / ".claude")


def claude_registry() -> Path:
    return folder_from("CLAUDE_CONFIG_DIR", Path(expanded("~"))) / ".claude.json"


def folder_from(variable: str, default: Path) -> Path:
    return Path(path_from(variable) or default)


def path_from(variable: str) -> str | None:
    value = variables().get(variable)
    return os.path.abspath(expanded(value)) if value else None
