"""Cached embeddings of the descriptions of capabilities' actions. A large API has thousands."""

import hashlib
import itertools
import time
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from carnet.store.index.database import Database

if TYPE_CHECKING:
    from carnet.store.index.embedder import Embedder

Embedded = dict[str, bytes]
"""Each text's vector."""

_AT_ONCE = 32


def keep_only(database: Database, texts: Collection[str]) -> Embedded:
    """Return the cached embeddings of `texts`, queue the missing ones, and delete all others."""
    wanted = {_digest(text): text for text in texts}
    rows = database.rows("SELECT digest, vector FROM action_vectors")
    if (held := {digest for digest, _ in rows}) != wanted.keys():
        with database.transaction():
            for digest in held - wanted.keys():
                database.run("DELETE FROM action_vectors WHERE digest = ?", (digest,))
            for digest in wanted.keys() - held:
                sql = "INSERT OR IGNORE INTO action_vectors (digest, waiting) VALUES (?, ?)"
                database.run(sql, (digest, wanted[digest]))
    return {wanted[own]: vector for own, vector in rows if vector and own in wanted}


def waiting(database: Database) -> list[str]:
    sql = "SELECT waiting FROM action_vectors WHERE waiting IS NOT NULL"
    return [text for (text,) in database.rows(sql)]


def embed(
    database: Database, embedder: "Embedder", texts: Iterable[str], seconds: float
) -> Embedded:
    """Embed and store texts in order for about `seconds`, and return their embeddings."""
    deadline, left = time.monotonic() + seconds, iter(texts)
    done: Embedded = {}
    while time.monotonic() < deadline and (batch := list(itertools.islice(left, _AT_ONCE))):
        done |= zip(batch, embedder.embed(batch), strict=True)
        with database.transaction():
            for text in batch:
                database.run(
                    "UPDATE action_vectors SET waiting = NULL, vector = ?"
                    " WHERE digest = ? AND ? = (SELECT model FROM totals)",
                    (done[text], _digest(text), embedder.identity),
                )
    return done


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()[:16]
