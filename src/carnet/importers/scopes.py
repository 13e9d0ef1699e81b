"""Choosing the scope (global, project or module) that each imported note is stored in.

Other memory tools know a project only by its folder's name, which has to be matched to a project.
"""

import os
import shlex
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from carnet.importers.note import Note, ToolScope
from carnet.model.layout import Scope
from carnet.projects.caller import Caller
from carnet.projects.locate import relocate
from carnet.projects.projects import NAMED
from carnet.projects.repository import find_repository
from carnet.text.plain import folded

_MOST_NAMED = 10


class ScopeResolver:
    def __init__(self, caller: Caller, scope: Scope) -> None:
        """Set up with `scope` as the default for notes that name no project or folder."""
        self._caller, self._scope = caller, scope
        self._callers: dict[ToolScope, Caller] = {}
        self._without_repository: dict[str, None] = {}

    def of(self, note: Note) -> tuple[Caller, Scope]:
        if not note.tool_scope:
            return self._caller, self._module_of(note)
        if not note.tool_scope.project:
            return self._caller, Scope()
        if note.tool_scope not in self._callers:
            self._callers[note.tool_scope] = self._caller_for(
                note.tool_scope, note.tool_scope.project
            )
        there = self._callers[note.tool_scope]
        return there, there.scope("project", None)

    def was_merged(self, note: Note, scope: Scope) -> bool:
        """Whether an older Carnet wrongly filed a note of project `owner/name` under `owner`.

        `scope` is where the note's memory is stored.
        """
        parent = note.tool_scope and note.tool_scope.or_worktree_of
        if not (parent and scope.project):
            return False
        is_in_parent = folded(self._caller.project_of(scope.project).name) == folded(parent)
        there, own = self.of(note)
        return is_in_parent and not there.same_scope(scope, own)

    def advice(self) -> list[str]:
        if not (names := list(self._without_repository)):
            return []
        more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
        return [
            f"No repository was found for these projects: {', '.join(names[:_MOST_NAMED])}{more}. "
            f"To have their memories arrive, run `carnet project set {shlex.quote(names[0])}` "
            "in that project's folder, and likewise for any other."
        ]

    def _module_of(self, note: Note) -> Scope:
        root, folder = self._caller.root, note.folder and note.folder.resolve()
        if not (root and folder and self._scope.kind == "project" and folder.is_relative_to(root)):
            return self._scope
        return Scope(self._scope.project, "/".join(folder.relative_to(root).parts) or None)

    def _caller_for(self, tool_scope: ToolScope, name: str) -> Caller:
        if found := self._known(name, tool_scope.folders):
            return found
        if parent := tool_scope.or_worktree_of:
            found = self._known(parent, ())
            # A project known only by name may be several that an earlier release merged.
            aliases = found.require_project().aliases if found else ()
            is_repository = any(not alias.startswith(NAMED) for alias in aliases)
            if found and (is_repository or tool_scope.is_parent_known):
                return found
            name = parent if tool_scope.is_parent_known else name
        there = relocate(self._caller, project=name, dry_run=True)
        self._without_repository[there.require_project().name] = None
        return there

    def _known(self, name: str, folders: tuple[str, ...]) -> Caller | None:
        """A `Caller` for the project that another tool calls `name`, or None if none is found."""
        here = self._caller
        root = next(filter(None, map(_repository_at, folders)), None)
        if not root and here.root and _is_called(here.root, name):
            return here
        if not root and "/" in name and not here.projects.called(name):
            hosted = [p for p in here.projects.all if any(_ends_in(a, name) for a in p.aliases)]
            name = hosted[0].folders[0] if len(hosted) == 1 else name
        if not root and here.projects.called(name):
            return relocate(here, project=name, dry_run=True)
        if not root:
            roots = {_repository_at(path) for path in self._worked_in if _is_called(path, name)}
            root = only.pop() if len(only := roots - {None}) == 1 else None
        there = relocate(here, folder=root, dry_run=True) if root else None
        return there if there and there.project else None

    @cached_property
    def _worked_in(self) -> list[Path]:
        """The folders that coding clients have worked in, plus parents: possible repo roots."""
        from carnet.clients.existing import listed_projects

        return list({path for folder in listed_projects() for path in (folder, *folder.parents)})


def _repository_at(folder: str | Path) -> Path | None:
    with suppress(OSError, ValueError):
        is_here = os.path.isabs(folder) and os.path.isdir(folder)
        if is_here and (repository := find_repository(Path(folder).resolve())):
            return repository.main
    return None


def _is_called(folder: Path, name: str) -> bool:
    """Whether a name such as `acme/web` ends the folder's path or its repository's remote."""
    if _ends_in(folder.as_posix(), name):
        return True
    repository = "/" in name and os.path.exists(folder / ".git") and find_repository(folder)
    return bool(repository and _ends_in(repository.remote or "", name))


def _ends_in(path: str, name: str) -> bool:
    return folded(path).endswith(f"/{folded(name)}")
