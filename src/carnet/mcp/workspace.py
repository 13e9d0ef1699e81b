"""Finding an agent's working folder, even if its client has started the server somewhere else."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from mcp import types

from carnet.clients.heard import note_heard
from carnet.clients.registry import all_clients
from carnet.errors import CarnetError
from carnet.mcp.server import Context
from carnet.model.origin import Origin
from carnet.projects.repository import find_repository
from carnet.projects.switch import is_off_for_run, off_projects
from carnet.projects.work_trees import record_work_tree
from carnet.runtime.backend import Backend, Requester, origin_at
from carnet.store.config import Home
from carnet.system.environment import using

_PATIENCE_SECONDS = 2.0


class Workspace:
    """The folder that an MCP session works in, which may be deleted while the session goes on."""

    def __init__(self, started_in: str, environment: Mapping[str, str]) -> None:
        self._environment = environment
        # The relay gives no folder if it was started in one that was already deleted.
        started_in = started_in or environment.get("PWD") or os.sep
        self.folder = started_in
        self._is_settled = bool(_only_repository([started_in]))
        self._take(name for client in all_clients() for name in client.project_folders(environment))

    def origin(self, project: str | None) -> Origin:
        """Build the `Origin` (who asks, and from where) of this session's requests.

        The folder may have been deleted, in which case `locate` still finds its project.
        """
        origin = origin_at(None, self._environment, project=project)
        return replace(origin, folder=Path(self.folder).resolve())

    def record(self, home: Home) -> None:
        """Record that a plugin started this server, if one did, and the session's repository.

        The work tree may be deleted before the first tool call, and its project must still be
        found.
        """
        with suppress(CarnetError, OSError), using(self._environment):
            note_heard(home, self._environment.get("CARNET_PLUGIN", ""), "plugin-server")
            if repository := find_repository(Path(self.folder).resolve()):
                record_work_tree(home, repository)

    def is_off(self, home: Home, backend: Callable[[], Backend], project: str | None) -> bool:
        """Whether Carnet is switched off for this run or project as the session starts.

        Each tool call is checked again separately.
        """
        if is_off_for_run(self._environment):
            return True
        with suppress(CarnetError, OSError):
            if off_projects(home):
                return bool(Requester(backend(), self.origin(project)).project().off)
        return False

    async def ask_for_roots(self, context: Context) -> None:
        """Update the session's folder from the workspace folders (MCP roots) that the client lists.

        This runs before each tool call, since an editor window can change folders.
        """
        session = context.session
        offers = session.client_capabilities and session.client_capabilities.roots
        if offers and session.can_send_request and not self._is_settled:
            try:
                asked = types.ListRootsRequest()
                found = await session.send_request(asked, types.ListRootsResult, _PATIENCE_SECONDS)
            except Exception:  # noqa: BLE001
                # Do not wait again for a client that failed to list its roots.
                self._is_settled = True
                return
            self._take(url2pathname(urlsplit(str(root.uri)).path) for root in found.roots)

    def _take(self, folders: Iterable[str]) -> None:
        folders = [folder for folder in folders if os.path.isabs(folder) and os.path.isdir(folder)]
        if not self._is_settled:
            alone = folders[0] if len(set(folders)) == 1 else None
            self.folder = _only_repository(folders) or alone or self.folder


def _only_repository(folders: list[str]) -> str | None:
    """Return one of `folders` that is in a git repository, if just one repository is among them.

    Otherwise return None. A repository at the user's home folder does not count.
    """
    roots = {}
    for folder in folders:
        above = (Path(folder), *Path(folder).parents)
        root = next((place for place in above if os.path.exists(place / ".git")), None)
        if root and root != Path.home():
            roots[root] = folder
    return next(iter(roots.values())) if len(roots) == 1 else None
