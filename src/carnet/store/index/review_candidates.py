"""Which memories may need a person's attention, found without reading the others."""

import json
from collections.abc import Collection

from carnet.model.memory import Memory
from carnet.store.index.database import Database

MAY_REPLACE, MAY_BE_REPLACED_BY = "may_replace", "may_be_replaced_by"
"""The fields and links that record a possible replacement, on the newer or the older memory."""
MAY_CORRECT = "may_correct"
"""The link for a guessed correction, from the newer memory. Scopes and verdicts can void it."""

_CURRENT = "kind = 'memory' AND state = 'current'"
_SIGNS = ("disputed", "conflict_of", "watch")
_QUERIES = (
    # One query for each reason, so that many memories of one kind hide none of another.
    *(
        f"SELECT n FROM files WHERE marked AND +kind = 'memory' AND {sign} ORDER BY date DESC"
        for sign in (
            "+state = 'draft'",
            *(f"+state = 'current' AND json_type(fields, '$.{name}') NOT NULL" for name in _SIGNS),
        )
    ),
    # Several current values of one key.
    f"SELECT n FROM files WHERE +{_CURRENT} AND key IN (SELECT key FROM files"
    f" WHERE key NOT NULL AND +{_CURRENT} GROUP BY key HAVING count(*) > 1)",
    # Several corrections of one memory, and whatever has corrected those since.
    "WITH RECURSIVE heirs (n) AS (SELECT file FROM links WHERE relation = 'supersedes' AND target"
    " IN (SELECT target FROM links WHERE relation = 'supersedes' GROUP BY 1 HAVING count(*) > 1)"
    " UNION SELECT file FROM heirs JOIN files USING (n) CROSS JOIN links"
    " ON target = id AND relation = 'supersedes') SELECT n FROM heirs",
    # The newer memory of a possible replacement, and whatever has corrected that since.
    "WITH RECURSIVE heirs (n) AS (SELECT file FROM links"
    " CROSS JOIN files AS older ON older.id = target CROSS JOIN files AS newer ON newer.n = file"
    f" WHERE relation IN ('{MAY_REPLACE}', '{MAY_CORRECT}') AND +older.state = 'current'"
    " AND NOT instr(coalesce(json_extract(newer.fields, '$.distinct_from'), ''), target)"
    " UNION SELECT n FROM links CROSS JOIN files ON id = target"
    f" WHERE relation = '{MAY_BE_REPLACED_BY}'"
    " UNION SELECT file FROM heirs JOIN files USING (n) CROSS JOIN links"
    " ON target = id AND relation = 'supersedes') SELECT n FROM heirs",
)


def is_marked(memory: Memory) -> bool:
    """Whether a memory's own fields give a reason to review it."""
    signs = memory.fields.keys() & _SIGNS
    return memory.state == "draft" or (memory.state == "current" and bool(signs))


def doubted_by(database: Database, ids: Collection[str]) -> list[str]:
    """Return the ids of older memories that these memories may replace or seem to correct."""
    rows = database.rows(
        "SELECT target FROM files CROSS JOIN links ON file = n"
        " WHERE id IN (SELECT value FROM json_each(?1)) AND +relation IN (?2, ?3)"
        " UNION SELECT id FROM links CROSS JOIN files ON n = file"
        " WHERE relation = ?4 AND target IN (SELECT value FROM json_each(?1))",
        (json.dumps(list(ids)), MAY_REPLACE, MAY_CORRECT, MAY_BE_REPLACED_BY),
    )
    return [id for (id,) in rows]


def suspects(
    database: Database, now: str, idle_since: str, used: Collection[str], most: int
) -> tuple[list[int], bool]:
    """Return the numbers of the files to review, and whether the list is complete.

    Each kind of reason gives at most `most` files, or all of them for -1.
    """
    queries: list[tuple[str, tuple[str, ...]]] = [(sql, ()) for sql in _QUERIES]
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
