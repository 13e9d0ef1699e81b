"""SQL queries on the index for browsing, for review, and for choosing what hooks deliver."""

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from carnet.model.memory import Memory
from carnet.model.standing import Standing
from carnet.model.triggers import NAME, STRING
from carnet.store.index.database import Database
from carnet.store.index.files import (
    MAY_BE_REPLACED_BY,
    MAY_CORRECT,
    MAY_REPLACE,
    REVIEW_FIELDS,
    Visibility,
)
from carnet.text.plain import digest, folded
from carnet.text.terms import query_terms, spaced_terms

# With fewer matches than this, sorting them is quicker than walking the index of dates.
_FEW = 2000
_MOST_TERMS = 32
_LISTED = "(SELECT value FROM json_each(?))"

Condition = tuple[str, Sequence[object]]

_MOST_PER_KEY = 300
MOST_CODE_TERMS = 20_000
_COVERS_FOLDER = "(module IS NULL OR substr(? || '/', 1, length(module) + 1) = module || '/')"

_CURRENT = "kind = 'memory' AND state = 'current'"
_REVIEW_QUERIES = (
    # One query for each reason, so that many memories of one kind hide none of another.
    *(
        f"SELECT n FROM files WHERE marked AND +kind = 'memory' AND {sign} ORDER BY date DESC"
        for sign in (
            "+state = 'draft'",
            *(
                f"+state = 'current' AND json_type(fields, '$.{name}') NOT NULL"
                for name in REVIEW_FIELDS
            ),
        )
    ),
    # Several current values of one key.
    f"SELECT n FROM files WHERE +{_CURRENT} AND key IN (SELECT key FROM files"
    f" WHERE key NOT NULL AND +{_CURRENT} GROUP BY key HAVING count(*) > 1)",
    # Several corrections of one memory, and whatever has corrected those since.
    "WITH RECURSIVE successors (n) AS (SELECT file FROM links"
    " WHERE relation = 'supersedes' AND target"
    " IN (SELECT target FROM links WHERE relation = 'supersedes' GROUP BY 1 HAVING count(*) > 1)"
    " UNION SELECT file FROM successors JOIN files USING (n) CROSS JOIN links"
    " ON target = id AND relation = 'supersedes') SELECT n FROM successors",
    # The newer memory of a possible replacement, and whatever has corrected that since.
    "WITH RECURSIVE successors (n) AS (SELECT file FROM links"
    " CROSS JOIN files AS older ON older.id = target CROSS JOIN files AS newer ON newer.n = file"
    f" WHERE relation IN ('{MAY_REPLACE}', '{MAY_CORRECT}') AND +older.state = 'current'"
    " AND NOT instr(coalesce(json_extract(newer.fields, '$.distinct_from'), ''), target)"
    " UNION SELECT n FROM links CROSS JOIN files ON id = target"
    f" WHERE relation = '{MAY_BE_REPLACED_BY}'"
    " UNION SELECT file FROM successors JOIN files USING (n) CROSS JOIN links"
    " ON target = id AND relation = 'supersedes') SELECT n FROM successors",
)


@dataclass(frozen=True, kw_only=True)
class BrowseFilter:
    """Filters for browsing memories. Empty ones match all. `state` is as each file stores it."""

    state: str = "current"
    vault: str = ""
    folders: Sequence[Sequence[str]] = ()
    """Groups of folders. A memory must be at or below one folder of each group."""
    type: str = ""
    tag: str = ""
    by: str = ""
    is_pinned: bool = False
    due_by: str = ""
    without: Collection[str] = ()
    """The ids of memories to leave out."""


