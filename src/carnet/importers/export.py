"""Exporting a vault as JSON lines, or as an OKF bundle (a folder of Markdown files).

Both formats can be imported again without loss.
"""

import json
import os
import posixpath
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from carnet.errors import CarnetError
from carnet.importers.results import Exported
from carnet.model.fields import as_list, as_text
from carnet.model.layout import CATALOG, PERSONAL, SETTINGS, kind_of, scope_of, slug
from carnet.model.links import redirected
from carnet.model.memory import Memory, title_of
from carnet.model.origin import Origin
from carnet.projects.caller import Caller
from carnet.store.vault.catalog import catalog_page
from carnet.store.vault.files import FORMAT
from carnet.text import frontmatter
from carnet.text.ids import is_id

_LINK_FIELDS = ("supersedes", "overrides", "related", "distinct_from", "conflict_of", "follows")


def export(
    caller: Caller,
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    vault: str = PERSONAL,
    with_forgotten: bool = False,
) -> Exported:
    """Write a vault to a new `.jsonl` file, or to a new folder as an OKF bundle.

    If the caller named a `project`, only that project is written.
    """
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
    unread = [file for where, file, _ in files.problems() if where == vault]
    notes = []
    if _is_for_one_project(caller.origin):
        project = caller.require_project()
        if project not in caller.projects.all:
            raise CarnetError(
                "not_found", f"No project is called {project.name!r}. Check the name."
            )
        memories, others = (_of_project(caller, some) for some in (memories, others))
        unread = [file for file in unread if scope_of(file).project in project.folders]
        notes.append(f"It holds only the project {project.name}.")
    if missing := len(set(unread) - {file.path for file in [*memories, *others]}):
        notes.append(
            f"Files that could not be read were left out: {missing:,}. See `carnet doctor`."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    if format == "jsonl":
        _write_lines(caller, path, memories, others)
    else:
        _write_bundle(path, memories, others)
    caller.store.audit.record(caller.actor, "export", [memory.id for memory in memories])
    return Exported(path=str(path), format=format, count=len(memories), notes=notes)


def _standalone(memory: Memory) -> Memory:
    """The memory with an explicit type, id and status, so it reads the same outside its vault."""
    fields = memory.fields | {"type": memory.type, "id": memory.id}
    if memory.superseded and memory.status == "stable":
        fields["status"] = "deprecated"
    return replace(memory, fields=fields)


def _is_for_one_project(origin: Origin) -> bool:
    """Whether the caller explicitly asked to export only one project.

    The `CARNET_PROJECT` variable alone does not count: it must not make a backup partial.
    """
    return origin.only_project or origin.project not in (
        None,
        origin.environment.get("CARNET_PROJECT"),
    )


def _of_project(caller: Caller, files: list[Memory]) -> list[Memory]:
    """The files of the caller's project, without their references to the rest of the vault."""
    own = [file for file in files if caller.is_own_project(file.scope)]
    ids = {file.id for file in own}
    cleaned = {file.path: _self_contained(caller, file, ids) for file in own}
    renamed = {path: file.path for path, file in cleaned.items() if file.path != path}
    return [
        replace(file, body=redirected(file.path, file.path, file.body, renamed.get))
        for file in cleaned.values()
    ]


def _self_contained(caller: Caller, file: Memory, ids: set[str]) -> Memory:
    """The file without links that leave the caller's project. `ids` are the project's memories."""
    folders = caller.require_project().folders

    def is_outside(target: str) -> bool:
        project = scope_of(target).project
        if project:
            return project not in folders
        # A rule file's links point into its repository, so check that the path is in the vault.
        return target.startswith("global/") or bool(caller.store.files.stamps(file.vault, target))

    def is_foreign(value: Any) -> bool:
        if isinstance(value, dict):
            return is_foreign(value.get("resource")) or is_foreign(value.get("replace_with"))
        text = as_text(value)
        if is_id(text.lower()):
            return text.lower() not in ids
        return text.startswith("/") and text != "/" and is_outside(text[1:])

    fields = {name: value for name, value in file.fields.items() if name != "uses"}
    for name in fields.keys() & {*_LINK_FIELDS, "sources", "resource", "disputed"}:
        kept = [value for value in as_list(fields[name]) if not is_foreign(value)]
        if len(kept) < len(as_list(fields[name])):
            fields[name] = kept
    # The name of a memory's file gives away its project and its title.
    body = redirected(file.path, file.path, file.body, lambda t: CATALOG if is_outside(t) else None)
    if title_of(body) != title_of(file.body) == file.title:
        # The title and file name came from a sentence with a removed link, so regenerate them.
        fields["title"] = title_of(body)
        name = f"{slug(fields['title'], 'memory')}-{file.id}.md"
        file = replace(file, path=posixpath.join(posixpath.dirname(file.path), name))
    return replace(file, fields=fields, body=body)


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
