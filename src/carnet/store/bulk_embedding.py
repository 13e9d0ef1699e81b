"""Embedding on a second core while many files are imported or indexed on the first."""

import os
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from carnet.errors import CarnetError
from carnet.store.home_store import HomeStore
from carnet.store.index import sections
from carnet.store.index.database import DamagedIndex, Database
from carnet.store.store import Store

# Each batch waits for the write lock, so it should take much longer than that wait.
_BATCH = 96
_IDLE_SECONDS = 0.2


@contextmanager
def embedding_alongside(store: Store) -> Iterator[None]:
    """Embed in a second thread while the caller imports or indexes many files.

    The thread takes the oldest sections and the store the newest, so they meet only at the end.
    """
    # In an index that is only in memory, hours of embedding would be lost with the process.
    store.database.require_file()
    done, index = threading.Event(), HomeStore(store.home, store.loader).database

    def work() -> None:
        # An error here also stops the store's own embedding, which reports it.
        with (
            suppress(CarnetError, DamagedIndex, OSError),
            closing(index),
        ):
            while not done.wait(_IDLE_SECONDS):
                while not done.is_set() and _embed_a_batch(store, index):
                    pass

    helper = threading.Thread(target=work, name="carnet-embedding", daemon=True)
    if (os.cpu_count() or 1) > 1:
        helper.start()
    try:
        yield
    finally:
        done.set()
        if helper.ident:
            helper.join()


def _embed_a_batch(store: Store, index: Database) -> bool:
    index.open()
    if not sections.has_backlog_over(index, 2 * _BATCH):
        return False
    # A download is left to the store, which would not wait for one that began here.
    if embedder := store.loader.load(store.config.embedding_model, download=False):
        sections.use_model(index, embedder.identity)
        sections.embed_some(index, embedder, _BATCH, oldest=True)
    return bool(embedder)
