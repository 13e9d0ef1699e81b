"""Reading the MCP reference memory server's graph: entities with observations, and relations."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from carnet.importers.note import Note, Skip
from carnet.importers.tools.records import Row, record, rows, tags_of
from carnet.model.card import guessed_type
from carnet.model.fields import as_list, as_text
from carnet.system.environment import login_name
from carnet.text.plain import digest, folded
from carnet.text.private import without_private

_NEEDS = {"entity": ("name",), "relation": ("from", "relationType", "to")}
_THE_USER = ("user", "default user", "current user", "the user", "me")
_PERSON = re.compile(
    r"\b(?:person|people|human|user|employee|colleague|teammate|member|customer|contact|developer"
    r"|engineer|manager|friend)$"
)


def is_item(value: Any) -> bool:
    needed = _NEEDS.get(_kind(value)) if isinstance(value, dict) else None
    return needed is not None and "text" not in value and all(as_text(value.get(n)) for n in needed)


def items_in(graph: Row) -> list[Row]:
    """Convert the MCP memory server's `read_graph` response to a list of entities and relations."""
    kinds = {"entities": "entity", "relations": "relation"}
    return [row | {"type": kind} for name, kind in kinds.items() for row in rows(graph, name)]


def read_items(file: Path, items: list[tuple[str, Row]]) -> Iterator[Note | Skip]:
    """Yield a note per relation and per observation, so that each can be corrected separately."""
    users = {as_text(item.get("name")) for _, item in items if _is_a_user(item)}
    for path, item in items:
        for found in _read_item(file, path, item, has_several_users=len(users) > 1):
            yield replace(found, is_snapshot=True) if isinstance(found, Note) else found


def _read_item(file: Path, path: str, item: Row, has_several_users: bool) -> Iterator[Note | Skip]:
    if _kind(item) == "relation":
        one, verb, other = (as_text(item[name]) for name in _NEEDS["relation"])
        text = f"{one} {verb.replace('_', ' ')} {other}"
        yield record(file.name, path, f"graph:{digest(text)}", text, {"tags": tags_of(one, other)})
        return
    name, kind = as_text(item["name"]), as_text(item.get("entityType"))
    observations = [str(said).strip() for said in as_list(item.get("observations")) if said]
    # Only the user's own preferences should be delivered to every session.
    is_own = _spaced(name) in (*_THE_USER, _spaced(login_name())) or (
        _is_a_user(item) and not has_several_users
    )
    is_other_person = not is_own and (_is_a_user(item) or bool(_PERSON.search(_spaced(kind))))
    for said in filter(None, observations or [kind or name]):
        if not without_private(said).strip():
            yield Skip(path, "One of its observations is marked <private>.")
            continue
        # Prefix the entity's name if it is missing: "Written in Go" does not say what is.
        is_named = re.search(rf"(?<![\w-]){re.escape(_spaced(name))}(?![\w-])", _spaced(said))
        text = said if is_named else f"{name}: {said}"
        typed = {"type": "person"} if is_other_person else guessed_type(said)
        fields = typed | {"tags": tags_of(name, kind)}
        yield record(file.name, path, f"graph:{digest(text)}", text, fields)


def _is_a_user(item: Row) -> bool:
    kind, name = (_spaced(as_text(item.get(field))) for field in ("entityType", "name"))
    return kind == "user" or (bool(_PERSON.search(kind)) and "user" in name.split())


def _kind(item: Row) -> str:
    return as_text(item.get("type")).lower()


def _spaced(text: str) -> str:
    return folded(text.replace("_", " "))
