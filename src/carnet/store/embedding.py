"""The part of a store that embeds indexed memories and compares them with their neighbours.

Indexing a file makes it searchable by keywords at once. This slower work follows as a backlog.
"""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from carnet.model.memory import Memory
from carnet.store.config import Config
from carnet.store.index import sections
from carnet.store.index.corrections import correcting_elsewhere
from carnet.store.index.database import Database
from carnet.store.index.embedder_loader import OFF, EmbedderLoader
from carnet.store.index.files import Files
from carnet.store.index.review_candidates import MAY_CORRECT
from carnet.store.index.search import Search
from carnet.store.index.sections import Embeddings

if TYPE_CHECKING:
    from carnet.store.index.embedder import Embedder


class EmbeddingBacklog(ABC):
    """Access to the embedding model, and the work that waits for it."""

    config: Config
    loader: EmbedderLoader
    database: Database
    files: Files
    search: Search
    may_download = True
    """Whether the current request can wait for the embedding model to be downloaded."""

    @abstractmethod
    def relate(self, seconds: float = math.inf) -> bool:
        """Compare newly indexed memories with their neighbours. True if time ran out first."""

    def embedder(self) -> "Embedder | None":
        """Load the embedding model. None if it is turned off or unavailable."""
        embedder = self.loader.load(self.config.embedding_model, download=self.may_download)
        if embedder:
            for part in self.database.parts:
                sections.use_model(part, embedder.identity)
        return embedder

    @property
    def has_no_embedder(self) -> bool:
        """Whether the embedding model is turned off or failed to load. Asking does not load it."""
        return (self.config.embedding_model or "").lower() == OFF or self.loader.has_failed

    def embeddings_for(self, memories: Iterable[Memory]) -> Embeddings:
        """Embed memories ahead of `save`. This is slow, so call it before taking a lock."""
        embedder = self.embedder()
        passages = (passage for memory in memories for passage in sections.passages(memory))
        return sections.embed(embedder, passages) if embedder else {}

    def embed_backlog(self, seconds: float = math.inf) -> int:
        """Embed sections that have no embedding yet, and return how many are left."""
        deadline = time.monotonic() + seconds
        if self.database.parts and (embedder := self.embedder()):
            for part in self.database.parts:
                while time.monotonic() < deadline and sections.embed_some(part, embedder):
                    pass
        return sections.backlog(self.database)

    def embed_all(self, progress: Callable[[int, int], None]) -> bool:
        """Work off the whole backlog, reporting (done, total). False if there is no model."""
        if not self.embedder():
            return False
        total = sections.backlog(self.database)
        # Counting a large backlog is slow too, so a larger one is counted less often.
        while left := self.embed_backlog(0.2 + total / 200_000):
            progress(max(total - left, 0), total)
        while self.relate(1):
            progress(total, total)
        return True

    def correcting(self, memories: Sequence[Memory]) -> list[list[Memory]]:
        """For each given memory, the memories whose text suggests that they correct it."""
        found = {(m.vault, m.id): self.files.linking_to(m.id, MAY_CORRECT) for m in memories}
        for vault, id, file in correcting_elsewhere(
            self.database, self.search, memories, by_meaning=not self.has_no_embedder
        ):
            found[vault, id] += self.files.numbered([file]).values()
        return [found[memory.vault, memory.id] for memory in memories]
