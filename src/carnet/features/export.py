"""Writing a vault's memories out: as an OKF bundle, or as JSON lines. Both import back whole."""

import json
import os
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from carnet.domain import frontmatter
from carnet.domain.layout import CATALOG, PERSONAL, SETTINGS, kind_of
from carnet.domain.memory import Memory
from carnet.domain.results import Exported
from carnet.errors import CarnetError
from carnet.features.projects.caller import Caller
from carnet.storage.vault.catalog import catalog_page
from carnet.storage.vault.files import FORMAT


def export(
    caller: Caller,
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    vault: str = PERSONAL,
    with_forgotten: bool = False,
) -> Exported:
    path = caller.path(path)
    format = (format or ("jsonl" if path.suffix.lower() == ".jsonl" else "okf")).lower()
    if format not in ("okf", "jsonl"):
        raise CarnetError("invalid", "The format must be okf or jsonl.")
    if path.resolve().is_relative_to(caller.store.home.root.resolve()):
        raise CarnetError("invalid", "That is inside Carnet's home. Export to somewhere else.")
    if path.is_file() or (path.is_dir() and (format == "jsonl" or any(path.iterdir()))):
        raise CarnetError("exists", f"{path} exists already. Give a new path.")
    files, vault = caller.store.files, caller.store.vault(vault).name
    memories = [
        _standalone(memory)
        for memory in [*files.in_vault(vault), *files.handoffs(None)]
        if memory.vault == vault and (with_forgotten or memory.state != "forgotten")
    ]
    others = [f for f in files.of_kind("project") + files.of_kind("capability") if f.vault == vault]
    path.parent.mkdir(parents=True, exist_ok=True)
    if format == "jsonl":
        _write_lines(caller, path, memories, others)
    else:
        _write_bundle(path, memories, others)
    caller.store.audit.record(caller.actor, "export", [memory.id for memory in memories])
    return Exported(path=str(path), format=format, count=len(memories))


def _standalone(memory: Memory) -> Memory:
    """With all that a person's file leaves unsaid, and that only its vault knows."""
    fields = memory.fields | {"type": memory.type, "id": memory.id}
    if memory.superseded and memory.status == "stable":
        fields["status"] = "deprecated"
    return replace(memory, fields=fields)


def _write_lines(caller: Caller, path: Path, memories: list[Memory], others: list[Memory]) -> None:
    unwritten = {file.path: {"fields": file.fields, "body": file.body} for file in others}
    with path.open("x", encoding="utf-8", newline="\n") as out:
        for memory in memories:
            entry = caller.entry(memory)
            plain = ("text", "type", "title", "scope", "project", "module", "key", "date", "source")
            line = {name: value for name in plain if (value := getattr(entry, name))}
            whole = {"format": FORMAT, "path": memory.path, "fields": memory.fields}
            whole |= {"files": unwritten} if unwritten else {}
            whole |= {} if memory.body else {"empty": True}
            out.write(json.dumps(line | {"carnet": whole}, ensure_ascii=False) + "\n")
            unwritten = {}


def _write_bundle(root: Path, memories: list[Memory], others: list[Memory]) -> None:
    pages = {SETTINGS: f"format = {FORMAT}\n"}
    listed: dict[str, list[Memory]] = defaultdict(list, {"": []})
    subfolders: dict[str, set[str]] = defaultdict(set)
    for file in others:
        pages[file.path] = frontmatter.render({"type": kind_of(file.path)} | file.fields, file.body)
    for memory in memories:
        pages[memory.path] = frontmatter.render(memory.fields, memory.body)
        folder = memory.path.rpartition("/")[0]
        listed[folder].append(memory)
        while folder:
            folder, _, name = folder.rpartition("/")
            subfolders[folder].add(name)
    for folder in {*listed, *subfolders}:
        page = catalog_page(folder, subfolders[folder], listed[folder])
        pages[f"{folder}/{CATALOG}".lstrip("/")] = page
    for name, text in pages.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8", newline="\n")
