"""Frozen dataclasses that are quick to define, since every command loads dozens of result types."""

from dataclasses import Field, dataclass, field, fields
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(Field, field))
def record(kind: type[T]) -> type[T]:
    """Make a class a frozen, keyword-only dataclass that shares its comparison, hash and repr.

    `dataclass` would compile those methods for each class, and work out a docstring. That adds a
    fifth to the work of a command that the daemon answers.
    """
    for method in (__eq__, __hash__, __repr__):
        setattr(kind, method.__name__, method)
    kind.__doc__ = kind.__doc__ or kind.__name__
    return dataclass(kind, frozen=True, kw_only=True, eq=False, repr=False)


def __eq__(self: Any, other: object) -> bool:
    return vars(self) == vars(other) if type(other) is type(self) else NotImplemented


def __hash__(self: Any) -> int:
    return hash(tuple(getattr(self, part.name) for part in fields(self)))


def __repr__(self: Any) -> str:
    parts = (f"{part.name}={getattr(self, part.name)!r}" for part in fields(self))
    return f"{type(self).__name__}({', '.join(parts)})"
