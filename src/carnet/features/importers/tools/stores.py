"""Telling by its contents which tool wrote a database, a JSON file or a folder."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from carnet.domain.structured import load_json
from carnet.errors import CarnetError, disk_errors
from carnet.features.importers.note import Note, Notice, Skip
from carnet.features.importers.sources import read_file
from carnet.features.importers.tools import claude_mem, engram, exports, ihmt, mem0
from carnet.features.importers.tools.database import is_database, read_tables
from carnet.features.importers.tools.records import Tables
from carnet.features.projects.source_names import shown

_DATABASES = ("claude-mem.db", "engram.db", "history.db")
_TABLES = {*claude_mem.TABLES, *engram.TABLES, *mem0.TABLES}
_MAX_JSON_BYTES = 200 * 2**20


Found = list[Note | Skip | Notice]


def read_store(path: Path) -> Found | None:
    """None if it is for the readers of Markdown and of JSON lines."""
    with disk_errors():
        found = _read_folder(path) if path.is_dir() else _read_file(path)
    return [Skip(shown(path), "It holds no memories.")] if found == [] else found


def _read_folder(folder: Path) -> Found | None:
    for file in (folder / name for name in _DATABASES):
        if not file.is_symlink() and is_database(file) and (found := _read_db(file)) is not None:
            return found
    return list(ihmt.read(folder, store)) if (store := ihmt.store_in(folder)) else None


def _read_file(file: Path) -> Found | None:
    if is_database(file):
        foreign = Skip(shown(file), "It is the database of some other tool.", is_foreign=True)
        return [foreign] if (found := _read_db(file)) is None else found
    if file.suffix.lower() != ".json" or not file.is_file():
        return None
    try:
        text = read_file(file, _MAX_JSON_BYTES).strip()
        return _read_json(file, load_json(text))
    except CarnetError as error:
        return [Skip(shown(file), error.message, is_foreign=True)]
    except ValueError as error:
        if not text or text.partition("\n")[0].rstrip().endswith("}"):
            return None
        return [Skip(shown(file), f"It is not valid JSON: {error}.", is_foreign=True)]


def _read_db(file: Path) -> Found | None:
    tables = read_tables(file, _TABLES)
    is_mem0 = mem0.is_history(tables)
    found = list(mem0.read_history(file, tables)) if is_mem0 else _read_observations(file, tables)
    return found and [replace(i, is_snapshot=True) if isinstance(i, Note) else i for i in found]


def _read_observations(file: Path, tables: Tables) -> Found | None:
    tool = next((tool for tool in (claude_mem, engram) if tool.is_store(tables)), None)
    return list(tool.read(file, tables)) if tool else None


def _read_json(file: Path, value: Any) -> Found | None:
    if isinstance(value, dict):
        if (found := _read_observations(file, value)) is not None:
            return found
        if "text" in value:
            return None
    if isinstance(value, list):
        values = [(f"{shown(file)}#{number}", item) for number, item in enumerate(value, 1)]
        return list(exports.read(file, values))
    return list(exports.read(file, [(shown(file), value)]))
