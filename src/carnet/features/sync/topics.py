"""A topic that only purged memories had is erased with them: its name can say as much as they did.

A folder is in the history for as long as its catalog is. A tombstone that lists the catalog's
versions has every machine drop them in the same way, whichever Carnet it runs.
"""

import posixpath
from collections import defaultdict
from collections.abc import Sequence
from urllib.parse import quote

from carnet.domain.layout import CATALOG, HANDOFFS, TYPES, folder_name, is_generated, topic_of
from carnet.features.sync.versions import Version
from carnet.storage.vault.git import Git
from carnet.storage.vault.history import revisions
from carnet.storage.vault.objects import contents


class Topics:
    """The folders that someone named for these versions, in one vault's history."""

    def __init__(self, git: Git, versions: Sequence[Version]) -> None:
        self._git = git
        self._blobs: dict[str, set[str]] = defaultdict(set)
        for revision in revisions(git, "HEAD", "-m", kinds="AM"):
            if revision.after:
                self._blobs[revision.path].add(revision.after.sha)
        memories = {version.sha: version.memory for version in versions if version.memory}
        self._purged = {path for path, shas in self._blobs.items() if shas & memories.keys()}
        unchosen = {*TYPES, HANDOFFS, *(folder_name(m.type) for m in memories.values())}
        self._folders = {
            folder
            for path in self._purged
            for sha in self._blobs[path] & memories.keys()
            for folder in _topic_folders(path, memories[sha].id)
            if posixpath.basename(folder) not in unchosen
        }

    def catalogs(self) -> set[str]:
        """The versions of catalogs that are in, or that list, a folder with nothing else in it."""
        others = [p for p in self._blobs if p not in self._purged and not is_generated(p)]
        own = [f for f in self._folders if not any(p.startswith(f"{f}/") for p in others)]
        inside = tuple(f"{folder}/" for folder in own)
        pages = {path for path in self._blobs if is_generated(path) and path.startswith(inside)}
        found = {sha for path in pages for sha in self._blobs[path]}
        for folder in own:
            parent, name = posixpath.split(folder)
            pages.add(page := posixpath.join(parent, CATALOG))
            texts = contents(self._git, self._blobs.get(page, ()))
            found |= {sha for sha, text in texts if f"]({quote(name)}/)".encode() in (text or b"")}
        return found.difference(*(s for path, s in self._blobs.items() if path not in pages))

    def remaining(self) -> list[str]:
        """Those that the history has now."""
        touching = ("rev-list", "-1", "--full-history", "HEAD", "--")
        return sorted(folder for folder in self._folders if self._git.text(*touching, folder))


def _topic_folders(path: str, id: str) -> list[str]:
    topic = topic_of(path, id)
    above = path[: path.rfind(f"{topic}/")] if topic else ""
    names = topic.split("/") if topic else []
    return [above + "/".join(names[:depth]) for depth in range(1, len(names) + 1)]
