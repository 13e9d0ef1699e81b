"""The results of `context` and `check`: the memories that come without being asked for."""

from collections.abc import Iterable
from dataclasses import field

from carnet.model.record import record
from carnet.model.results import Result, counted
from carnet.text.plain import one_line


@record
class Context(Result):
    text: str
    ids: list[str]
    omitted: int
    why: dict[str, str] = field(default_factory=dict)
    """The reason why each of `ids` was delivered."""
    left_out: dict[str, str] = field(default_factory=dict)
    """The memories that nearly arrived, each with the reason why it did not."""
    stops: bool = False
    """Whether the first attempt at the command or edit is blocked, with this as the reason."""
    episodes: list[str] = field(default_factory=list)
    """The ids of the earlier episodes that `text` has a brief of."""

    def lines(self) -> Iterable[str]:
        yield self.text or "Nothing would be delivered."


@record
class CalledUp:
    """A memory that applies to a diff."""

    id: str
    text: str
    why: str
    files: list[str]
    stops: bool
    """Whether it is marked `--stop`, and the diff writes one of its strings to these files."""


@record
class Checked(Result):
    ok: bool
    memories: list[CalledUp]
    files: int
    """How many files the diff changes."""

    def lines(self) -> Iterable[str]:
        for own in self.memories:
            more = f" and {len(own.files) - 3} more" if own.files[3:] else ""
            where = one_line(", ".join(own.files[:3])) + more
            yield f"{'STOP ' * own.stops}[{own.id}] {where}{f': {own.why}' * bool(own.why)}"
            yield from (f"  {line}" for line in own.text.split("\n") if line.strip())
        stopping = sum(own.stops for own in self.memories)
        yield (
            f"{counted(self.files, 'changed file')}, "
            f"{counted(len(self.memories), 'memory', 'memories')}, {stopping} marked --stop."
        )