class MemoryListing:
    """Counts and pages through the memories that pass a `BrowseFilter`."""

    def __init__(self, database: Database, filters: BrowseFilter) -> None:
        self._database = database
        self._state = filters.state
        self._place = _place(filters)
        self._others = _others(filters)

    def having(self, words: str) -> None:
        """Narrow the listing to memories with all these words. The last word may be a prefix."""
        wanted = query_terms(words)[:_MOST_TERMS] or ["?"]
        if self._state in ("current", "outdated"):
            holding = (
                "SELECT group_concat(file) FROM words CROSS JOIN sections"
                " ON sections.n = words.rowid WHERE words MATCH ?"
            )
            match = " ".join(f'"{term}"' for term in wanted) + "*"
            lists = (own for (own,) in self._database.rows_of_parts(holding, [match]) if own)
            self._others.append((f"n IN {_LISTED}", [f"[{','.join(lists)}]"]))
            return
        # Drafts and forgotten memories are not in the keyword index, so read their text.
        sql, given = self._where()
        patterns = [*(f" {term} " for term in wanted[:-1]), f" {wanted[-1]}"]
        rows = self._database.rows(f"SELECT n, body FROM files WHERE {sql}", given)
        texts = ((n, f" {spaced_terms(body)} ") for n, body in rows)
        found = [n for n, text in texts if all(pattern in text for pattern in patterns)]
        self._others.append((f"n IN {_LISTED}", [json.dumps(found)]))

    def leave_out(self, numbers: Collection[int]) -> None:
        self._others.append((f"+n NOT IN {_LISTED}", [json.dumps(list(numbers))]))

    def count(self) -> int:
        if self._state == "current" and not self._others:
            sql, given = _joined(self._place)
            return int(
                self._database.value(f"SELECT total(memories) FROM folders WHERE {sql}", given)
            )
        sql, given = self._where()
        return int(self._database.value(f"SELECT count(*) FROM files WHERE {sql}", given))

    def numbers_of(self, ids: Collection[str]) -> list[tuple[str, int]]:
        """Return the id and file number of each of these memories that passes the filters."""
        sql, given = self._where(by_folder=False)
        found = f"SELECT id, n FROM files WHERE id IN {_LISTED} AND {sql}"
        return self._database.rows(found, [json.dumps(list(ids)), *given])

    def by_date(self, start: int, limit: int, total: int, *, oldest: bool = False) -> list[int]:
        """Return a page of row numbers, newest or `oldest` first. `total` is from `count`."""
        if not total:
            return []
        sql, given = self._where(by_folder=total < _FEW)
        way = "ASC" if oldest else "DESC"
        order = f"ORDER BY {'+' * (total < _FEW)}date {way}, n {way} LIMIT ? OFFSET ?"
        rows = self._database.rows(
            f"SELECT n FROM files WHERE {sql} {order}", [*given, limit, start]
        )
        return [n for (n,) in rows]

    def _where(self, *, by_folder: bool = True) -> Condition:
        # Saying "not current" lets SQLite use the small index of the other states.
        is_current = self._state == "current"
        state = "+state = ?" if is_current else "state != 'current' AND state = ?"
        conditions = [(f"+kind = 'memory' AND {state}", [self._state]), *self._others]
        sql, given = _joined(self._place)
        if self._place and is_current and by_folder:
            sql = f"(vault, folder) IN (SELECT vault, folder FROM folders WHERE {sql})"
        elif self._place:
            # Wrap the condition as a value, so that SQLite uses no index for it.
            sql = f"({sql}) IS TRUE"
        return _joined([*conditions, (sql, given)])


def _place(filters: BrowseFilter) -> list[Condition]:
    """Return the vault and folder conditions, which suit both the `files` and `folders` tables."""
    found: list[Condition] = [("vault = ?", [filters.vault])] * bool(filters.vault)
    for group in filters.folders:
        inside = " OR ".join(["instr(folder || '/', ?) = 1"] * len(group))
        found.append((f"({inside})", [f"{folder}/" for folder in group]))
    return found


