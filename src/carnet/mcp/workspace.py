"""Finding an agent's working folder when its client has started the server somewhere else."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from mcp import types

from carnet.clients.registry import all_clients
from carnet.mcp.server import Context

_PATIENCE_SECONDS = 2.0


class Workspace:
    def __init__(self, started_in: str, environment: Mapping[str, str]) -> None:
        self.folder = started_in
        self._is_settled = bool(_only_repository([started_in]))
        self._take(name for client in all_clients() for name in client.project_folders(environment))

    async def ask_for_roots(self, context: Context) -> None:
        """Update the folder from the client's roots. Runs per call: a window can change folders."""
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
    """A folder in the only repository among `folders`, or None. A home under git does not count."""
    roots = {}
    for folder in folders:
        above = (Path(folder), *Path(folder).parents)
        root = next((place for place in above if os.path.exists(place / ".git")), None)
        if root and root != Path.home():
            roots[root] = folder
    return next(iter(roots.values())) if len(roots) == 1 else None
