"""The rule files that each client reads by itself, and so need not be given again."""

import os
import re

from carnet.clients.registry import all_clients, client_named
from carnet.model.memory import Memory
from carnet.projects.caller import Caller
from carnet.projects.includes import included_by

CLIENTS = tuple(client.name for client in all_clients() if client.rule_files)


class Loaded:
    """Checks whether a client already has a memory, from the rule file it was imported from."""

    def __init__(self, caller: Caller, client: str | None) -> None:
        self._caller, self._client = caller, client_named(client or "")
        self._known: dict[str, set[str]] = {}

    def has(self, memory: Memory) -> bool:
        if not (memory.sources and self._client.name and memory.is_as_imported):
            return False
        source, root = memory.sources[0], self._caller.root
        if re.fullmatch(self._client.user_rule_files, source):
            return bool(self._caller.origin.folder) and os.path.exists(self._caller.path(source))
        path = source.removeprefix("repo:")
        is_here = root and self._caller.is_own_project(memory.scope) and os.path.isfile(root / path)
        return bool(path != source and is_here and self._reads(path, memory))

    def _reads(self, path: str, memory: Memory) -> bool:
        is_loaded = self._client.loads_rule_file(path, memory, self._caller)
        return is_loaded or path in self._included(path.rpartition("/")[0])

    def _included(self, folder: str) -> set[str]:
        """Return the paths included by the client's rule files at the root and in this folder."""
        if folder not in self._known and (root := self._caller.root):
            names = self._client.including_files
            files = {place / name for place in (root, root / folder) for name in names}
            found = (other for file in files for other in included_by(file, root))
            self._known[folder] = {other.relative_to(root).as_posix() for other in found}
        return self._known[folder]
