"""Adding to the archive and erasing from it. Call these while holding `Archive.writers`."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import groupby, zip_longest
from typing import NamedTuple

from carnet.model.turns import Kind, Rewind
from carnet.store.archive import episodes
from carnet.store.archive.database import Archive
from carnet.store.archive.reading import AMONG, Place, StoredPassage
from carnet.text.sections import cut_into_passages
from carnet.text.terms import spaced_terms

_SOURCE = "n, stamp, bookmark, problem, is_unscreened, has_dropped"
_IN_PAGES, _IN_LOG = 1, 2


class NewTurn(NamedTuple):
    conversation: int
    place: int
    """The number of the turn's place, since a session can move on to another project."""
    kind: Kind
    time: float
    file: int
    locator: str
    passages: list[tuple[str, str]]
    """The text and the search terms of each of the turn's passages."""


class TakenTurn(NamedTuple):
    key: int
    """The turn's hash, which its copies share."""
    conversation: int
    passage: int | None
    """The number of the turn's first passage, if it has any."""


class Source(NamedTuple):
    """A transcript's file, and how far it was read."""

    n: int
    stamp: str | None
    bookmark: str | None
    problem: str | None
    """The first problem met when the file was last read."""
    is_unscreened: bool
    """Whether the part that was read has yet to be searched for the values of secrets."""
    has_dropped: bool
    """Whether one of its conversations was dropped for age or size."""


def sources(archive: Archive) -> dict[str, Source]:
    rows = archive.rows(f"SELECT path, {_SOURCE} FROM files")
    return {path: Source(*rest) for path, *rest in rows}


def source_at(archive: Archive, path: str) -> Source:
    sql = f"SELECT {_SOURCE} FROM files WHERE path = ?"
    insert = f"INSERT INTO files (path) VALUES (?) RETURNING {_SOURCE}"
    return Source(*(archive.rows(sql, (path,)) or archive.rows(insert, (path,)))[0])


def number_of_place(archive: Archive, place: Place) -> int:
    sql = (
        "INSERT INTO places VALUES (NULL, ?1, ?2, ?3, ?4, ?5) ON CONFLICT DO UPDATE"
        " SET name = ?3, aliases = ?4, root = coalesce(nullif(?5, ''), root) RETURNING n"
    )
    return int(archive.value(sql, (*place[:3], "\n".join(sorted(place.aliases)), place.root)))


def new_conversation(archive: Archive, id: str, client: str, place: int) -> int:
    sql = "INSERT INTO conversations (id, client, place) VALUES (?, ?, ?) RETURNING n"
    return int(archive.value(sql, (id, client, place)))


def note_visits(archive: Archive, visits: Iterable[tuple[int, int]]) -> None:
    archive.for_each("INSERT OR IGNORE INTO visits VALUES (?, ?)", visits)


def move(archive: Archive, conversation: int, old: int, new: int) -> None:
    """Move a conversation's passages from one place to another. Call it in a transaction."""
    sql = "UPDATE passages SET place = ?3 WHERE conversation = ?1 AND place = ?2 RETURNING n"
    numbers = [n for (n,) in archive.rows(sql, (conversation, old, new))]
    episodes.discard(archive, json.dumps(numbers))
    sql = "UPDATE conversations SET place = ?3 WHERE n = ?1 AND place = ?2"
    archive.rows(sql, (conversation, old, new))
    sql = f"SELECT n, sketch FROM vectors JOIN sketches USING (n) WHERE passage {AMONG}"
    if drawn := archive.rows(sql, (json.dumps(numbers),)):
        from carnet.store.archive.sketches import moved

        sketches = ((moved(sketch, new), n) for n, sketch in drawn)
        archive.for_each("UPDATE sketches SET sketch = ? WHERE n = ?", sketches)
        archive.rows("UPDATE totals SET epoch = randomblob(8)")


def taken_among(archive: Archive, keys: Iterable[int]) -> set[int]:
    rows = archive.rows(f"SELECT key FROM taken WHERE key {AMONG}", (json.dumps(list(keys)),))
    return {key for (key,) in rows}


