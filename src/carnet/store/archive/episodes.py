"""The archive's rows for episodes, which are the tasks that a conversation is cut into.

An episode only points at its passages. What is derived from their text (keywords, links and
vectors) is deleted in the transaction that changes any of them, and is then worked out again.
"""

import json
import time
from collections.abc import Collection, Iterable, Sequence
from typing import Literal, NamedTuple

from carnet.store.archive.database import Archive
from carnet.store.archive.reading import AMONG, ArchiveFilter, StoredPassage
from carnet.text.plain import digest
from carnet.text.sections import passage_id

LinkKind = Literal["file", "commit", "error", "fixed"]
"""`fixed` is an error that the episode got past."""

_EPISODES = (
    "SELECT e.n, conversation, id, e.place, first, last, e.began, e.ended FROM episodes AS e"
    " CROSS JOIN (SELECT n AS own, id FROM conversations) ON own = conversation"
)
# A session at work changes its last episode every few seconds, and once a minute is enough.
_SETTLING_SECONDS = 60


class Link(NamedTuple):
    kind: LinkKind
    key: str
    """What it is looked up by: a file's name, a commit's short hash or an error's digest."""
    text: str
    time: float = 0
    """When a file was last edited."""


class StoredEpisode(NamedTuple):
    n: int
    conversation: int
    conversation_id: str
    place: int
    first: int
    last: int
    began: float
    ended: float

    @property
    def id(self) -> str:
        """The id of its first passage."""
        return passage_id(self.conversation_id, self.first)

    def has(self, passage: StoredPassage) -> bool:
        is_inside = self.first <= passage.position <= self.last
        return is_inside and passage.conversation == self.conversation_id


class NewEpisode(NamedTuple):
    place: int
    first: int
    last: int
    began: float
    ended: float
    task: str
    outcome: str
    """With `task`, the texts to embed."""
    terms: str
    links: list[Link]


def where(archive: Archive, condition: str, parameters: Sequence[object]) -> list[StoredEpisode]:
    rows = archive.rows(f"{_EPISODES} WHERE {condition}", parameters)
    return [StoredEpisode(*row) for row in rows]


def latest(
    archive: Archive, within: ArchiveFilter, limit: int = -1, among: Collection[int] | None = None
) -> list[StoredEpisode]:
    """List the episodes that match `within`, the latest first. `among` has episodes' numbers."""
    sql, parameters = within.condition("conversation", "began", "ended")
    if within.span:
        # A session can be resumed after weeks in which nothing was said.
        sql += (
            " AND EXISTS (SELECT 1 FROM passages AS p WHERE p.conversation = e.conversation"
            " AND position BETWEEN first AND last AND time >= ? AND time < ?)"
        )
        parameters += within.span.seconds
    if among is not None:
        sql, parameters = f"e.n {AMONG} AND +{sql}", [json.dumps(list(among)), *parameters]
    return where(archive, f"{sql} ORDER BY ended DESC, e.n DESC LIMIT ?", [*parameters, limit])


def around(archive: Archive, conversation_id: str, position: int) -> StoredEpisode | None:
    """Return the episode that has the passage at this position, unless that is not cut yet."""
    own = "conversation = (SELECT n FROM conversations WHERE id = ?) AND ? BETWEEN first AND last"
    return next(iter(where(archive, own, (conversation_id, position))), None)


def has_later_prompts(archive: Archive, episode: StoredEpisode) -> bool:
    """Whether the user said more than the task."""
    sql = (
        "SELECT 1 FROM passages WHERE conversation = ?1 AND position BETWEEN ?2 AND ?3"
        " AND kind = 'user' AND turn > ?2 LIMIT 1"
    )
    return bool(archive.rows(sql, (episode.conversation, episode.first, episode.last)))


def links_of(archive: Archive, episode: StoredEpisode) -> list[Link]:
    sql = "SELECT kind, key, text, time FROM links WHERE episode = ? ORDER BY rowid"
    return [Link(*row) for row in archive.rows(sql, (episode.n,))]


def linked(archive: Archive, kind: LinkKind, key: str) -> list[tuple[int, str, float]]:
    """Return the number of each episode that has such a link, with the link's text and time."""
    sql = "SELECT episode, text, time FROM links WHERE kind = ? AND key = ?"
    return archive.rows(sql, (kind, key))


def note_uncut(archive: Archive, conversations: Iterable[int]) -> None:
    archive.for_each("INSERT OR IGNORE INTO uncut VALUES (?)", ((n,) for n in conversations))


def store(archive: Archive, conversation: int, start: int, cut: Sequence[NewEpisode]) -> None:
    """Replace a conversation's episodes from a position on. Call it in a transaction.

    An episode whose task and outcome are unchanged keeps its vectors.
    """
    sql = "SELECT first, n, embedded_texts FROM episodes WHERE conversation = ? AND first >= ?"
    old = {first: (n, texts) for first, n, texts in archive.rows(sql, (conversation, start))}
    for new in cut:
        n, before = old.pop(new.first, (None, ""))
        texts = digest(f"{new.task}\0{new.outcome}")
        sql = "REPLACE INTO episodes VALUES (?, ?, ?, ?, ?, ?, ?, ?) RETURNING n"
        n = archive.value(sql, (n, conversation, *new[:5], texts))
        archive.rows("REPLACE INTO episode_words (rowid, terms) VALUES (?, ?)", (n, new.terms))
        archive.rows("DELETE FROM links WHERE episode = ?", (n,))
        archive.for_each(
            "INSERT INTO links VALUES (?, ?, ?, ?, ?)", ((n, *own) for own in new.links)
        )
        if texts != before:
            due = min(new.ended, time.time()) + _SETTLING_SECONDS if before else 0
            archive.rows(
                "INSERT INTO unembedded_episodes VALUES (?1, ?2, ?3, ?4)"
                " ON CONFLICT DO UPDATE SET due = min(due, ?2), task = ?3, outcome = ?4",
                (n, due, new.task, new.outcome),
            )
    _delete(archive, [n for n, _ in old.values()])
    archive.rows("DELETE FROM uncut WHERE conversation = ?", (conversation,))


def discard(archive: Archive, passages: str) -> None:
    """Delete the episodes that have or follow any of the passages in a JSON list of numbers."""
    sql = f"SELECT conversation, min(position) FROM passages WHERE n {AMONG} GROUP BY conversation"
    for conversation, position in archive.rows(sql, (passages,)):
        sql = "SELECT n FROM episodes WHERE conversation = ? AND last >= ?"
        _delete(archive, [n for (n,) in archive.rows(sql, (conversation, position))])
        note_uncut(archive, [conversation])


def discard_all(archive: Archive) -> None:
    _delete(archive, [n for (n,) in archive.rows("SELECT n FROM episodes")])
    archive.rows("INSERT OR IGNORE INTO uncut SELECT n FROM conversations WHERE passages")


def delete_vectors(archive: Archive, numbers: Collection[int]) -> None:
    for rows in (
        f"episode_sketches WHERE n IN (SELECT n FROM episode_vectors WHERE episode {AMONG})",
        f"episode_vectors WHERE episode {AMONG}",
    ):
        archive.rows(f"DELETE FROM {rows}", (json.dumps(list(numbers)),))


def _delete(archive: Archive, numbers: list[int]) -> None:
    if not numbers:
        return
    delete_vectors(archive, numbers)
    for rows in (
        "unembedded_episodes WHERE episode",
        "links WHERE episode",
        "episode_words WHERE rowid",
        "episodes WHERE n",
    ):
        archive.rows(f"DELETE FROM {rows} {AMONG}", (json.dumps(numbers),))
