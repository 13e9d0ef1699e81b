"""Detecting which tool wrote a database, JSON file or folder, and calling that tool's reader."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from carnet.errors import CarnetError, disk_errors
from carnet.importers.note import Note, Notice, Skip
from carnet.importers.sources import read_file
from carnet.importers.tools import claude_mem, engram, graph, ihmt, mem0
from carnet.importers.tools.records import Row, Tables, is_database, read_tables
from carnet.model.fields import as_list
from carnet.projects.repository import display_path
from carnet.text.structured import load_json

_DEFAULT_TOP_K = 20

_DATABASES = ("claude-mem.db", "engram.db", "history.db")
_TABLES = {*claude_mem.TABLES, *engram.TABLES, *mem0.TABLES}
_MAX_JSON_BYTES = 200 * 2**20


Found = list[Note | Skip | Notice]


def is_known(value: Any) -> bool:
    return graph.is_item(value) or mem0.is_item(value) or _is_page(value) or _is_graph(value)


def read(file: Path, values: list[tuple[str, Any]]) -> Iterator[Note | Skip | Notice]:
    """Yield the notes in JSON from mem0 or the MCP memory server.

    `values` are (path, value) pairs, where the path locates the value in the import's report.
    """
    items, pages = [], []
    for path, value in values:
        if _is_page(value) or _is_graph(value):
            parts = graph.items_in(value) if _is_graph(value) else value["results"]
            items += [(f"{path}#{number}", part) for number, part in enumerate(parts, 1)]
            pages += [value] if _is_page(value) else []
        else:
            items.append((path, value))
    notices = list(_missing(pages))
    yield from notices
    is_paged = any(page.get("next") or page.get("previous") for page in pages)
    is_a_page = is_paged and any(notice.is_partial for notice in notices)
    yield from graph.read_items(file, [pair for pair in items if graph.is_item(pair[1])])
    of_mem0 = [pair for pair in items if mem0.is_item(pair[1])]
    yield from mem0.read_items(file, of_mem0, is_a_page=is_a_page)
    reason = 'It has no "memory", as mem0 writes, and is no entity or relation.'
    for path, item in items:
        if not (graph.is_item(item) or mem0.is_item(item)):
            yield Skip(path, reason, is_foreign=True)


def _missing(pages: list[Row]) -> Iterator[Notice]:
    """Yield a notice if mem0's `get_all` responses look incomplete, or have relations to skip."""
    held = sum(len(page["results"]) for page in pages)
    counts = [page.get(name) for page in pages for name in ("count", "total")]
    total = max((count for count in counts if isinstance(count, int)), default=0)
    has_next = all(page.get("next") for page in pages)
    has_previous = all(page.get("previous") for page in pages)
    if total > held or (pages and (has_next or has_previous)):
        share = f"{held:,} of {total:,}" if total > held else f"only {held:,} of mem0's"
        yield Notice(
            f"This is part of a paged export, with {share} memories. Import each of the other "
            "pages too, or put all pages in one file as a list.",
            is_partial=True,
        )
    elif len(pages) == 1 and held == _DEFAULT_TOP_K and not total:
        yield Notice(
            f"It has exactly {held} memories, which is where mem0's get_all stops by default. "
            "If there are more, export again with a larger top_k.",
            is_partial=True,
        )
    if relations := sum(len(as_list(page.get("relations"))) for page in pages):
        yield Notice(f"The relations of mem0's graph were left out: {relations:,}.")


def _is_page(value: Any) -> bool:
    return (
        isinstance(value, dict) and isinstance(value.get("results"), list) and "text" not in value
    )


def _is_graph(value: Any) -> bool:
    return isinstance(value, dict) and "entities" in value and "text" not in value


def read_store(path: Path) -> Found | None:
    """Read another tool's store, or return None if the path should be read as Markdown or JSONL."""
    with disk_errors():
        found = _read_folder(path) if path.is_dir() else _read_file(path)
    return [Skip(display_path(path), "It holds no memories.")] if found == [] else found


def _read_folder(folder: Path) -> Found | None:
    for file in (folder / name for name in _DATABASES):
        if not file.is_symlink() and is_database(file) and (found := _read_db(file)) is not None:
            return found
    return list(ihmt.read(folder, store)) if (store := ihmt.store_in(folder)) else None


def _read_file(file: Path) -> Found | None:
    if is_database(file):
        foreign = Skip(
            display_path(file), "It is the database of some other tool.", is_foreign=True
        )
        return [foreign] if (found := _read_db(file)) is None else found
    if file.suffix.lower() != ".json" or not file.is_file():
        return None
    try:
        text = read_file(file, _MAX_JSON_BYTES).strip()
        return _read_json(file, load_json(text))
    except CarnetError as error:
        return [Skip(display_path(file), error.message, is_foreign=True)]
    except ValueError as error:
        if not text or text.partition("\n")[0].rstrip().endswith("}"):
            return None
        return [Skip(display_path(file), f"It is not valid JSON: {error}.", is_foreign=True)]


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
        values = [(f"{display_path(file)}#{number}", item) for number, item in enumerate(value, 1)]
        return list(read(file, values))
    return list(read(file, [(display_path(file), value)]))
