"""The `import` operation: reads a source and stores its memories. Repeating it adds nothing."""

import os
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from carnet.errors import CarnetError
from carnet.importers.batch import Batch, is_written_by_agents
from carnet.importers.exported import ExportedFile, is_exported_bundle, read_bundle, store_exported
from carnet.importers.lines import Line, LineImporter, read_lines
from carnet.importers.note import Note, Notice, Skip
from carnet.importers.results import Imported
from carnet.importers.sources import read_notes
from carnet.importers.store_notes import NoteImporter
from carnet.importers.tools.stores import read_store
from carnet.memory.requests import Remember
from carnet.model.layout import PERSONAL
from carnet.projects.caller import Caller
from carnet.projects.locate import record_checkout
from carnet.projects.repository import display_path
from carnet.store.home_store import embedding_alongside
from carnet.store.notices import advice_on_vault
from carnet.text.plain import masked, one_line

Item = Note | Line | ExportedFile | Skip | Notice

# Other processes get the lock between batches.
_BATCH = 250
_BATCH_CHARS = 2_000_000
_FATAL = ("storage", "busy", "git")
_MOST_REASONS = 3
_EXPECTED = (
    'Carnet expected Markdown notes or rules, JSON lines with a "text", its own export, or the '
    "store or export of mem0, the MCP memory server, basic-memory, IHMT, claude-mem or engram."
)


@dataclass(frozen=True, kw_only=True)
class Target:
    """An import's options, including the scope and vault for memories whose source names none."""

    scope: str | None = None
    module: str | None = None
    vault: str | None = None
    dry_run: bool = False
    embed: bool = True
    deleted: tuple[str, ...] = ()
    """The files that are known to have been deleted from the source."""


def import_at(
    caller: Caller,
    path: str | os.PathLike[str],
    *,
    scope: str | None = None,
    module: str | None = None,
    vault: str | None = None,
    dry_run: bool = False,
    everything: bool = False,
) -> Imported:
    target = Target(scope=scope, module=module, vault=vault, dry_run=dry_run)
    source = caller.path(path)
    items = list(_read(source, everything))
    if all(isinstance(item, Skip) and item.is_foreign for item in items):
        _refuse(source, items)
    memories = [item for item in items if isinstance(item, Note | Line | ExportedFile)]
    if (scope or module) and memories and all(map(_has_own_scope, memories)):
        raise CarnetError(
            "invalid",
            f"Every memory in {display_path(source)} says where it belongs. Leave out the "
            "scope, module and project.",
        )
    if not dry_run:
        record_checkout(caller)
    with nullcontext() if dry_run else embedding_alongside(caller.store):
        return _store(caller, source, items, target)


def import_path(caller: Caller, path: Path, target: Target) -> Imported:
    """Import the notes in a watched folder, where finding nothing is not an error."""
    return _store(caller, path, list(read_notes(path)), target)


def _has_own_scope(item: Note | Line | ExportedFile) -> bool:
    return isinstance(item, ExportedFile) or (isinstance(item, Note) and bool(item.tool_scope))


def _refuse(path: Path, items: list[Item]) -> NoReturn:
    skips = [item for item in items if isinstance(item, Skip)]
    said = [f"{os.path.basename(skip.path)}: {skip.reason}" for skip in skips[:_MOST_REASONS]]
    said += [f"{len(skips) - len(said):,} more were skipped."] * (len(skips) > len(said))
    lines = [
        f"Nothing in {display_path(path)} could be read as a memory.",
        *(said or ["It is empty."]),
    ]
    raise CarnetError("invalid", " ".join([*(masked(one_line(s)) for s in lines), _EXPECTED]))


def _store(caller: Caller, path: Path, items: list[Item], target: Target) -> Imported:
    store, progress = caller.store, caller.report
    vault = store.writable(target.vault or PERSONAL)
    is_trusted = caller.is_human and not is_written_by_agents(path)
    batch = Batch(caller, vault, dry_run=target.dry_run, is_trusted=is_trusted)
    scope = caller.scope(target.scope, target.module)
    defaults = Remember(text="", vault=target.vault, scope=target.scope, module=target.module)
    notes = NoteImporter(batch, path, scope, [item for item in items if isinstance(item, Note)])
    lines = LineImporter(batch, path, defaults, [item for item in items if isinstance(item, Line)])
    if items:
        progress("Importing", 0, len(items))
    for start, end in _batches(items):
        with store.saving():
            for item in items[start:end]:
                if not isinstance(item, Notice):
                    _take(item, batch, notes, lines)
            batch.save()
        progress("Importing", end, len(items))
    with store.saving():
        notes.retire_vanished_rules(target.deleted)
        if not any(map(_is_incomplete, items)):
            notes.retire_vanished_records()
            notes.retire_withdrawn_rules(path)
            lines.retire_reworded()
        batch.save()
    embeds = target.embed and not target.dry_run
    no_model = embeds and not store.embed_all(lambda *done: progress("Embedding", *done))
    said = list(dict.fromkeys(item.text for item in items if isinstance(item, Notice)))
    said += [f"Recall uses keywords only for now. {store.loader.absence}"] if no_model else []
    said += advice_on_vault(store) if embeds and batch.counts["created"] else []
    said += notes.scopes.advice()
    if not is_trusted and any(isinstance(item, ExportedFile) for item in items):
        said.append("Pins, confirmations and human authors come back only when a person imports.")
    if merged := batch.counts["merged"]:
        said.append(f"Pieces from an earlier import that are now part of a whole note: {merged:,}.")
    return Imported(
        created=batch.counts["created"],
        updated=batch.counts["updated"],
        duplicate=batch.counts["duplicate"],
        skipped=batch.skipped,
        warnings=batch.warnings,
        dry_run=target.dry_run,
        notes=said,
    )


def _is_incomplete(item: Item) -> bool:
    """Whether an item shows that the source was read only in part, so absence is not deletion."""
    return (
        item.is_foreign if isinstance(item, Skip) else isinstance(item, Notice) and item.is_partial
    )


def _read(path: Path, everything: bool) -> Iterable[Item]:
    if is_exported_bundle(path):
        return list(read_bundle(path)) or [Skip(display_path(path), "It holds no memories.")]
    if (found := read_store(path)) is not None:
        return found
    # The MCP memory server once wrote its lines to a file named .json.
    if path.suffix.lower() in (".jsonl", ".ndjson", ".json") and not path.is_dir():
        return read_lines(path)
    return read_notes(path, everything=everything)


def _batches(items: list[Item]) -> Iterator[tuple[int, int]]:
    """Yield the (start, end) indexes of each batch of items to save under one lock.

    Batches are capped by text size as well as count, so that lock waiters do not time out.
    """
    start = chars = 0
    for end, item in enumerate(items, 1):
        chars += _chars(item)
        if end - start == _BATCH or chars >= _BATCH_CHARS or end == len(items):
            yield start, end
            start, chars = end, 0


def _chars(item: Item) -> int:
    match item:
        case Note():
            return len(item.text)
        case ExportedFile():
            return len(item.body)
        case Line():
            return len(item.options["text"])
    return 0


def _take(
    item: Note | Line | ExportedFile | Skip, batch: Batch, notes: NoteImporter, lines: LineImporter
) -> None:
    try:
        match item:
            case Skip():
                batch.skip(item.path, item.reason)
            case Note():
                notes.take(item)
            case Line():
                lines.take(item)
            case ExportedFile():
                store_exported(batch, item)
    except CarnetError as error:
        if error.code in _FATAL:
            raise
        batch.skip(item.path, error.message)
