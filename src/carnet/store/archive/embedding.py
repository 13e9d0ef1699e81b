"""Embedding the archive's episodes and passages, some time after they were added."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from carnet.store.archive import episodes
from carnet.store.archive.database import Archive
from carnet.store.archive.writing import await_embedding

if TYPE_CHECKING:
    from carnet.store.index.embedder import Embedder

_BATCH = 48
_WAITING = (
    "SELECT n, place, conversation, time, text FROM unembedded CROSS JOIN passages ON n = passage"
    " ORDER BY is_user_s DESC, passage DESC LIMIT ?"
)
_EPISODE_BATCH = 16
_WAITING_EPISODES = (
    "SELECT n, place, conversation, ended, task, outcome FROM unembedded_episodes"
    " CROSS JOIN episodes ON n = episode WHERE due <= ? ORDER BY episode DESC LIMIT ?"
)


def backlog(archive: Archive, most: int = -1) -> int:
    """Count the passages and episodes that wait to be embedded, stopping at `most` of each."""
    passages = archive.value("SELECT count(*) FROM (SELECT 1 FROM unembedded LIMIT ?)", (most,))
    return int(passages) + episode_backlog(archive, most)


def episode_backlog(archive: Archive, most: int = -1) -> int:
    sql = "SELECT count(*) FROM (SELECT 1 FROM unembedded_episodes WHERE due <= ? LIMIT ?)"
    return int(archive.value(sql, (time.time(), most)))


def use_model(archive: Archive, identity: str) -> None:
    """Switch the archive to an embedding model, queueing everything again if it had another.

    The old embeddings are deleted, since vectors of two models cannot be compared.
    """
    with_other = "SELECT model != ? FROM totals"
    if archive.value(with_other, (identity,)):
        with archive.transaction():
            if archive.value(with_other, (identity,)):
                if archive.rows("SELECT 1 FROM episode_vectors LIMIT 1"):
                    episodes.discard_all(archive)
                for table in ("vectors", "sketches"):
                    archive.rows(f"DELETE FROM {table}")
                archive.rows("UPDATE totals SET model = ?, epoch = randomblob(8)", (identity,))
                await_embedding(archive, 0)


def embed_episodes_for(
    archive: Archive,
    embedder: "Embedder",
    seconds: float,
    pause: Callable[[], None] = lambda: None,
) -> bool:
    """Embed waiting episodes for about `seconds`, and return whether any are left."""
    from carnet.store.archive.sketches import sketch

    use_model(archive, embedder.identity)
    deadline = time.monotonic() + seconds
    while rows := archive.rows(_WAITING_EPISODES, (time.time(), _EPISODE_BATCH)):
        if time.monotonic() >= deadline:
            return True
        vectors = iter(embedder.embed([text for row in rows for text in row[-2:]], pause))
        with archive.transaction():
            if archive.value("SELECT model FROM totals") != embedder.identity:
                return False
            for n, place, conversation, ended, *texts in rows:
                vector = next(vectors) + next(vectors)
                claim = "episode = ? AND task = ? AND outcome = ? RETURNING 1"
                if archive.rows(f"DELETE FROM unembedded_episodes WHERE {claim}", (n, *texts)):
                    episodes.delete_vectors(archive, [n])
                    sql = "INSERT INTO episode_vectors VALUES (NULL, ?, ?) RETURNING n"
                    drawn = sketch(n, place, conversation, ended, vector)
                    row = archive.value(sql, (n, vector)), drawn
                    archive.rows("INSERT INTO episode_sketches VALUES (?, ?)", row)
    return False


def embed_for(
    archive: Archive,
    embedder: "Embedder",
    seconds: float,
    pause: Callable[[], None] = lambda: None,
) -> bool:
    """Embed what is waiting for about `seconds`, and return whether anything is left.

    Episodes go first, since they are few and stand for all the rest. Then come the user's
    passages, the newest first.
    """
    from carnet.store.archive.sketches import sketch

    deadline = time.monotonic() + seconds
    if embed_episodes_for(archive, embedder, seconds, pause):
        return True
    while rows := archive.rows(_WAITING, (_BATCH,)):
        if time.monotonic() >= deadline:
            return True
        vectors = embedder.embed([row[-1] for row in rows], pause)
        with archive.transaction():
            if archive.value("SELECT model FROM totals") != embedder.identity:
                return False
            for (n, place, conversation, said_at, text), vector in zip(rows, vectors, strict=True):
                # Another process may have embedded it meanwhile, or erased, redacted or moved it.
                claim = (
                    "DELETE FROM unembedded WHERE is_user_s IN (0, 1) AND passage ="
                    " (SELECT n FROM passages WHERE n = ? AND place = ? AND text = ?) RETURNING 1"
                )
                if archive.rows(claim, (n, place, text)):
                    sql = "INSERT INTO vectors VALUES (NULL, ?, ?) RETURNING n"
                    drawn = sketch(n, place, conversation, said_at, vector)
                    row = archive.value(sql, (n, vector)), drawn
                    archive.rows("INSERT INTO sketches VALUES (?, ?)", row)
    return False
