"""What all these readers share: turning a row or a JSON object into a note."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from carnet.domain.dates import format_time, parse_time
from carnet.domain.frontmatter import Fields, checked
from carnet.domain.kinds import infer_type
from carnet.domain.layout import TYPES
from carnet.domain.memory import as_list, as_text, title_of
from carnet.domain.private import LEFT_OUT, has_private
from carnet.domain.text import MAX_FILE_BYTES, checked_text, clip
from carnet.errors import CarnetError
from carnet.features.importers.authority import IMPORTER
from carnet.features.importers.note import Note, Place, Skip, public
from carnet.features.importers.source_file import joined
from carnet.features.projects.source_names import shown

Row = dict[str, Any]
Tables = Mapping[str, Any]
"""A database's rows by table, or an export, which has the same shape."""

_MOST_TAGS = 50


def record(
    file: str,
    path: str,
    name: str,
    text: object,
    fields: Fields,
    *,
    place: Place | None = None,
    replaces: Iterable[str] = (),
) -> Note | Skip:
    """`name` is what the tool knows it by, and `replaces` has other such names.

    Of the fields, `date` is when it became true, and `deleted` when the tool's user deleted it.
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
        fields = {"type": fields.get("type") or infer_type(body)} | fields
    except CarnetError as error:
        return Skip(path, error.message)
    older = tuple(replaces)
    return Note(path, name, body, fields, None, older, warning, store=shown(file), place=place)


def moment(value: object) -> datetime:
    """JSON has no dates, so a number is a count of seconds or of milliseconds."""
    if isinstance(value, int | float) and 1e8 < value < 1e13:
        return datetime.fromtimestamp(value / 1000 if value > 1e10 else value, UTC)
    return parse_time(value)


def typed(kind: object, meanings: Mapping[str, str]) -> Fields:
    """Carnet's type for a tool's own, which is kept beside it."""
    word = as_text(kind).lower()
    own = meanings.get(word, word if word in TYPES else None)
    return {"type": own, "source_type": word if word != own else None}


def tags_of(*values: object) -> list[str]:
    tags = (clip(as_text(tag), 100) for value in values for tag in listed(value))
    return list(dict.fromkeys(filter(None, tags)))[:_MOST_TAGS]


def listed(value: object) -> list[Any]:
    """A list, which a database holds as JSON text."""
    if isinstance(value, str) and value.startswith("["):
        with suppress(ValueError, RecursionError):
            return list(json.loads(value))
    return as_list(value)


def rows(tables: Tables, name: str) -> list[Row]:
    return [row for row in as_list(tables.get(name)) if isinstance(row, dict)]


def mapping(value: object) -> Row:
    return value if isinstance(value, dict) else {}
