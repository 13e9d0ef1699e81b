"""Coding clients' own files: which rule files they load, and importing the notes they write."""

import filecmp
import json
import os
import posixpath
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from carnet.clients.base import AGENTS_FORM
from carnet.clients.registry import all_clients, client_named
from carnet.delivery.message import Line
from carnet.delivery.publish.files import (
    all_forms,
    context_lines,
    existing_paths,
    path_for,
    rules_in,
)
from carnet.delivery.publish.rules import rule_of
from carnet.importers.rule_files import link_target
from carnet.model.memory import Memory
from carnet.model.published import PUBLISHED, Rule
from carnet.projects.caller import Caller
from carnet.projects.includes import included_by
from carnet.system.files import change_stamp
from carnet.text.blocks import escaped
from carnet.text.plain import MAX_FILE_BYTES, digest, printable

CLIENTS = tuple(client.name for client in all_clients() if client.rule_files)
_USUAL_NAMES = (
    *("AGENTS.md", "CLAUDE.md", "GEMINI.md", ".github/copilot-instructions.md"),
    *(".cursorrules", ".windsurfrules", ".clinerules"),
)
# The header of a published file always says when to load it, as this one's fields do.
_ANY_PUBLISHED = Memory("", "", "", {"alwaysApply": True}, "")


class LoadedRules:
    """Detects memories that a client already sees, as it loads a rule file that has them."""

    def __init__(self, caller: Caller, client: str | None, rewritten: Path | None = None) -> None:
        """`rewritten` is a file whose `context --write` block is about to be replaced."""
        self._caller, self._client, self._rewritten = caller, client_named(client or ""), rewritten
        self._known: dict[str, set[str]] = {}
        self._same: dict[str, list[str]] = {}

    def has(self, memory: Memory) -> bool:
        if self._published_in(memory) or self._is_in_block(memory):
            return True
        if PUBLISHED in memory.fields:
            return False
        if not (memory.sources and self._client.name and memory.is_as_imported):
            return False
        source, root = memory.sources[0], self._caller.root
        if re.fullmatch(self._client.user_rule_files, source):
            return bool(self._caller.origin.folder) and os.path.exists(self._caller.path(source))
        path = source.removeprefix("repo:")
        is_here = root and self._caller.is_own_project(memory.scope) and os.path.isfile(root / path)
        return bool(path != source and is_here and self._reads(path, memory))

    def waits_for_tool(self, memory: Memory) -> bool:
        """Whether the client loads a memory's rule file late, once a tool touches a covered file.

        That is so for a subfolder's rule file, and for a rule that is limited to certain paths.
        """
        if self._is_in_block(memory):
            return False
        if files := self._published_in(memory):
            return all(is_scoped for _, is_scoped in files)
        module, source = memory.scope.module, next(iter(memory.sources), "")
        is_below = module and not self._caller.is_inside(module)
        return bool(is_below or (memory.paths and "/" in source))

    def are_loaded_by(self, command: str | None, *, edits: bool) -> bool:
        """Whether a tool call on a file makes the client load the rule files that cover that file.

        The call is the shell line `command` if there is one, and otherwise an edit or a read.
        """
        if command:
            return bool(re.fullmatch(self._client.rule_loading_commands, command.strip()))
        return self._client.loads_rules_at_edit or not edits

    def loads_published(self, path: str) -> bool:
        """Whether the client would load what is written to a file, which no copy would get."""
        root = self._caller.root or Path()
        links = [name for name in _USUAL_NAMES if link_target(root / name) == root.resolve() / path]
        return self._loads_any([path, *links], _ANY_PUBLISHED)

    def _is_in_block(self, memory: Memory) -> bool:
        """Whether a `context --write` block has the line that a start would give for a memory."""
        if memory.id not in self._block_lines:
            return False
        line = Line.of(self._caller, memory)
        return self._block_lines[memory.id] in (
            escaped(printable(replace(line, is_under_heading=is_under).brief(most)))
            for is_under in (False, True)
            for most in (0, MAX_FILE_BYTES)
        )

    @cached_property
    def _block_lines(self) -> dict[str, str]:
        found: dict[str, str] = {}
        if (root := self._caller.root) and self._client.rule_files:
            for name in (*_USUAL_NAMES, "CLAUDE.local.md"):
                lines = context_lines(file := root / name)
                if lines and file.resolve() != self._rewritten and self.loads_published(name):
                    found |= lines
        return found

    def _published_in(self, memory: Memory) -> list[tuple[Rule, bool]]:
        """The entries of `_published` that say what a memory says now."""
        if not (self._caller.is_own_project(memory.scope) and self._published):
            return []
        found = self._published.get(memory.text(PUBLISHED) or memory.id, [])
        # A teammate may have published the same words.
        found = found or self._published.get(memory.content, [])
        if self._rewritten:
            # The next `publish` brings an old wording up to date, and a block would then repeat it.
            return found
        if found and PUBLISHED in memory.fields and memory.is_as_imported:
            # The file is the original, and is as new as this copy or newer.
            return found
        entry = rule_of(self._caller, memory).entry if found else ""
        return [(rule, is_scoped) for rule, is_scoped in found if rule.entry == entry]

    @cached_property
    def _published(self) -> dict[str, list[tuple[Rule, bool]]]:
        """By id and by text, the published rules that the client loads, and whether by a glob."""
        found: dict[str, list[tuple[Rule, bool]]] = {}
        if not (self._caller.root and self._client.rule_files):
            return found
        root = self._caller.root.resolve()
        for form in all_forms():
            general = path_for(root, form)
            rules = [(p, rule) for p in existing_paths(root, form) for rule in rules_in(root / p)]
            for path, rule in rules if rules and self._reads(general, _ANY_PUBLISHED) else ():
                for key in (rule.id, rule.text):
                    found.setdefault(key, []).append((rule, path != general))
        return found

    def _reads(self, path: str, memory: Memory) -> bool:
        return self._loads_any([path, *self._copies(path)], memory)

    def _loads_any(self, names: list[str], memory: Memory) -> bool:
        """Whether the client loads the file `names[0]`, which has these other names too."""
        path = names[0]
        is_loaded = any(self._client.loads_rule_file(name, memory, self._caller) for name in names)
        return is_loaded or path in self._included(path.rpartition("/")[0])

    def _copies(self, path: str) -> list[str]:
        """Return the rule files beside a file that are links to it or copies of it."""
        if path not in self._same and (root := self._caller.root):
            self._same[path] = []
            for other in (posixpath.join(posixpath.dirname(path), name) for name in _USUAL_NAMES):
                with suppress(OSError):
                    if other != path and filecmp.cmp(root / path, root / other, shallow=False):
                        self._same[path].append(other)
        return self._same[path]

    def _included(self, folder: str) -> set[str]:
        """Return the files pulled in by `@path` from the rule files in the root and in `folder`."""
        if folder not in self._known and (root := self._caller.root):
            names = self._client.including_files
            files = {place / name for place in (root, root / folder) for name in names}
            found = (other for file in files for other in included_by(file, root))
            self._known[folder] = {other.relative_to(root).as_posix() for other in found}
        return self._known[folder]


