"""Describing an operation's arguments once, for the command line, MCP and `.jsonl` files."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, fields
from datetime import date, datetime
from types import GenericAlias, NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from carnet.errors import CarnetError
from carnet.text.plain import masked

T = TypeVar("T")


@dataclass(frozen=True)
class Option:
    """An annotation that makes a request's field an option of its command."""

    help: str
    metavar: str | None = None
    """The placeholder in `--help`. `ID` and `TYPE` also get shell completion."""
    choices: tuple[str, ...] = ()
    off: str = ""
    """The flag of `carnet edit` that turns this option off, if the option is a boolean."""
    for_agents: str | None = None
    """The description in the MCP tool. None leaves the argument accepted but unlisted."""


@dataclass(frozen=True)
class Argument:
    """The name, type, default and annotations of one field of a request's dataclass."""

    name: str
    hint: Any
    default: Any
    """The default value, or `dataclasses.MISSING` if the argument is required."""
    annotations: tuple[object, ...] = ()

    def annotation(self, kind: type[T]) -> T | None:
        return next((own for own in self.annotations if isinstance(own, kind)), None)

    @property
    def choices(self) -> tuple[str, ...]:
        """The only values that the argument can have, if there is such a list."""
        option = self.annotation(Option)
        return get_args(self.hint) if self.types == [Literal] else option.choices if option else ()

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


def checked(name: str, value: object, hint: Any) -> Any:
    """Validate an argument against a type from `plain_hint`. Paths and dates become strings."""
    # Imported here, since a command that the daemon answers checks nothing itself.
    import msgspec

    if isinstance(value, list | tuple | set):
        value = list(map(_plain, value))
    try:
        return msgspec.convert(_plain(value), hint)
    except (msgspec.ValidationError, UnicodeError) as error:
        reason = masked(str(error)[:200])
        raise CarnetError("usage", f"{name} has a wrong value. {reason}.") from None


def plain_hint(hint: Any) -> Any:
    """Return a type hint as msgspec can check it, with `str` in place of paths and dates."""
    origin, parts = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return plain_hint(parts[0])
    if origin in (Union, UnionType):
        return Union[tuple(map(plain_hint, parts))]  # noqa: UP007
    if origin is Sequence:
        return GenericAlias(list, plain_hint(parts[0]))
    return str if origin is os.PathLike or hint in (date, datetime) else hint


def _plain(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.isoformat() if isinstance(value, date) else value
