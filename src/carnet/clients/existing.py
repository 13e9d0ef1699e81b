"""Finding the instructions and memories on this machine that `setup` can offer to import."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from carnet.clients.base import folder_from, has_text, path_from
from carnet.clients.catalog import ClientSettings
from carnet.clients.registry import all_clients
from carnet.projects.repository import find_repository
from carnet.system.environment import expanded

_GRAPH_SERVER = "node_modules/@modelcontextprotocol/server-memory"
# This matches in both JSON and TOML, wherever a client keeps its servers.
_GRAPH_SETTING = re.compile(r"""\bMEMORY_FILE_PATH"?\s*[:=]\s*("(?:[^"\\\n]|\\.)*"|'[^'\n]*')""")


@dataclass(frozen=True)
class Existing:
    path: Path
    repository: Path | None
    """The repository that the source belongs to, or None if it is global."""
    names_projects: bool = False


def find_existing(clients: Mapping[str, ClientSettings]) -> tuple[list[Existing], list[Path]]:
    """Find the instruction files and other tools' memory stores that `setup` can offer to import.

    Also return the clients' memory folders whose repository is not on this machine.
    """
    files = (c.folder / name for c in clients.values() if (name := c.client.user_instructions))
    real = dict.fromkeys(file.resolve() for file in files if os.path.isfile(file))
    found = [Existing(file, None) for file in real if has_text(file)]
    found += _other_tools(clients)
    orphans = []
    for settings in clients.values():
        placed, unplaced = settings.client.memory_folders()
        found += (Existing(folder, repository) for folder, repository in placed)
        orphans += unplaced
    return found, orphans


def _other_tools(clients: Mapping[str, ClientSettings]) -> list[Existing]:
    """Other memory tools' stores on this machine, with a repository if they lie inside one."""
    user = Path(expanded("~"))
    stores = [
        folder_from("CLAUDE_MEM_DATA_DIR", user / ".claude-mem") / "claude-mem.db",
        folder_from("ENGRAM_DATA_DIR", user / ".engram") / "engram.db",
    ]
    found = [
        Existing(store, None, names_projects=True) for store in stores if os.path.isfile(store)
    ]
    if os.path.isfile(mem0 := folder_from("MEM0_DIR", user / ".mem0") / "history.db"):
        found.append(Existing(mem0, None))
    if os.path.isdir(ihmt := folder_from("IHMT_HOME", user / ".ihmt") / "ihmt_memory"):
        found.append(Existing(ihmt, None))
    graphs = [file for file in _graph_files(user, clients) if has_text(file)]
    notes = [folder for folder in _basic_memory_projects(user) if any(folder.rglob("*.md"))]
    for place in dict.fromkeys(path.resolve() for path in graphs + notes):
        repository = find_repository(place if place.is_dir() else place.parent)
        # Notes that are a repository themselves, or lie among dotfiles, are about no project.
        is_project = repository and repository.root not in (place, user.resolve())
        found.append(Existing(place, repository.root if repository and is_project else None))
    return found


def _graph_files(user: Path, clients: Mapping[str, ClientSettings]) -> Iterator[Path]:
    """Yield the paths at which the reference MCP memory server may keep its knowledge graph.

    That is wherever `MEMORY_FILE_PATH` says, or beside the server's code in npx's cache.
    """
    if given := path_from("MEMORY_FILE_PATH"):
        yield Path(given)
    for file in (file.path for client in clients.values() for file in client.files):
        with suppress(OSError, ValueError):
            for quoted in _GRAPH_SETTING.findall(file.read_text(encoding="utf-8-sig")):
                path = json.loads(quoted) if quoted[0] == '"' else quoted[1:-1]
                yield from [Path(path)] * os.path.isabs(path)
    for cache in (user / ".npm", folder_from("LOCALAPPDATA", user) / "npm-cache"):
        yield from sorted(cache.glob(f"_npx/*/{_GRAPH_SERVER}/dist/memory.json*"))


def _basic_memory_projects(user: Path) -> list[Path]:
    xdg = path_from("XDG_CONFIG_HOME")
    usual = Path(xdg) / "basic-memory" if xdg else user / ".basic-memory"
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        settings = folder_from("BASIC_MEMORY_CONFIG_DIR", usual) / "config.json"
        projects = json.loads(settings.read_bytes())["projects"].values()
        # Earlier versions of basic-memory store only the path.
        paths = (project if isinstance(project, str) else project["path"] for project in projects)
        return [path for path in map(Path, map(expanded, paths)) if path.is_absolute()]
    return []


def listed_projects() -> list[Path]:
    """The project folders for which any coding client may have kept notes of its own."""
    return [folder for client in all_clients() for folder in client.memory_projects()]
