"""Where an agent works, when its client has started the server somewhere else."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from carnet.clients.registry import all_clients
from carnet.mcp.server import Context
from mcp import types

_PATIENCE_SECONDS = 2.0


class Workspace:
    def __init__(self, started_in: str, environment: Mapping[str, str]) -> None:
        self.folder = started_in
        self._is_settled = bool(_only_repository([started_in]))
        self._take(name for client in all_clients() for name in client.project_folders(environment))

    async def ask_for_roots(self, context: Context) -> None:
        """At every call, since a window can open another folder."""
        session = context.session
        offers = session.client_capabilities and session.client_capabilities.roots
        if offers and session.can_send_request and not self._is_settled:
            try:
                asked = types.ListRootsRequest()
                found = await session.send_request(asked, types.ListRootsResult, _PATIENCE_SECONDS)
            except Exception:  # noqa: BLE001
                # A client that cannot say is not waited for again.
                self._is_settled = True
                return
            self._take(url2pathname(urlsplit(str(root.uri)).path) for root in found.roots)

    def _take(self, folders: Iterable[str]) -> None:
        folders = [folder for folder in folders if os.path.isabs(folder) and os.path.isdir(folder)]
        if not self._is_settled:
            alone = folders[0] if len(set(folders)) == 1 else None
            self.folder = _only_repository(folders) or alone or self.folder


def _only_repository(folders: list[str]) -> str | None:
    """Of several, the agent has to say which. A home folder under git is nobody's project."""
    roots = {}
    for folder in folders:
        above = (Path(folder), *Path(folder).parents)
        root = next((place for place in above if os.path.exists(place / ".git")), None)
        if root and root != Path.home():
            roots[root] = folder
    return next(iter(roots.values())) if len(roots) == 1 else None
