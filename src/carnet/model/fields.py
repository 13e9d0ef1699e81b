"""The fields of a memory's frontmatter: how each is set, read, merged and searched.

A list that is declared in `MemoryFields` is thereby an option of `remember` and `edit`, in every
interface. It is shown in results if `Entry` has an attribute with the field's key.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args

from carnet.model.arguments import Option, arguments_of
from carnet.model.layout import TYPES
from carnet.model.record import record
from carnet.text.dates import When
from carnet.text.globs import listed_globs
from carnet.text.plain import Several, one_line


def as_text(value: object) -> str:
    """Return a field's value as one line of text, whichever type YAML parsed it as."""
    if isinstance(value, list):
        return ", ".join(map(as_text, value))
    return "" if value is None or isinstance(value, dict) else one_line(str(value))


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _texts(value: object) -> list[str]:
    return list(filter(None, map(as_text, as_list(value))))


def _comma_separated(value: object) -> list[str]:
    return _texts(value.split(",") if isinstance(value, str) else value)


@dataclass(frozen=True)
class Field:
    key: str
    merge: Literal["later", "set", "greatest"] = "later"
    """The value after two machines changed it: the later one, both sides' items, or the maximum."""
    other_keys: tuple[str, ...] = ()
    """Keys by which other tools know the field, in lower case."""
    read: Callable[[object], list[str]] = _texts
    most: int = 50
    """How many values can be given at once."""
    most_read: int | None = 100
    """How many values count, in a file that was written by hand or has absorbed repeats."""
    is_searched: bool = False
    """Whether `recall` matches each of the last `most` values, apart from the text."""
    is_label: bool = False
    """Whether it only helps to find the memory, so that an agent may add to a person's."""

    def keys_in(self, fields: dict[str, Any]) -> list[str]:
        """Return the keys under which a file has this field."""
        if self.other_keys:
            return [key for key in fields if key.lower() in (self.key, *self.other_keys)]
        return [self.key] if self.key in fields else []


Timing = Literal["always", "trigger", "asked"]
TIMINGS: tuple[Timing, ...] = get_args(Timing)

TYPE = Option(f"Such as {', '.join(TYPES)}.", "TYPE", for_agents="|".join(TYPES))


@record
class MemoryFields:
    """What both `remember` and `edit` can set. None leaves a field as it is, or to its default."""

    type: Annotated[str | None, TYPE] = None
    title: Annotated[str | None, Option("By default, the first sentence.")] = None
    description: Annotated[
        str | None,
        Option(
            "The line that is delivered: what to do and why, in at most 300 characters.",
            for_agents="The line delivered: what to do and why, standing alone, max 300 chars",
        ),
    ] = None
    when: Annotated[
        str | None,
        Option(
            "Deliver it as every session starts, at its triggers, or only when it is asked for.",
            choices=TIMINGS,
            for_agents="",
        ),
    ] = None
    tag: Annotated[
        Several,
        Option("A word to find it by."),
        Field("tags", "set", read=_comma_separated, most_read=None, is_label=True),
    ] = None
    find_by: Annotated[
        Several,
        Option("A question that it answers.", "WORDS", for_agents="Question it answers"),
        Field("find_by", most=8, most_read=50, is_searched=True, is_label=True),
    ] = None
    date: Annotated[When, Option("Since when it holds. By default, from now.")] = None
    path: Annotated[
        Several,
        Option("Deliver it at these files.", "GLOB", for_agents="Glob it applies to"),
        Field("paths", other_keys=("globs", "applyto"), read=listed_globs),
    ] = None
    contains: Annotated[
        Several,
        Option(
            "Deliver it at code that has this. With --path, both must hold.",
            "STRING",
            for_agents="Literal string in the code it applies to; with path, both must hold",
        ),
        Field("contains"),
    ] = None
    error: Annotated[
        Several,
        Option("Deliver it at this error.", "TEXT", for_agents="Exact error text it applies to"),
        Field("errors"),
    ] = None
    command: Annotated[
        Several,
        Option(
            "Deliver it at commands that start with these words.",
            "WORDS",
            for_agents="Command it applies to",
        ),
        Field("commands"),
    ] = None
    stop: Annotated[
        bool | None,
        Option("Stop an agent's first attempt to run or write that.", off="no-stop"),
    ] = None
    pin: Annotated[bool | None, Option("Every session starts with it.", off="no-pin")] = None
    this_branch: Annotated[
        bool | None,
        Option("It holds on this branch, until that is merged.", off="any-branch", for_agents=""),
    ] = None


LISTS = {own.name: field for own in arguments_of(MemoryFields) if (field := own.annotation(Field))}
"""The list fields that a caller sets, by the name of the argument."""

_LINKS = (
    "supersedes",
    "overrides",
    "related",
    "distinct_from",
    "may_replace",
    "may_be_replaced_by",
)
FIELDS = {
    field.key: field
    for field in [
        *LISTS.values(),
        *(Field(key, "set") for key in _LINKS),
        Field("names", "set"),
        Field("sources", "set", is_label=True),
        Field("verified", "set", is_label=True),
        Field("stale_after", "greatest"),
    ]
}
"""The fields by key. Any other field is a single value, and the later write wins."""
LABELS = {key for key, field in FIELDS.items() if field.is_label}
