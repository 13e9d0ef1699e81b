"""The searchable sections of memories, and the embeddings kept for them."""

import logging
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

from carnet.model.fields import LISTS
from carnet.model.memory import Memory, title_of
from carnet.store.index.database import Database
from carnet.text.correction_odds import LONGEST
from carnet.text.plain import size
from carnet.text.sections import split_sections
from carnet.text.terms import spaced_terms

if TYPE_CHECKING:
    from carnet.store.index.embedder import Embedder

MOST_AT_ONCE = 384
"""The most sections in one step of embedding. Among so many, most can join a batch."""

_CHARS_A_SECOND = 50_000
_SLOW_CHARS = 1_000_000

log = logging.getLogger("carnet")


class StoredEmbedding(NamedTuple):
    """A text's embedding as the index stores it, with the identity of the model that made it."""

    model: str
    vector: bytes


Embeddings = dict[str, StoredEmbedding]
"""Stored embeddings, keyed by the text that was embedded."""


def embed(embedder: "Embedder", passages: Iterable[str]) -> Embeddings:
    unique = list(dict.fromkeys(passages))
    pairs = zip(unique, embedder.embed(unique), strict=True)
    return {passage: StoredEmbedding(embedder.identity, vector) for passage, vector in pairs}


def passages(memory: Memory) -> list[str]:
    """Return the texts to embed for a memory: each section, with its title and headings."""
    return [context + text for _, context, text in _sections(memory)]


def add_sections(database: Database, file: int, memory: Memory, embeddings: Embeddings) -> None:
    if len(memory.content) > _SLOW_CHARS:
        # Any command may be the one that indexes a large file, and most show no progress.
        megabytes = size(memory.content) / 1e6
        log.warning("Indexing %r (%.1f MB), which takes a while.", memory.path, megabytes)
    bucket = _bucket(database, memory)
    labels = " ".join([*memory.tags, memory.key or ""])
    for heading, context, text in _sections(memory):
        n = database.run(
            "INSERT INTO sections VALUES (NULL, ?, ?, 0, ?, ?, ?, ?)",
            (file, bucket, len(memory.content) > LONGEST or not text, heading, context, text),
        )
        words = spaced_terms(f"{context}{text} {labels}")
        database.run("INSERT INTO words (rowid, terms) VALUES (?, ?)", (n, words))
        if stored := embeddings.get(context + text):
            attach(database, n, stored)


def attach(database: Database, section: int, stored: StoredEmbedding) -> None:
    """Store a section's embedding, unless another process was quicker or changed the model."""
    bucket = database.value(
        "UPDATE sections SET embedded = 1"
        " WHERE n = ? AND NOT embedded AND ? = (SELECT model FROM totals) RETURNING bucket",
        (section, stored.model),
    )
    if bucket is not None:
        database.run("INSERT INTO vectors VALUES (NULL, ?, ?, ?)", (section, bucket, stored.vector))


def embeddings_of(database: Database, file: int) -> Embeddings:
    rows = database.rows(
        "SELECT context || text, (SELECT model FROM totals), vector FROM sections"
        " JOIN vectors ON vectors.section = sections.n WHERE file = ?",
        (file,),
    )
    return {passage: StoredEmbedding(*stored) for passage, *stored in rows}


def embeddings_at(database: Database, memory: Memory) -> Embeddings:
    """Return a memory's embeddings from the index, without loading the model."""
    sql = "SELECT n FROM files WHERE vault = ? AND path = ?"
    part = database.part(memory.vault)
    return embeddings_of(part, part.value(sql, (memory.vault, memory.path)))


def use_model(database: Database, identity: str) -> None:
    """Delete the index's embeddings if another model made them: they cannot be compared."""
    with_other = "SELECT model != ? FROM totals"
    if database.value(with_other, (identity,)):
        with database.transaction():
            if database.value(with_other, (identity,)):
                database.run("DELETE FROM vectors")
                database.run("DELETE FROM action_vectors")
                database.run("UPDATE sections SET embedded = 0")
                database.run("UPDATE totals SET model = ?", (identity,))


def backlog(database: Database) -> int:
    """Count the sections that have no embedding yet."""
    sql = "SELECT count(*) FROM sections WHERE NOT embedded"
    return sum(count for (count,) in database.rows_of_parts(sql))


def has_backlog_over(database: Database, count: int) -> bool:
    """Whether more than `count` sections wait to be embedded, without counting them all."""
    return bool(
        database.rows("SELECT 1 FROM sections WHERE NOT embedded LIMIT 1 OFFSET ?", (count,))
    )


def embed_some(
    database: Database, embedder: "Embedder", seconds: float = 1, *, oldest: bool = False
) -> int:
    """Embed about `seconds` worth of the sections that have no embedding, and return how many.

    The newest come first, unless `oldest` is set.
    """
    waiting = database.rows(
        "SELECT n, context || text FROM sections WHERE NOT embedded"
        f" ORDER BY n {'ASC' if oldest else 'DESC'} LIMIT ?",
        (MOST_AT_ONCE,),
    )
    starts = accumulate((len(passage) for _, passage in waiting), initial=0)
    room = max(seconds, 0.1) * _CHARS_A_SECOND
    rows = [row for row, start in zip(waiting, starts, strict=False) if start < room]
    if rows:
        embeddings = embed(embedder, (passage for _, passage in rows))
        with database.transaction():
            for n, passage in rows:
                attach(database, n, embeddings[passage])
    return len(rows)


def _sections(memory: Memory) -> Iterator[tuple[str, str, str]]:
    """Yield (heading, context, text) for each section of a memory.

    The context is the title, headings and description that are indexed along with the text.
    """
    for position, section in enumerate(split_sections(memory.content)):
        opens_with_title = position == 0 and memory.title == title_of(section.text)
        names = ["" if opens_with_title else memory.title[:200], *section.headings]
        if position == 0 and memory.body:
            names.append(memory.text("description")[:400])
        context = "".join(f"{name}\n" for name in dict.fromkeys(names) if name)
        yield (section.headings[-1] if section.headings else ""), context, section.text
    # Each value of a searchable list field is a section of its own, so that the memory's text does
    # not dilute its match. Such a section has no text to show.
    for field in LISTS.values():
        for words in memory.values(field.key)[-field.most :] if field.is_searched else ():
            yield "", words[:300], ""


def _bucket(database: Database, memory: Memory) -> int:
    """Return the number of a memory's row in `buckets`, adding the row if it is missing."""
    bucket = (
        memory.vault,
        memory.scope.project,
        memory.machine,
        memory.type.casefold(),
        memory.state,
    )
    n = database.value(
        "SELECT n FROM buckets"
        " WHERE vault = ? AND project IS ? AND machine IS ? AND type = ? AND state = ?",
        bucket,
    )
    return n or database.run("INSERT INTO buckets VALUES (NULL, ?, ?, ?, ?, ?)", bucket)
