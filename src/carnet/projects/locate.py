"""Finding a caller's project, and the last checkout of a project on this machine.

A project's identity never depends on a path if git offers a remote or a first commit.
"""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from carnet.errors import CarnetError
from carnet.model.layout import PERSONAL
from carnet.model.memory import Memory
from carnet.model.origin import Origin
from carnet.projects.caller import Caller, project_change
from carnet.projects.projects import (
    FIRST_COMMIT,
    NAMED,
    REMOTE,
    UNBORN,
    Project,
    Projects,
    bind,
    bound_folder,
    is_bound,
)
from carnet.projects.repository import Repository, find_repository
from carnet.projects.work_trees import DeletedRepository, deleted_work_tree, record_work_tree
from carnet.store.config import replace_file
from carnet.store.store import ITSELF, Store
from carnet.text.ids import derived_id
from carnet.text.plain import checked_label, digest, folded


def locate(store: Store, origin: Origin, *, dry_run: bool = False) -> Caller:
    """Work out which project and folder a request comes from, and return its `Caller`.

    If a known project's repository has a new remote or first commit, that is saved with the
    project, unless `dry_run`.
    """
    projects, cwd, name = known_projects(store), origin.folder, origin.project
    # A vault is a git repository too, but no project.
    cwd = None if cwd is None or cwd.is_relative_to(store.home.root.resolve()) else cwd
    if cwd and (deleted := deleted_work_tree(store.home, cwd)):
        return _locate_deleted(store, projects, origin, deleted, dry_run)
    repository = find_repository(cwd) if cwd else None
    root = repository.root if repository else None
    bound = bound_folder(store.home, cwd) if cwd else None
    if bound and root and not bound[0].is_relative_to(root):
        bound = None

    project = None
    if name:
        name = checked_label(name, "project's name")
        project = projects.named(name) or Project.new(name, [NAMED + folded(name)])
        own = {alias for alias in project.aliases if alias.startswith((REMOTE, FIRST_COMMIT))}
        is_its_remote = repository and f"{REMOTE}{repository.remote}" in own
        if own and not is_its_remote and own.isdisjoint(repository_aliases(repository)):
            # This is another project's repository, so its files and branches do not apply.
            root, repository = None, None
    elif repository:
        project = _project_of(store, projects, repository, bound[1] if bound else None, dry_run)
    elif bound:
        root, project = bound[0], projects.in_folder(bound[1])
    folder = "/".join(cwd.relative_to(root).parts) if cwd and root else ""
    parents = _parents(store, projects, repository)
    same_history = _same_history_project(projects, project) if project and not name else None
    caller = Caller(
        store, origin, projects, project, root, folder, repository, parents, same_history
    )
    # A caller with no folder on this machine can name its module instead.
    return replace(caller, folder=caller.module_path(origin.module)) if origin.module else caller


def _locate_deleted(
    store: Store, projects: Projects, origin: Origin, deleted: DeletedRepository, dry_run: bool
) -> Caller:
    """Build the `Caller` for a folder in a git work tree that has been deleted.

    It is placed in the main clone if that still exists, and otherwise has a project but no folder.
    """
    if (clone := find_repository(deleted.main)) and clone.root == deleted.main:
        folder = deleted.main / (origin.folder or deleted.root).relative_to(deleted.root)
        there = replace(origin, folder=folder if os.path.isdir(folder) else deleted.main)
        return locate(store, there, dry_run=dry_run)
    if origin.project:
        return locate(store, replace(origin, folder=None), dry_run=dry_run)
    bound = bound_folder(store.home, deleted.root)
    own = bound[1] if bound and bound[0] == deleted.root else None
    project = _project_of(store, projects, deleted, own, dry_run=True)
    return Caller(store, replace(origin, folder=None), projects, project)


def relocate(
    caller: Caller, *, folder: Path | None = None, project: str | None = None, dry_run: bool = False
) -> Caller:
    """Return a copy of the caller, as if it were in another folder or had named another project."""
    origin = replace(caller.origin, folder=folder, project=project, module=None)
    return locate(caller.store, origin, dry_run=dry_run)


def known_projects(store: Store) -> Projects:
    """Read the projects of all vaults from the index."""
    files = store.files.of_kind("project")
    described = {file.scope.project for file in files}
    return Projects(files, sorted(store.files.project_folders() - described))


def repository_aliases(repository: Repository | None) -> list[str]:
    """The aliases that identify a repository: its remote and then its first commit, if any."""
    first_commit = repository and repository.first_commit()
    remote = [REMOTE + repository.remote] if repository and repository.remote else []
    return remote + ([FIRST_COMMIT + first_commit] if first_commit else [])


def _project_of(
    store: Store, projects: Projects, repository: Repository, bound: str | None, dry_run: bool
) -> Project:
    if repository.remote and (known := projects.with_alias(REMOTE + repository.remote)):
        return known[0]
    if not bound and (under_other_name := _by_other_remote(projects, repository)):
        return under_other_name
    aliases = repository_aliases(repository)
    relatives = projects.with_alias(aliases[-1]) if aliases else []
    without_remote = [project for project in relatives if not project.has_remote]
    matches = without_remote or ([] if repository.remote else relatives)
    if not (matches or bound):
        matches = _awaiting(store, projects, repository.names)
    if len(matches) != 1 and not bound:
        name = repository.name
        if projects.called(name):
            name = "/".join((repository.remote or repository.main.as_posix()).split("/")[-2:])
        return Project.new(name, aliases or [_unborn_alias(store, repository)])
    project = matches[0] if len(matches) == 1 else projects.in_folder(bound or "")
    is_news = not project.aliases.issuperset(aliases)
    project = replace(project, aliases=project.aliases.union(aliases)) if is_news else project
    if is_news and not dry_run:
        # Save the alias at once, so that a later shallow clone is found by its remote alone.
        with suppress(CarnetError, OSError), store.saving():
            store.save([project_change(store, PERSONAL, project.folders[0], project)], ITSELF)
            bind(store.home, repository.root, None)
    return project


