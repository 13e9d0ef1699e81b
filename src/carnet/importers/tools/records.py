"""Helpers for reading other tools' stores: opening a database, and turning a row into a note."""

import json
import sqlite3
from collections.abc import Collection, Iterable, Mapping
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from carnet.errors import CarnetError, disk_errors
from carnet.importers.note import Note, Skip, ToolScope, joined, public
from carnet.model.card import guessed_type
from carnet.model.fields import as_list, as_text
from carnet.model.layout import TYPES
from carnet.model.memory import title_of
from carnet.projects.repository import display_path
from carnet.store.vault.imported_claims import IMPORTER
from carnet.text.dates import format_time, parse_time
from carnet.text.frontmatter import Fields, checked
from carnet.text.plain import MAX_FILE_BYTES, checked_text, clip
from carnet.text.private import LEFT_OUT, has_private

Row = dict[str, Any]
Tables = Mapping[str, Any]
"""A database's rows by table, or an export, which has the same shape."""

_MOST_TAGS = 50

_MAGIC = b"SQLite format 3\0"
_WRITE_AHEAD = b"\2\2"


def record(
    file: str,
    path: str,
    name: str,
    text: object,
    fields: Fields,
    *,
    tool_scope: ToolScope | None = None,
    replaces: Iterable[str] = (),
) -> Note | Skip:
    """Build a note to import from another memory tool's record, or a `Skip` if it is invalid.

    `name` identifies the record, and `replaces` the records that it supersedes. In `fields`, `date`
    is when the record became true, and `deleted` is when the tool's user deleted it.
    """
    fields, warning = {key: value for key, value in fields.items() if value}, None
    if date := fields.pop("date", None):
        try:
            fields["valid_from"] = format_time(moment(date))
        except CarnetError as error:
            fields["source_date"], warning = as_text(date), error.message
    if deleted := fields.pop("deleted", None):
        fields["forgotten"] = {"count": 1, "by": IMPORTER}
        with suppress(CarnetError):
            fields["forgotten"]["at"] = format_time(moment(deleted))
    try:
        body = checked_text(text if isinstance(text, str) else "", limit=MAX_FILE_BYTES)
        whole = checked(fields)
        if (fields := public(whole)) != whole or has_private(text):
            warning = joined(warning, LEFT_OUT)
        fields["title"] = clip(as_text(fields.get("title")), 200) or title_of(body)
        fields = ({"type": fields["type"]} if fields.get("type") else guessed_type(body)) | fields
    except CarnetError as error:
        return Skip(path, error.message)
    older = tuple(replaces)
    return Note(
        path,
        name,
        body,
        fields,
        None,
        older,
        warning,
        store=display_path(file),
        tool_scope=tool_scope,
    )


def moment(value: object) -> datetime:
    """Parse a date, or a Unix timestamp in seconds or milliseconds."""
    if isinstance(value, int | float) and 1e8 < value < 1e13:
        return datetime.fromtimestamp(value / 1000 if value > 1e10 else value, UTC)
    return parse_time(value)


def typed(kind: object, meanings: Mapping[str, str]) -> Fields:
    """Map another tool's record type to a `type` field, and to `source_type` if they differ."""
    word = as_text(kind).lower()
    own = meanings.get(word, word if word in TYPES else None)
    return {"type": own, "source_type": word if word != own else None}


def tags_of(*values: object) -> list[str]:
    tags = (clip(as_text(tag), 100) for value in values for tag in listed(value))
    return list(dict.fromkeys(filter(None, tags)))[:_MOST_TAGS]


def listed(value: object) -> list[Any]:
    """The value as a list, decoding it if a database stored it as JSON text."""
    if isinstance(value, str) and value.startswith("["):
        with suppress(ValueError, RecursionError):
            return list(json.loads(value))
    return as_list(value)


def rows(tables: Tables, name: str) -> list[Row]:
    return [row for row in as_list(tables.get(name)) if isinstance(row, dict)]


def mapping(value: object) -> Row:
    return value if isinstance(value, dict) else {}


def is_database(file: Path) -> bool:
    return file.is_file() and _header(file).startswith(_MAGIC)


def read_tables(file: Path, names: Collection[str]) -> dict[str, list[Row]]:
    """Read the named tables of another tool's SQLite file, skipping those that do not exist.

    They are read in one transaction, since the tool may be running.
    """
    file = file.resolve()
    # With no WAL file there is no writer. Open as immutable, or SQLite leaves two new files.
    is_at_rest = _header(file)[18:20] == _WRITE_AHEAD and not Path(f"{file}-wal").exists()
    address = f"{file.as_uri()}?mode=ro{'&immutable=1' * is_at_rest}"
    try:
        with closing(sqlite3.connect(address, uri=True)) as database:
            # engram cuts a long text at a byte, which may be inside a character.
            database.text_factory = lambda data: data.decode(errors="replace")
            database.row_factory = sqlite3.Row
            database.execute("BEGIN")
            found = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
            return {
                name: list(map(_plain, database.execute(f"SELECT * FROM {name} ORDER BY rowid")))
                for (name,) in found.fetchall()
                if name in names
            }
    except sqlite3.Error as error:
        raise CarnetError(
            "invalid",
            f"The database {display_path(file)} cannot be read: {error}. "
            "Stop the tool that uses it, or import that tool's export.",
        ) from error


def _plain(row: sqlite3.Row) -> Row:
    return {name: value for name, value in dict(row).items() if not isinstance(value, bytes)}


def _header(file: Path) -> bytes:
    with disk_errors(), file.open("rb") as stream:
        return stream.read(20)