def _others(filters: BrowseFilter) -> list[Condition]:
    conditions: list[tuple[object, Condition]] = [
        (filters.type, ("type = ?", [filters.type.casefold()])),
        (filters.tag, ("instr(tags, ?)", [f",{folded(filters.tag)},"])),
        (filters.by, ("instr(author, ?)", [folded(filters.by)])),
        (
            filters.is_pinned,
            ("lower(json_extract(fields, '$.pinned')) IN ('1', 'true', 'yes')", []),
        ),
        (
            filters.is_pinned and filters.state == "current",
            ("standing = ?", [int(Standing.PINNED)]),
        ),
        (filters.due_by, ("due <= ?", [filters.due_by])),
        (filters.without, (f"+id NOT IN {_LISTED}", [json.dumps(list(filters.without))])),
    ]
    return [condition for is_wanted, condition in conditions if is_wanted]


def _joined(conditions: Sequence[Condition]) -> Condition:
    sql = " AND ".join(sql for sql, _ in conditions) or "TRUE"
    return sql, [value for _, given in conditions for value in given]


def triggered_by(
    database: Database, keys: Iterable[str], visibility: Visibility, *, rarer_than: int = 0
) -> set[int]:
    """Return the row numbers of the memories that these file, command or error keys trigger.

    Each key has its own limit, newest first, so that a common key crowds out no other. If
    `rarer_than` is set, a key with that many memories or more is skipped as too common.
    """
    known = database.rows_of_parts(
        "SELECT value FROM json_each(?)"
        " WHERE EXISTS (SELECT 1 FROM triggers WHERE triggers.key = value)",
        (json.dumps(list(keys)),),
    )
    seen, parameters = visibility.condition()
    sql = (
        f"SELECT n FROM triggers CROSS JOIN files ON n = file WHERE triggers.key = ? AND {seen}"
        f" ORDER BY file DESC LIMIT {rarer_than or _MOST_PER_KEY}"
    )
    found = (database.rows_of_parts(sql, (key, *parameters)) for (key,) in set(known))
    return {n for rows in found if not 0 < rarer_than <= len(rows) for (n,) in rows}


def strings_anchored_at(database: Database, anchors: Iterable[str]) -> dict[str, str]:
    """Return the strings of any memory's `contains` that have one of these anchors, by key."""
    rows = database.rows_of_parts(
        "SELECT DISTINCT triggers.key FROM json_each(?1) CROSS JOIN triggers"
        " ON triggers.key > ?2 || value || ' ' AND triggers.key < ?2 || value || '!'",
        (json.dumps(list(anchors)), STRING),
    )
    return {key: key.partition(" ")[2] for (key,) in rows}


def code_terms(database: Database, visibility: Visibility) -> dict[str, float]:
    """Return the visible memories' strings and identifiers, each with its earliest Unix time.

    That is 0 for an imported note, which may be of any age.
    """
    seen, parameters = visibility.condition()
    sql = (
        "SELECT triggers.key, min(strftime('%s', date) * (origin IS NULL))"
        " FROM triggers CROSS JOIN files ON n = file WHERE triggers.key > ? AND triggers.key < ?"
        f" AND {seen} GROUP BY triggers.key LIMIT {MOST_CODE_TERMS}"
    )
    return {
        key.partition(" ")[2] if prefix == STRING else key.removeprefix(NAME): since or 0
        for prefix in (NAME, STRING)
        for key, since in database.rows(sql, (prefix, f"{prefix}~", *parameters))
    }