def _awaiting(store: Store, projects: Projects, names: list[str]) -> list[Project]:
    """The projects that have only such a name: no repository, and no folder here.

    Someone has typed the name before Carnet saw the repository, and the first of that name gets it.
    A project that others use is not given away, or they would see that repository's memories.
    """
    used = {folder for project in projects.all for folder in project.uses}
    for name in names:
        named = [p for p in projects.with_alias(NAMED + folded(name)) if used.isdisjoint(p.folders)]
        unclaimed = [own for own in named if all(alias.startswith(NAMED) for alias in own.aliases)]
        if found := [own for own in unclaimed if not is_bound(store.home, own)]:
            return found
    return []


def _by_other_remote(projects: Projects, repository: Repository) -> Project | None:
    """Find a repository's project by a remote other than `origin`, or another name for its host.

    The match is not saved, as remotes can change.
    """
    others = [repository.upstream] if repository.remote else list(repository.remotes)
    found = [project for url in others if url for project in projects.with_alias(REMOTE + url)]
    remotes = (url for url in (repository.remote, *others) if url and not url.startswith("file:"))
    aliased = (_by_host_alias(projects, repository, url) for url in remotes)
    return found[0] if found else next(filter(None, aliased), None)


def _by_host_alias(projects: Projects, repository: Repository, remote: str) -> Project | None:
    """Find the project whose git remote has the same path as `remote`, under another host name."""
    host, _, path = remote.partition("/")
    found: list[tuple[Project, str]] = []
    for project in projects.all:
        roots = {alias for alias in project.aliases if alias.startswith(FIRST_COMMIT)}
        for alias in project.aliases:
            other_host, _, other_path = alias.removeprefix(REMOTE).partition("/")
            if not alias.startswith(REMOTE) or other_path != path:
                continue
            if roots and (first_commit := repository.first_commit()):
                is_same = FIRST_COMMIT + first_commit in roots
            else:
                is_same = _is_ssh_alias(host, other_host) or _is_ssh_alias(other_host, host)
            found += [(project, other_host)] * is_same
    # A mirror may be a project of its own. An alias such as `github-work` tells which is meant.
    named = [(project, other) for project, other in found if other.partition(".")[0] in host]
    candidates = {project.folders: project for project, _ in named or found}
    return next(iter(candidates.values())) if len(candidates) == 1 else None


def _is_ssh_alias(name: str, host: str) -> bool:
    """Whether `name` looks like an SSH alias for `host`, such as `work` or `github.com-work`."""
    return "." not in name or name.startswith(f"{host}-")


def _parents(store: Store, projects: Projects, repository: Repository | None) -> tuple[str, ...]:
    folders: tuple[str, ...] = ()
    while repository := repository and repository.parent():
        folders += _project_of(store, projects, repository, None, dry_run=True).folders
    return folders


def _same_history_project(projects: Projects, project: Project) -> Project | None:
    """Return a known project that has the same first commit as the new `project`, or None.

    The repository may have been renamed, or the two may come from one template.
    """
    if project.folders[0] in projects.folders:
        return None
    roots = (alias for alias in project.aliases if alias.startswith(FIRST_COMMIT))
    return next((known for alias in roots for known in projects.with_alias(alias)), None)


def _unborn_alias(store: Store, repository: Repository) -> str:
    """Make up an identifier for a repository with no commit or remote, stable on this machine."""
    return UNBORN + derived_id(store.config.machine, str(repository.main))


def record_checkout(caller: Caller) -> None:
    """Remember the caller's work tree as the last checkout of its project on this machine."""
    with suppress(OSError):
        if caller.root and caller.project and _last_checkout(caller) != caller.root:
            replace_file(_checkout_file(caller), os.fsencode(caller.root), durable=False)
    if caller.repository:
        record_work_tree(caller.store.home, caller.repository)


def in_checkout(caller: Caller) -> Caller:
    """Place a caller that has no folder, such as the dashboard, in its project's last checkout."""
    root = _last_checkout(caller) if caller.project and not caller.origin.folder else None
    there = relocate(caller, folder=root, dry_run=True) if root and root.is_dir() else caller
    return there if there.project == caller.project else caller


def in_project_of(caller: Caller, memory: Memory) -> Caller:
    """Return the caller as if it were in the last used checkout of a memory's project.

    An agent, or a person who is already in that project, is returned unchanged.
    """
    project = memory.scope.project
    if not (project and caller.is_human) or (caller.root and caller.is_own_project(memory.scope)):
        return caller
    nowhere = replace(caller.origin, folder=None)
    known = caller.project_of(project)
    return in_checkout(Caller(caller.store, nowhere, caller.projects, known))


def _last_checkout(caller: Caller) -> Path | None:
    with suppress(OSError):
        return Path(os.fsdecode(_checkout_file(caller).read_bytes()))
    return None


def _checkout_file(caller: Caller) -> Path:
    return caller.store.home.cache / f"checkout-{digest(caller.require_project().folders[0])}"
