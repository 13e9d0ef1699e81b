"""The result class for the memories that an agent is given automatically."""

from collections.abc import Iterable
from dataclasses import field

from carnet.model.record import record
from carnet.model.results import Result


@record
class Context(Result):
    text: str
    ids: list[str]
    omitted: int
    why: dict[str, str] = field(default_factory=dict)
    """The reason why each of `ids` was delivered."""
    stops: bool = False
    """Whether the command's first attempt is blocked, and this context is shown instead."""

    def lines(self) -> Iterable[str]:
        yield self.text or "Nothing would be delivered."