def standing(database: Database, visibility: Visibility, folder: str, most: int) -> list[int]:
    """Return the row numbers of the memories to give an agent when a session starts in `folder`.

    There are up to `most` of the project's and then up to `most` global ones, each ordered by rank
    and then newest first.
    """
    seen, parameters = visibility.condition()
    sql = (
        f"SELECT n FROM files WHERE standing = ? AND {seen} AND {_COVERS_FOLDER}"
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
    sql = f"SELECT count(*) FROM files WHERE standing NOT NULL AND {seen} AND {_COVERS_FOLDER}"
    return int(database.value(sql, (*parameters, folder)))


def count_types(database: Database, visibility: Visibility) -> dict[str, int]:
    seen, parameters = visibility.condition()
    sql = (
        f"SELECT type, count(*) FROM files WHERE {seen} AND +kind = 'memory'"
        " AND +state = 'current' GROUP BY type"
    )
    return dict(database.rows(sql, parameters))


def latest(database: Database) -> int:
    """Return the highest row number of a file, to give to `arrived` later."""
    return int(database.value("SELECT max(n) FROM files") or 0)


def arrived(database: Database, since: int) -> list[tuple[str, str, str | None]]:
    """List what has been indexed since row number `since` and belongs in a session's start.

    Returns the id, time of last write and author of each such memory or handoff.
    """
    return database.rows(
        "SELECT id, touched, json_extract(fields, '$.generated.by') FROM files WHERE n > ?"
        " AND (+standing NOT NULL OR +kind = 'handoff' OR instr(fields, '\"binding\"'))",
        (since,),
    )


def revisions(database: Database, ids: Iterable[str]) -> dict[str, str]:
    """Return a digest for each memory id, which changes when that memory's file changes.

    It also changes with any file that may replace the memory, is related to it or shares its key.
    """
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
    """Return the vector of a memory's first section, or None until it is embedded."""
    vector: bytes | None = database.part(memory.vault).value(
        "SELECT vector FROM files JOIN sections ON file = files.n JOIN vectors"
        " ON section = sections.n WHERE vault = ? AND path = ? ORDER BY sections.n LIMIT 1",
        (memory.vault, memory.path),
    )
    return vector


def authors_since(database: Database, time: str, visibility: Visibility) -> list[str]:
    """List the authors of the memories written or confirmed since `time`, except imports."""
    sql, parameters = visibility.condition()
    rows = database.rows(
        "SELECT DISTINCT json_extract(fields, '$.generated.by') FROM files"
        f" WHERE touched >= ? AND +kind = 'memory' AND origin IS NULL AND {sql}",
        [time, *parameters],
    )
    return [str(author) for (author,) in rows]


def possibly_corrected_by(database: Database, ids: Collection[str]) -> list[str]:
    """Return the ids of older memories that these memories may replace or seem to correct."""
    rows = database.rows(
        "SELECT target FROM files CROSS JOIN links ON file = n"
        " WHERE id IN (SELECT value FROM json_each(?1)) AND +relation IN (?2, ?3)"
        " UNION SELECT id FROM links CROSS JOIN files ON n = file"
        " WHERE relation = ?4 AND target IN (SELECT value FROM json_each(?1))",
        (json.dumps(list(ids)), MAY_REPLACE, MAY_CORRECT, MAY_BE_REPLACED_BY),
    )
    return [id for (id,) in rows]


def review_candidates(
    database: Database, now: str, idle_since: str, used: Collection[str], most: int
) -> tuple[list[int], bool]:
    """Return the row numbers of the memories that may need review, and whether that is all.

    Each reason for review gives at most `most` memories, or all of them for -1.
    """
    queries: list[tuple[str, tuple[str, ...]]] = [(sql, ()) for sql in _REVIEW_QUERIES]
    queries += [
        (f"SELECT n FROM files WHERE due <= ? AND +{_CURRENT} ORDER BY due", (now,)),
        (
            f"SELECT n FROM files WHERE touched < ? AND +{_CURRENT}"
            " AND id NOT IN (SELECT value FROM json_each(?)) ORDER BY touched",
            (idle_since, json.dumps(list(used))),
        ),
    ]
    limit, end = (-1, None) if most < 0 else (most + 1, most)
    found = [database.rows(f"{sql} LIMIT ?", (*given, limit)) for sql, given in queries]
    return [n for rows in found for (n,) in rows[:end]], all(len(rows) != limit for rows in found)