def append(archive: Archive, turns: Sequence[NewTurn], added: float) -> list[int]:
    """Add turns to the archive, and return the number of each one's first passage.

    Call it in the transaction that records how far their files were read.
    """
    first = archive.value("SELECT seq + 1 FROM sqlite_sequence WHERE name = 'passages'") or 1
    rows: list[tuple[object, ...]] = []
    terms: list[str] = []
    numbers: list[int] = []
    for conversation, own in groupby(turns, lambda turn: turn.conversation):
        sql = "SELECT positions, exchange FROM conversations WHERE n = ?"
        [(position, exchange)] = archive.rows(sql, (conversation,))
        before, times = position, []
        for _, place, kind, time, file, locator, passages in own:
            turn, exchange = position, position if kind == "user" else exchange
            times.append(time)
            numbers.append(first + len(rows))
            if not position:
                # The row may have been made for a subagent, which can work in another folder.
                sql = "UPDATE conversations SET place = ? WHERE n = ?"
                archive.rows(sql, (place, conversation))
            for text, words in passages:
                where = conversation, place, position, turn, exchange
                rows.append((first + len(rows), *where, kind, time, file, locator, text))
                terms.append(words)
                position += 1
        archive.rows(
            "UPDATE conversations SET positions = ?, exchange = ?, passages = passages + ?,"
            " began = min(coalesce(began, ?4), ?4), ended = max(coalesce(ended, ?5), ?5),"
            " added = max(added, ?6) WHERE n = ?7",
            (position, exchange, position - before, min(times), max(times), added, conversation),
        )
    archive.for_each("INSERT INTO passages VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
    archive.for_each("INSERT INTO words (rowid, terms) VALUES (?, ?)", enumerate(terms, first))
    await_embedding(archive, first)
    episodes.note_uncut(archive, {turn.conversation for turn in turns})
    archive.rows("UPDATE totals SET passages = passages + ?", (len(rows),))
    return numbers


def note_read(archive: Archive, read: Iterable[Source], turns: Iterable[TakenTurn]) -> None:
    """Record how far files were read, and which turns were added from them."""
    archive.for_each("INSERT OR IGNORE INTO taken VALUES (?, ?, ?)", sorted(turns))
    archive.for_each(f"UPDATE files SET ({_SOURCE}) = (?1, ?2, ?3, ?4, ?5, ?6) WHERE n = ?1", read)


def note_unread(archive: Archive, files: Iterable[int]) -> None:
    """Have these files read from their start the next time, as if exclusions had changed."""
    sql = "UPDATE files SET stamp = NULL, bookmark = json_set(bookmark, '$.exclusions', 'other')"
    archive.rows(f"{sql} WHERE n {AMONG}", (json.dumps(list(files)),))


def files_of(archive: Archive, conversations: Iterable[int]) -> list[int]:
    """The numbers of the files from which these conversations have passages."""
    sql = f"SELECT DISTINCT file FROM passages WHERE conversation {AMONG}"
    return [n for (n,) in archive.rows(sql, (json.dumps(list(conversations)),))]


def await_embedding(archive: Archive, first: int) -> None:
    """Queue passages from `first` on for embedding, except tool calls, which keywords find."""
    archive.rows(
        "INSERT OR IGNORE INTO unembedded"
        " SELECT kind = 'user', n FROM passages WHERE n >= ? AND kind != 'tool'",
        (first,),
    )


def rewrite(archive: Archive, turns: Sequence[tuple[list[StoredPassage], str]]) -> None:
    """Give each of these stored turns another text, or with an empty one delete it."""
    if not turns:
        return
    with archive.transaction():
        listed = json.dumps([passage.n for old, _ in turns for passage in old])
        sql = f"SELECT DISTINCT conversation FROM passages WHERE n {AMONG}"
        conversations = [n for (n,) in archive.rows(sql, (listed,))]
        _unindex(archive, listed)
        for old, text in turns:
            # Later turns keep their ids, so this one cannot have more passages than before.
            parts, last = cut_into_passages(text), len(old) - 1
            for passage, part in zip_longest(old, [*parts[:last], "".join(parts[last:])]):
                if not part:
                    archive.rows("DELETE FROM passages WHERE n = ?", (passage.n,))
                    continue
                archive.rows("UPDATE passages SET text = ? WHERE n = ?", (part, passage.n))
                sql = "INSERT INTO words (rowid, terms) VALUES (?, ?)"
                archive.rows(sql, (passage.n, spaced_terms(part)))
        archive.rows(
            "INSERT INTO unembedded"
            f" SELECT kind = 'user', n FROM passages WHERE n {AMONG} AND kind != 'tool'",
            (listed,),
        )
        _recount(archive, conversations)
        note_remnants(archive)


def forget(archive: Archive, chosen: Mapping[int, Collection[int] | None]) -> None:
    """Erase the chosen passages of each conversation. None erases all, and bars future ones."""
    with archive.transaction():
        whole = json.dumps([n for n, some in chosen.items() if some is None])
        archive.rows(f"UPDATE conversations SET forgotten = 1 WHERE n {AMONG}", (whole,))
        sql = f"UPDATE taken SET conversation = NULL WHERE conversation {AMONG}"
        archive.rows(sql, (json.dumps(list(chosen)),))
        _delete(archive, chosen)
        note_remnants(archive)


def drop(archive: Archive, conversations: Collection[int]) -> None:
    """Delete conversations, so that they can be added again, and their new turns are kept."""
    with archive.transaction():
        listed = (json.dumps(list(conversations)),)
        files = json.dumps(files_of(archive, conversations))
        archive.rows(f"UPDATE files SET has_dropped = 1 WHERE n {AMONG}", (files,))
        archive.rows(f"DELETE FROM taken WHERE conversation {AMONG}", listed)
        _delete(archive, dict.fromkeys(conversations))


def rewinds_of(archive: Archive, session: str) -> list[Rewind]:
    sql = (
        "SELECT session, first_line, last_line, since, until FROM rewinds"
        " WHERE session = ? AND state != 'lifted'"
    )
    return [Rewind(*row) for row in archive.rows(sql, (session,))]


def record_rewind(archive: Archive, conversation: int, rewind: Rewind) -> bool:
    """Keep a rewind's turns out from now on. False if that rewind was lifted before."""
    sql = (
        "INSERT INTO rewinds VALUES (?, ?, ?, ?, ?, ?, 'rewound')"
        " ON CONFLICT DO UPDATE SET state = state RETURNING state"
    )
    return bool(archive.value(sql, (*rewind[:5], conversation)) != "lifted")


def lift_rewind(archive: Archive, conversation: int, rewind: Rewind) -> None:
    """Let a rewind's turns be taken in again, unless the user has forgotten them meanwhile."""
    sql = (
        "INSERT INTO rewinds VALUES (?, ?, ?, ?, ?, ?, 'lifted')"
        " ON CONFLICT DO UPDATE SET state = 'lifted' WHERE state = 'rewound'"
    )
    archive.rows(sql, (*rewind[:5], conversation))


def forget_rewound(archive: Archive, conversations: Collection[int] | None, before: float) -> None:
    """Bar the rewinds that begin before a time from being lifted. None is all conversations."""
    sql = (
        "UPDATE rewinds SET state = 'forgotten' WHERE state = 'rewound' AND since < ?"
        f" AND (? OR conversation {AMONG})"
    )
    archive.rows(sql, (before, conversations is None, json.dumps(list(conversations or ()))))


def take_back(archive: Archive, conversation: int, rewind: Rewind) -> None:
    """Delete the turns that a rewind covers, so that their words count if they are said again.

    A turn that was forgotten or purged has no passage, so its hash stays and keeps it out.
    """
    rows = archive.rows(
        "SELECT n, locator, time FROM passages WHERE conversation = ? AND time BETWEEN ? AND ?",
        (conversation, rewind.since, rewind.until),
    )
    if passages := [n for n, locator, time in rows if rewind.covers(locator, time)]:
        with archive.transaction():
            archive.rows(f"DELETE FROM taken WHERE passage {AMONG}", (json.dumps(passages),))
            _delete(archive, {conversation: passages})


def note_remnants(archive: Archive) -> None:
    archive.rows("UPDATE totals SET has_remnants = ?", (_IN_PAGES,))


def erase_remnants(archive: Archive) -> bool:
    """Erase the copies of deleted text in the gaps of pages and in the write-ahead log.

    False if a reader keeps the log from being emptied. The next call then tries again.
    """
    remnants = archive.value("SELECT has_remnants FROM totals")
    if remnants == _IN_PAGES:
        archive.rows("VACUUM")
        archive.rows("UPDATE totals SET has_remnants = ?", (_IN_LOG,))
    if remnants:
        if archive.value("PRAGMA wal_checkpoint(TRUNCATE)"):
            return False
        archive.rows("UPDATE totals SET has_remnants = 0")
    return True


def _delete(archive: Archive, chosen: Mapping[int, Collection[int] | None]) -> None:
    for conversation, some in chosen.items():
        own = "SELECT json_group_array(n) FROM passages WHERE conversation = ?"
        listed = archive.value(own, (conversation,)) if some is None else json.dumps(list(some))
        _unindex(archive, listed)
        archive.rows(f"DELETE FROM passages WHERE n {AMONG}", (listed,))
    _recount(archive, chosen)


def _unindex(archive: Archive, listed: str) -> None:
    episodes.discard(archive, listed)
    for rows in (
        f"sketches WHERE n IN (SELECT n FROM vectors WHERE passage {AMONG})",
        f"vectors WHERE passage {AMONG}",
        f"unembedded WHERE is_user_s IN (0, 1) AND passage {AMONG}",
        f"words WHERE rowid {AMONG}",
    ):
        archive.rows(f"DELETE FROM {rows}", (listed,))


def _recount(archive: Archive, conversations: Iterable[int]) -> None:
    archive.for_each(
        "UPDATE conversations SET (passages, began, ended) ="
        " (SELECT count(*), min(time), max(time) FROM passages WHERE conversation = ?1)"
        " WHERE n = ?1",
        ((n,) for n in conversations),
    )
    archive.rows(
        "UPDATE totals SET epoch = randomblob(8),"
        " passages = (SELECT total(passages) FROM conversations)"
    )
    # Until its segments are merged, FTS5 keeps the words of what was deleted.
    for table in ("words", "episode_words"):
        archive.rows(f"INSERT INTO {table} ({table}) VALUES ('optimize')")
