"""Finding the memories that a newly indexed memory may correct or be corrected by."""

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from carnet.model.memory import Memory
from carnet.store.index.database import Database
from carnet.store.index.files import MAY_CORRECT
from carnet.store.index.search import Search, TextToCompare
from carnet.text.correction_odds import LONGEST, SURE, odds_of_correction

TOGETHER_SECONDS = 60

_BATCH = 128
_CLOSE = 0.32
# Without vectors each section takes a search of its own, which a large import cannot wait for.
_MOST_BY_KEYWORDS = 500
_TEXTS = (
    "SELECT s.n, file, id, unixepoch,"
    ' origin NOT NULL OR instr(fields, \'"imported_from": "\'), text, project, vector'
    " FROM sections AS s CROSS JOIN"
    " (SELECT *, julianday(date) * 86400 AS unixepoch FROM files) AS f ON f.n = file"
    " LEFT JOIN vectors ON section = s.n"
    " WHERE date NOT NULL AND state = 'current' AND length(body) < 2 * length(text)"
)
_NUMBERED = "s.n IN (SELECT value FROM json_each(?))"
_AT_PATHS = (
    "s.file IN (SELECT n FROM files WHERE vault = ? AND path IN (SELECT value FROM json_each(?)))"
)


class _Text(NamedTuple):
    section: int
    file: int
    id: str
    seconds: float
    is_imported: bool
    said: TextToCompare


def relate_some(database: Database, search: Search, *, by_meaning: bool) -> bool:
    """Compare a batch of new sections with similar ones, and link the likely corrections.

    Returns False if no section was waiting to be compared.
    """
    waiting = (
        f"SELECT n FROM sections WHERE NOT related AND embedded >= {by_meaning:d} ORDER BY n DESC"
    )
    numbers = [n for (n,) in database.rows(f"{waiting} LIMIT ?", (_BATCH,))]
    if not numbers:
        return False
    own = _texts([database], _NUMBERED, (json.dumps(numbers),))
    links = {
        (newer.file, MAY_CORRECT, older.id)
        for older, newer, similarity in _close_pairs(search, own, [database], by_meaning)
        if _may_correct(older, newer, similarity)
    }
    with database.transaction():
        for text in own:
            # Drop the links that were found for the memory's earlier wording.
            database.run(
                "DELETE FROM links WHERE relation = ? AND target = ?", (MAY_CORRECT, text.id)
            )
        for link in links:
            sql = "INSERT INTO links SELECT n, ?2, ?3 FROM files WHERE n = ?1"
            database.run(sql, link)
        done = "UPDATE sections SET related = 1 WHERE n IN"
        database.run(f"{done} (SELECT value FROM json_each(?))", (json.dumps(numbers),))
        if not by_meaning:
            database.run(f"{done} ({waiting} LIMIT -1 OFFSET ?)", (_MOST_BY_KEYWORDS,))
    return True


def correcting_elsewhere(
    database: Database, search: Search, memories: Sequence[Memory], *, by_meaning: bool
) -> set[tuple[str, str, int]]:
    """Find which of these memories a memory in another vault may correct, on a hub.

    Returns the corrected memory's vault and id, with the row number of the correcting file. No such
    link is stored in an index, since different users can read each vault.
    """
    found: set[tuple[str, str, int]] = set()
    for vault in {memory.vault for memory in memories} if len(database.parts) > 1 else ():
        part = database.part(vault)
        paths = [m.path for m in memories if m.vault == vault and len(m.content) <= LONGEST]
        own = _texts([part], _AT_PATHS, (vault, json.dumps(paths)))
        others = [other for other in database.parts if other is not part]
        found |= {
            (vault, older.id, newer.file)
            for older, newer, similarity in _close_pairs(search, own, others, by_meaning)
            if part.has_number(older.file) and _may_correct(older, newer, similarity)
        }
    return found


def _close_pairs(
    search: Search, own: list[_Text], parts: list[Database], by_meaning: bool
) -> Iterator[tuple[_Text, _Text, float | None]]:
    """Yield (older, newer, similarity) for each text and each similar one in these indexes."""
    said = [text.said for text in own]
    close = search.within(parts).closest_to_each(said, _CLOSE, by_meaning=by_meaning)
    numbers = json.dumps([n for found in close for n in found])
    others = {text.section: text for text in _texts(parts, _NUMBERED, (numbers,))}
    for text, found in zip(own, close, strict=True):
        for n, similarity in found.items():
            if n in others and others[n].file != text.file:
                older, newer = sorted((text, others[n]), key=lambda t: (t.seconds, t.section))
                yield older, newer, similarity


def _may_correct(older: _Text, newer: _Text, similarity: float | None) -> bool:
    return (
        not _of_one_import(older, newer)
        and odds_of_correction(older.said.text, newer.said.text, similarity) >= SURE
    )


def _texts(parts: list[Database], condition: str, parameters: Sequence[object]) -> list[_Text]:
    rows = (row for part in parts for row in part.rows(f"{_TEXTS} AND {condition}", parameters))
    return [_Text._make((*row[:5], TextToCompare(*row[5:]))) for row in rows]


def _of_one_import(older: _Text, newer: _Text) -> bool:
    """Whether two texts came in one import, so that neither can be a correction of the other.

    Readers would ignore such a link, so skipping the pair only saves time.
    """
    is_import = older.is_imported and newer.is_imported
    return is_import and newer.seconds - older.seconds < TOGETHER_SECONDS
