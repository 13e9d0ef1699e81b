"""Loads the embedding model once per process, and says why when it is not available."""

import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING

from carnet.store.index.models import NICKNAMES
from carnet.text.sections import SECTION_CHARS

if TYPE_CHECKING:
    from carnet.store.index.embedder import Embedder

OFF = "none"

_WAIT_SECONDS = 15
_LOADING_SECONDS = 2.5
_DOWNLOAD_AGAIN_SECONDS = 60


class EmbedderLoader:
    """A thread-safe holder of the process's embedding model, which it loads on first use."""

    def __init__(self, cache: Path) -> None:
        self.absence = ""
        """The message that says why `load` last returned no model."""
        self.is_missing = False
        """Whether the last `load` found no model that works."""
        self.has_failed = False
        """Whether the model is missing although a download was allowed."""
        self._cache = cache
        self._loading = threading.Lock()
        self._is_downloading = False
        self._name: str | None = None
        self._embedder: Embedder | None = None
        self._next_download = 0.0

    def load(self, name: str | None, *, download: bool = True) -> "Embedder | None":
        """Load the named embedding model, or the default. None if it is off or unavailable.

        Without `download`, it does not wait for another thread's download either.
        """
        if name and name.lower() == OFF:
            self.absence = "The embedding model is turned off."
            return None
        seconds = _WAIT_SECONDS if download else 0 if self._is_downloading else _LOADING_SECONDS
        if not self._loading.acquire(timeout=seconds):
            self.absence = "The embedding model is still downloading."
            return None
        try:
            if name != self._name:
                self._name, self._embedder, self._next_download = name, None, 0.0
                self.has_failed = False
            self._embedder = self._embedder or self._find(name, download=False)
            if not self._embedder and download and time.monotonic() >= self._next_download:
                self._is_downloading = True
                self._embedder = self._find(name, download=True)
                self._next_download = time.monotonic() + _DOWNLOAD_AGAIN_SECONDS
            self.is_missing = not self._embedder
            self.has_failed = self.is_missing and (download or self.has_failed)
            return self._embedder
        finally:
            self._is_downloading = False
            self._loading.release()

    def anticipate(self, text: object, *, is_query: bool) -> None:
        """Start embedding a call's argument in the background, if the model is already loaded."""
        if self._embedder and isinstance(text, str) and len(text) <= SECTION_CHARS:
            self._embedder.anticipate(text.strip(), is_query=is_query)

    def _find(self, name: str | None, *, download: bool) -> "Embedder | None":
        from carnet.store.index.embedder import load_embedder
        from carnet.store.index.model_files import ModelUnavailable

        model = NICKNAMES.get((name or "default").lower(), name or "")
        try:
            return load_embedder(model, self._cache, download=download)
        except ModelUnavailable as error:
            # Why a download failed says more than that there has been none.
            if download or not self.has_failed:
                self.absence = str(error)
            return None
