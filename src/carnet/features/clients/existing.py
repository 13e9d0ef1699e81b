"""Finding what the user's agents know already."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from carnet.features.clients.catalog import Client
from carnet.features.clients.claude_memory import SLUG_LENGTH, project_s_choice, slug, user_s_choice
from carnet.features.clients.places import claude_folder, claude_registry
from carnet.features.projects.repository import find_repository

_INSTRUCTIONS = {
    "claude-code": "CLAUDE.md",
    "codex": "AGENTS.md",
    "opencode": "AGENTS.md",
    "zed": "AGENTS.md",
    "gemini": "GEMINI.md",
}
_OPENING_LINES = 20


@dataclass(frozen=True)
class Existing:
    path: Path
    repository: Path | None
    """None for what holds everywhere."""


def find_existing(clients: Mapping[str, Client]) -> tuple[list[Existing], list[Path]]:
    """What can be imported, and the memory folders whose repository is not on this machine."""
    files = (clients[name].folder / file for name, file in _INSTRUCTIONS.items() if name in clients)
    real = dict.fromkeys(file.resolve() for file in files if os.path.isfile(file))
    found = [Existing(file, None) for file in real if file.stat().st_size]
    if "claude-code" not in clients:
        return found, []
    homeless, listed = [], _listed_projects()
    if shared := user_s_choice():
        found.append(Existing(shared, None))
    for root in listed:
        if (own := project_s_choice(root)) and find_repository(root):
            found.append(Existing(own, root))
    folders = claude_folder().glob("projects/*/memory")
    for folder in sorted(folder for folder in folders if any(folder.glob("*.md"))):
        if repository := _repository_of(folder.parent, listed):
            found.append(Existing(folder, repository))
        else:
            homeless.append(folder)
    return found, homeless


def _repository_of(project: Path, listed: list[Path]) -> Path | None:
    """The folder's name is a path with its punctuation lost, so known paths are tried on it."""
    paths = {
        path for cwd in (*listed, *_transcript_folders(project)) for path in (cwd, *cwd.parents)
    }
    matches = [
        path
        for path in paths
        if slug(path)[:SLUG_LENGTH] == project.name[:SLUG_LENGTH]
        and os.path.isdir(path)
        and find_repository(path)
    ]
    return matches[0] if len(matches) == 1 else None


def _listed_projects() -> list[Path]:
    with suppress(OSError, ValueError, KeyError, TypeError):
        return [Path(path) for path in json.loads(claude_registry().read_bytes())["projects"]]
    return []


def _transcript_folders(project: Path) -> Iterator[Path]:
    for transcript in project.glob("*.jsonl"):
        with suppress(OSError), transcript.open("rb") as lines:
            for line in islice(lines, _OPENING_LINES):
                with suppress(ValueError, KeyError, TypeError):
                    yield Path(json.loads(line)["cwd"])
                    break
