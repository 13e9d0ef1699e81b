"""Importing Carnet's own exports, as JSON lines or as a folder.

Each file gets its original path and id, and never overwrites an existing file.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from carnet.errors import CarnetError
from carnet.importers.batch import (
    Batch,
    as_proposal_if_overruling,
    protection_from_files,
    without_authority,
)
from carnet.importers.note import Skip, public
from carnet.importers.sources import read_file, walk
from carnet.memory.writes import screened
from carnet.model.fields import as_list, as_text
from carnet.model.layout import CATALOG, LOG, SETTINGS, kind_of, relative_parts
from carnet.model.memory import Memory
from carnet.projects.projects import REMOTE
from carnet.projects.repository import display_path
from carnet.store.changes import Change
from carnet.store.config import Settings
from carnet.store.vault.files import FORMAT, check_format
from carnet.text import frontmatter
from carnet.text.frontmatter import Fields
from carnet.text.plain import MAX_FILE_BYTES, checked_text
from carnet.text.private import LEFT_OUT, without_private


@dataclass(frozen=True)
class ExportedFile:
    """A memory, project or capability file read from a Carnet export, with its path and fields."""

    path: str
    target: str
    """The file's path in a vault."""
    fields: Fields
    body: str


def files_in_line(path: str, line: dict[str, Any]) -> Iterator[ExportedFile]:
    """Yield the files in a JSONL export's line: projects and capabilities, then its memory."""
    exported = line["carnet"]
    if exported.get("format") != FORMAT:
        raise CarnetError("newer_format", "A newer Carnet exported it. Upgrade Carnet.")
    others = exported.get("files")
    for target, file in others.items() if isinstance(others, dict) else ():
        file = file if isinstance(file, dict) else {}
        prose = str(file.get("body") or "")
        yield _checked(path, target, file.get("fields"), prose and checked_text(prose))
    body = "" if exported.get("empty") else checked_text(line["text"], limit=MAX_FILE_BYTES)
    yield _checked(path, exported.get("path"), exported.get("fields"), body)


def is_exported_bundle(path: Path) -> bool:
    return (path / SETTINGS).is_file() and (path / CATALOG).is_file()


def read_bundle(root: Path) -> Iterator[ExportedFile | Skip]:
    check_format(Settings.read(root / SETTINGS))
    for file in walk(root):
        if isinstance(file, Skip):
            yield file
        elif file.name not in (SETTINGS, CATALOG, LOG):
            try:
                document = frontmatter.parse(read_file(file))
                target = file.relative_to(root).as_posix()
                yield _checked(display_path(file), target, document.fields, document.body)
            except CarnetError as error:
                yield Skip(display_path(file), error.message)


def _checked(path: str, target: object, fields: object, body: str) -> ExportedFile:
    if not isinstance(target, str) or not isinstance(fields, dict):
        raise CarnetError("invalid", "It has no path or no fields.")
    names = relative_parts(checked_text(target, "path", 1000), "path")
    if kind_of("/".join(names)) in (None, "stray") or any(len(n.encode()) > 255 for n in names):
        raise CarnetError("invalid", "It is not a memory's file.")
    return ExportedFile(path, "/".join(names), frontmatter.checked(fields), body)


def store_exported(batch: Batch, exported: ExportedFile) -> None:
    fields, body = public(exported.fields), without_private(exported.body).strip()
    if (fields, body) != (exported.fields, exported.body):
        batch.warn(exported.path, LEFT_OUT)
    memory = Memory.of_file(batch.vault, exported.target, fields, body)
    kind, taken = kind_of(memory.path), batch.files.stamps(batch.vault, memory.path)
    if not (batch.is_trusted or taken):
        memory = _as_an_agent_may(batch, memory)
    elif kind in ("memory", "handoff") and memory.state == "current":
        memory = screened(batch.caller, memory)
    text = frontmatter.render(memory.fields, body)
    change = Change(batch.vault, memory.path, text, "Import", memory.id)
    if kind in ("project", "capability"):
        batch.queue([] if taken else [replace(change, id=f"a {kind}")], "others")
    elif known := batch.files.with_id(memory.id):
        if without_private(known[0].body).strip() != body:
            raise CarnetError(
                "changed", f"{memory.id} already exists with another text, which is kept."
            )
        batch.counts["duplicate"] += 1
    elif taken or batch.has_path(memory):
        raise CarnetError("exists", f"Another file is at {memory.path} already.")
    else:
        batch.refuse_purged(memory)
        batch.queue([change], "created")
        batch.report_draft(exported.path, memory)


def _as_an_agent_may(batch: Batch, file: Memory) -> Memory:
    """Limit an exported file to what an agent could have stored through `remember`, or raise."""
    caller, kind = batch.caller, kind_of(file.path)
    if kind == "capability":
        raise CarnetError("policy", "Only a person can add a capability.")
    if kind == "project":
        if file.scope.project in caller.projects.folders:
            raise CarnetError("policy", "Only a person can change a project that is known here.")
        # Keep one alias, to find the repository. Two could join two projects, as `uses` would.
        aliases = map(as_text, as_list(file.fields.get("aliases")))
        first = sorted(aliases, key=lambda alias: not alias.startswith(REMOTE))[:1]
        fields = {"type": "project", "title": file.text("title"), "aliases": first}
        return replace(file, fields=fields, body="")
    protected = partial(protection_from_files, caller)
    memory = as_proposal_if_overruling(caller, without_authority(file), protected)
    # Screen in any state: outdated memories can be recalled, and forgotten ones restored.
    return screened(caller, memory)
