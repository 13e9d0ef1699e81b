"""Queries and row types for reading conversations and their passages from the archive."""

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from carnet.model.turns import Kind
from carnet.store.archive.database import Archive
from carnet.text.dates import Span
from carnet.text.sections import passage_id

AMONG = "IN (SELECT value FROM json_each(?))"

_PASSAGES = (
    "SELECT p.n, c.id, client, p.place, position, turn, p.exchange, kind, time, path, locator, text"
    " FROM passages AS p CROSS JOIN conversations AS c ON c.n = conversation"
    " CROSS JOIN files ON files.n = file"
)
_CONVERSATIONS = (
    "SELECT n, id, client, place, began, ended, passages FROM conversations WHERE passages"
)


class Place(NamedTuple):
    """A working folder in which conversations took place, with the project that it belongs to.

    Outside a project, the project fields are empty.
    """

    folder: str
    project: str = ""
    """The project's folder name in a vault. That folder may not exist yet."""
    name: str = ""
    aliases: frozenset[str] = frozenset()
    root: str = ""
    """The repository's main work tree, or `folder` outside a project. Empty if not seen on disk."""


class StoredConversation(NamedTuple):
    n: int
    id: str
    client: str
    place: int
    began: float
    ended: float
    passages: int


class StoredPassage(NamedTuple):
    """A row of the archive: one piece of a turn (a message or tool call) in a conversation."""

    n: int
    conversation: str
    client: str
    place: int
    position: int
    turn: int
    exchange: int
    kind: Kind
    time: float
    file: str
    locator: str
    text: str

    @property
    def id(self) -> str:
        return passage_id(self.conversation, self.position)

    @property
    def cited_at(self) -> str:
        """The text to append to the transcript's path to cite this passage, such as `:12`.

        In an exported chat all turns share one locator, so the turn's number is added.
        """
        return self.locator if self.locator.startswith(":") else f"{self.locator}:{self.turn}"


@dataclass(frozen=True)
class ArchiveFilter:
    """The part of the archive that a query searches. A field that is None allows everything."""

    places: Collection[int] | None = None
    span: Span = Span()  # noqa: RUF009
    conversations: Collection[int] | None = None
    hidden: Collection[int] = ()
    """Conversations to leave out."""

    def condition(self, number: str, first: str, last: str) -> tuple[str, list[object]]:
        """Return this filter as an SQL condition and its parameters.

        The arguments name the columns for the conversation's number, start time and end time.
        """
        sql, parameters = [f"{last} >= ? AND {first} < ?"], list[object](self.span.seconds)
        for column, wanted in (("place", self.places), (number, self.conversations)):
            if wanted is not None:
                sql.append(f"+{column} {AMONG}")
                parameters.append(json.dumps(list(wanted)))
        if self.hidden:
            sql.append(f"+{number} NOT {AMONG}")
            parameters.append(json.dumps(list(self.hidden)))
        return " AND ".join(sql), parameters


def places(archive: Archive, only: int | None = None) -> dict[int, Place]:
    rows = archive.rows("SELECT * FROM places WHERE n = coalesce(?, n) ORDER BY n", (only,))
    return {
        n: Place(folder, project, name, frozenset(aliases.split("\n")) - {""}, root)
        for n, folder, project, name, aliases, root in rows
    }


def visitors(archive: Archive, numbers: Iterable[int]) -> set[int]:
    """The numbers of the conversations that worked in or mentioned any of these `places` rows."""
    sql = f"SELECT conversation FROM visits WHERE place {AMONG}"
    return {n for (n,) in archive.rows(sql, (json.dumps(list(numbers)),))}


def conversations(
    archive: Archive, within: ArchiveFilter, limit: int = -1, start: int = 0
) -> list[StoredConversation]:
    """List the conversations that match `within`, the latest first."""
    sql, parameters = within.condition("n", "began", "ended")
    order = "ORDER BY ended DESC, n DESC LIMIT ? OFFSET ?"
    rows = archive.rows(f"{_CONVERSATIONS} AND {sql} {order}", [*parameters, limit, start])
    return [StoredConversation(*row) for row in rows]


def count_conversations(archive: Archive, within: ArchiveFilter) -> int:
    sql, parameters = within.condition("n", "began", "ended")
    return int(archive.value(f"SELECT count(*) FROM ({_CONVERSATIONS} AND {sql})", parameters))


def conversations_with_prefix(archive: Archive, prefix: str) -> list[StoredConversation]:
    sql = f"{_CONVERSATIONS} AND id >= ?1 AND id < ?1 || '~' LIMIT 6"
    return [StoredConversation(*row) for row in archive.rows(sql, (prefix,))]


def first_files(archive: Archive) -> list[tuple[int, str]]:
    """Each conversation's number, with the file that its first passage came from."""
    return archive.rows(
        "SELECT c.n, path FROM conversations AS c CROSS JOIN files ON files.n ="
        " (SELECT file FROM passages WHERE conversation = c.n ORDER BY position LIMIT 1)"
    )


def passages_of(
    archive: Archive, conversation: StoredConversation, start: int = 0, limit: int = -1
) -> list[StoredPassage]:
    order = "ORDER BY position LIMIT ?"
    return where(
        archive, f"conversation = ? AND position >= ? {order}", (conversation.n, start, limit)
    )


def opening_of(archive: Archive, conversation: StoredConversation) -> StoredPassage:
    """Return a conversation's first passage by the user, or else its very first passage."""
    first = "conversation = ? AND kind = 'user' ORDER BY position LIMIT 1"
    return (
        where(archive, first, (conversation.n,)) or passages_of(archive, conversation, limit=1)
    )[0]


def last_reply(archive: Archive, passage: StoredPassage) -> StoredPassage | None:
    """Return the start of the assistant's final reply to the prompt that `passage` belongs to."""
    replies = (
        "position BETWEEN ?2 AND ?2 + 999 AND p.exchange = ?2 AND kind = 'assistant'"
        " AND conversation = (SELECT n FROM conversations WHERE id = ?1) AND position = turn"
    )
    found = where(
        archive,
        f"{replies} ORDER BY position DESC LIMIT 1",
        (passage.conversation, passage.exchange),
    )
    return found[0] if found else None


def numbered(archive: Archive, numbers: Iterable[int]) -> list[StoredPassage]:
    return where(archive, f"p.n {AMONG}", (json.dumps(list(numbers)),))


def where(archive: Archive, condition: str, parameters: Sequence[object]) -> list[StoredPassage]:
    return [
        StoredPassage(*row) for row in archive.rows(f"{_PASSAGES} WHERE {condition}", parameters)
    ]


def by_turn(passages: Iterable[StoredPassage]) -> list[list[StoredPassage]]:
    return [list(own) for _, own in groupby(passages, lambda p: (p.conversation, p.turn))]


def whole_turns(passages: Iterable[StoredPassage]) -> list[StoredPassage]:
    """Merge each turn's passages into one: its first passage, with the text of them all."""
    return [turn[0]._replace(text="".join(p.text for p in turn)) for turn in by_turn(passages)]
