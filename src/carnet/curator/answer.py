"""The one kind of answer that the curator takes: its parts, their schema, and reading them."""

from collections.abc import Iterator
from types import GenericAlias
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct, field

from carnet.errors import CarnetError
from carnet.text.plain import clip, masked, one_line, printable

_MOST_CHANGES = 400


class Part(Struct, forbid_unknown_fields=True, kw_only=True):
    """A part of an answer. With no field for a pin or a vault, none can ask for one."""


class Card(Part, kw_only=True):
    description: str = ""
    when: Literal["trigger", "always", "asked"] | None = None
    paths: list[str] = field(default_factory=list)
    contains: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    commands: list[str] = field(default_factory=list)
    find_by: list[str] = field(default_factory=list)


class NewNote(Part, kw_only=True):
    text: str
    card: Card | None = None


class Merge(NewNote, kw_only=True):
    ids: list[str]


class Split(Part, kw_only=True):
    id: str
    into: list[NewNote]


class Repeat(Part, kw_only=True):
    id: str
    of: str


class Correction(Part, kw_only=True):
    old: str
    new: str
    still_true: str = ""


class Retirement(Part, kw_only=True):
    id: str
    why: str


class Distinction(Part, kw_only=True):
    id: str
    other: str


class NewCard(Card, kw_only=True):
    id: str


class Name(Part, kw_only=True):
    ids: list[str]
    name: str
    means: str


class Lesson(NewNote, kw_only=True):
    type: Literal["decision", "convention", "preference", "procedure", "fact", "episode"] = "fact"
    scope: Literal["project", "global"] = "project"
    source: str
    quote: str
    replaces: list[str] = field(default_factory=list)


KINDS: dict[str, type[Part]] = {
    "merges": Merge,
    "splits": Split,
    "repeats": Repeat,
    "corrections": Correction,
    "retire": Retirement,
    "distinct": Distinction,
    "lessons": Lesson,
    "cards": NewCard,
    "names": Name,
}
"""The lists of an answer, in the order in which they are carried out."""


class Asked(NamedTuple):
    """One element of an answer's lists, which has not been checked yet."""

    kind: str
    place: str
    """Such as `cards[2]`."""
    given: object

    @property
    def is_garbled(self) -> bool:
        """Whether it is no change at all, so that nothing tells what was meant."""
        return self.kind not in KINDS or not isinstance(self.given, dict)

    def read(self) -> Part:
        if self.kind not in KINDS:
            raise CarnetError("invalid", f"An answer has only these lists: {', '.join(KINDS)}.")
        try:
            return msgspec.convert(_without_nulls(self.given), KINDS[self.kind])
        except (msgspec.ValidationError, UnicodeError) as error:
            raise CarnetError("invalid", f"{masked(str(error)[:200])}.") from None


def parts_of(answer: dict[str, Any]) -> Iterator[Asked]:
    """Yield what an answer asks for, so that a faulty part spoils no other."""
    lists = {
        kind: given if isinstance(given, list) else [given]
        for kind in dict.fromkeys([*KINDS, *answer])
        if kind != "batch" and (given := answer.get(kind))
    }
    if sum(map(len, lists.values())) > _MOST_CHANGES:
        raise CarnetError("too_large", f"An answer has at most {_MOST_CHANGES} changes.")
    for kind, listed in lists.items():
        name = clip(masked(printable(one_line(kind[:200]))), 40)
        yield from (Asked(kind, f"{name}[{n}]", given) for n, given in enumerate(listed))


def _without_nulls(given: object, depth: int = 4) -> object:
    # Models write null for what they do not use.
    if isinstance(given, dict) and depth:
        return {k: _without_nulls(v, depth - 1) for k, v in given.items() if v is not None}
    if isinstance(given, list) and depth:
        return [_without_nulls(part, depth - 1) for part in given]
    return given


def schema(kinds: list[str]) -> dict[str, Any]:
    """The JSON schema of an answer with these lists, in the strict form that providers enforce."""
    answer = msgspec.defstruct(
        "Answer",
        [("batch", str), *((name, GenericAlias(list, KINDS[name])) for name in kinds)],
    )
    whole = msgspec.json.schema(answer)
    parts = {
        name: {
            "type": "object",
            "properties": {key: _typed(own) for key, own in part["properties"].items()},
            "required": list(part["properties"]),
            "additionalProperties": False,
        }
        for name, part in whole["$defs"].items()
    }
    return parts.pop("Answer") | {"$defs": parts}


def _typed(property: dict[str, Any]) -> dict[str, Any]:
    """Strict schemas allow no defaults, and want a type beside each list of values."""
    if "anyOf" in property:
        return {"anyOf": [_typed(own) for own in property["anyOf"]]}
    kept = {key: value for key, value in property.items() if key != "default"}
    return {"type": "string"} | kept if "enum" in kept else kept
