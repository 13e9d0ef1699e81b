"""Describing an operation's arguments once, for the command line, MCP and `.jsonl` files."""

from dataclasses import MISSING, dataclass, fields
from types import NoneType, UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

T = TypeVar("T")


@dataclass(frozen=True)
class Option:
    """An annotation that makes a request's field an option of its command."""

    help: str
    metavar: str | None = None
    """The placeholder in `--help`. `ID` and `TYPE` also get shell completion."""
    choices: tuple[str, ...] = ()
    off: str = ""
    """For a switch: the option of `edit` that turns it off."""
    for_agents: str | None = None
    """Its description in the MCP tool. With None it is accepted but not listed, to save tokens."""


@dataclass(frozen=True)
class Argument:
    """One field of a request."""

    name: str
    hint: Any
    default: Any = MISSING
    annotations: tuple[object, ...] = ()

    def annotation(self, kind: type[T]) -> T | None:
        return next((own for own in self.annotations if isinstance(own, kind)), None)

    @property
    def types(self) -> list[Any]:
        """The classes that a value can have, without None and without type parameters."""
        is_union = get_origin(self.hint) in (Union, UnionType)
        members = get_args(self.hint) if is_union else [self.hint]
        return [get_origin(member) or member for member in members if member is not NoneType]


def arguments_of(request: type[Any]) -> list[Argument]:
    """List the fields of a request's dataclass, the required ones first."""
    found = []
    for field in sorted(fields(request), key=lambda field: field.kw_only is True):
        is_annotated = get_origin(field.type) is Annotated
        hint, *annotations = get_args(field.type) if is_annotated else [field.type]
        found.append(Argument(field.name, hint, field.default, tuple(annotations)))
    return found
