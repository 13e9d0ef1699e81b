"""Where the clients keep their transcripts, and the working folders that their paths stand for."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from carnet.features.clients.places import claude_folder, folder_from
from carnet.storage.environment import expanded


def clients_transcripts() -> list[Path]:
    user = Path(expanded("~"))
    codex = folder_from("CODEX_HOME", user / ".codex")
    return [
        claude_folder() / "projects",
        codex / "sessions",
        codex / "archived_sessions",
        *(folder_from("GEMINI_CLI_HOME", user) / ".gemini/tmp").glob("*/chats"),
        *(folder_from("COPILOT_HOME", user / ".copilot")).glob("session-state/*/events.jsonl"),
        folder_from("XDG_DATA_HOME", user / ".local/share") / "opencode/opencode.db",
        *user.glob(".cursor/projects/*/agent-transcripts"),
    ]


def gemini_folder(transcript: str) -> str:
    with suppress(OSError, ValueError):
        return (Path(transcript).parent.parent / ".project_root").read_text("utf-8-sig").strip()
    return ""


def cursor_folder(transcript: str) -> str:
    """Its project's folder is named after the path, with dashes for all else than letters."""
    for folder in Path(transcript).parents:
        if folder.name == "agent-transcripts":
            paths = list(_spelled(folder.anchor, _slug(folder.parent.name)))
            return next(filter(os.path.isdir, paths), None) or max(paths, key=_depth)
    return ""


def _spelled(folder: str, slug: str) -> Iterator[str]:
    """The paths that a slug can stand for, also as a folder that is gone."""
    with suppress(OSError):
        for name in sorted(os.listdir(folder)):
            own, path = _slug(name), os.path.join(folder, name)
            if own and f"{slug}-".startswith(f"{own}-") and os.path.isdir(path):
                below = [path] if own == slug else _spelled(path, slug[len(own) + 1 :])
                # A deleted `api-v2` is not the folder `v2` of the repository `api`.
                is_repository = os.path.exists(os.path.join(path, ".git"))
                yield from filter(os.path.isdir, below) if is_repository else below
    yield os.path.join(folder, slug)


def _depth(path: str) -> int:
    return len(Path(path).parts)


def _slug(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "-", name).strip("-")
