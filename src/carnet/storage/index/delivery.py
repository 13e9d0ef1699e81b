"""The look-ups behind what reaches an agent unasked. Each gives files by number."""

import json
from collections.abc import Iterable

from carnet.domain.memory import Memory
from carnet.domain.standing import Standing
from carnet.domain.text import digest
from carnet.storage.index.database import Database
from carnet.storage.index.files import Visibility
from carnet.storage.index.review_candidates import MAY_CORRECT, MAY_REPLACE
from carnet.storage.index.terms import terms

_MOST_A_KEY = 300
_AROUND = "(module IS NULL OR substr(? || '/', 1, length(module) + 1) = module || '/')"


def cued(
    database: Database, keys: Iterable[str], visibility: Visibility, *, rarer_than: int = 0
) -> set[int]:
    """The newest of each key, so that a common one crowds out no other.

    A key that is not `rarer_than` so many memories tells none of them apart, and is passed over.
    """
    known = database.rows_of_parts(
        "SELECT value FROM json_each(?) WHERE EXISTS (SELECT 1 FROM cues WHERE cues.key = value)",
        (json.dumps(list(keys)),),
    )
    seen, parameters = visibility.condition()
    sql = (
        f"SELECT n FROM cues CROSS JOIN files ON n = file WHERE cues.key = ? AND {seen}"
        f" ORDER BY file DESC LIMIT {rarer_than or _MOST_A_KEY}"
    )
    found = (database.rows_of_parts(sql, (key, *parameters)) for (key,) in set(known))
    return {n for rows in found if not 0 < rarer_than <= len(rows) for (n,) in rows}


def holding(database: Database, phrases: Iterable[str], visibility: Visibility) -> set[int]:
    """Those that have the words of any phrase next to each other."""
    spelt = [words for phrase in phrases if (words := terms(phrase[:200]))]
    seen, parameters = visibility.condition()
    sql = (
        "SELECT file FROM words CROSS JOIN sections ON sections.n = words.rowid WHERE words MATCH ?"
        f" AND shelf IN (SELECT n FROM shelves WHERE state = 'current' AND {seen})"
        f" ORDER BY words.rowid DESC LIMIT {_MOST_A_KEY}"
    )
    wanted = " OR ".join(f'"{" ".join(words)}"' for words in spelt)
    return {n for (n,) in database.rows_of_parts(sql, (wanted, *parameters))} if spelt else set()


def standing(database: Database, visibility: Visibility, folder: str, most: int) -> list[int]:
    """By authority, and then newest first. A project's own and the global ones each get `most`."""
    seen, parameters = visibility.condition()
    sql = (
        f"SELECT n FROM files WHERE standing = ? AND {seen} AND {_AROUND}"
        " AND (project IS NULL) = ? ORDER BY date DESC LIMIT ?"
    )
    found: list[int] = []
    for is_global in (False, True) if visibility.projects else (True,):
        end = len(found) + most
        for rank in Standing:
            given = (rank, *parameters, folder, is_global, end - len(found))
            found += [n for (n,) in database.rows(sql, given)]
    return found


def count_standing(database: Database, visibility: Visibility, folder: str) -> int:
    seen, parameters = visibility.condition()
    sql = f"SELECT count(*) FROM files WHERE standing NOT NULL AND {seen} AND {_AROUND}"
    return int(database.value(sql, (*parameters, folder)))


def count_types(database: Database, visibility: Visibility) -> dict[str, int]:
    seen, parameters = visibility.condition()
    sql = (
        f"SELECT type, count(*) FROM files WHERE {seen} AND +kind = 'memory'"
        " AND +state = 'current' GROUP BY type"
    )
    return dict(database.rows(sql, parameters))


def latest(database: Database) -> int:
    return int(database.value("SELECT max(n) FROM files") or 0)


def arrived(database: Database, since: int) -> list[tuple[str, str, str | None]]:
    """Id, time and author of what a session would start with, if indexed after that."""
    return database.rows(
        "SELECT id, touched, json_extract(fields, '$.generated.by') FROM files WHERE n > ?"
        " AND (+standing NOT NULL OR +kind = 'handoff' OR instr(fields, '\"binding\"'))",
        (since,),
    )


def revisions(database: Database, ids: Iterable[str]) -> dict[str, str]:
    """By id: a value that changes with the memory's file, and with any that may take its place."""
    rows = database.rows(
        "SELECT id, group_concat(stamp || ' ' || coalesce(("
        "  SELECT group_concat(other.stamp) FROM links CROSS JOIN files AS other ON other.n = file"
        "  WHERE relation IN ('supersedes', 'related', ?2, ?3) AND target = own.id"
        " ), '') || ' ' || coalesce(("
        "  SELECT group_concat(other.stamp) FROM files AS other WHERE other.key = own.key"
        " ), '')) FROM files AS own WHERE id IN (SELECT value FROM json_each(?1)) GROUP BY id",
        (json.dumps(list(ids)), MAY_REPLACE, MAY_CORRECT),
    )
    return {id: digest(stamps) for id, stamps in rows}


def vector_of(database: Database, memory: Memory) -> bytes | None:
    """That of its first section, once it is embedded."""
    vector: bytes | None = database.part(memory.vault).value(
        "SELECT vector FROM files JOIN sections ON file = files.n JOIN vectors"
        " ON section = sections.n WHERE vault = ? AND path = ? ORDER BY sections.n LIMIT 1",
        (memory.vault, memory.path),
    )
    return vector


def authors_since(database: Database, time: str, visibility: Visibility) -> list[str]:
    """Of the memories that were written or confirmed since then."""
    sql, parameters = visibility.condition()
    rows = database.rows(
        "SELECT DISTINCT json_extract(fields, '$.generated.by') FROM files"
        f" WHERE touched >= ? AND +kind = 'memory' AND origin IS NULL AND {sql}",
        [time, *parameters],
    )
    return [str(author) for (author,) in rows]
