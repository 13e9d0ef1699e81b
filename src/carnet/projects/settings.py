"""`carnet project`: showing, naming, joining and switching off projects.

Also the warnings that a result gets when the caller seems to be in the wrong project.
"""

import shlex
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

from carnet.errors import CarnetError
from carnet.model.layout import PERSONAL, Scope, relative_parts
from carnet.projects.caller import Caller, project_change
from carnet.projects.locate import repository_aliases
from carnet.projects.projects import NAMED, Project, bind, lost_folders
from carnet.projects.repository import display_path
from carnet.projects.results import ProjectInfo, ProjectNames
from carnet.projects.switch import off_projects, switch, why_off
from carnet.system.environment import expanded
from carnet.text.plain import checked_label, clip, folded, masked

_MOST_ADVICE = 3
_NO_PROJECT = (
    "This folder is in no project, so this went to the global scope, for every project. "
    "`carnet project set NAME` makes the folder one."
)


def project_warnings(caller: Caller, *, writes: bool) -> list[str]:
    """Notes for a result when the caller's project is missing, new or probably the wrong one."""
    advice = how_to_join(caller)
    return advice if caller.same_history else _wrong_project(caller, writes=writes) + advice


def how_to_join(caller: Caller) -> list[str]:
    """Suggest `carnet project set` if the caller seems to be in a renamed or moved project."""
    if caller.same_history:
        name = clip(caller.same_history.name, 60)
        return [
            f"This repository has the same first commit as the project {name}, but another remote. "
            f"If they are one, `carnet project set {shlex.quote(name)}` joins them."
        ]
    if caller.project or not (here := caller.origin.folder):
        return []
    advice = []
    for lost, folder in lost_folders(caller.store.home).items():
        # A renamed folder keeps its parent, and a moved one its name.
        around = (own for own in (here, *here.parents[:-1]) if own != Path(expanded("~")))
        top = next(
            (own for own in around if lost.parent == own.parent or lost.name == own.name), ""
        )
        if top:
            name = clip(caller.projects.in_folder(folder).name, 60)
            advice.append(
                f"The folder of the project {name}, {display_path(lost)}, is gone. If it is now "
                f"{display_path(top)}, run `carnet project set {shlex.quote(name)}` there."
            )
    return advice[-_MOST_ADVICE:]


def _wrong_project(caller: Caller, *, writes: bool) -> list[str]:
    known, named = caller.projects, caller.origin.project
    if not caller.origin.folder:
        return []
    if caller.is_human or caller.origin.is_command:
        # A person or a shell knows its own folder, and a command warns them of a misspelt name.
        return [_NO_PROJECT] if writes and caller.origin.is_command and not caller.project else []
    if named and not known.named(named):
        return [
            f"Until now, {_no_such_project(caller, named)} Or pass cwd, the repository's folder."
        ]
    if not caller.project and (writes or known.all):
        effect = "this went to the global scope" if writes else "only global memories count"
        return [f"The project is unknown, so {effect}. If you work in a repository, pass its cwd."]
    return []


def _no_such_project(caller: Caller, name: str) -> str:
    close = get_close_matches(name, [project.name for project in caller.projects.all], 1)
    return f"no project is called {masked(name)}." + "".join(f" Did you mean {c}?" for c in close)


def show(caller: Caller) -> ProjectInfo:
    """The project that this folder belongs to."""
    return describe(caller, caller.project)


def names(caller: Caller) -> ProjectNames:
    """The names of all projects."""
    known, named = sorted(project.name for project in caller.projects.all), caller.origin.project
    if not named or caller.projects.named(named):
        return ProjectNames(names=known)
    return ProjectNames(names=known, notes=[_no_such_project(caller, named)])


def describe(caller: Caller, project: Project | None) -> ProjectInfo:
    if not project:
        return ProjectInfo(name=None, off=why_off(caller) or None)
    return ProjectInfo(
        name=project.name,
        folders=list(project.folders),
        aliases=sorted(project.aliases),
        modules=project.modules,
        uses=sorted({caller.projects.in_folder(folder).name for folder in project.uses}),
        off=why_off(caller) or None,
    )


def set_project(caller: Caller, name: str) -> ProjectInfo:
    """Name this project, join it to the one of that name, or bind a folder without git."""
    name, cwd = checked_label(name, "project's name"), caller.path(".")
    alias = NAMED + folded(name)
    aliases = repository_aliases(caller.repository)
    # Only a repository's project is merged into an existing one. A plain folder is reassigned.
    own = caller.project if caller.repository or caller.root == cwd else None
    if (existing := caller.projects.named(name)) and not caller.repository:
        own = None
    if existing and own and existing.folders != own.folders:
        project = existing.joined(own if own in caller.projects.all else replace(own, folders=()))
    else:
        project = existing or own or Project.new(name, [alias])
        kept = {other for other in project.aliases if not other.startswith(NAMED)}
        if not existing:
            project = replace(project, name=name, aliases=frozenset(kept))
    # The name is what ties the folders together when they have nothing else in common.
    project = replace(project, aliases=project.aliases | {NAMED + folded(project.name), *aliases})
    with caller.store.writing():
        _save(caller, project)
        if not aliases:
            folder = caller.repository.root if caller.repository else cwd
            bind(caller.store.home, folder, project.folders[0])
    return describe(caller, project)


def switch_project(caller: Caller, *, on: bool) -> ProjectInfo:
    """Switch Carnet off, or on again, for the agents that work in this project on this machine."""
    if (named := caller.origin.project) and not caller.projects.named(named):
        own = (period for period in off_projects(caller.store.home) if period.name == named)
        if not (period := next(own, None)):
            raise CarnetError(
                "not_found", f"No project is called {masked(named)}. Run this in its folder."
            )
        known = Project(period.name, tuple(period.folders), frozenset(period.aliases))
        caller = replace(caller, project=known)
    switch(caller, on=on)
    return describe(caller, caller.project)


def name_module(caller: Caller, name: str, path: str | None) -> ProjectInfo:
    """Name a folder of the repository, or with None, drop the name."""
    project, name = caller.require_project(), checked_label(name, "module's name")
    modules = {other: p for other, p in project.modules.items() if folded(other) != folded(name)}
    if path is not None:
        folder = caller.folder if path == "." else checked_label(path, "module's path")
        if not (parts := relative_parts(folder, "module")):
            raise CarnetError("invalid", "A module is a folder below the repository's top.")
        modules[name] = "/".join(parts)
    elif modules == project.modules:
        raise CarnetError("not_found", f"No module is called {name}. See `carnet project`.")
    return _update(caller, replace(project, modules=modules))


def use_project(caller: Caller, name: str, *, remove: bool = False) -> ProjectInfo:
    """Recall another project's memories here too."""
    project, used = caller.require_project(), caller.projects.named(name)
    if not used:
        raise CarnetError(
            "not_found",
            f"No project is called {name}. Remember something in it first, with --project.",
        )
    if used.folders == project.folders:
        raise CarnetError("invalid", "A project cannot use itself. Name another.")
    uses = project.uses.difference(used.folders) if remove else project.uses | {used.folders[0]}
    return _update(caller, replace(project, uses=uses))


def _update(caller: Caller, project: Project) -> ProjectInfo:
    with caller.store.writing():
        caller.store.save(caller.project_changes(PERSONAL, Scope(project.folders[0])), caller.actor)
        _save(caller, project)
    return describe(caller, project)


def _save(caller: Caller, project: Project) -> None:
    store = caller.store
    changes = [project_change(store, PERSONAL, folder, project) for folder in project.folders]
    store.save(changes, caller.actor)
