"""Choosing a memory's file."""

from collections import Counter

from carnet.domain.layout import Scope, slug
from carnet.storage.index.files import Files

FULL_FOLDER = 256


class Placement:
    """Counts the paths that it hands out, so one instance can serve a batch of unsaved files."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self._counts: Counter[tuple[str, str]] = Counter()

    def path(self, vault: str, scope: Scope, topic: str, title: str, id: str) -> str:
        folder = f"{scope.folder}/{topic}".rstrip("/")
        # A full folder spills into subfolders named by the id, a character at a time.
        for character in id:
            if (vault, folder) not in self._counts:
                self._counts[vault, folder] = self._files.count_in(vault, folder)
            if self._counts[vault, folder] < FULL_FOLDER:
                break
            folder += f"/{character}"
        self._counts[vault, folder] += 1
        return f"{folder}/{slug(title, 'memory')}-{id}.md"
