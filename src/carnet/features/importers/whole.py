"""Files that Carnet exported. They come back to the same place, with the same id and fields."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from carnet.domain import frontmatter
from carnet.domain.frontmatter import Fields
from carnet.domain.layout import CATALOG, LOG, SETTINGS, kind_of, relative_parts
from carnet.domain.text import MAX_FILE_BYTES, checked_text
from carnet.errors import CarnetError
from carnet.features.importers.note import Skip
from carnet.features.importers.sources import read_file, walk
from carnet.features.projects.source_names import shown
from carnet.storage.config import Settings
from carnet.storage.vault.files import FORMAT, check_format


@dataclass(frozen=True)
class Whole:
    path: str
    target: str
    """Its path in a vault."""
    fields: Fields
    body: str


def whole_files(path: str, line: dict[str, Any]) -> Iterator[Whole]:
    """The memory of an exported JSON line, after the projects and capabilities that it carries."""
    whole = line["carnet"]
    if whole.get("format") != FORMAT:
        raise CarnetError("newer_format", "A newer Carnet exported it. Upgrade Carnet.")
    others = whole.get("files")
    for target, file in others.items() if isinstance(others, dict) else ():
        file = file if isinstance(file, dict) else {}
        prose = str(file.get("body") or "")
        yield _checked(path, target, file.get("fields"), prose and checked_text(prose))
    body = "" if whole.get("empty") else checked_text(line["text"], limit=MAX_FILE_BYTES)
    yield _checked(path, whole.get("path"), whole.get("fields"), body)


def is_exported_bundle(path: Path) -> bool:
    return (path / SETTINGS).is_file() and (path / CATALOG).is_file()


def read_bundle(root: Path) -> Iterator[Whole | Skip]:
    check_format(Settings.read(root / SETTINGS))
    for file in walk(root):
        if isinstance(file, Skip):
            yield file
        elif file.name not in (SETTINGS, CATALOG, LOG):
            try:
                document = frontmatter.parse(read_file(file))
                target = file.relative_to(root).as_posix()
                yield _checked(shown(file), target, document.fields, document.body)
            except CarnetError as error:
                yield Skip(shown(file), error.message)


def _checked(path: str, target: object, fields: object, body: str) -> Whole:
    if not isinstance(target, str) or not isinstance(fields, dict):
        raise CarnetError("invalid", "It has no path or no fields.")
    names = relative_parts(checked_text(target, "path", 1000), "path")
    if kind_of("/".join(names)) in (None, "stray") or any(len(n.encode()) > 255 for n in names):
        raise CarnetError("invalid", "It is not a memory's file.")
    return Whole(path, "/".join(names), frontmatter.checked(fields), body)