def known_to_readers(caller: Caller, file: Path, client: str | None) -> Callable[[Memory], bool]:
    """Return a test of whether a file's readers get a memory without the file's context block.

    The readers are `client`, or else the client whose own file it is, or else all that load it.
    """
    file, root = file.resolve(), caller.root and caller.root.resolve()
    path = file.relative_to(root).as_posix() if root and file.is_relative_to(root) else ""
    loaded = {name: LoadedRules(caller, name, file) for name in CLIENTS}
    names = [name for name in CLIENTS if path and loaded[name].loads_published(path)]
    if path != AGENTS_FORM.place:
        names = [n for n in names if re.fullmatch(client_named(n).own_rule_files, path)] or names
    readers = [loaded[name] for name in ([client] if client else names)]

    def is_known(memory: Memory) -> bool:
        is_from_file = memory.is_as_imported and f"repo:{path}" in memory.sources[:1]
        return is_from_file or (bool(readers) and all(own.has(memory) for own in readers))

    return is_known


def import_client_memory(caller: Caller, cwd: Path) -> None:
    """Import the notes that coding clients keep for this project, if they have changed."""
    root = caller.repository.main if caller.repository else cwd
    for folder, is_shared in filter(None, (client.memory_in_use(root) for client in all_clients())):
        if is_shared:
            _import_changes(caller, folder, "global", ())
        elif caller.project:
            _import_changes(caller, folder, None, caller.project.folders)


def _import_changes(
    caller: Caller, folder: Path, scope: str | None, projects: tuple[str, ...]
) -> None:
    files = {
        f.relative_to(folder).as_posix(): change_stamp(f.lstat()) for f in folder.rglob("*.md")
    }
    seen = caller.store.home.cache / f"claude-{digest(repr([folder, projects]))}"
    before = {}
    with suppress(OSError, ValueError, TypeError):
        before = dict(json.loads(seen.read_bytes()))
    if files != before:
        from carnet.importers.run import Target, import_path

        target = Target(scope=scope, embed=False, deleted=tuple(before.keys() - files.keys()))
        import_path(caller.acting_as("process:import"), folder, target)
        seen.write_text(json.dumps(files), encoding="utf-8")
