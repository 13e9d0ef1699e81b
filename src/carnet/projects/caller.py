"""The `Caller`: who is asking, from which project and folder, and what is visible there."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from carnet.errors import CarnetError
from carnet.model.card import timing_of
from carnet.model.fields import LISTS
from carnet.model.layout import PERSONAL, PROJECT, Scope, relative_parts
from carnet.model.memory import Memory, time_of
from carnet.model.origin import Origin
from carnet.model.results import Entry, Mention
from carnet.projects.projects import NAMED, UNBORN, Project, Projects, bind
from carnet.projects.repository import Repository
from carnet.store.changes import Change
from carnet.store.index.files import Visibility
from carnet.store.store import Store
from carnet.system.environment import expanded
from carnet.text import frontmatter
from carnet.text.dates import format_time
from carnet.text.ids import derived_id, typed_id
from carnet.text.plain import checked_label, clip, folded, masked, one_line

WITHHELD = "(not shown to agents)"
_SHOWN_LISTS = [field.key for field in LISTS.values() if field.key in Entry.__annotations__]
# The fields of a draft or a forgotten memory that hold none of its author's words.
_SHOWN_ANYWAY = ("type", "status", "forgotten", "valid_from", "generated")


@dataclass(frozen=True)
class Caller:
    """The first argument of every operation: the store, who is asking, and from which project."""

    store: Store
    origin: Origin
    projects: Projects
    project: Project | None
    """The caller's project. It has no folder in a vault until something is saved there."""
    root: Path | None = None
    """The top of the project's work tree, when the caller is in one."""
    folder: str = ""
    """The caller's folder, relative to `root`."""
    repository: Repository | None = None
    parents: tuple[str, ...] = ()
    """The vault folders of the enclosing projects, if the caller is in a git submodule."""
    same_history: Project | None = None
    """A known project with the same first commit as the caller's project, if that is new."""

    @property
    def actor(self) -> str:
        return self.origin.actor

    @property
    def is_human(self) -> bool:
        return self.origin.is_human

    @property
    def is_unplaced(self) -> bool:
        """Whether this is an agent with no folder and no project, such as a hosted assistant.

        Its question may be about any project. An agent in a folder outside all projects differs:
        it is known to work in none of them.
        """
        return not (self.origin.folder or self.project or self.is_human)

    @property
    def is_unborn(self) -> bool:
        """Whether the project is new, and its repository has no remote or commit to identify it."""
        aliases = (
            self.project.aliases if self.project and self.project not in self.projects.all else ()
        )
        return any(alias.startswith(UNBORN) for alias in aliases)

    def acting_as(self, actor: str) -> "Caller":
        return replace(self, origin=replace(self.origin, actor=actor))

    def path(self, given: str | os.PathLike[str]) -> Path:
        """Resolve a path that the caller gave, from the caller's folder and home."""
        return (self.origin.folder or Path()) / expanded(given)

    def report(self, stage: str, done: int, total: int) -> None:
        if self.origin.progress:
            self.origin.progress(stage, done, total)

    def saved_by_earlier_try(self, memory: Memory) -> bool:
        """Whether an earlier attempt at this request stored the memory before its daemon died."""
        first_sent = self.origin.first_sent
        made = next((time_of(entry.get("at")) for entry in memory.entries("generated")), None)
        return bool(first_sent and made and made.timestamp() >= first_sent) and (
            memory.by == self.actor
        )

    def visibility(self, *, all_projects: bool = False, type: str | None = None) -> Visibility:
        """Build the index filter for the memories that the caller can see.

        These are the global ones, and those of the caller's project, of the projects that it uses,
        and of any projects that contain it as a submodule.
        """
        folders = {*(self.project.folders if self.project else ()), *self.parents}
        for used in self.project.uses if self.project else ():
            folders.update(self.projects.in_folder(used).folders)
        type = checked_label(type, "type") if type else None
        return Visibility(
            self.store.config.machine, None if all_projects else frozenset(folders), type
        )

    def scope(self, kind: str | None, module: str | None) -> Scope:
        """The scope that a caller's `scope` and `module` arguments mean."""
        default = "module" if module else "project" if self.project else "global"
        kind = (kind or default).strip().lower()
        if kind not in ("global", "project", "module"):
            raise CarnetError("invalid", "The scope must be global, project or module.")
        if module and kind != "module":
            raise CarnetError("invalid", f"A module cannot go with the scope {kind}. Give one.")
        if kind == "global":
            return Scope()
        project = self.require_project()
        return Scope(project.folders[0], self.module_path(module) if kind == "module" else None)

    def require_project(self) -> Project:
        if not self.project:
            raise CarnetError(
                "no_project",
                "This is not inside a project. Work in a git repository, name a project, "
                "or run `carnet project set NAME` here.",
            )
        return self.project

    def module_path(self, module: str | None) -> str:
        """Resolve a module's name or path to a path. None means the caller's current module."""
        named = self.require_project().modules
        if module is None:
            around = [path for path in named.values() if self.is_inside(path)]
            path = max(around, key=len, default=self.folder)
        else:
            module = checked_label(module, "module")
            known = (path for name, path in named.items() if folded(name) == folded(module))
            path = self.folder if module == "." else next(known, module)
        if not (names := relative_parts(path, "module")):
            raise CarnetError("invalid", "Name the module: a folder of the repository.")
        return "/".join(names)

    def is_inside(self, module: str) -> bool:
        return f"{self.folder}/".startswith(f"{module}/")

    def same_scope(self, one: Scope, other: Scope) -> bool:
        if not one.project or not other.project:
            return one == other
        return one.module == other.module and other.project in self.project_of(one.project).folders

    def same_location(self, one: Memory, other: Memory) -> bool:
        """Whether two memories are in one vault and scope, and for the same machines."""
        same_readers = (one.vault, one.machine) == (other.vault, other.machine)
        return same_readers and self.same_scope(one.scope, other.scope)

    def binds(self, memory: Memory) -> bool:
        """Whether a memory is a binding rule, in a vault whose rules the user has accepted."""
        return (
            memory.fields.get("binding") is True and self.store.config.vaults[memory.vault].binding
        )

    def stops(self, memory: Memory) -> bool:
        """Whether a memory may block a tool call: it is marked `--stop`, in a trusted vault.

        That is the personal vault, or one whose rules the user has accepted as binding.
        """
        is_trusted = memory.vault == PERSONAL or self.store.config.vaults[memory.vault].binding
        return memory.is_on("stop") and is_trusted

    def is_own_project(self, scope: Scope) -> bool:
        """Whether a scope is in the caller's own project, so its paths are this repository's."""
        return bool(self.project and scope.project in self.project.folders)

    def covers(self, memory: Memory) -> bool:
        """Whether a bulk command includes this memory, given the command's `--project`."""
        return not self.origin.only_project or self.is_own_project(memory.scope)

    def project_of(self, folder: str) -> Project:
        here = self.project
        return here if here and folder in here.folders else self.projects.in_folder(folder)

    def project_changes(self, vault: str, scope: Scope) -> list[Change]:
        """Return the change, if any, that adds the missing `_project.md` of a scope to a vault."""
        path = f"projects/{scope.project}/{PROJECT}"
        if not scope.project or self.store.files.stamps(vault, path):
            return []
        project = self.project_of(scope.project)
        if self.root and self.is_unborn and project is self.project:
            bind(self.store.home, self.root, scope.project)
        if vault != PERSONAL:
            # Keep two things out of a shared vault: which other projects this one uses, which is
            # private, and a name that the user chose, which would merge it with any member's
            # project of that name.
            aliases = {
                a for a in project.aliases if not (project.has_remote and a.startswith(NAMED))
            }
            project = replace(project, uses=frozenset(), aliases=frozenset(aliases))
        return [project_change(self.store, vault, scope.project, project)]

    def find(self, reference: str) -> Memory:
        """Return the memory with this id, or with the only id that starts with this prefix."""
        prefix = typed_id(reference)
        found = self.store.files.with_id(prefix) if prefix.isascii() and prefix.isalnum() else []
        # A handoff can also be found by its packet's id.
        found = found or self.store.files.with_id(derived_id("handoff", reference))
        if not found:
            raise CarnetError(
                "not_found",
                f"No memory has the id {clip(masked(one_line(reference[:500])), 40)!r}. "
                "Look it up with recall or list.",
            )
        if len(ids := sorted({memory.id for memory in found})) > 1:
            raise CarnetError(
                "ambiguous", f"Several ids begin with {prefix}: {', '.join(ids)}. Give more of it."
            )
        return min(found, key=lambda memory: (memory.state != "current", memory.vault != PERSONAL))

    def find_here(self, reference: str) -> Memory:
        """Find a memory by id or id prefix. Raise if it is not visible from a given `--project`."""
        memory = self.find(reference)
        own, projects = memory.scope.project, self.visibility().projects or ()
        if self.origin.only_project and own and own not in projects:
            raise CarnetError(
                "not_found",
                f"{memory.id} belongs to the project {self.project_of(own).name}. "
                "Name that one, or leave out --project.",
            )
        return memory

    def entry(self, memory: Memory) -> Entry:
        """Convert a memory to the `Entry` that results show.

        An agent does not get the text of a draft or of a forgotten memory.
        """
        scope = memory.scope
        if memory.state in ("forgotten", "draft") and not self.is_human:
            shown = {name: memory.fields[name] for name in _SHOWN_ANYWAY if name in memory.fields}
            memory = replace(memory, fields=shown | {"title": WITHHELD}, body=WITHHELD)
        lists: dict[str, Any] = {key: memory.values(key) for key in _SHOWN_LISTS}
        return Entry(
            id=memory.id,
            text=memory.content,
            title=memory.title,
            type=memory.type,
            scope=scope.kind,
            project=scope.project and self.project_of(scope.project).name,
            module=scope.module,
            vault=memory.vault,
            key=memory.key,
            date=format_time(memory.date) if memory.date else None,
            by=memory.by,
            source=next(iter(memory.sources), None),
            path=self.store.path_of(memory),
            flags=[] if memory.state == "current" else [memory.state],
            description=memory.text("description") or None,
            when=timing_of(memory),
            pinned=memory.is_on("pinned"),
            stops=self.stops(memory),
            branch=memory.text("on_branch") or None,
            task=memory.text("task") or None,
            **lists,
        )


def mention(memory: Memory, limit: int = 120) -> Mention:
    """A short reference to a memory: its id, its date and the first `limit` bytes of its text."""
    date = format_time(memory.date) if memory.date else None
    return Mention(id=memory.id, text=clip(one_line(memory.content[: limit * 4]), limit), date=date)


def project_change(store: Store, vault: str, folder: str, project: Project) -> Change:
    """Build the change that saves a project's settings in `projects/<folder>/` of a vault."""
    path = f"projects/{folder}/{PROJECT}"
    text = frontmatter.render({}, "")
    with suppress(FileNotFoundError):
        text = store.vaults[vault].read(path)
    return Change(vault, path, frontmatter.revise(text, project.fields()), "Update", "a project")
